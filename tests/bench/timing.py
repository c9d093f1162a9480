"""Times back-to-back launches in CUDA graphs, over inputs too large for any cache."""

import itertools
import math
import random
import statistics
import time

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

ROTATION_BYTES = 600e6
MOST_COPIES = 512
REST_SECONDS = 1.5
# A sample lasts at least this long, so that starting its graph is a negligible part of it.
SAMPLE_MICROSECONDS = 2000
# A call that takes longer draws enough power to lower the clocks.
HEAVY_MICROSECONDS = 20
WARM_UP_SECONDS = 0.1


def synchronize(device):
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def nbytes(arguments):
    return sum(leaf.nbytes for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor))


def rotation(arguments):
    """Copies of the arguments, with the same strides, that together outgrow the L2 cache."""

    def copy(tensor):
        return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)

    count = min(int(ROTATION_BYTES // nbytes(arguments)), MOST_COPIES)
    return [arguments, *(tree_map_only(torch.Tensor, copy, arguments) for _ in range(count))]


class Graph:
    """One call on each of the inputs."""

    def __init__(self, call, inputs, pool):
        self.graph = torch.cuda.CUDAGraph()
        # torch.cuda.graph() would empty the allocator's cache each time, which is slow.
        self.graph.capture_begin(pool=pool)
        try:
            for arguments in inputs:
                call(arguments)
        finally:
            self.graph.capture_end()

    def replay(self):
        """Gives a function that waits for the end, and tells the microseconds taken."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        self.graph.replay()
        end.record()
        return lambda: end.synchronize() or start.elapsed_time(end) * 1e3


class Rehearsal:
    """Stands in for a Graph on the CPU."""

    def __init__(self, call, inputs, pool):
        self.call, self.inputs = call, inputs

    def replay(self):
        elapsed = sum(seconds(torch.device("cpu"), self.call, x) for x in self.inputs)
        return lambda: elapsed * 1e6


def compare(calls, inputs, options, device, watch):
    """Samples of each call's microseconds.

    The calls run in a shuffled order and then in its mirror image. A sample is the mean of such a
    pair, in which a steady drift of the clocks weighs on each call alike.

    `watch(name, extra_seconds)` is told which call runs next, or None for several.
    """
    if not calls:
        return {}
    on_gpu = device.type == "cuda"
    capture, pool = (Graph, torch.cuda.graph_pool_handle()) if on_gpu else (Rehearsal, None)
    name, call = next(iter(calls.items()))
    watch(name)
    probe = capture(call, inputs, pool)
    once = min(probe.replay()() for _ in range(2 if on_gpu else 1))
    count = len(inputs)
    if not options.rested:
        inputs = inputs * (int(SAMPLE_MICROSECONDS // max(once, SAMPLE_MICROSECONDS / 100)) + 1)

    graphs, round_seconds = [], 0
    for name, call in calls.items():
        watch(name)
        graphs.append((name, capture(call, inputs, pool)))
        round_seconds += graphs[-1][1].replay()() / 1e6 + REST_SECONDS * options.rested

    watch(None, 2 * (options.samples + 1) * round_seconds)
    shuffler = random.Random(0)
    shuffler.shuffle(graphs)
    # The clocks settle under the load, and the GPU is busy while the host queues the first sample.
    is_heavy = on_gpu and not options.rested and once / count > HEAVY_MICROSECONDS
    warm_ups = math.ceil(WARM_UP_SECONDS * len(graphs) / round_seconds) if is_heavy else 1
    for _, graph in itertools.islice(itertools.cycle(graphs), warm_ups):
        graph.replay()

    pending = {name: [] for name in calls}
    for _ in range(math.ceil(options.samples / 2)):
        shuffler.shuffle(graphs)
        for name, graph in graphs + graphs[::-1]:
            if options.rested:
                rest(device)
            pending[name].append(graph.replay())
    return {
        name: [(x() + y()) / 2 / len(inputs) for x, y in zip(waits[::2], waits[1::2], strict=True)]
        for name, waits in pending.items()
    }


def launches(call, inputs):
    """The name and the mean microseconds of each launch of a call, inside a graph.

    Dependent launches overlap, so each is given the time by which it ends after the one before.
    """
    graph = Graph(call, [inputs[-1], *inputs], torch.cuda.graph_pool_handle())
    graph.replay()()
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        graph.replay()()
    on_gpu = [x for x in profile.events() if x.device_type == torch.autograd.DeviceType.CUDA]
    ends = sorted((event.time_range.end, event.name) for event in on_gpu)
    count = len(ends) // (len(inputs) + 1)
    gaps = [later[0] - earlier[0] for earlier, later in itertools.pairwise(ends[count - 1 :])]
    return [(name, statistics.fmean(gaps[i::count])) for i, (_, name) in enumerate(ends[:count])]


def summarize(samples):
    return {"us": statistics.median(samples), "least_us": min(samples), "most_us": max(samples)}


def rest(device):
    synchronize(device)
    time.sleep(REST_SECONDS)
    # This evicts the L2 cache, and keeps the GPU busy while the host queues the launch.
    torch.zeros(int(ROTATION_BYTES), dtype=torch.uint8, device=device)


def seconds(device, call, *arguments):
    """The wall time of one call, to the end of its work."""
    start = time.perf_counter()
    call(*arguments)
    synchronize(device)
    return time.perf_counter() - start

"""Times back-to-back launches in CUDA graphs, over inputs too large for any cache."""

import statistics
import time

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

ROTATION_BYTES = 600e6
MOST_COPIES = 512
REST_SECONDS = 1.5
# A sample lasts at least this long, so that starting its graph is a negligible part of it.
SAMPLE_MICROSECONDS = 2000


def nbytes(arguments):
    return sum(leaf.nbytes for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor))


def rotation(arguments):
    """Copies of the arguments, with the same strides, that together outgrow the L2 cache."""

    def copy(tensor):
        return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)

    count = min(int(ROTATION_BYTES // nbytes(arguments)), MOST_COPIES)
    return [arguments, *(tree_map_only(torch.Tensor, copy, arguments) for _ in range(count))]


def capture(call, inputs):
    graph = torch.cuda.CUDAGraph()
    # torch.cuda.graph() would empty the allocator's cache each time, which is slow.
    graph.capture_begin()
    try:
        for arguments in inputs:
            call(arguments)
    finally:
        graph.capture_end()
    return graph


def replay(graph):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    graph.replay()
    end.record()
    return start, end


def compare(calls, arguments, options):
    """The median microseconds of each call. Samples are interleaved, to meet the same clocks."""
    if options.dry_run:
        return {name: seconds(call, arguments) * 1e6 for name, call in calls.items()}
    inputs = rotation(arguments)
    if not options.rested:
        start, end = replay(capture(next(iter(calls.values())), inputs))
        end.synchronize()
        inputs *= int(SAMPLE_MICROSECONDS // (start.elapsed_time(end) * 1e3)) + 1
    timed = inputs[:1] if options.rested else inputs
    graphs = [(name, capture(call, timed)) for name, call in calls.items()]
    for _, graph in graphs:
        replay(graph)

    events = {name: [] for name in calls}
    for sample in range(options.samples):
        # Each takes its turn at following each position, since power draw carries over.
        turn = sample % len(graphs)
        for name, graph in graphs[turn:] + graphs[:turn]:
            if options.rested:
                rest()
            events[name].append(replay(graph))
    torch.cuda.synchronize()
    return {
        name: statistics.median(start.elapsed_time(end) for start, end in pairs) * 1e3 / len(timed)
        for name, pairs in events.items()
    }


def rest():
    torch.cuda.synchronize()
    time.sleep(REST_SECONDS)
    # This evicts the L2 cache, and keeps the GPU busy while the host queues the launch.
    torch.zeros(int(ROTATION_BYTES), dtype=torch.uint8, device="cuda")


def seconds(call, *arguments):
    """The wall time of one call, to the end of its work on the GPU."""
    start = time.perf_counter()
    call(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start

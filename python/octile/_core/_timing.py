"""Times kernels as `octile bench` does: in CUDA graphs, on data that is not in the L2 cache."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Sequence

import torch

from octile._core import _layout

Launcher = Callable[[Sequence[torch.Tensor]], None]

# Twelve times an H100's L2.
_ROTATION_BYTES = 600_000_000
_MOST_COPIES = 1024
# Enough that the start of the graph is a small part of a sample.
_FEWEST_CALLS = 32
_WARM_UPS = 2
_SAMPLES = 15


def require_gpu(device: torch.device) -> None:
    if device.type != "cuda":
        raise ValueError(
            f"the tensors are on {device}; expected a CUDA device, since only a GPU can be timed. "
            "plan() gives the cost model's estimate"
        )


def microseconds(
    launchers: Sequence[Launcher], tensors: Sequence[torch.Tensor], device: torch.device
) -> list[float]:
    """The median time of each launcher, on copies of the tensors."""
    size = max(sum(tensor.nbytes for tensor in tensors), 1)
    count = min(_layout.ceil_div(_ROTATION_BYTES, size), _MOST_COPIES)
    calls = _layout.align(_FEWEST_CALLS, count)
    with torch.cuda.device(device):
        rotation = [[_layout.clone(t, t.device) for t in tensors] for _ in range(count)]
        # The graphs never run at the same time, so their workspaces can share a pool.
        pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        graphs = []
        for launch in launchers:
            launch(rotation[0])  # This compiles and loads the code.
            graphs.append(torch.cuda.CUDAGraph())
            with torch.cuda.graph(graphs[-1], pool=pool, stream=stream):
                for arguments in itertools.islice(itertools.cycle(rotation), calls):
                    launch(arguments)
        # Taking turns spreads a drift of the clocks over all of them.
        rounds = [[_time(graph.replay) for graph in graphs] for _ in range(_WARM_UPS + _SAMPLES)]
    return [statistics.median(times) / calls for times in zip(*rounds[_WARM_UPS:], strict=True)]


def _time(replay: Callable[[], None]) -> float:
    """The first replay keeps the GPU busy while the host queues the one that is timed."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    for event in (start, end):
        replay()
        event.record()
    end.synchronize()
    return 1000 * float(start.elapsed_time(end))

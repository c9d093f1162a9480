"""Notes who runs each layer as a model is built. Once it loads, says so and compiles."""

import collections
from collections.abc import Callable, Hashable, Mapping, Sequence

import torch
from vllm import envs
from vllm.distributed.parallel_state import is_local_first_rank
from vllm.logger import init_logger
from vllm.model_executor.layers.quantization.fp8 import Fp8Config
from vllm.model_executor.model_loader.weight_utils import get_lock
from vllm.platforms import current_platform

from octile.ops._precompile import Example, compile_examples

LINEAR, EXPERT_LAYER = "Linear", "expert layer"
BLOCK = (128, 128)

# Only loggers below vLLM's own have its handler and its level.
logger = init_logger("vllm.octile")

Calls = Mapping[Hashable, Sequence[Callable[[], object]]]
"""For each kind of layer, calls on meta tensors that between them need all its kernels."""

_taken: collections.Counter[str] = collections.Counter()
_left: dict[tuple[str, str], list[str]] = {}
_waiting: dict[Hashable, Sequence[Callable[[], object]]] = {}
compiled: set[Hashable] = set()


def has_device() -> bool:
    """On a CPU, the kernels run in the simulator."""
    is_hopper = current_platform.is_cuda() and current_platform.is_device_capability(90)
    return bool(is_hopper or current_platform.is_cpu())


def obstacle(config: Fp8Config, dtype: torch.dtype) -> str | None:
    """Why Octile runs no layer of this model."""
    if not has_device():
        return "the GPU is not Hopper"
    if tuple(config.weight_block_size or ()) != BLOCK:
        return "scales not in blocks of 128x128"
    if dtype not in (torch.bfloat16, torch.float16):
        return f"activations in {dtype}"
    if envs.VLLM_BATCH_INVARIANT:
        return "VLLM_BATCH_INVARIANT is set"
    return None


def take(kind: str, calls: Calls) -> None:
    _taken[kind] += 1
    _waiting.update(calls)


def leave(kind: str, name: str, reason: str) -> None:
    _left.setdefault((kind, reason), []).append(name)


def finish(device: torch.device) -> None:
    """Every layer calls this when its weights have loaded. The first call does the work."""
    if _taken or _left:
        logger.info_once(_report())
        _taken.clear()
        _left.clear()
    if _waiting:
        compile_now(_waiting, device)
        _waiting.clear()


def compile_now(calls: Calls, device: torch.device) -> None:
    """Compiles and loads every variant that some number of rows would choose."""
    examples = [Example(run, True, device) for runs in calls.values() for run in runs]
    # One rank compiles on all the host's cores. The others then find its kernels in the cache.
    with get_lock("octile-kernels"):
        compile_examples(examples, progress=is_local_first_rank())
    compiled.update(calls)


def _report() -> str:
    ours = " and ".join(_count(number, kind) for kind, number in _taken.items())
    theirs = "; ".join(
        f"{_count(len(names), kind)} such as {names[0]} ({reason})"
        for (kind, reason), names in _left.items()
    )
    line = f"Octile runs {ours or 'no layer'}."
    return f"{line} vLLM's kernels run {theirs}." if theirs else line


def _count(number: int, kind: str) -> str:
    return f"{number} {kind}{'s' * (number != 1)}"

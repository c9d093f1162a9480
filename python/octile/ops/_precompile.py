"""Builds kernels ahead of their first call, in parallel."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import torch

from octile._core import _devices, _program
from octile._core._checks import check_integer
from octile._core._devices import META, Device
from octile.ops._functions import matmul
from octile.ops._linear import linear
from octile.ops._tensor import Fp8Tensor, unchecked

_Item: TypeAlias = (
    tuple[int, int] | Fp8Tensor | tuple[Fp8Tensor, torch.Tensor | None] | Callable[[], object]
)


class Example(NamedTuple):
    """A function that makes calls on meta tensors."""

    run: Callable[[], object]
    # Whether those calls stand for every number of rows.
    is_general: bool
    device: torch.device | None = None


def precompile(
    target: torch.nn.Module | Iterable[_Item],
    *,
    device: Device = None,
    jobs: int | None = None,
    progress: bool = True,
) -> int:
    """Compiles and loads all the kernels that `target` needs, and returns how many there are.

    Args:
        target: A model from `load_fp8`, which gets its kernels for every number of tokens. Or a
            list, in which (N, K) stands for DeepSeek-V3's dense matmul at every M; a weight, or a
            pair of a weight and a bias, for `linear` on any number of BF16 rows; and a function for
            whatever ready functions it calls on meta tensors. For training layers, there is
            `octile.nn.precompile`.
        device: Where they will run: by default the weights' device, or else the current GPU.
        jobs: How many compile at once: by default, as many as there are cores.
        progress: Draws a bar on standard error.
    """
    if isinstance(target, torch.nn.Module):
        examples = _model_examples(target)
    elif isinstance(target, Iterable) and not isinstance(target, str):
        examples = map(_item_example, target)
    else:
        raise TypeError(f"target is of type {type(target).__name__}; expected a model or a list")
    if jobs is not None:
        check_integer("jobs", jobs, 1)
    return compile_examples(examples, device, jobs, progress)


def compile_examples(
    examples: Iterable[Example],
    device: Device = None,
    jobs: int | None = None,
    progress: bool = True,
) -> int:
    calls = []
    for run, is_general, home in examples:
        with _program.recording() as recorded:
            run()
        where = _devices.resolve(home if device is None else device)
        calls += [(request, where, None if is_general else sizes) for request, sizes in recorded]
    with _program.pool(jobs) as threads:
        keys = dict.fromkeys((request, where) for request, where, _ in calls)
        programs = dict(zip(keys, threads.map(lambda key: _program.load(*key), keys), strict=True))

    needed: dict[tuple[_program.Program, int, torch.device], None] = {}
    for request, where, sizes in calls:
        outline = (program := programs[request, where]).outline
        indices = range(outline.variant_count) if sizes is None else [outline.choose(sizes)]
        needed.update(dict.fromkeys((program, index, where) for index in indices))
    _program.prepare(needed, jobs, progress)
    return len(needed)


def _item_example(item: Any) -> Example:
    if callable(item):
        return Example(item, is_general=False)
    if isinstance(item, Fp8Tensor):
        return _linear_example(item, None)
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    if is_pair and isinstance(item[0], Fp8Tensor) and isinstance(item[1], torch.Tensor | None):
        return _linear_example(*item)
    if not is_pair or not all(isinstance(size, int) and size > 0 for size in item):
        raise ValueError(f"target holds {item!r}; expected (N, K), a weight or a function")
    operand = functools.partial(Fp8Tensor.empty, dtype=torch.float8_e4m3fn, device=META)
    operands = operand((1, item[1]), (1, 128)), operand(item, (128, 128))
    return Example(functools.partial(matmul, *operands), is_general=True)


def _linear_example(weight: Fp8Tensor, bias: torch.Tensor | None) -> Example:
    data, scale = (torch.empty_like(tensor, device=META) for tensor in weight)
    x = torch.empty(1, weight.shape[-1], dtype=torch.bfloat16, device=META)
    arguments = x, unchecked(data, scale, weight.block), None if bias is None else bias.to(META)
    home = None if weight.data.is_meta else weight.device
    return Example(functools.partial(linear, *arguments), True, home)


def _model_examples(model: torch.nn.Module) -> Iterator[Example]:
    """A layer takes part by having `example_inputs()`: argument tuples of meta tensors.

    They are for its `rehearse` if it has one, and otherwise for its `forward`.
    """
    seen = set()
    for layer in model.modules():
        if not hasattr(layer, "example_inputs"):
            continue
        state = [*layer.parameters(), *layer.buffers()]
        layouts = [(t.shape, t.stride(), t.dtype, t.device) for t in state]
        # Most of a model's layers repeat.
        if (kind := (repr(layer), *layouts)) in seen:
            continue
        seen.add(kind)
        home = next((t.device for t in state if not t.is_meta), None)
        hollow = _hollow(layer)
        # The class's own method, since hooks would move the inputs or wait for other ranks.
        method = getattr(type(layer), "rehearse", type(layer).forward)
        for inputs in hollow.example_inputs():
            yield Example(functools.partial(method, hollow, *inputs), True, home)


def _hollow(layer: torch.nn.Module) -> Any:
    """A copy with this rank's share of each tensor, on the meta device."""

    def empty(tensor: Any) -> Any:
        local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
        return None if local is None else torch.empty_like(local, device=META)

    hollow = copy.copy(layer)
    hollow._parameters = {name: empty(tensor) for name, tensor in layer._parameters.items()}
    hollow._buffers = {name: empty(tensor) for name, tensor in layer._buffers.items()}
    hollow._modules = {name: _hollow(child) for name, child in layer.named_children()}
    return hollow

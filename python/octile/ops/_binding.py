"""Matches a call's tensors to a library kernel's parameters, and derives its settings from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from octile._core import _devices, _layout
from octile._core._checks import expect
from octile._core._layout import Declaration
from octile.ops._tensor import WHOLE, Block, scale_shape

# Flags of a call. They are plain integers, since an enumeration's operators are slow.
ACCUMULATE = 1
POWER_OF_TWO = 2
NEVER_PROMOTE = 4
OVERLAPPED = 8
FRESH = 16  # The outputs were allocated for this call, and nothing else refers to them.

# A tensor may have any format of the same kind as its parameter's.
_KINDS = (_layout.FP8_FORMATS, _layout.WIDE_FORMATS, ("i32",))
WGMMA_DEPTH = 32


class Binding:
    """Checks types and shapes, before any time goes into compiling.

    Attributes:
        device: The tensors' device.
        sizes: The value of each of the spec's sizes.
        dropped_axes: For each tensor, a bit for each axis that one block spans, and so the kernel
            does not have.
    """

    def __init__(
        self,
        signature: Sequence[Declaration],
        tensors: Sequence[torch.Tensor],
        blocks: Sequence[Block],
        names: Mapping[str, str],
    ) -> None:
        self._arguments = list(zip(signature, tensors, strict=True))
        declared = [parameter.name for parameter in signature]
        scales = [name for name in declared if name[0] == "s" and name[1:] in declared]
        self._blocks = dict(zip(scales, blocks, strict=True))
        self._labels = {name: names.get(name, name) for name in declared}
        self._labels.update({name: f"{self._labels[name[1:]]}'s scale" for name in scales})

        for parameter, tensor in self._arguments:
            expect(self._labels[parameter.name], tensor, (torch.Tensor,))
            _layout.check_dtype(
                self._labels[parameter.name], tensor.dtype, self._formats(parameter)
            )
        self.device = _devices.common(list(self._labels.values()), tensors)
        self.sizes = self._infer_sizes()
        self.dropped_axes = [self._check_scale(*argument) for argument in self._arguments]

    def parameters(self, flags: int) -> tuple[tuple[str, str], ...]:
        """The settings that give the kernel these arguments' formats, blocks and orders."""
        # An FP8 tensor that stays inside the kernel is E4M3.
        settings = {"scale": "e4m3_power_of_two"} if flags & POWER_OF_TWO else {}
        for parameter, tensor in self._arguments:
            name = parameter.name
            format = settings[name] = _layout.FORMATS[tensor.dtype]
            if (block := self._blocks.get(name)) is not None:
                for side, step in zip(("rows", "cols"), block, strict=True):
                    settings[f"{name[1:]}_{side}"] = "whole" if step == WHOLE else str(step)
            if block is not None and WHOLE not in block:
                # Scales of single rows are copied into the fast order, so one kernel serves any
                # order. Those of larger blocks are a weight's, and are read as they lie.
                transposed = tensor.stride(-2) == 1 and min(tensor.shape[-2:]) > 1
                axes = self._data_of(parameter)[0].shape
                settings[f"{name}.major"] = axes[-2 if block[0] == 1 or transposed else -1]
            if parameter.is_output and flags & ACCUMULATE:
                settings[f"{name}.accumulate"] = "1"
            if parameter.is_output and format in _layout.FP8_FORMATS:
                rule = "power_of_two" if flags & POWER_OF_TWO else "scale"
                settings["scale"] = f"{format}_{rule}"
        return tuple(settings.items())

    def _data_of(self, scale: Declaration) -> tuple[Declaration, torch.Tensor]:
        return next(pair for pair in self._arguments if pair[0].name == scale.name[1:])

    def _formats(self, parameter: Declaration) -> Sequence[str]:
        if parameter.name in self._blocks:
            return _layout.SCALE_FORMATS
        return next(kind for kind in _KINDS if parameter.format in kind)

    def _infer_sizes(self) -> dict[str, int]:
        sizes: dict[str, int] = {}
        origins: dict[str, str] = {}
        for parameter, tensor in self._arguments:
            if parameter.name in self._blocks:
                continue
            label, axes = self._labels[parameter.name], parameter.shape
            problem = f"{label} has shape {list(tensor.shape)}; expected [{', '.join(axes)}]"
            if tensor.dim() != len(axes):
                raise ValueError(problem)
            for axis, extent in zip(axes, tensor.shape, strict=True):
                if sizes.setdefault(axis, extent) != extent:
                    raise ValueError(f"{problem}, and {axis} is {sizes[axis]} in {origins[axis]}")
                origins.setdefault(axis, label)
        return sizes

    def _check_scale(self, parameter: Declaration, tensor: torch.Tensor) -> int:
        block = self._blocks.get(parameter.name)
        if block is None:
            return 0
        label = self._labels[parameter.name]
        _, data = self._data_of(parameter)
        if tensor.shape != (shape := scale_shape(data.shape, block)):
            raise ValueError(
                f"{label} has shape {list(tensor.shape)}; expected {list(shape)} for data of "
                f"shape {list(data.shape)} in blocks of {block}"
            )
        # Of the operations, only matmuls have a size N.
        is_summed = "N" in self.sizes and not parameter.is_output
        if is_summed and block[1] != WHOLE and block[1] % WGMMA_DEPTH:
            raise ValueError(
                f"{label} has blocks of {block}; expected a multiple of {WGMMA_DEPTH} along the "
                "last axis, which is the one that is summed over"
            )
        return sum(1 << tensor.dim() + axis for axis in (-2, -1) if block[axis] == WHOLE)

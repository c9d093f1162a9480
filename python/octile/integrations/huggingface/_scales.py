"""Takes each stored scale wherever transformers takes its weight.

A converter stacks, cuts and permutes the rows of weights. With a scale for every row, the same
converter does the same to the scales, which are then gathered back into blocks.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers.core_model_loading import ConversionOps, WeightConverter, dot_natural_key

from octile.integrations._frozen import Fp8Module
from octile.integrations._kinds import Kind
from octile.integrations._products import DEPTH
from octile.integrations._stored import (
    BLOCK,
    E8M0,
    SCALE_SUFFIX,
    Scaling,
    Stored,
    by_rows,
    coarsen,
    narrow,
)
from octile.integrations.huggingface._formats import Scheme, scalings_for
from octile.integrations.huggingface._inventory import Delivery, Inventory, Tensors, owner
from octile.ops._tensor import PER_TENSOR, WHOLE

UNUSED = "octile_unused_scale"
"""The name given to a stored scale that the model does not need."""

_SCALE_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.uint8, E8M0)
_ROW_OPERATIONS = (
    "Chunk",
    "Concatenate",
    "ErnieFuseAndSplitTextVisionExperts",
    "Interleave",
    "MergeModulelist",
    "PermuteForRope",
    "Split",
    "Transpose",
)


class ScaleRoute:
    """The way from the scales of one delivery's FP8 weights to the model's buffers.

    Attributes:
        scaling: What they come to, unless the converter cuts through a block.
        dtype: The type in which the model keeps them.
    """

    def __init__(self, inventory: Inventory, delivery: Delivery, schemes: Sequence[Scheme]) -> None:
        self._model, self._headers = inventory.model, inventory.headers
        self._delivery = dataclasses.replace(delivery, converter=self._converter(delivery))
        # transformers hands the scales over in this order.
        self._weights = sorted(delivery.sources, key=lambda k: dot_natural_key(inventory.scales[k]))
        self._stored = {k: self._scaling(k, inventory.scales[k], schemes) for k in self._weights}
        first, self.scaling = next(iter(self._stored.items()))
        for key, scaling in self._stored.items():
            if scaling != self.scaling:
                raise ValueError(f"{key} has {scaling}; expected {self.scaling}, like {first}")
        if self.scaling.block == PER_TENSOR:
            # One scale cannot be merged or sharded. Its copies can, and share the usual kernels.
            self.scaling = self.scaling._replace(block=BLOCK)
        self._fine = by_rows(self.scaling.block)
        is_bytes = all(self._headers[inventory.scales[k]].itemsize == 1 for k in self._weights)
        self.dtype = E8M0 if is_bytes and 1 in self.scaling.block else torch.float32
        self.scaling = self.scaling._replace(power_of_two=self.scaling.power_of_two or is_bytes)

    def deliver(self, scales: list[torch.Tensor]) -> Tensors:
        expanded = {}
        for key, scale in zip(self._weights, scales, strict=True):
            header, scaling = self._headers[key], self._stored[key]
            shape = scaling.scale_shape(header.shape)
            scale = scale.reshape(shape) if scale.numel() > 1 else scale.reshape(()).expand(shape)
            expanded[key] = Stored(header, scale, scaling).refined(self._fine).scale
        results = self._delivery.convert(self._model, expanded)
        return {name + SCALE_SUFFIX: self._gather(name, x) for name, x in results.items()}

    def _gather(self, name: str, scale: torch.Tensor) -> torch.Tensor:
        module, own = owner(self._model, name)
        *stack, rows, columns = self._delivery.results[name].shape
        is_joined = self.scaling.parts > 1 or len(set(self._delivery.sources.values())) == 2
        parts = gate_and_up_parts(module, own, self.scaling) if is_joined else 1
        scale, block = coarsen(
            scale.unflatten(-2, (parts, -1)),
            self._fine,
            self.scaling.block,
            (*stack, parts, rows // parts, columns),
        )
        depth = block[0 if module.has_inputs_first() else 1]
        if module.kind and depth != WHOLE and depth % DEPTH and not self.scaling.weights_only:
            raise ValueError(f"{name} has blocks of {block}; expected a multiple of {DEPTH} inputs")
        scale = narrow(scale.flatten(-3, -2), self.dtype)
        expect_scale(module, own, scale, self.scaling._replace(block=block, parts=parts))
        return scale

    def _converter(self, delivery: Delivery) -> Any:
        """The weights' converter, less a transposition that goes by their shape and did nothing."""
        first = next(iter(delivery.sources))
        shape, result = self._headers[first].shape, delivery.results[delivery.target].shape
        if len(result) not in (2, 3):
            raise ValueError(f"{first} is in FP8; expected a matrix or a stack of them")
        if delivery.converter is None:
            return None
        converter = copy.deepcopy(delivery.converter)
        converter.operations = [
            operation
            for operation in converter.operations
            if not (getattr(operation, "check_dims", False) and shape == result)
        ]
        names = [type(operation).__name__ for operation in converter.operations]
        strangers = [name for name in names if name not in _ROW_OPERATIONS]
        if strangers or result[-1 - names.count("Transpose") % 2] != shape[-1]:
            raise ValueError(
                f"{first} is in FP8, and Octile cannot take its scale through "
                f"{', '.join(strangers or names)}"
            )
        return converter if names else None

    def _scaling(self, key: str, scale_key: str, schemes: Sequence[Scheme]) -> Scaling:
        shape, scale = self._headers[key].shape, self._headers[scale_key]
        if scale.dtype not in _SCALE_DTYPES:
            raise ValueError(f"{scale_key} is in {scale.dtype}, which Octile does not understand")
        choices = scalings_for(schemes, key.removesuffix(".weight"))
        if not choices:
            raise ValueError(f"{key} is in FP8; expected quantization_config to say how")
        if len(shape) == 3:
            # A stack may be stored transposed, or with the scales of gates and ups apart.
            choices += [x._replace(block=x.block[::-1]) for x in choices] + [
                x._replace(parts=2) for x in choices if shape[1] % 2 == 0
            ]
        for scaling in choices:
            if tuple(scale.shape) in _spellings(scaling, shape):
                return scaling
        raise ValueError(
            f"{scale_key} has shape {list(scale.shape)}; expected "
            f"{list(choices[0].scale_shape(shape))} for a weight of shape {list(shape)} in blocks "
            f"of {choices[0].block}"
        )


def _spellings(scaling: Scaling, shape: Sequence[int]) -> list[tuple[int, ...]]:
    """The shapes in which writers store a scale."""
    *stack, down, across = full = scaling.scale_shape(shape)
    shapes = [full, (*stack, down, 1, across, 1)]
    if scaling.block[1] == WHOLE:
        shapes.append((*stack, down))
    if scaling.block == PER_TENSOR and scaling.parts == 1:
        shapes += [tuple(stack), (), (1,)]
    return shapes


def gate_and_up_parts(module: Fp8Module, name: str, scaling: Scaling) -> int:
    """2 where the blocks of experts' gates and ups, stored apart, do not meet at a block's edge."""
    if module.kind is not Kind.EXPERTS or name != "gate_up_proj":
        return 1
    rows, step = getattr(module, name).shape[1], scaling.block[0]
    return 2 if not module.has_inputs_first() and rows // 2 % step else 1


def expect_scale(module: Fp8Module, name: str, scale: torch.Tensor, scaling: Scaling) -> None:
    """Makes a place of the right shape, since transformers checks what it puts there."""
    module.register_buffer(name + SCALE_SUFFIX, torch.empty_like(scale, device="meta"))
    module.scalings[name] = scaling


class Step(ConversionOps):  # type: ignore[misc]
    """A function as one of transformers' operations, which copies of a converter can share."""

    def __init__(self, function: Callable[[str, dict[str, Any]], Tensors]) -> None:
        self._function = function

    def __deepcopy__(self, memo: Any) -> Step:
        return self

    def convert(self, tensors: dict[str, Any], full_layer_name: str, **_: Any) -> Tensors:
        return self._function(full_layer_name, tensors)


class ScaleConverter(WeightConverter):  # type: ignore[misc]
    """Claims every stored scale, before a pattern that is meant for its weight can match it."""

    def __init__(self, inventory: Inventory, routes: dict[str, ScaleRoute]) -> None:
        def deliver(target: str, tensors: dict[str, Any]) -> Tensors:
            return routes[target.removesuffix(SCALE_SUFFIX)].deliver(tensors[UNUSED])

        super().__init__(UNUSED, UNUSED, [Step(deliver)])
        targets = dict.fromkeys([*inventory.static_scales, *inventory.scales.values()], UNUSED)
        for delivery in inventory.deliveries:
            if delivery.target in routes:
                keys = (inventory.scales[key] for key in delivery.sources)
                targets |= dict.fromkeys(keys, delivery.target + SCALE_SUFFIX)
        self._target_of = {inventory.renamed(key): name for key, name in targets.items()}.get

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        target = self._target_of(source_key)
        return (source_key, None) if target is None else (target, UNUSED)

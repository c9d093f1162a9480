"""Runs a Linear whose weight and input are DTensors, as PyTorch's parallel styles leave them.

Each rank casts and multiplies its own shards, so communication stays with PyTorch.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from octile._core._tracing import is_dynamo_tracing
from octile.nn._autograd import Parts, Weights, apply_layer


class _Split(NamedTuple):
    """How a matmul's tensors lie along one axis of the mesh."""

    input: Placement
    bias: Placement
    output: Placement


def apply_sharded(weights: Weights, input: Any) -> torch.Tensor:
    """Gives a DTensor, which is partial where the weight's input features are sharded."""
    _check(weights, input)
    weight: Any = weights.weight
    mesh, last = input.device_mesh, input.dim() - 1
    splits = [_split(*pair, last) for pair in zip(weight.placements, input.placements, strict=True)]
    outputs = [split.output for split in splits]

    def local(tensor: Any, placements: list[Placement]) -> Any:
        # Ranks that make different outputs from one tensor each have a part of its gradient.
        gradients = [
            Partial() if own.is_replicate() and output.is_shard() else own
            for own, output in zip(placements, outputs, strict=True)
        ]
        if tuple(placements) != tensor.placements:
            tensor = tensor.redistribute(placements=placements)
        return tensor.to_local(grad_placements=gradients)

    bias = None
    if weights.bias is not None:
        bias = local(weights.bias, [split.bias for split in splits])
        if any(out.is_partial() and mesh.get_local_rank(axis) for axis, out in enumerate(outputs)):
            bias = bias - bias.detach()  # One rank adds the bias, and all find its gradient.
    shards = Weights(local(weight, [*weight.placements]), bias, weights.caster)
    if not is_dynamo_tracing():
        weights.caster.cache.follow(weight)
    y = apply_layer(Parts(shards), local(input, [split.input for split in splits]))
    # Shards may be uneven, so this rank's does not tell the whole's shape.
    whole = torch.empty(*input.shape[:-1], weight.shape[0], device="meta")
    return DTensor.from_local(y, mesh, outputs, shape=whole.shape, stride=whole.stride())


def _split(weight: Placement, input: Placement, last: int) -> _Split:
    if weight == Shard(0):
        return _Split(Replicate(), Shard(0), Shard(last))
    if weight == Shard(1):
        return _Split(Shard(last), Replicate(), Partial())
    if weight != Replicate():
        raise ValueError(
            f"weight is placed as {weight!r}; expected Shard(0), Shard(1) or Replicate"
        )
    tokens = input if input.is_shard() and not input.is_shard(last) else Replicate()
    return _Split(tokens, Replicate(), tokens)


def _check(weights: Weights, input: DTensor) -> None:
    weight, bias, caster = weights
    for name, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None and getattr(tensor, "device_mesh", None) != input.device_mesh:
            raise ValueError(f"input is a DTensor; expected the layer's {name} on the same mesh")
    if input.shape[-1:] != weight.shape[-1:]:
        raise ValueError(f"input has shape {list(input.shape)}; expected [..., {weight.shape[-1]}]")
    if any(isinstance(state, DTensor) for state in caster.buffers()):
        raise ValueError(
            "the delayed scales are a DTensor; expected each rank to have its own, so convert the "
            "model after parallelising it"
        )

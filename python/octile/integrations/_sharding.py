"""Gives each rank the scales of its own shard of a weight, under tensor or expert parallelism."""

from __future__ import annotations

import math
from typing import Any

import torch

from octile.integrations._products import DEPTH
from octile.integrations._stored import Scaling, Stored, narrow
from octile.ops._tensor import WHOLE


def is_sharded(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "to_local")


def shard_scaling(name: str, weight: Any, scaling: Scaling, is_transposed: bool) -> Scaling:
    """Blocks so small that none lies across two ranks."""
    block = list(Stored(weight, weight, scaling).joint_block())
    for axis in (-2, -1):
        pieces = math.prod(
            weight.device_mesh.size(index) * getattr(placement, "split_factor", 1)
            for index, placement in enumerate(weight.placements)
            if _axis(placement, weight) == axis
        )
        if pieces == 1 or block[axis] == WHOLE:
            continue
        extent = weight.shape[axis]
        block[axis] = math.gcd(block[axis], extent // pieces)
        is_summed = axis == (-2 if is_transposed else -1)
        if (extent % pieces and block[axis] > 1) or (is_summed and block[axis] % DEPTH):
            raise ValueError(
                f"{name} has shape {list(weight.shape)}, in {pieces} shards; expected equal "
                f"shards, with a multiple of {DEPTH} inputs each"
            )
    return scaling._replace(block=(block[0], block[1]), parts=1)


def shard_scale(weight: Stored, scaling: Scaling) -> torch.Tensor:
    """The whole weight's scale, which every rank has, as a DTensor in those blocks."""
    from torch.distributed.tensor import Replicate, distribute_tensor

    data: Any = weight.data
    scale = narrow(weight.refined(scaling.block).scale, weight.scale.dtype)
    whole = [axis for axis in (-2, -1) if scaling.block[axis] == WHOLE]
    placements = [Replicate() if _axis(x, data) in whole else x for x in data.placements]
    return distribute_tensor(scale, data.device_mesh, placements, src_data_rank=None)


def gather(local: torch.Tensor, like: Any) -> torch.Tensor:
    """The whole of a tensor whose shards lie as those of the DTensor `like` do."""
    from torch.distributed.tensor import DTensor, Shard

    # Collectives do not take every type of one byte.
    bits = (local.view(torch.uint8) if local.itemsize == 1 else local).contiguous()
    placements = [Shard(x.dim % local.dim()) if hasattr(x, "dim") else x for x in like.placements]
    is_alike = local.shape == like.to_local().shape
    shape, stride = (like.shape, like.stride()) if is_alike else (None, None)
    shards = DTensor.from_local(bits, like.device_mesh, placements, shape=shape, stride=stride)
    whole: torch.Tensor = shards.full_tensor()
    # PyTorch cannot gather where each rank has a piece of both the gates and the ups.
    for index, placement in enumerate(like.placements):
        if hasattr(placement, "split_factor"):
            axis = placement.dim % local.dim()
            pieces = whole.unflatten(
                axis, (like.device_mesh.size(index), placement.split_factor, -1)
            )
            whole = pieces.transpose(axis, axis + 1).reshape(whole.shape)
    return whole.view(local.dtype)


def _axis(placement: Any, tensor: torch.Tensor) -> int | None:
    """The axis that a placement cuts, counted from the end."""
    return placement.dim % tensor.dim() - tensor.dim() if hasattr(placement, "dim") else None

"""Makes FSDP2 gather weights in FP8.

A rank casts its shard with the scales that the layer would give the whole weight, and the gathered
weight is widened again. The layer's own cast then finds the same FP8 numbers, so nothing else has
to know: shards and gathered weights are plain tensors.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule

from octile._core._checks import expect
from octile._core._layout import ceil_div
from octile.integrations._trainable import casters
from octile.nn._casters import scale_rule
from octile.nn._recipe import BlockScaling, CurrentScaling, Recipe
from octile.ops import _fusion
from octile.ops._fusion import link

_E4M3 = torch.float8_e4m3fn
# What shares a scale, in a stack of matrices.
_BLOCK = (1, 128, 128)


def gather_in_fp8(model: torch.nn.Module) -> list[str]:
    """Makes FSDP2 send the weights of a model's FP8 layers in FP8, and returns their names.

    Call it on the outermost module, after `fully_shard` and before the first forward pass.
    """
    expect("model", model, (FSDPModule,))
    for module in model.modules():
        if isinstance(module, FSDPModule):
            _check_state(module._get_fsdp_state())
    # Any other module that holds the same parameter needs it as it is.
    wide = {
        id(parameter)
        for module in model.modules()
        for name, parameter in module.named_parameters(recurse=False)
        if name not in casters(module)
    }
    weights = {
        name: weight
        for name, weight in _weights(model, "", _Group())
        if id(weight.parameter) not in wide
    }
    if not weights:
        raise ValueError("model has no sharded FP8 layer; expected one that convert has changed")
    for name, weight in weights.items():
        weight.check(name)

    def attach(*_: object) -> None:
        for weight in weights.values():
            weight.attach()

    attach()
    # `to_empty`, `to` and loading with `assign=True` give a parameter another shard.
    model.register_forward_pre_hook(torch.compiler.disable(attach), prepend=True)
    return [*weights]


def _check_state(state: Any) -> None:
    """PyTorch has no public way to ask either of these."""
    if state._is_root is not None:  # FSDP looks for its extensions only once.
        raise ValueError("model has run already; expected gather_in_fp8 before its first call")
    if state._fsdp_param_group is not None and state._fsdp_param_group._use_post_forward_mesh:
        raise ValueError("reshard_after_forward is a number of ranks; expected True or False")


def _weights(module: torch.nn.Module, prefix: str, group: _Group) -> Iterator[tuple[str, _Weight]]:
    for name, caster in casters(module).items():
        if caster.is_sharded and hasattr(getattr(module, name), "to_local"):
            yield prefix + name, _Weight(module, name, caster.recipe, group)
    for name, child in module.named_children():
        inner = _Group() if isinstance(child, FSDPModule) else group
        yield from _weights(child, f"{prefix}{name}.", inner)


class _Shard(NamedTuple):
    """This rank's part of a weight, seen as a stack of matrices.

    Attributes:
        axis: The one that FSDP cuts.
        step: So many elements along it lie in one block and on one rank.
        blocks: For each such step of this shard, the number of its block.
        padded: The shape of what every rank sends.
    """

    whole: tuple[int, ...]
    axis: int
    step: int
    blocks: torch.Tensor
    padded: tuple[int, ...]

    @staticmethod
    def of(local: torch.Tensor, shape: torch.Size, mesh: Any) -> _Shard:
        whole, own = (1, *shape)[-3:], (1, *local.shape)[-3:]
        axis = next((i for i in range(3) if own[i] != whole[i]), 3 - len(shape))
        share = ceil_div(whole[axis], mesh.size())
        step, start = math.gcd(share, _BLOCK[axis]), mesh.get_local_rank() * share
        starts = torch.arange(start, start + own[axis], step, device=local.device)
        padded = (*whole[:axis], share, *whole[axis + 1 :])[-len(shape) :]
        return _Shard(whole, axis, step, starts // _BLOCK[axis], padded)

    def pieces(self) -> dict[str, int]:
        """The settings of a kernel that takes a step's part of a block at a time."""
        return {("", "rows", "cols")[self.axis]: self.step} if self.axis else {}

    def amax(self, x: torch.Tensor) -> torch.Tensor:
        """For each block of the whole weight, the largest magnitude that this rank has of it."""
        amax = x.new_zeros([*map(ceil_div, self.whole, _BLOCK)], dtype=torch.float32)
        own = amax.index_select(self.axis, self.blocks)
        _fusion.run(link("block_amax", **self.pieces()), {"x": x}, {"amax": own})
        blocks = self.blocks.view(-1, *[1] * (2 - self.axis)).expand_as(own)
        return amax.scatter_reduce_(self.axis, blocks, own, "amax")

    def cast(self, x: torch.Tensor, amax: torch.Tensor, rule: str) -> torch.Tensor:
        sent = x.new_empty(self.padded, dtype=torch.uint8)
        q = _as_stack(sent).view(_E4M3).narrow(self.axis, 0, x.shape[self.axis])
        inputs = {"x": x, "amax": amax.index_select(self.axis, self.blocks)}
        _fusion.run(link("cast_by_amax", scale=rule, **self.pieces()), inputs, {"q": q})
        return sent


class _Extension(functools.partial[Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A shard that is copied or saved gets a harmless value, and not its whole layer."""
        return set, ()


class _Weight:
    """The two functions that FSDP2 calls on a shard, before and after it gathers it."""

    def __init__(self, module: torch.nn.Module, name: str, recipe: Recipe, group: _Group) -> None:
        self._module, self._name, self._group = module, name, group
        self._mesh = self.parameter.device_mesh
        self.recipe = recipe

    @property
    def parameter(self) -> Any:
        return getattr(self._module, self._name)

    @property
    def rule(self) -> str:
        return scale_rule(self.recipe) if isinstance(self.recipe, BlockScaling) else "e4m3_scale"

    def check(self, name: str) -> None:
        if not isinstance(self.recipe, BlockScaling | CurrentScaling):
            raise ValueError(
                f"{name} has the recipe {type(self.recipe).__name__}; expected BlockScaling or "
                "CurrentScaling, whose cast of a weight serves both ways and needs no history"
            )
        if self.parameter.device.type not in ("meta", self._mesh.device_type):
            raise ValueError(f"{name} is offloaded; expected it on {self._mesh.device_type}")

    @torch.no_grad()
    def attach(self) -> None:
        # Between a forward pass and its backward pass, the module may hold the gathered weight.
        if getattr(self.parameter, "device_mesh", None) == self._mesh:
            self.local = self.parameter.to_local()
            self.local.fsdp_pre_all_gather = _Extension(self._before_gather)
            self.local.fsdp_post_all_gather = _Extension(self._after_gather)

    def _before_gather(
        self, mesh: Any, shape: torch.Size, stride: object, module: object, policy: Any
    ) -> tuple[tuple[torch.Tensor], tuple[torch.Size, torch.Tensor]]:
        sent, amax = self._group.take(self, shape, mesh, policy.param_dtype)
        return (sent,), (shape, amax)

    @torch.no_grad()
    def _after_gather(
        self,
        received: tuple[torch.Tensor],
        metadata: tuple[torch.Size, torch.Tensor],
        dtype: torch.dtype,
        *,
        out: Any = None,
    ) -> tuple[torch.Tensor, tuple[torch.Tensor]] | None:
        (data,), (shape, amax) = received, metadata
        if out is None:
            weight = data.new_empty(shape, dtype=dtype)
        else:
            weight = out.to_local() if hasattr(out, "to_local") else out
        q = data.flatten()[: shape.numel()].view(_E4M3).view(shape)
        inputs = {"q": _as_stack(q), "amax": amax}
        _fusion.run(link("widen_by_amax", scale=self.rule), inputs, {"x": _as_stack(weight)})
        if amax.is_cuda:  # FSDP had it made on another stream.
            amax.record_stream(torch.cuda.current_stream())
        data.untyped_storage().resize_(0)  # FSDP allocates it again for the next gather.
        return (weight, (weight,)) if out is None else None


class _Group:
    """Weights that FSDP gathers together. One all-reduce finds all their scales."""

    def __init__(self) -> None:
        self._shards: dict[_Weight, _Shard] = {}
        self._casts: dict[_Weight, tuple[torch.Tensor, torch.Tensor]] = {}

    def take(
        self, weight: _Weight, shape: torch.Size, mesh: Any, dtype: torch.dtype | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """What to send, and the amax of each block. A cast is given once, so none goes stale."""
        if weight not in self._shards:  # FSDP tells each weight's shape only in its turn.
            self._shards[weight] = _Shard.of(weight.local, shape, mesh)
            self._cast([weight], mesh, dtype)
        elif weight not in self._casts:
            self._cast([*self._shards], mesh, dtype)
        return self._casts.pop(weight)

    def _cast(self, weights: list[_Weight], mesh: Any, dtype: torch.dtype | None) -> None:
        # Mixed precision would have rounded the weight before the layer saw it.
        stacks = {weight: _as_stack(weight.local.to(dtype)) for weight in weights}
        own = [self._shards[weight].amax(x) for weight, x in stacks.items()]
        joined = torch.cat([amax.flatten() for amax in own])
        dist.all_reduce(joined, dist.ReduceOp.MAX, mesh.get_group())
        parts = joined.split([amax.numel() for amax in own])
        for (weight, x), part, like in zip(stacks.items(), parts, own, strict=True):
            amax = part.view_as(like)
            if isinstance(weight.recipe, CurrentScaling):
                amax.fill_(amax.amax())
            self._casts[weight] = self._shards[weight].cast(x, amax, weight.rule), amax


def _as_stack(weight: torch.Tensor) -> torch.Tensor:
    return weight if weight.dim() == 3 else weight[None]

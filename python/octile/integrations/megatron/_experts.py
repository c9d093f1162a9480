"""A rank's experts as one block, with two grouped matmuls."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from megatron.core.dist_checkpointing.mapping import ShardedTensor, ShardedTensorFactory
from megatron.core.tensor_parallel import layers
from megatron.core.transformer.module import MegatronModule
from megatron.core.utils import divide

from octile.integrations.megatron._linear import check_config
from octile.integrations.megatron._step import make_step_caster
from octile.nn._autograd import Weights
from octile.nn._experts import ExpertParts, apply_experts
from octile.nn._gating import Gating
from octile.nn._recipe import Recipe

# What changes an expert's maths in ways that the fused kernels do not follow.
_UNFUSED_OPTIONS = (
    "add_bias_linear",
    "activation_func_clamp_value",
    "activation_func_tanh_clamp_scale",
    "glu_linear_offset",
    "moe_apply_probs_on_input",
    "moe_latent_size",
)
_MATRICES_ONLY = (
    "Muon and Megatron's other emerging optimisers take only matrices, and would leave the stacked "
    "weights of GroupedExperts to Adam; pass grouped_experts=False to get_gpt_layer_spec or "
    "convert_spec, or choose Adam for them by setting their use_muon to False"
)


def fused_activation(config: Any) -> str | None:
    """Octile's name for the experts' activation, or None if `GroupedExperts` cannot run them."""
    if any(getattr(config, option, None) for option in _UNFUSED_OPTIONS):
        return None
    known = {(torch.nn.functional.silu, True): "swiglu", (torch.nn.functional.gelu, False): "gelu"}
    return known.get((config.activation_func, bool(config.gated_linear_unit)))


class _NoMuon:
    """A stack's `use_muon`, which Megatron tests as it shares the parameters among optimisers."""

    def __bool__(self) -> bool:
        raise ValueError(_MATRICES_ONLY)


class GroupedExperts(MegatronModule):  # type: ignore[misc]
    """SwiGLU or GELU experts with no bias. Distributed checkpoints hold them as `SequentialMLP`'s.

    Attributes:
        weight1, weight2: Stacks of this rank's shards of `linear_fc1` and of `linear_fc2`.
    """

    def __init__(
        self,
        num_local_experts: int,
        config: Any,
        *,
        pg_collection: Any,
        name: str | None = None,
        recipe: Recipe | None = None,
    ) -> None:
        check_config(config)
        activation = fused_activation(config)
        if activation is None:
            raise ValueError(f"expected SwiGLU or GELU, with none of {', '.join(_UNFUSED_OPTIONS)}")
        super().__init__(config=config)
        self.activation = activation
        self.num_local_experts = num_local_experts
        self.ep_group, self.tp_group = pg_collection.ep, pg_collection.expt_tp
        self.dp_group = pg_collection.expt_dp
        self._halves = 2 if config.gated_linear_unit else 1

        inner = divide(config.moe_ffn_hidden_size, self.tp_group.size())
        self.weight1 = self._new_stack(self._halves * inner, config.hidden_size, 0, self._halves)
        self.weight2 = self._new_stack(config.hidden_size, inner, 1, 1)
        if config.perform_initialization:
            # In this order, a seed gives the weights that SequentialMLP would have.
            for first, second in zip(self.weight1.detach(), self.weight2.detach(), strict=True):
                self._initialize(first, config.init_method, 0, self._halves)
                self._initialize(second, config.output_layer_init_method, 1, 1)
        self.fp8_1 = make_step_caster(recipe, self.weight1.device)
        self.fp8_2 = make_step_caster(recipe, self.weight2.device)

    def _new_stack(self, rows: int, columns: int, axis: int, stride: int) -> torch.nn.Parameter:
        config = self.config
        device = "cpu" if config.use_cpu_initialization else torch.cuda.current_device()
        shape = (self.num_local_experts, rows, columns)
        stack = torch.nn.Parameter(torch.empty(shape, dtype=config.params_dtype, device=device))
        layers.set_tensor_model_parallel_attributes(stack, True, axis + 1, stride)
        same_sharding = config.expert_tensor_parallel_size == config.tensor_model_parallel_size
        stack.allreduce = config.expert_model_parallel_size == 1 and same_sharding  # type: ignore[attr-defined]
        stack.use_muon = _NoMuon()  # type: ignore[attr-defined]
        return stack

    def _initialize(
        self, shard: torch.Tensor, method: Callable[..., object], axis: int, stride: int
    ) -> None:
        if not self.config.use_cpu_initialization:
            layers._initialize_affine_weight_gpu(shard, method, axis, stride, is_expert=True)
            return
        whole = list(shard.shape)
        whole[axis] *= self.tp_group.size()
        layers._initialize_affine_weight_cpu(
            shard,
            *whole,
            shard.shape[axis],
            axis,
            method,
            stride,
            params_dtype=shard.dtype,
            rank=self.tp_group.rank(),
            world_size=self.tp_group.size(),
        )

    def parts(self) -> ExpertParts:
        first = Weights(self.weight1, None, self.fp8_1)
        return ExpertParts(first, Weights(self.weight2, None, self.fp8_2), Gating(self.activation))

    def forward(
        self, hidden_states: torch.Tensor, tokens_per_expert: torch.Tensor, probs: torch.Tensor
    ) -> tuple[torch.Tensor, None]:
        # The emerging optimisers that never test `use_muon` leave this mark.
        for stack in (self.weight1, self.weight2):
            if hasattr(stack, "expert_tp") and getattr(stack, "use_muon", True):
                raise ValueError(_MATRICES_ONLY)
        counts = tokens_per_expert.to(hidden_states.device, non_blocking=True)
        return apply_experts(self.parts(), hidden_states, counts, probs), None

    def backward_dw(self) -> None:
        """Weight gradients are never deferred."""

    def sharded_state_dict(
        self, prefix: str = "", sharded_offsets: tuple[Any, ...] = (), metadata: Any = None
    ) -> dict[str, Any]:
        if (metadata or {}).get("singleton_local_shards"):
            raise ValueError("singleton_local_shards is set; GroupedExperts does not support it")
        replica = (0, 0, self.dp_group.rank())
        state: dict[str, Any] = {}
        for name, layer, axis, halves in (("weight1", 1, 0, self._halves), ("weight2", 2, 1, 1)):
            sharding = _Sharding(sharded_offsets, self.ep_group, self.tp_group, axis, halves)
            key = f"{prefix}experts.linear_fc{layer}.weight"
            state[prefix + name] = ShardedTensorFactory(
                key, getattr(self, name), sharding.split, sharding.merge, replica
            )
        # A rank's experts share their scales, so each expert is saved with a copy.
        for name, buffer in self.named_buffers():
            sharing = _Sharing(sharded_offsets, self.ep_group, self.num_local_experts)
            state[prefix + name] = ShardedTensorFactory(
                prefix + name,
                buffer,
                sharing.split,
                sharing.merge,
                (0, self.tp_group.rank(), self.dp_group.rank()),
            )
        return state


def _expert_offset(outer: tuple[Any, ...], group: Any, count: int, expert: int) -> tuple[int, ...]:
    return len(outer), group.rank() * count + expert, group.size() * count


@dataclasses.dataclass
class _Sharding:
    """Where a stack lies in the checkpoint's tensor, in which all gates come before all ups."""

    outer: tuple[Any, ...]
    ep_group: Any
    tp_group: Any
    axis: int
    halves: int

    @torch.no_grad()
    def split(self, key: str, stack: torch.Tensor, replica: Any, flattened: Any) -> list[Any]:
        ranks, rank, leading = self.tp_group.size(), self.tp_group.rank(), len(self.outer) + 1
        return [
            ShardedTensor.from_rank_offsets(
                key,
                half,
                *self.outer,
                _expert_offset(self.outer, self.ep_group, len(stack), expert),
                (leading + self.axis, index * ranks + rank, self.halves * ranks),
                replica_id=replica,
                prepend_axis_num=leading,
            )
            for expert, matrix in enumerate(stack)
            for index, half in enumerate(matrix.chunk(self.halves))
        ]

    def merge(self, pieces: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat(pieces).view(len(pieces) // self.halves, -1, pieces[0].shape[1])


@dataclasses.dataclass
class _Sharing:
    """The same for a tensor that all of a rank's experts share."""

    outer: tuple[Any, ...]
    ep_group: Any
    count: int

    def split(self, key: str, tensor: torch.Tensor, replica: Any, flattened: Any) -> list[Any]:
        return [
            ShardedTensor.from_rank_offsets(
                key,
                tensor.clone(),
                *self.outer,
                _expert_offset(self.outer, self.ep_group, self.count, expert),
                replica_id=replica,
                prepend_axis_num=len(self.outer) + 1,
            )
            for expert in range(self.count)
        ]

    def merge(self, pieces: list[torch.Tensor]) -> torch.Tensor:
        return pieces[0]

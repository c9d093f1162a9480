"""Megatron's tensor-parallel linears. It keeps the sharding, and Octile does the matmuls."""

from __future__ import annotations

from typing import Any

import torch
from megatron.core import tensor_parallel

from octile.integrations.megatron._step import make_step_caster
from octile.nn._autograd import Parts, Weights, apply_layer
from octile.nn._recipe import Recipe


def check_config(config: Any) -> None:
    for option in ("gtp_weight_remat_size", "expert_gtp_weight_remat_size"):
        if (getattr(config, option, 1) or 1) > 1:
            raise ValueError(f"config.{option} is {getattr(config, option)}; expected 1")
    if config.fp8:
        raise ValueError(
            f"config.fp8 is {config.fp8!r}; expected None, since that turns on TransformerEngine"
        )


class _Fp8Matmul(torch.nn.Module):
    weight: torch.nn.Parameter | None
    bias: torch.nn.Parameter | None

    def __init__(self, *sizes: int, config: Any, recipe: Recipe | None = None, **options: Any):
        check_config(config)
        super().__init__(*sizes, config=config, **options)
        device = "cpu" if config.use_cpu_initialization else torch.cuda.current_device()
        self.fp8 = make_step_caster(recipe, device)

    def _forward_impl(
        self,
        input: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        *,
        allreduce_dgrad: bool,
        sequence_parallel: bool,
        tp_group: Any = None,
        grad_output_buffer: Any = None,
        output_dtype: torch.dtype | None = None,
        **unused: Any,
    ) -> torch.Tensor:
        if grad_output_buffer is not None:
            raise ValueError("grad_output_buffer is set; an FP8 layer cannot defer its gradient")
        if sequence_parallel:
            input = tensor_parallel.gather_from_sequence_parallel_region(input, group=tp_group)
        elif allreduce_dgrad:
            input = tensor_parallel.copy_to_tensor_model_parallel_region(input, group=tp_group)
        output = apply_layer(Parts(Weights(weight, bias, self.fp8)), input)
        return output if output_dtype is None else output.to(output_dtype)


class ColumnParallelLinear(_Fp8Matmul, tensor_parallel.ColumnParallelLinear):  # type: ignore[misc]
    """Megatron's class of this name, which here also takes a `recipe`."""

    def parts(self) -> Parts:
        if self.weight is None:
            raise ValueError("this layer has no weight of its own")
        return Parts(Weights(self.weight, None if self.skip_bias_add else self.bias, self.fp8))


class RowParallelLinear(_Fp8Matmul, tensor_parallel.RowParallelLinear):  # type: ignore[misc]
    """Megatron's class of this name, which here also takes a `recipe`."""

    weight: torch.nn.Parameter

    def parts(self) -> Parts:
        return Parts(Weights(self.weight, None, self.fp8))

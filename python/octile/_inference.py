"""Layers that run a checkpoint's FP8 weights as they are. They do not train."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

from octile._functions import grouped_matmul, matmul, quantize, swiglu
from octile._operation import BUCKETS, EXPERT_BUCKETS
from octile._spec import Block
from octile._tensor import Fp8Tensor, unchecked

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


class Fp8Weight(torch.nn.Module):
    """Holds FP8 data and scales. They move between devices, but no cast of a model changes them."""

    weight: torch.Tensor
    weight_scale_inv: torch.Tensor

    def __init__(self, weight: Fp8Tensor) -> None:
        super().__init__()
        self.block = weight.block
        self.register_buffer("weight", weight.data)
        self.register_buffer("weight_scale_inv", weight.scale)

    def quantized(self) -> Fp8Tensor:
        return unchecked(self.weight, self.weight_scale_inv, self.block)

    @property
    def input_block(self) -> Block:
        return 1, self.block[1]

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        def keep_bits(tensor: torch.Tensor) -> torch.Tensor:
            if tensor is not self.weight and tensor is not self.weight_scale_inv:
                return fn(tensor)
            # Casts leave integers alone.
            return fn(tensor.view(_INTEGERS[tensor.element_size()])).view(tensor.dtype)

        return super()._apply(keep_bits, recurse)

    def extra_repr(self) -> str:
        return f"{list(self.weight.shape)}, block={self.block}"


class _Precompilable(torch.nn.Module):
    """A layer that tells `octile.precompile` which inputs to prepare for."""

    _no_input: torch.Tensor

    def _expect_inputs(self, dtype: torch.dtype, device: torch.device) -> None:
        # As a buffer, it follows a cast of the model, like the activations that it stands for.
        empty = torch.empty(0, dtype=dtype, device=device)
        self.register_buffer("_no_input", empty, persistent=False)

    @property
    def input_dtype(self) -> torch.dtype:
        return self._no_input.dtype


class Fp8Linear(Fp8Weight, _Precompilable):
    """A Linear layer with an FP8 weight. It quantises its input on each call.

    `dtype` is the type of input that `octile.precompile` prepares for, until the model is cast.
    """

    def __init__(
        self,
        weight: Fp8Tensor,
        bias: torch.Tensor | None = None,
        dtype: torch.dtype = torch.bfloat16,
    ) -> None:
        super().__init__(weight)
        self.out_features, self.in_features = weight.shape
        self._expect_inputs(dtype, weight.device)
        self.bias = None if bias is None else torch.nn.Parameter(bias, requires_grad=False)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows = quantize(input.flatten(0, -2) if input.dim() > 1 else input[None], self.input_block)
        out = input.new_empty(rows.shape[0], self.out_features)
        matmul(rows, self.quantized(), self.bias, out=out)
        return out.view(*input.shape[:-1], self.out_features)

    def example_inputs(self) -> Iterator[tuple[torch.Tensor, ...]]:
        for rows in BUCKETS:
            yield (torch.empty(rows, self.in_features, dtype=self.input_dtype, device="meta"),)


class Fp8Experts(_Precompilable):
    """Stands in for transformers' stacked experts. Routing stays on the device throughout.

    Args:
        gate, up, down: The experts' projections, each a stack.
        activation: Takes gate's and up's results side by side. None stands for SwiGLU, which fuses.
        dtype: As for `Fp8Linear`.
    """

    def __init__(
        self,
        gate: Fp8Tensor,
        up: Fp8Tensor,
        down: Fp8Tensor,
        activation: Callable[[torch.Tensor], torch.Tensor] | None = None,
        dtype: torch.dtype = torch.bfloat16,
    ) -> None:
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = map(Fp8Weight, (gate, up, down))
        self.num_experts, _, self.hidden_dim = gate.shape
        self.activation = activation
        self._expect_inputs(dtype, gate.device)

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        tokens, choices = top_k_index.shape
        experts, order = top_k_index.flatten().sort(stable=True)
        numbers = torch.arange(self.num_experts + 1, dtype=experts.dtype, device=experts.device)
        offsets = torch.searchsorted(experts, numbers, out_int32=True)

        a = quantize(hidden_states[order // choices], self.gate_proj.input_block)
        gate, up = self.gate_proj.quantized(), self.up_proj.quantized()
        if self.activation is None:
            inner = swiglu(a, gate, up, offsets)
        else:
            halves = [
                grouped_matmul(a, w, offsets, out_dtype=hidden_states.dtype) for w in (gate, up)
            ]
            inner = quantize(self.activation(torch.cat(halves, dim=1)), self.down_proj.input_block)
        # A choice past the last expert stands for none, and its row stays zero.
        results = hidden_states.new_zeros(tokens * choices, self.hidden_dim)
        grouped_matmul(inner, self.down_proj.quantized(), offsets, out=results)

        unsorted = torch.empty_like(results).index_copy_(0, order, results)
        weighted = (
            unsorted.view(tokens, choices, self.hidden_dim) * top_k_weights[..., None].float()
        )
        return weighted.sum(dim=1).to(hidden_states.dtype)

    def example_inputs(self) -> Iterator[tuple[torch.Tensor, ...]]:
        for rows in (*BUCKETS, *(share * self.num_experts for share in EXPERT_BUCKETS)):
            hidden = torch.empty(rows, self.hidden_dim, dtype=self.input_dtype, device="meta")
            yield hidden, hidden.new_empty(rows, 1, dtype=torch.int64), hidden.new_empty(rows, 1)

"""The layers. Parameters stay in high precision, and only the matmuls' operands are FP8."""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

import torch
from torch.nn import functional

from octile._core._checks import check_amount, check_choice, check_integer
from octile._core._devices import Device
from octile._core._tracing import is_dtensor
from octile.nn._autograd import Parts, Weights, apply_layer
from octile.nn._casters import make_caster
from octile.nn._experts import ExpertParts, apply_experts
from octile.nn._gating import Gating
from octile.nn._hooks import can_fuse
from octile.nn._recipe import Recipe

NormName: TypeAlias = Literal["layernorm", "rmsnorm"]
Activation: TypeAlias = Literal["swiglu", "gelu", "gelu_tanh"]


def _check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        check_integer(name, size, 1)


def _hidden_width(inner_features: int, activation: str) -> int:
    _check_sizes(inner_features=inner_features)
    check_choice("activation", activation, get_args(Activation))
    return 2 * inner_features if activation == "swiglu" else inner_features


def _activate(activation: str, hidden: torch.Tensor) -> torch.Tensor:
    """For an MLP that has to call its children."""
    if activation == "swiglu":
        gate, up = hidden.chunk(2, dim=-1)
        return functional.silu(gate) * up
    return functional.gelu(hidden, approximate="tanh" if activation == "gelu_tanh" else "none")


class Linear(torch.nn.Linear):
    """`torch.nn.Linear`, with its three matmuls in FP8. The default recipe is `BlockScaling()`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        recipe: Recipe | None = None,
    ) -> None:
        _check_sizes(in_features=in_features, out_features=out_features)
        super().__init__(in_features, out_features, bias, device, dtype)
        self.fp8 = make_caster(recipe, device)

    def reset_parameters(self) -> None:
        """Also resets the recipe's state, which `to_empty` leaves undefined."""
        super().reset_parameters()
        if hasattr(self, "fp8"):  # The base class's constructor calls this before it is there.
            self.fp8.reset_parameters()

    def parts(self) -> Parts:
        return Parts(Weights(self.weight, self.bias, self.fp8))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if is_dtensor(input):
            from octile.nn._tensor_parallel import apply_sharded  # DTensor is slow to import.

            return apply_sharded(self.parts().first, input)
        return apply_layer(self.parts(), input)


class NormLinear(Linear):
    """A norm and then a Linear. The norm's result goes straight into FP8.

    Attributes:
        norm: A `torch.nn.LayerNorm` or `torch.nn.RMSNorm`, which holds the norm's parameters.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        norm: NormName = "layernorm",
        eps: float = 1e-5,
        recipe: Recipe | None = None,
    ) -> None:
        check_choice("norm", norm, ("layernorm", "rmsnorm"))
        check_amount("eps", eps)
        super().__init__(in_features, out_features, bias, device, dtype, recipe=recipe)
        kind = torch.nn.LayerNorm if norm == "layernorm" else torch.nn.RMSNorm
        self.norm = kind(in_features, eps, device=device, dtype=dtype)

    def parts(self) -> Parts:
        return Parts(Weights(self.weight, self.bias, self.fp8), norm=self.norm)

    def fuses_norm(self) -> bool:
        return can_fuse(self.norm, torch.nn.LayerNorm, torch.nn.RMSNorm)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.fuses_norm():
            return apply_layer(self.parts(), input)
        return apply_layer(super().parts(), self.norm(input))


class MLP(torch.nn.Module):
    """`fc2(activation(fc1(norm(x))))`, with the norm and the activation fused into the casts.

    For SwiGLU, the first half of `fc1`'s rows is the gate.
    """

    def __init__(
        self,
        features: int,
        inner_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        activation: Activation = "gelu",
        norm: NormName | None = None,
        eps: float = 1e-5,
        recipe: Recipe | None = None,
    ) -> None:
        super().__init__()
        self.activation = activation
        width = _hidden_width(inner_features, activation)
        self.fc1 = (
            Linear(features, width, bias, device, dtype, recipe=recipe)
            if norm is None
            else NormLinear(features, width, bias, device, dtype, norm=norm, eps=eps, recipe=recipe)
        )
        self.fc2 = Linear(inner_features, features, bias, device, dtype, recipe=recipe)

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"

    def parts(self) -> Parts:
        before = self.fc1.parts()
        return Parts(before.first, self.fc2.parts().first, self.activation, before.norm)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        first = self.fc1
        fuses_first = can_fuse(first, Linear) or (
            isinstance(first, NormLinear) and can_fuse(first, NormLinear) and first.fuses_norm()
        )
        if fuses_first and can_fuse(self.fc2, Linear):
            return apply_layer(self.parts(), input)
        output: torch.Tensor = self.fc2(_activate(self.activation, first(input)))
        return output


class GroupedLinear(torch.nn.Module):
    """A Linear for each expert.

    Attributes:
        weight: Of shape [num_experts, out_features, in_features].
        bias: Of shape [num_experts, out_features], or None.
    """

    def __init__(
        self,
        num_experts: int,
        in_features: int,
        out_features: int,
        bias: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        recipe: Recipe | None = None,
    ) -> None:
        _check_sizes(num_experts=num_experts, in_features=in_features, out_features=out_features)
        super().__init__()
        self.num_experts = num_experts
        self.in_features, self.out_features = in_features, out_features
        weight = torch.empty(num_experts, out_features, in_features, device=device, dtype=dtype)
        self.weight = torch.nn.Parameter(weight)
        self.bias = torch.nn.Parameter(weight.new_empty(weight.shape[:2])) if bias else None
        self.fp8 = make_caster(recipe, device)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As `Linear` does."""
        bound = self.in_features**-0.5
        for parameter in self.parameters(recurse=False):
            torch.nn.init.uniform_(parameter, -bound, bound)
        self.fp8.reset_parameters()

    def extra_repr(self) -> str:
        return (
            f"num_experts={self.num_experts}, in_features={self.in_features}, "
            f"out_features={self.out_features}, bias={self.bias is not None}"
        )

    def parts(self) -> Parts:
        return Parts(Weights(self.weight, self.bias, self.fp8))

    def forward(self, input: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        """Takes rows sorted by expert, and how many each has. Any rows after those give zeros."""
        return apply_layer(self.parts(), input, counts)


def expert_matmuls(
    num_experts: int,
    features: int,
    inner_features: int,
    gating: Gating,
    bias: bool,
    device: Device,
    dtype: torch.dtype | None,
    recipe: Recipe | None,
) -> tuple[GroupedLinear, GroupedLinear]:
    """The layers before and after the experts' activation."""
    _check_sizes(inner_features=inner_features)
    width = len(gating.halves()) * inner_features
    return (
        GroupedLinear(num_experts, features, width, bias, device, dtype, recipe=recipe),
        GroupedLinear(num_experts, inner_features, features, bias, device, dtype, recipe=recipe),
    )


class GroupedMLP(torch.nn.Module):
    """An MLP for each expert."""

    def __init__(
        self,
        num_experts: int,
        features: int,
        inner_features: int,
        bias: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        activation: Activation = "swiglu",
        recipe: Recipe | None = None,
    ) -> None:
        super().__init__()
        self.activation = activation
        check_choice("activation", activation, get_args(Activation))
        sizes = num_experts, features, inner_features
        self.fc1, self.fc2 = expert_matmuls(*sizes, Gating(activation), bias, device, dtype, recipe)

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"

    def parts(self) -> ExpertParts:
        return ExpertParts(self.fc1.parts().first, self.fc2.parts().first, Gating(self.activation))

    def forward(
        self, input: torch.Tensor, counts: torch.Tensor, probs: torch.Tensor | None = None
    ) -> torch.Tensor:
        """As `GroupedLinear`'s. `probs`, a router's weight for each row, scales its activation."""
        if can_fuse(self.fc1, GroupedLinear) and can_fuse(self.fc2, GroupedLinear):
            return apply_experts(self.parts(), input, counts, probs)
        inner = _activate(self.activation, self.fc1(input, counts))
        if probs is not None:
            inner = (inner * probs.view(inner.shape[0], 1)).to(inner.dtype)
        output: torch.Tensor = self.fc2(inner, counts)
        return output

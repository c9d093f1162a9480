"""The two custom ops through which vLLM's compiler sees Octile's Linears and gated MLPs.

Each takes and gives wide tensors, so FP8 activations and their layouts stay out of vLLM's graphs.
"""

import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from vllm.utils.torch_utils import direct_register_custom_op

from octile.integrations.vllm import _startup
from octile.integrations.vllm._startup import BLOCK
from octile.ops._functions import matmul, quantize, swiglu
from octile.ops._linear import linear
from octile.ops._norms import quantize_normalized
from octile.ops._tensor import unchecked


class Norm(NamedTuple):
    residual: torch.Tensor | None
    gain: torch.Tensor
    eps: float


class Call(NamedTuple):
    """A Linear or a gated MLP, perhaps after an RMSNorm.

    `weights` has a Linear's data and scales. For an MLP, those of `gate_up` come before them.
    """

    x: torch.Tensor
    norm: Norm | None
    weights: list[torch.Tensor]
    bias: torch.Tensor | None
    power_of_two: bool

    def kind(self) -> Hashable:
        """All that decides the kernels, apart from the number of rows."""
        x, norm, weights, bias, power_of_two = self
        tensors = (*weights, bias, norm and norm.gain)
        types = [None if tensor is None else (tensor.shape, tensor.dtype) for tensor in tensors]
        return x.dtype, norm and (norm.residual is None, norm.eps), power_of_two, *types

    def example(self) -> Callable[[], object]:
        """The same call on meta tensors."""
        x = torch.empty(2, self.x.shape[-1], dtype=self.x.dtype, device="meta")
        norm = self.norm and Norm(
            None if self.norm.residual is None else x, _hollow(self.norm.gain), self.norm.eps
        )
        bias = None if self.bias is None else _hollow(self.bias)
        return Call(x, norm, [*map(_hollow, self.weights)], bias, self.power_of_two).launch

    def run(self) -> tuple[torch.Tensor, torch.Tensor]:
        """What is fused is not known before vLLM's warm-up, whose first call brings it here."""
        if (kind := self.kind()) not in _startup.compiled:
            _startup.compile_now({kind: [self.example()]}, self.x.device)
        return self.launch()

    def launch(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The result, and x with the residual added."""
        x, norm, weights, bias, power_of_two = self
        *gate_up, data, scale = weights
        weight = unchecked(data, scale, BLOCK)
        if not (norm or gate_up):
            return linear(x, weight, bias, power_of_two=power_of_two), x

        as_rows = functools.partial(torch.reshape, shape=(-1, x.shape[-1]))
        if norm:
            residual = None if norm.residual is None else as_rows(norm.residual)
            a, total = quantize_normalized(as_rows(x), norm.gain, norm.eps, residual, power_of_two)
        else:
            a, total = quantize(as_rows(x), power_of_two=power_of_two), x
        if gate_up:
            gate, up = map(unchecked, gate_up[0].chunk(2), gate_up[1].chunk(2), (BLOCK, BLOCK))
            a = swiglu(a, gate, up, power_of_two=power_of_two)
        y: torch.Tensor = matmul(a, weight, bias, out_dtype=x.dtype)  # type: ignore[assignment]
        return y.view(*x.shape[:-1], len(data)), total.view(x.shape)


def _hollow(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _plain(weights: list[torch.Tensor]) -> list[torch.Tensor]:
    """vLLM's parameters are of subclasses, for which Octile would call the slow dispatcher."""
    return [tensor.data for tensor in weights]


def _project(
    x: torch.Tensor, weights: list[torch.Tensor], bias: torch.Tensor | None, power_of_two: bool
) -> torch.Tensor:
    return Call(x, None, _plain(weights), bias, power_of_two).run()[0]


def _norm_project(
    x: torch.Tensor,
    residual: torch.Tensor | None,
    gain: torch.Tensor,
    eps: float,
    weights: list[torch.Tensor],
    bias: torch.Tensor | None,
    power_of_two: bool,
) -> list[torch.Tensor]:
    """Also gives the new residual, if it got one."""
    y, total = Call(x, Norm(residual, gain, eps), _plain(weights), bias, power_of_two).run()
    return [y] if residual is None else [y, total]


def _fake_project(x: torch.Tensor, weights: list[torch.Tensor], *others: object) -> torch.Tensor:
    return x.new_empty(*x.shape[:-1], weights[-2].shape[0])


def _fake_norm_project(
    x: torch.Tensor,
    residual: torch.Tensor | None,
    gain: torch.Tensor,
    eps: float,
    weights: list[torch.Tensor],
    *others: object,
) -> list[torch.Tensor]:
    y = _fake_project(x, weights)
    return [y] if residual is None else [y, x.new_empty([*x.shape])]


direct_register_custom_op("octile_project", _project, fake_impl=_fake_project)
direct_register_custom_op("octile_norm_project", _norm_project, fake_impl=_fake_norm_project)
PROJECT = torch.ops.vllm.octile_project.default
NORM_PROJECT = torch.ops.vllm.octile_norm_project.default

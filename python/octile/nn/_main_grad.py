"""Adds a weight's gradient into its `main_grad`, in just the passes that would add to `grad`."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any

import torch

from octile._core._tracing import is_dynamo_tracing
from octile.ops import _functions
from octile.ops._tensor import Fp8Tensor, unchecked

Columns = tuple[torch.Tensor, torch.Tensor] | None
"""Where each expert's tokens begin and end, if there are experts."""


class Demand(enum.Enum):
    """What the running backward pass does with a weight's gradient."""

    NONE = enum.auto()
    RETURN = enum.auto()
    ACCUMULATE = enum.auto()


def has_main_grad(weight: torch.Tensor) -> bool:
    if type(weight) is torch.nn.Parameter:
        # While a module keeps the same parameters, Dynamo skips their guards, and would miss a new
        # attribute. It does check a parameter from which it has read one, so any will do.
        _ = weight.__array_priority__
    return getattr(weight, "main_grad", None) is not None or hasattr(weight, "__fsdp_param__")


def check_none_is_missed(weights: Iterable[torch.Tensor]) -> None:
    """For compiled code that gives these weights' gradients to `grad`. Guards can be turned off."""
    for weight in weights:
        if getattr(weight, "main_grad", None) is not None and weight.requires_grad:
            raise RuntimeError(
                "a weight has gained a main_grad since its layer was compiled, and no guard has "
                "noticed; expected torch.compiler.reset() before this call"
            )


def demand_for(weight: torch.Tensor) -> Demand:
    # This is true in a plain backward(), which accumulates into every leaf.
    if torch.autograd._is_checkpoint_valid():
        return Demand.ACCUMULATE
    node: Any = torch._C._current_autograd_node()
    for edge, _ in node.next_functions:
        # A compiled graph has an alias of the weight, and not the leaf itself.
        if hasattr(edge, "variable") and edge.variable.is_set_to(weight):
            try:
                will_run = torch._C._will_engine_execute_node(edge)
            except RuntimeError:  # That is its answer for a leaf that autograd.grad() returns.
                return Demand.RETURN
            return Demand.ACCUMULATE if will_run else Demand.NONE
    return Demand.RETURN


def multiply(d: Fp8Tensor, x: Fp8Tensor, columns: Columns, share: int, **output: Any) -> Any:
    """A weight's gradient, from the transposed output gradient and input.

    `output` has a matmul's `out` and `accumulate`, or its `out_dtype`.
    """
    if columns is None:
        return _functions.matmul(d, x, varying="K", **output)
    return _functions.grouped_wgrad(d, x, columns, expected_tokens=share, **output)


def _buffer_of(weight: Any) -> Any:
    # Megatron's FSDP makes the buffer on demand.
    return weight.get_main_grad() if hasattr(weight, "__fsdp_param__") else weight.main_grad


def accumulate(
    weight: Any, d: Fp8Tensor, x: Fp8Tensor, columns: Columns, share: int, dtype: torch.dtype
) -> torch.Tensor | None:
    """Returns what autograd should get in the gradient's place."""
    out = _buffer_of(weight)
    adds = not getattr(weight, "overwrite_main_grad", False)
    if is_dynamo_tracing():
        # The op may get a copy in the place of `out`, so the buffer is also one of its inputs.
        tensors = [out, d.data, d.scale, x.data, x.scale, *(columns or ())]
        torch.ops.octile.main_grad(weight.detach(), tensors, [*d.block, *x.block], share, out, adds)
    else:
        multiply(d, x, columns, share, out=out, accumulate=adds)
    if not hasattr(weight, "grad_added_to_main_grad"):
        return None
    # Megatron's hooks run only if there is a gradient, which they then discard.
    weight.grad_added_to_main_grad = True
    make = torch.zeros if getattr(weight, "zero_out_wgrad", False) else torch.empty
    return make(weight.shape, dtype=dtype, device=out.device)


def _check_is_current(weight: torch.Tensor, buffer: torch.Tensor) -> None:
    """A compiled backward pass has the buffer that the forward pass saw, and can write no other."""
    node: Any = torch._C._current_autograd_node()
    if node is None:
        return
    # One node can be a whole model, so its parameters are listed once.
    if "octile" not in node.metadata:
        owners: dict[int, list[torch.Tensor]] = {}
        for edge, _ in node.next_functions:
            if type(leaf := getattr(edge, "variable", None)) is torch.nn.Parameter:
                owners.setdefault(leaf.data_ptr(), []).append(leaf)
        node.metadata["octile"] = owners, {}
    owners, passed = node.metadata["octile"]
    address = weight.data_ptr()
    for current in [_buffer_of(leaf) for leaf in owners.get(address, ()) if has_main_grad(leaf)]:
        # A weight's second use in a graph may get the first's copy.
        if current is passed.get(address) or current.is_set_to(buffer):
            passed[address] = current
            return
    if address in owners:
        raise RuntimeError(
            "a weight's main_grad is not the one that its compiled layer saved in the forward "
            "pass; expected no buffer to be replaced or removed before the backward pass"
        )


def _run_op(
    weight: torch.Tensor,
    tensors: list[torch.Tensor],
    steps: list[int],
    share: int,
    out: torch.Tensor,
    adds: bool,
) -> None:
    """One compiled backward pass serves every caller, so it learns the demand as it runs."""
    demand = demand_for(weight)
    if demand is Demand.RETURN:
        raise RuntimeError(
            "autograd.grad() asks a compiled layer for the gradient of a weight that has a "
            "main_grad; expected backward(), or a layer that is not compiled"
        )
    if demand is Demand.ACCUMULATE:
        _check_is_current(weight, tensors[0])
        d = unchecked(tensors[1], tensors[2], (steps[0], steps[1]))
        x = unchecked(tensors[3], tensors[4], (steps[2], steps[3]))
        columns = (tensors[5], tensors[6]) if tensors[5:] else None
        multiply(d, x, columns, share, out=out, accumulate=adds)


torch.library.define(
    "octile::main_grad",
    "(Tensor weight, Tensor[] tensors, SymInt[] blocks, SymInt share, Tensor(a!) out, bool adds) "
    "-> ()",
)
torch.library.impl("octile::main_grad", ("cpu", "cuda"), _run_op)
torch.library.register_fake("octile::main_grad", lambda *arguments: None)

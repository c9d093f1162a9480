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


def accumulate(
    weight: Any, d: Fp8Tensor, x: Fp8Tensor, columns: Columns, share: int, dtype: torch.dtype
) -> torch.Tensor | None:
    """Returns what autograd should get in the gradient's place."""
    # Megatron's FSDP makes the buffer on demand.
    out = weight.get_main_grad() if hasattr(weight, "__fsdp_param__") else weight.main_grad
    adds = not getattr(weight, "overwrite_main_grad", False)
    if is_dynamo_tracing():
        tensors = [d.data, d.scale, x.data, x.scale, *(columns or ())]
        torch.ops.octile.main_grad(weight.detach(), tensors, [*d.block, *x.block], share, out, adds)
    else:
        multiply(d, x, columns, share, out=out, accumulate=adds)
    if not hasattr(weight, "grad_added_to_main_grad"):
        return None
    # Megatron's hooks run only if there is a gradient, which they then discard.
    weight.grad_added_to_main_grad = True
    make = torch.zeros if getattr(weight, "zero_out_wgrad", False) else torch.empty
    return make(weight.shape, dtype=dtype, device=out.device)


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
        d = unchecked(tensors[0], tensors[1], (steps[0], steps[1]))
        x = unchecked(tensors[2], tensors[3], (steps[2], steps[3]))
        columns = (tensors[4], tensors[5]) if tensors[4:] else None
        multiply(d, x, columns, share, out=out, accumulate=adds)


torch.library.define(
    "octile::main_grad",
    "(Tensor weight, Tensor[] tensors, SymInt[] blocks, SymInt share, Tensor(a!) out, bool adds) "
    "-> ()",
)
torch.library.impl("octile::main_grad", ("cpu", "cuda"), _run_op)
torch.library.register_fake("octile::main_grad", lambda *arguments: None)

"""What autograd and autocast ask of a call."""

import torch
from torch.autograd.forward_ad import unpack_dual

from octile._core._tracing import is_dynamo_tracing


def needs_gradient(tensor: torch.Tensor | None) -> bool:
    """A tangent counts too, so that autograd refuses it where a bare kernel would drop it."""
    if tensor is None:
        return False
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return not is_dynamo_tracing() and unpack_dual(tensor).tangent is not None


def refuse_second_derivative() -> None:
    """For a backward pass."""
    if torch.is_grad_enabled() and not is_dynamo_tracing():
        raise RuntimeError("create_graph is set; Octile's layers have no second derivative")


def output_dtype(x: torch.Tensor) -> torch.dtype:
    is_cast = not x.is_meta and torch.is_autocast_enabled(x.device.type)
    return torch.get_autocast_dtype(x.device.type) if is_cast else x.dtype

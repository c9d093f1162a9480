"""Tells whether a module's call may be left out, in favour of a kernel that does the same."""

from __future__ import annotations

import torch
from torch.nn.modules import module as every


def is_intercepted(module: torch.nn.Module) -> bool:
    """Whether a call of it runs more than its class's `forward`.

    Pruning and weight norm renew a weight in a hook, and the parallel engines gather it in one.
    PyTorch has no public way to ask.
    """
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or every._global_forward_pre_hooks
        or every._global_forward_hooks
        or every._global_backward_pre_hooks
        or every._global_backward_hooks
        or "forward" in module.__dict__
    )


def can_fuse(child: torch.nn.Module, *kinds: type[torch.nn.Module]) -> bool:
    """Whether a child is of one of these kinds, and its parameters tell all that it would do."""
    return type(child).forward in [kind.forward for kind in kinds] and not is_intercepted(child)

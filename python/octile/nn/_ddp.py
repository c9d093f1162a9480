"""What the layers need of PyTorch's DistributedDataParallel."""

from __future__ import annotations

import torch
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel

from octile.nn._casters import Caster


def check_main_grad_is_reduced() -> None:
    """For a layer whose weight has a `main_grad`."""
    if DistributedDataParallel._active_ddp_module is not None:
        raise ValueError(
            "a weight has a main_grad, which DistributedDataParallel does not reduce; expected "
            "none. For an FP32 gradient, give the layer FP32 parameters and use autocast"
        )


def _keep_scales_apart(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    """DDP copies rank 0's buffers before each step, but a rank's scales suit its own data.

    A loaded layer's frozen tensors are left out too, since not every collective takes their types.
    """
    if isinstance(parent, DistributedDataParallel) and name == "module" and child is not None:
        for prefix, module in child.named_modules(remove_duplicate=False):
            if isinstance(module, Caster):
                parent.parameters_to_ignore.update(dict(module.named_buffers(prefix)))
            for own in getattr(type(module), "frozen_names", lambda _: ())(module):
                parent.parameters_to_ignore.add(f"{prefix}.{own}" if prefix else own)


register_module_module_registration_hook(_keep_scales_apart)

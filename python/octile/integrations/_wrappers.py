"""Sees through the modules that PyTorch and peft put around a model or a layer."""

from __future__ import annotations

from typing import Any

import torch

_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_PARALLEL = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)


def plain_name(name: str) -> str:
    """A module's or a tensor's name, as it would be with no compile or checkpoint wrapper."""
    return ".".join(part for part in name.split(".") if part not in _WRAPPED)


def unwrap(model: Any) -> Any:
    """The module inside any compile, checkpoint and data-parallel wrappers."""
    if isinstance(model, _PARALLEL):
        return unwrap(model.module)
    inner = next((model._modules[name] for name in _WRAPPED if name in model._modules), None)
    return model if inner is None else unwrap(inner)


def adapters(module: torch.nn.Module) -> list[torch.nn.Module]:
    """What peft has added to this very module."""
    names = (*getattr(type(module), "adapter_layer_names", ()), "prompt_encoder")
    return [child for name, child in module.named_children() if name in names]

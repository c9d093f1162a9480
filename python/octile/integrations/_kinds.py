"""The kinds of layer whose matmuls Octile can take over, and how it does so in place."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.utils import parametrize


class Kind(enum.Enum):
    LINEAR = enum.auto()
    CONV1D = enum.auto()
    """GPT-2's Linear, whose weight is [in, out]."""
    EXPERTS = enum.auto()
    """Stacked experts that follow transformers' experts interface."""
    SLAB_EXPERTS = enum.auto()
    """Llama 4's stacked experts, which each get an equal slab of the rows."""


_CLASSES = {
    "torch.nn.modules.linear.Linear": Kind.LINEAR,
    "transformers.models.falcon.modeling_falcon.FalconLinear": Kind.LINEAR,
    "transformers.pytorch_utils.Conv1D": Kind.CONV1D,
    "transformers.models.llama4.modeling_llama4.Llama4TextExperts": Kind.SLAB_EXPERTS,
}
_EXPERT_FLAGS = ("has_gate", "has_bias", "has_post_expert_norm", "is_transposed", "is_concatenated")


def kind_of(module: torch.nn.Module) -> Kind | str:
    """A layer's kind, or why it has none."""
    cls = type(module)
    if isinstance(module, torch.jit.ScriptModule):
        return "it is TorchScript"
    kind = _CLASSES.get(f"{cls.__module__}.{cls.__qualname__}")
    if kind is not None:
        return kind
    # The interface's decorator supplies `forward`, and so vouches for what the class computes.
    home = getattr(cls.forward, "__globals__", {}).get("__name__")
    if home != "transformers.integrations.moe":
        return f"Octile does not know what {cls.__name__} computes"
    for flag, value in vars(module).items():
        if flag.startswith(("has_", "is_")) and value is True and flag not in _EXPERT_FLAGS:
            return f"Octile does not know what {flag} means"
    has_norm = getattr(module, "has_post_expert_norm", False)
    if has_norm and not hasattr(module, "_apply_post_expert_norm"):
        return "has_post_expert_norm is set, with no method to apply it"
    weights = weight_names(module, Kind.EXPERTS)
    own = dict(module.named_parameters(recurse=False))
    if absent := [name for name in weights if name not in own or own[name].dim() != 3]:
        return f"its {absent[0]} is not a stack of matrices"
    known = [*weights, *(f"{name}_bias" for name in weights if module.has_bias)]
    strangers = [name for name in own if name not in known] + [
        name
        for name, child in module.named_children()
        if name != "act_fn" and not has_norm and any(True for _ in child.parameters())
    ]
    return f"Octile does not know what its {strangers[0]} does" if strangers else Kind.EXPERTS


def weight_names(module: torch.nn.Module, kind: Kind) -> tuple[str, ...]:
    if kind in (Kind.LINEAR, Kind.CONV1D):
        return ("weight",)
    return "gate_up_proj" if getattr(module, "has_gate", True) else "up_proj", "down_proj"


def is_transposed(module: torch.nn.Module, kind: Kind) -> bool:
    """Whether its weights are [..., in, out]."""
    return kind in (Kind.CONV1D, Kind.SLAB_EXPERTS) or getattr(module, "is_transposed", False)


def has_foreign_forward(module: torch.nn.Module) -> bool:
    """Whether something other than accelerate has replaced this instance's `forward`."""
    attributes = vars(module)
    inner = (
        attributes.get("_old_forward") if "_hf_hook" in attributes else attributes.get("forward")
    )
    return inner is not None and getattr(inner, "__func__", None) is not type(module).forward


def can_graft(module: torch.nn.Module) -> bool:
    """Not if its class registers its subclasses, or is one that PyTorch will take apart again."""
    is_watched = any("__init_subclass__" in vars(cls) for cls in type(module).__mro__[:-1])
    return not (is_watched or parametrize.is_parametrized(module))


def graft(module: Any, addition: type) -> None:
    """Makes a module an instance of another class too.

    It keeps its hooks, its attributes and every reference to it, and its model still finds the
    class that it initialises or refuses to split.
    """
    module.__class__ = combined(addition, module.__class__)
    # accelerate calls the `forward` that it found, and leaves that behind when it lets go.
    if "_hf_hook" in vars(module):
        module._old_forward = type(module).forward.__get__(module)
    else:
        vars(module).pop("forward", None)


@functools.cache
def combined(addition: type, base: type) -> type:
    """A class that derives from both, under the name and in the module of `base`."""
    if issubclass(addition, base):
        return addition

    def reduce(module: Any, protocol: int) -> tuple[Any, ...]:
        return _blank, (addition, base), module.__getstate__()

    members: dict[str, Any] = {"__reduce_ex__": reduce, "__module__": base.__module__}
    if getattr(addition, "wraps_forward", False):
        members["forward"] = _wrapping_forward(addition, base)
    return type(base.__name__, (addition, base), members)


def _wrapping_forward(addition: Any, base: Any) -> Callable[..., Any]:
    """That of `addition`, until `base` is patched to compute something else."""
    found = base.forward

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return (addition if base.forward is found else base).forward(self, *args, **kwargs)

    # Dynamo allows few compilations of one code object, so each class gets its own.
    forward.__code__ = forward.__code__.replace()
    # `torch.export` and transformers' Trainer read the names of a model's arguments.
    forward.__signature__ = inspect.signature(found)  # type: ignore[attr-defined]
    return forward


def _blank(addition: type, base: type) -> Any:
    """pickle cannot find a grafted class by its name."""
    return object.__new__(combined(addition, base))

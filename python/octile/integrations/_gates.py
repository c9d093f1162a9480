"""Recognises what transformers' experts compute between their matmuls."""

from __future__ import annotations

from typing import Any

import torch

# Each one's name in `octile.moe`, with a gate and without.
_ACTIVATIONS = {
    "torch.nn.modules.activation.SiLU": ("swiglu", "silu"),
    "torch.nn.modules.activation.ReLU": (None, "relu"),
    "transformers.activations.SiLUActivation": ("swiglu", "silu"),
    "transformers.activations.GELUActivation": ("geglu", "gelu"),
    "transformers.activations.GELUTanh": ("geglu_tanh", "gelu_tanh"),
    "transformers.activations.NewGELUActivation": ("geglu_tanh", "gelu_tanh"),
    "transformers.activations.ReLUSquaredActivation": (None, "relu2"),
}
# The classes that clamp gate and up: their activation unless it is `act_fn`, the attribute that has
# their limit, and the one that has gpt-oss's factor inside the sigmoid.
CLAMPED = {
    "DeepseekV4Experts": (None, "limit", None),
    "Glm5NextTextExperts": ("swiglu", "swiglu_limit", None),
    "GptOssExperts": ("clamped_swiglu", "limit", "alpha"),
    "HYV4Experts": ("swiglu", "swiglu_limit", None),
    "MiniMaxM3VLExperts": ("clamped_swiglu", "swiglu_limit", "swiglu_alpha"),
}
_GPT_OSS_ALPHA = 1.702


def moe_options(module: Any) -> dict[str, Any] | None:
    """The keywords with which `octile.moe` has this module's activation, if there are any."""
    if getattr(module, "has_post_expert_norm", False):
        return None
    function = getattr(module, "act_fn", None)
    cls = torch.nn.SiLU if function is torch.nn.functional.silu else type(function)
    gated, ungated = _ACTIVATIONS.get(f"{cls.__module__}.{cls.__qualname__}", (None, None))
    if not getattr(module, "has_gate", True):
        return {"activation": ungated} if ungated else None
    if "_apply_gate" in module.__dict__:
        return None
    # Dynamo finds a bound method's name unequal to any string, so this is the class's function.
    gate = getattr(type(module), "_apply_gate", None)
    if gate is None or getattr(gate, "__name__", None) == "_default_apply_gate":
        return {"activation": gated} if gated else None

    name = type(module).__name__
    is_original = type(module).__module__.startswith("transformers.models.")
    if name not in CLAMPED or not is_original:
        return None
    own, limit, alpha = CLAMPED[name]
    activation, bound = own or gated, getattr(module, limit, None)
    if not activation or not bound or (alpha and getattr(module, alpha) != _GPT_OSS_ALPHA):
        return None
    is_interleaved = not module.is_concatenated
    return {"activation": activation, "limit": float(bound), "interleaved": is_interleaved}


def is_swiglu(module: Any) -> bool:
    """Whether the experts compute `down(silu(gate) * up)` and no more, with gates before ups."""
    is_plain = not getattr(module, "has_bias", False)
    return is_plain and moe_options(module) == {"activation": "swiglu"}

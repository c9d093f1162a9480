"""What Octile knows of transformers' experts.

A module of them has two stacks, `gate_up_proj` [E, 2I, H] and `down_proj` [E, H, I]. A checkpoint
has three matrices for each expert.
"""

import torch

EXPERT_PROJECTIONS = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))
"""What checkpoints call an expert's gate, up and down matrices: most models', then Mixtral's."""


def has_experts(module: object) -> bool:
    return isinstance(getattr(module, "gate_up_proj", None), torch.nn.Parameter)


def has_plain_experts(module: object) -> bool:
    """Whether it has the two stacks as above, with all gates before all ups, and no bias."""
    return (
        has_experts(module)
        and getattr(module, "is_concatenated", True)
        and not (getattr(module, "has_bias", False) or getattr(module, "is_transposed", False))
    )


def has_swiglu_experts(module: object) -> bool:
    gate = getattr(module, "_apply_gate", None)
    return (
        has_plain_experts(module)
        and "silu" in type(getattr(module, "act_fn", None)).__name__.lower()
        and getattr(gate, "__name__", None) == "_default_apply_gate"
    )


def expert_projections(model: torch.nn.Module) -> tuple[str, str, str]:
    """The names under which `from_pretrained` looks for the matrices of this model's experts."""
    usual, mixtral = EXPERT_PROJECTIONS
    if not hasattr(model, "from_pretrained"):
        return usual
    from transformers.conversion_mapping import get_model_conversion_mapping

    patterns = (p for rule in get_model_conversion_mapping(model) for p in rule.source_patterns)
    return mixtral if any(f"experts.*.{mixtral[0]}." in pattern for pattern in patterns) else usual

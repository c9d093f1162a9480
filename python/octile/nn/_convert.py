"""Swaps a model's layers for FP8 ones that keep the same parameters."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable
from typing import Any, TypeVar

import torch

from octile._checks import expect
from octile._transformers import has_swiglu_experts
from octile.nn._autograd import Parts, Weights, apply_layer
from octile.nn._casters import make_caster
from octile.nn._layers import Linear
from octile.recipe import Recipe

_Model = TypeVar("_Model", bound=torch.nn.Module)

_HEADS = ("lm_head", "head", "output", "output_layer", "classifier", "score", "embed_out")
_ROUTERS = ("router", "gate", "shared_expert_gate", "gating")


class Experts(torch.nn.Module):
    """Stands in for transformers' stacked SwiGLU experts. Routing stays on the device."""

    def __init__(
        self, gate_up_proj: torch.nn.Parameter, down_proj: torch.nn.Parameter, recipe: Recipe | None
    ) -> None:
        super().__init__()
        self.gate_up_proj, self.down_proj = gate_up_proj, down_proj
        self.num_experts = down_proj.shape[0]
        self.gate_up_fp8 = make_caster(recipe, down_proj.device)
        self.down_fp8 = make_caster(recipe, down_proj.device)

    def parts(self) -> Parts:
        first = Weights(self.gate_up_proj, None, self.gate_up_fp8)
        return Parts(first, Weights(self.down_proj, None, self.down_fp8), "swiglu")

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        tokens, choices = top_k_index.shape
        experts, order = top_k_index.flatten().sort(stable=True)
        # A choice past the last expert stands for none, and its row gives zeros.
        numbers = torch.arange(self.num_experts + 1, dtype=experts.dtype, device=experts.device)
        counts = torch.searchsorted(experts, numbers).diff()
        rows, probs = hidden_states[order // choices], top_k_weights.flatten()[order].float()
        results = apply_layer(self.parts(), rows, counts, probs)
        unsorted = results[order.argsort()].view(tokens, choices, results.shape[-1])
        return unsorted.sum(dim=1).to(hidden_states.dtype)


def convert(model: _Model, recipe: Recipe | None = None, *, skip: Iterable[str] = ()) -> _Model:
    """Makes a model's Linear layers, and transformers' stacked experts, train in FP8.

    Parameters keep their identities and names, so an optimiser and a checkpoint still fit. Heads
    and routers are left alone. They are known by their names, or by a weight tied to an embedding.

    Args:
        model: Changed in place, and returned.
        recipe: The default is `BlockScaling()`.
        skip: More modules to leave alone, with all that they hold: patterns such as "layers.0" or
            "*.o_proj".
    """
    expect("model", model, (torch.nn.Module,))
    make_caster(recipe, "meta")  # Checks the recipe before anything changes.
    expect("skip", skip, (Iterable,))
    patterns = [skip] if isinstance(skip, str) else list(skip)
    modules = dict(model.named_modules(remove_duplicate=False))
    for pattern in patterns:
        expect("a pattern in skip", pattern, (str,))
        if not any(fnmatch.fnmatchcase(name, pattern) for name in modules):
            raise ValueError(f"skip has {pattern!r}; expected it to match the name of a module")
    embedded = {id(m.weight) for m in modules.values() if isinstance(m, torch.nn.Embedding)}
    kept = [
        module
        for name, module in modules.items()
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
        or _is_head_or_router(name, module, modules)
        or id(getattr(module, "weight", None)) in embedded
    ]
    if (find_head := getattr(model, "get_output_embeddings", None)) and (head := find_head()):
        kept.append(head)
    spared = {id(inner) for module in kept for inner in module.modules()}

    stand_ins: dict[int, Experts] = {}
    for name, module in modules.items():
        if id(module) in spared:
            continue
        if type(module) is torch.nn.Linear and module.weight.numel():
            # Changing the class keeps the layer's hooks, and every reference to it.
            module.__class__ = Linear
            module.fp8 = make_caster(recipe, module.weight.device).train(module.training)
        elif name and has_swiglu_experts(module):
            stand_in = Experts(module.gate_up_proj, module.down_proj, recipe).train(module.training)
            model.set_submodule(name, stand_ins.setdefault(id(module), stand_in))
    return model


def _is_head_or_router(name: str, module: torch.nn.Module, modules: dict[str, Any]) -> bool:
    parent, _, own = name.rpartition(".")
    if own == "gate":
        # A gated MLP may call one of its projections so, and then has another of the same shape.
        weights = [getattr(sibling, "weight", None) for sibling in modules[parent].children()]
        shapes = [weight.shape for weight in weights if weight is not None]
        return type(module) is not torch.nn.Linear or shapes.count(module.weight.shape) == 1
    return own in _ROUTERS or own == "lm_head" or (own in _HEADS and not parent)

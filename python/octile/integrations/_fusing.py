"""Chooses the modules around a model's FP8 Linears that `convert` fuses."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import Any

import torch

from octile.integrations import _probe, _recognition
from octile.integrations._blocks import Fused, FusedMlp, FusedNorm, FusedProjections, SharedForm
from octile.integrations._kinds import can_graft, graft, has_foreign_forward
from octile.integrations._recognition import MlpForm
from octile.nn._layers import Linear


def fuse(model: torch.nn.Module, spared: Container[int]) -> dict[str, str]:
    """Says what each fused module now is. `spared` has the ids of those to leave as they are."""

    def is_free(module: torch.nn.Module) -> bool:
        is_taken = id(module) in spared or isinstance(module, Fused) or has_foreign_forward(module)
        return not is_taken and can_graft(module)

    done = {}
    modules: list[tuple[str, Any]] = list(model.named_modules())
    for name, module in modules:
        if is_free(module) and (form := _projection_form(module)):
            is_mlp = isinstance(form, MlpForm)
            graft(module, FusedMlp if is_mlp else FusedProjections)
            module.fp8_form, done[name] = form, "an MLP" if is_mlp else "its input's projections"

    for name, module in modules:
        if any(
            isinstance(each, FusedMlp | FusedProjections) for each in (module, *module.children())
        ):
            candidates = [own for own, child in module.named_children() if is_free(child)]
            for own, is_cast in _fuse_norms(module, candidates):
                done[f"{name}.{own}" if name else own] = (
                    "a norm and its cast" if is_cast else "a norm"
                )
    return done


def _projection_form(module: torch.nn.Module) -> MlpForm | SharedForm | None:
    if not any(_settings(module, [name]) for name in module._modules):
        return None
    mlp = _recognition.mlp_form(module)
    if mlp and _settings(module, [*mlp.first, mlp.last]):
        return mlp
    shared = tuple(name for name in _recognition.shared_input(module) if _settings(module, [name]))
    return SharedForm(next(iter(_probe.arguments_of(module))), shared) if shared else None


def _fuse_norms(parent: Any, candidates: list[str]) -> Iterator[tuple[str, bool]]:
    """Gives the names of those that are norms, and whether each also casts its result."""
    children = parent._modules
    forms = {name: form for name in candidates if (form := _recognition.norm_form(children[name]))}
    # A fused norm saves its input, where the module's own code may have saved a copy.
    for name in _recognition.overwritten_inputs(parent, list(forms)):
        del forms[name]
    found = _recognition.norm_readers(parent, list(forms))
    for name, form in forms.items():
        norm = children[name]
        graft(norm, FusedNorm)
        norm.fp8_form, norm.fp8_readers, norm.fp8_settings = form, (), ""
        for reader in found.get(name, ()):
            if isinstance(children[reader], FusedMlp | FusedProjections):
                norm.fp8_readers = (*norm.fp8_readers, reader)
                norm.fp8_settings = _settings(children[reader], children[reader].fp8_form.first)
        yield name, norm.fp8_settings != ""


def _settings(module: torch.nn.Module, names: Sequence[str]) -> str:
    """Those of the first of these children, if all have blocks. An adapter may be merged later."""
    children = [module._modules[name] for name in names]
    settings = [
        child.fp8.settings if isinstance(child, Linear) else ""
        for child in (getattr(each, "base_layer", each) for each in children)
    ]
    return settings[0] if all(settings) else ""

"""Swaps a model's layers for FP8 ones that keep the same parameters."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch

from octile._core._checks import expect
from octile.integrations._fusing import fuse as fuse_blocks
from octile.integrations._kinds import Kind, weight_names
from octile.integrations._survey import spared_modules, survey
from octile.integrations._trainable import make_trainable
from octile.nn._casters import make_caster
from octile.nn._recipe import Recipe

_Model = TypeVar("_Model", bound=torch.nn.Module)


def convert(
    model: _Model,
    recipe: Recipe | None = None,
    *,
    skip: Iterable[str] = (),
    fuse: bool = True,
    verbose: bool = True,
) -> _Model:
    """Makes a model's Linear layers, and transformers' stacked experts, train in FP8.

    Modules and parameters keep their identities and names, so an optimiser and a checkpoint still
    fit. Heads, routers, adapters and whatever Octile does not fully understand are left alone.
    `model.fp8_report` then says what was converted, and what was left and why.

    Args:
        model: Changed in place, and returned.
        recipe: The default is `BlockScaling()`.
        skip: More modules to leave alone, with all that they hold: patterns such as "layers.0" or
            "*.o_proj".
        fuse: Under `BlockScaling`, also fuses the norms, MLPs and attention projections that are
            found to compute what Octile's kernels do.
        verbose: Prints the report on standard error.
    """
    expect("model", model, (torch.nn.Module,))
    make_caster(recipe, "meta")  # Checks the recipe before anything changes.
    expect("fuse", fuse, (bool,))
    skip = list(skip) if isinstance(skip, Iterator) else skip
    chosen, report = survey(model, skip)
    for name, kind in chosen.items():
        make_trainable(model.get_submodule(name), kind, recipe, _running_device(model, name, kind))
    if fuse:
        report.fused = fuse_blocks(model, spared_modules(model, skip))
    model.fp8_report = report  # type: ignore[assignment]
    if verbose:
        print(report, file=sys.stderr)
    return model


def _running_device(model: torch.nn.Module, name: str, kind: Kind) -> Any:
    """A weight that accelerate has offloaded is on the meta device between calls."""
    layer = model.get_submodule(name)
    device = getattr(layer, weight_names(layer, kind)[0]).device
    path = name.split(".")
    for depth in range(len(path), -1, -1) if device.type == "meta" else ():
        hook = getattr(model.get_submodule(".".join(path[:depth])), "_hf_hook", None)
        for each in getattr(hook, "hooks", [hook]):
            if getattr(each, "execution_device", None) is not None:
                return each.execution_device
    return device

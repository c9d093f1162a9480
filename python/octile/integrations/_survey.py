"""Chooses the layers of a model that go to FP8, and says why the others do not."""

from __future__ import annotations

import ast
import fnmatch
import functools
import inspect
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from octile._core import _layout
from octile._core._checks import expect
from octile.integrations._blocks import Fused
from octile.integrations._frozen import Fp8Module
from octile.integrations._kinds import Kind, has_foreign_forward, kind_of, weight_names
from octile.integrations._trainable import casters
from octile.integrations._wrappers import adapters, plain_name, unwrap

_HEADS = ("head", "output", "output_layer", "classifier", "score", "embed_out")
_ROUTERS = ("router", "shared_expert_gate", "gating")
_PRODUCTS = ("linear", "matmul", "mm", "addmm", "bmm", "einsum")
_METADATA = ("dtype", "device", "shape", "size", "requires_grad")


@dataclass
class Report:
    """What became of each module that has a matrix among its own parameters.

    Attributes:
        converted: The names of those that run in FP8.
        left: For each of the others, the reason.
        fused: For each module around them that is fused, what it is.
    """

    converted: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    fused: dict[str, str] = field(default_factory=dict)

    def leave(self, name: str, reason: str) -> None:
        self.converted.remove(name)
        self.left[name] = reason

    def __str__(self) -> str:
        groups = {"converted": self.converted}
        for name, what in self.fused.items():
            groups.setdefault(f"fused ({what})", []).append(name)
        for name, reason in self.left.items():
            groups.setdefault(f"left ({reason})", []).append(name)
        lines = [f"  {title}: {_brief(names)}" for title, names in groups.items() if names]
        heading = f"octile: {len(self.converted)} converted to FP8, {len(self.left)} left"
        return "\n".join([heading, *lines])


def survey(model: torch.nn.Module, skip: Iterable[str]) -> tuple[dict[str, Kind], Report]:
    """The layers to convert, by name. Nothing changes yet."""
    modules = dict(model.named_modules(remove_duplicate=False))
    spared = spared_modules(model, skip)
    chosen, report = {}, Report()
    for name, module in model.named_modules():
        kind = kind_of(module)
        if not (isinstance(kind, Kind) or any(map(_is_matrix, module.parameters(recurse=False)))):
            continue
        if casters(module):
            report.left[name] = "in FP8 already"
        elif isinstance(module, Fp8Module):
            report.left[name] = "loaded in FP8, and frozen"
        elif id(module) in spared:
            report.left[name] = spared[id(module)]
        elif not isinstance(kind, Kind):
            report.left[name] = kind
        elif obstacle := _obstacle(name, kind, modules):
            report.left[name] = obstacle
        else:
            chosen[name] = kind
            report.converted.append(name)
    return chosen, report


def spared_modules(model: torch.nn.Module, skip: Iterable[str]) -> dict[int, str]:
    """By its id, the reason for each module that must stay as it is."""
    spared: dict[int, str] = {}
    for module, reason in _spared(model, dict(model.named_modules(remove_duplicate=False)), skip):
        for inner in module.modules():
            spared.setdefault(id(inner), reason)
    return spared


def is_bypassed(name: str, modules: dict[str, Any]) -> bool:
    """Whether the code around a layer uses its weight in place of calling it."""
    uses = _uses_by_parent(name, modules)
    # A parent that also calls it reads the weight for something else, such as a fused fast path.
    return "multiply" in uses or uses == {"read"}


def _spared(
    model: torch.nn.Module, modules: dict[str, Any], skip: Iterable[str]
) -> Iterator[tuple[torch.nn.Module, str]]:
    """Modules that stay as they are, with all that they hold."""
    expect("skip", skip, (Iterable,))
    for pattern in [skip] if isinstance(skip, str) else skip:
        expect("a pattern in skip", pattern, (str,))
        matches = [
            module
            for name, module in modules.items()
            if any(fnmatch.fnmatchcase(form, pattern) for form in (name, plain_name(name)))
        ]
        if not matches:
            raise ValueError(f"skip has {pattern!r}; expected it to match the name of a module")
        yield from ((module, f"skip has {pattern!r}") for module in matches)

    embedded = {id(m.weight) for m in modules.values() if isinstance(m, torch.nn.Embedding)}
    for name, module in modules.items():
        yield from ((adapter, "an adapter") for adapter in adapters(module))
        if isinstance(module, torch.nn.Embedding):
            yield module, "an embedding"
        elif isinstance(module, torch.jit.ScriptModule):
            yield module, "TorchScript"
        elif _is_head(name, model, modules) or id(module._parameters.get("weight")) in embedded:
            yield module, "the head"
        elif _is_router(name, modules):
            yield module, "a router"
        if hasattr(type(module), "get_output_embeddings"):
            head = module.get_output_embeddings()
            yield from ([(head, "the head")] if isinstance(head, torch.nn.Module) else [])


def _is_head(name: str, model: torch.nn.Module, modules: dict[str, Any]) -> bool:
    parent, _, own = name.rpartition(".")
    is_at_top = modules[parent] is unwrap(model) or hasattr(
        type(modules[parent]), "from_pretrained"
    )
    return own == "lm_head" or (own in _HEADS and is_at_top)


def _is_router(name: str, modules: dict[str, Any]) -> bool:
    parent, _, own = name.rpartition(".")
    if own != "gate":
        return own in _ROUTERS
    # A gated MLP may call one of its projections so, and then has another of the same shape.
    shapes = [_weight_shape(sibling) for sibling in modules[parent].children()]
    shape = _weight_shape(modules[name])
    return shape is None or shapes.count(shape) == 1


def _weight_shape(module: torch.nn.Module) -> torch.Size | None:
    return getattr(getattr(module, "weight", None), "shape", None)


def _is_matrix(weight: torch.Tensor) -> bool:
    return torch.nn.parameter.is_lazy(weight) or weight.dim() > 1


def _obstacle(name: str, kind: Kind, modules: dict[str, Any]) -> str | None:
    module = modules[name]
    if has_foreign_forward(module):
        return "its forward has been replaced"
    for weight in (getattr(module, own) for own in weight_names(module, kind)):
        is_plain = type(weight) in (torch.Tensor, torch.nn.Parameter) or hasattr(weight, "to_local")
        if not is_plain:
            return f"its weight is a {type(weight).__name__}"
        if _layout.FORMATS.get(weight.dtype) not in _layout.WIDE_FORMATS:
            return f"its weight is {weight.dtype}"
        if not weight.numel():
            return "its weight is empty"
    if is_bypassed(name, modules):
        return "its parent uses its weight itself"
    return None


def _uses_by_parent(name: str, modules: dict[str, Any]) -> set[str]:
    if not name:
        return set()
    parent, _, own = name.rpartition(".")
    if own == "base_layer" or not plain_name(own):
        return _uses_by_parent(parent, modules)
    return {use for child, use in _uses(modules[parent].__class__) if child == own}


@functools.cache
def _uses(cls: type) -> frozenset[tuple[str, str]]:
    """From a class's source, the children that it may "call", or "read" or "multiply" by."""
    uses = set()
    # A fused block's own code still runs whenever it falls back.
    bases = [base for base in reversed(cls.__mro__) if not issubclass(base, Fused)]
    for name, method in {key: value for base in bases for key, value in vars(base).items()}.items():
        if not inspect.isfunction(method):
            continue
        is_setup = name.lstrip("_").startswith(("init", "reset", "tie_"))
        home = method.__module__ or ""
        if is_setup or home == torch.nn.Module.__module__ or hasattr(cls, "from_pretrained"):
            continue
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(method)))
        except (OSError, SyntaxError):
            continue  # A class typed at a prompt has no source.
        around = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        for node, outer in around.items():
            if not (isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"):
                continue
            attribute = getattr(outer, "attr", "forward")
            if attribute == "forward":
                uses.add((node.attr, "call"))
            elif attribute == "weight" and getattr(around[outer], "attr", "") not in _METADATA:
                uses.add((node.attr, "multiply" if _is_factor(outer, around) else "read"))
    return frozenset(uses)


def _is_factor(node: ast.AST, around: dict[ast.AST, ast.AST]) -> bool:
    """Whether a whole weight, perhaps transposed or cast, is an operand of a matmul."""
    outer = around[node]
    if isinstance(outer, ast.Attribute) or (isinstance(outer, ast.Call) and outer.func is node):
        return _is_factor(outer, around)
    if isinstance(outer, ast.Call):
        return getattr(outer.func, "attr", "") in _PRODUCTS
    return isinstance(outer, ast.BinOp) and isinstance(outer.op, ast.MatMult)


def _brief(names: list[str]) -> str:
    """Names that differ only in their numbers appear once."""
    groups: dict[str, list[str]] = {}
    for name in names:
        pattern = ".".join("*" if part.isdigit() else part for part in name.split("."))
        groups.setdefault(pattern, []).append(name or "the model itself")
    return ", ".join(
        group[0] if len(group) == 1 else f"{pattern} ({len(group)})"
        for pattern, group in groups.items()
    )

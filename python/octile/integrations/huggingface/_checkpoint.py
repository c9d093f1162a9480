"""A converted or a loaded model as the tensors of an FP8 checkpoint, on the CPU."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from octile._core import _progress
from octile.integrations import _sharding
from octile.integrations._description import TO_QUANTIZE, WIDE_SCALES, describe, is_misread
from octile.integrations._frozen import Fp8Module
from octile.integrations._kinds import is_transposed
from octile.integrations._stored import (
    BLOCK,
    SCALE_SUFFIX,
    Scaling,
    Stored,
    by_rows,
    coarsen,
    widen,
)
from octile.integrations._trainable import Experts, casters
from octile.integrations._wrappers import adapters, plain_name
from octile.nn._layers import GroupedLinear
from octile.ops._tensor import WHOLE, Block

_Tensors = dict[str, torch.Tensor]


def is_transformers(model: torch.nn.Module) -> bool:
    return any(cls.__module__ == "transformers.modeling_utils" for cls in type(model).__mro__)


@torch.no_grad()
def checkpoint_of(
    model: Any, portable: bool, progress: bool = False
) -> tuple[_Tensors, dict[str, Any], _Tensors]:
    """The tensors under the Hub's names, their `quantization_config`, and `wide_scales`."""
    portable = portable and is_transformers(model)
    writer = _Writer(model, portable)
    layers: dict[str, list[str]] = {}
    for key in writer.state:
        layers.setdefault(_layer_of(key), []).append(key)
    entries: dict[str, torch.Tensor | Stored] = {}
    # A layer at a time, since tensors are copied as they are split and joined.
    for done, keys in enumerate(layers.values(), start=1):
        entries |= writer.entries(keys)
        if progress:
            _progress.draw(done, len(layers), "layers")
    fp8_layers = {key.rpartition(".")[0] for key in writer.kept}
    tensors, settings = describe(entries, writer.modules, fp8_layers, portable)
    if writer.widened:
        # transformers' FP8 experts cannot have one of their stacks in high precision.
        if settings["quant_method"] == "fp8" and fp8_layers & writer.wide_layers():
            settings["dequantize"] = True
        first, *others = writer.widened
        warnings.warn(
            f"{first} and {len(others)} more are saved in high precision, as transformers would "
            "misread them in FP8. portable=False keeps them in FP8",
            stacklevel=3,
        )
        usual = Scaling(power_of_two="scale_fmt" in settings)
        if settings.get("weight_block_size") == list(BLOCK):
            settings[TO_QUANTIZE] = [name for name, x in writer.widened.items() if x == usual]
    return tensors, settings, writer.wide_scales if settings.get(TO_QUANTIZE) else {}


def write_wide_scales(scales: _Tensors, folder: Path) -> None:
    import safetensors.torch

    (folder / WIDE_SCALES).unlink(missing_ok=True)
    if scales:
        safetensors.torch.save_file(scales, folder / WIDE_SCALES)


def _layer_of(key: str) -> str:
    parts = key.split(".")
    depth = next((index for index, part in enumerate(parts) if part.isdigit()), -1)
    return ".".join(parts[: depth + 1])


class _Writer:
    """Takes weights to the Hub's form first, so that each stored matrix has blocks of its own.

    Attributes:
        state: The tensors to write, without scales, recipes' state and tied copies.
        kept: Those of them that have been written in FP8.
        widened: The Hub's names for FP8 weights that have not, with their scaling if they have one.
        wide_scales: The scales of the loaded ones among those, under the model's own names.
    """

    def __init__(self, model: Any, portable: bool) -> None:
        self._model, self._portable = model, portable
        named = dict(model.named_modules(remove_duplicate=False))
        self.modules = {plain_name(name): module for name, module in named.items()}
        if adapted := [name for name, module in self.modules.items() if adapters(module)]:
            raise ValueError(
                f"{adapted[0] or 'model'} has an adapter; expected the result of merge_and_unload()"
            )
        self.state = {plain_name(k): x for k, x in model.state_dict(keep_vars=True).items()}
        self._scalings: dict[str, Scaling] = {}
        self._scales: _Tensors = {}
        self.kept: set[str] = set()
        self.widened: dict[str, Scaling | None] = {}
        self.wide_scales: _Tensors = {}
        for name, module in self.modules.items():
            self._note(f"{name}." if name else "", module)
        if not self._scalings:
            raise ValueError("model has no FP8 layers; expected one from convert or load_fp8")
        self._hub_form: Callable[[_Tensors], _Tensors] = dict
        if is_transformers(model):
            from octile.integrations.huggingface._names import dequantizes, hub_form

            self._hub_form, self._dequantizes = hub_form(model), dequantizes(model)
        self._drop_tied()

    def _note(self, prefix: str, module: torch.nn.Module) -> None:
        for name, child in module.named_children():
            if any(child is caster for caster in casters(module).values()):
                for buffer in child.state_dict():
                    del self.state[f"{prefix}{name}.{buffer}"]
        for name, caster in casters(module).items():
            scaling = Scaling(power_of_two=getattr(caster.recipe, "power_of_two", False))
            if prefix + name not in self.state:
                raise ValueError(f"{prefix}{name} is computed from others; expected a parameter")
            if (names := self._names_apart(module, name)) is None:
                self._scalings[prefix + name] = scaling
                continue
            for expert, matrices in enumerate(
                self._whole(prefix + name, self.state[prefix + name])
            ):
                for own, matrix in zip(names, matrices.chunk(len(names)), strict=True):
                    key = f"{prefix}{expert}.{own}"
                    self.state[key], self._scalings[key] = matrix, scaling
            del self.state[prefix + name]
        if isinstance(module, Fp8Module):
            for name, scaling in module.scalings.items():
                scale = self.state.pop(prefix + name + SCALE_SUFFIX)
                if module.stored(name):
                    self._scales[prefix + name], self._scalings[prefix + name] = scale, scaling

    def _names_apart(self, module: torch.nn.Module, name: str) -> tuple[str, ...] | None:
        """What each expert's matrices are called, where no rule of transformers unstacks them."""
        if isinstance(module, GroupedLinear):
            return ("weight",)
        is_plain = isinstance(module, Experts) and not is_transposed(module, module.kind)
        if is_transformers(self._model) or not is_plain:
            return None
        parts = ("gate_proj", "up_proj") if name == "gate_up_proj" else (name,)
        return tuple(f"{part}.weight" for part in parts)

    def _drop_tied(self) -> None:
        if is_transformers(self._model):
            ties = self._model.all_tied_weights_keys
            copies = [
                k for k, source in ties.items() if self.state.get(k) is self.state.get(source)
            ]
            copies += self._model._keys_to_ignore_on_save or ()
        else:
            firsts = {id(tensor): key for key, tensor in reversed(self.state.items())}
            plain = self.state.keys() - self._scalings.keys()
            copies = [key for key in plain if firsts[id(self.state[key])] != key]
        for key in copies:
            self.state.pop(key, None)

    def entries(self, keys: list[str]) -> dict[str, torch.Tensor | Stored]:
        tensors = {key: self._whole(key, self.state[key]) for key in keys}
        loaded = {}
        for key in filter(self._scales.__contains__, keys):
            scale = self._whole(key, self._scales[key]).to(tensors[key].device)
            loaded[key] = Stored(tensors[key], scale, self._scalings[key])
        hollow = {key: torch.empty(x.shape, device="meta") for key, x in tensors.items()}
        shapes = {name: x.shape for name, x in self._hub_form(dict(hollow)).items()}

        groups: dict[tuple[Scaling, Block | None], list[str]] = {}
        for key in filter(self._scalings.__contains__, keys):
            scaling = self._scalings[key]
            fine = by_rows(scaling.block) if key in loaded else None
            groups.setdefault((_wanted(scaling), fine), []).append(key)
        entries: dict[str, torch.Tensor | Stored] = {}
        already_widened = len(self.widened)
        for (scaling, fine), group in groups.items():
            scales = self._hub_form({k: loaded[k].refined(fine).scale for k in group if fine})
            for name, tensor in self._hub_form({key: tensors[key] for key in group}).items():
                # A tensor that is joined to one of another kind cannot be stored as either.
                if tensor.shape != shapes[name] or not self._can_store(name, tensor):
                    self.widened[name] = scaling if tensor.shape == shapes[name] else None
                    continue
                if fine:
                    scale, block = coarsen(scales[name], fine, scaling.block, tensor.shape)
                    weight = Stored(_to_cpu(tensor), scale.cpu(), scaling._replace(block=block))
                else:
                    data, scale, _ = Stored.quantize(tensor, scaling)
                    weight = Stored(data.cpu(), scale.cpu(), scaling)
                if self._portable and is_misread(weight):
                    self.widened[name] = scaling
                else:
                    entries[name] = weight

        kept = {key for group in groups.values() for key in group}
        if len(self.widened) > already_widened:
            kept = {k for k in kept if self._hub_form({k: hollow[k]}).keys() <= entries.keys()}
        self.kept |= kept
        self.wide_scales |= {k: _to_cpu(widen(x.scale)) for k, x in loaded.items() if k not in kept}
        rest = {k: self._values(k, tensors[k], loaded.get(k)) for k in keys if k not in kept}
        return entries | {name: _to_cpu(tensor) for name, tensor in self._hub_form(rest).items()}

    def wide_layers(self) -> set[str]:
        """The FP8 layers that have had a weight written in high precision."""
        wide = (self._scalings.keys() & self.state.keys()) - self.kept
        return {key.rpartition(".")[0] for key in wide}

    def _can_store(self, name: str, tensor: torch.Tensor) -> bool:
        return not self._portable or (tensor.dim() == 2 and self._dequantizes(name))

    def _values(self, key: str, tensor: torch.Tensor, weight: Stored | None) -> torch.Tensor:
        if weight is None:
            return tensor
        return weight.read(self.modules[key.rpartition(".")[0]].compute_dtype)

    def _whole(self, key: str, tensor: Any) -> torch.Tensor:
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{key} is of type {type(tensor).__name__}; expected Tensor")
        if hasattr(tensor, "to_local"):
            return _sharding.gather(tensor.to_local(), tensor)
        if not tensor.is_meta:
            return tensor.detach()
        if any(hasattr(module, "_hf_hook") for module in self.modules.values()):
            from accelerate.utils import align_module_device

            path, _, own = key.rpartition(".")
            module = self.modules[path]
            with align_module_device(module, "cpu"):
                tensor = module.state_dict()[
                    own if tensor is self.state[key] else own + SCALE_SUFFIX
                ]
        if tensor.is_meta:
            raise ValueError(f"{key} is on the meta device; expected it to have values")
        return tensor  # type: ignore[no-any-return]


def _wanted(scaling: Scaling) -> Scaling:
    """Sharding and merging may have cut the usual blocks into smaller ones."""
    rows, columns = scaling.block
    is_cut = 1 not in scaling.block and WHOLE not in scaling.block
    block = (math.lcm(rows, BLOCK[0]), math.lcm(columns, BLOCK[1])) if is_cut else scaling.block
    return scaling._replace(block=block, parts=1)


def _to_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """Always a copy, since safetensors refuses tensors that share memory."""
    return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)

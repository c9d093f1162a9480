"""Readies a model's layers for FP8 weights before transformers fills them, and settles them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.core_model_loading import build_glob_alternation

from octile.integrations import _sharding
from octile.integrations._description import TO_QUANTIZE
from octile.integrations._frozen import Fp8Module, freeze
from octile.integrations._kinds import combined, weight_names
from octile.integrations._stored import FP8_DTYPES, SCALE_SUFFIX, Scaling, Stored
from octile.integrations._survey import Report, survey
from octile.integrations.huggingface._formats import read_schemes
from octile.integrations.huggingface._inventory import Inventory, Tensors, owner
from octile.integrations.huggingface._scales import ScaleRoute, expect_scale, gate_and_up_parts


class Layers:
    """The FP8 layers of a model that is being loaded.

    Attributes:
        routes: For each delivery of stored FP8 weights, how its scales follow.
        to_quantize: The weights that arrive in high precision.
        triggers: The deliveries that have any of those.
    """

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._model = inventory, inventory.model
        self._delivered = inventory.delivered()
        self.routes: dict[str, ScaleRoute] = {}
        self.to_quantize: dict[str, Scaling] = {}
        self.triggers: set[str] = set()
        self._wide_scales: Tensors = {}
        self._copies: dict[str, str] = {}
        self._dtypes = _intended_dtypes(self._model)

    def prepare_stored(self, settings: dict[str, Any], wide_scales: Tensors) -> None:
        self._wide_scales = wide_scales
        schemes, listed = read_schemes(settings), set(settings.get(TO_QUANTIZE) or ())
        for delivery in self._inventory.deliveries:
            first = next(iter(delivery.sources))
            if first in self._inventory.scales:
                route = self.routes[delivery.target] = ScaleRoute(
                    self._inventory, delivery, schemes
                )
                for name in delivery.results:
                    dtype = self._inventory.headers[first].dtype
                    self._hold(name, route.scaling._replace(parts=1), dtype, route.dtype)
            elif first in listed:
                for name in delivery.results:
                    self._hold_wide(name, Scaling(power_of_two="scale_fmt" in settings))
        self._hold_tied()
        held = [name for name, x in self._model.named_modules() if isinstance(x, Fp8Module)]
        found = survey(self._model, ())[1]
        others = sorted({*found.converted, *found.left} - {*held})
        self._model.fp8_report = Report(held, dict.fromkeys(others, "not stored in FP8"))

    def prepare_to_quantize(self, skip: Iterable[str]) -> None:
        model = self._model
        chosen, report = survey(model, skip)
        in_fp32 = {
            *(model._keep_in_fp32_modules or ()),
            *(model._keep_in_fp32_modules_strict or ()),
        }
        for path, kind in chosen.items():
            names = [f"{path}.{own}" for own in weight_names(model.get_submodule(path), kind)]
            if any(f".{part}." in f".{path}." for part in in_fp32):
                report.leave(path, "transformers keeps it in high precision")
            elif all(name in self._delivered for name in names):
                for name in names:
                    self._hold_wide(name, Scaling())
            elif names[0] not in model.all_tied_weights_keys:
                report.leave(path, "not in the checkpoint")
        self._hold_tied()
        model.fp8_report = report

    def quantize(self, target: str, tensors: dict[str, Any]) -> Tensors:
        results = {name: x[0] if isinstance(x, list) else x for name, x in tensors.items()}
        for name in sorted(results.keys() & self.to_quantize.keys()):
            (module, own), scaling = owner(self._model, name), self.to_quantize[name]
            slot = module._parameters[own]
            if _sharding.is_sharded(slot):
                scaling = _sharding.shard_scaling(name, slot, scaling, module.has_inputs_first())
                weight = Stored.quantize(results[name], scaling)
            else:
                weight = self._as_before(name, results[name], scaling)
            results[name], scale, scaling = weight
            if _sharding.is_sharded(slot):
                scale = _sharding.gather(scale, slot)
            expect_scale(module, own, scale, scaling)
            results[name + SCALE_SUFFIX] = scale
        return results

    def _as_before(self, name: str, values: torch.Tensor, scaling: Scaling) -> Stored:
        """A weight that was only saved wide gets its own bits back. Any other is quantised."""
        if (scale := self._wide_scales.get(name)) is not None:
            for parts in {scaling.parts, 1}:
                if weight := Stored.recover(values, scale, scaling._replace(parts=parts)):
                    return weight
        return Stored.quantize(values, scaling)

    def finish(self) -> None:
        # Some releases leave a renamed tensor in its stored type, and widen FP8 that FP16 spares.
        for name, dtype in self._dtypes.items():
            module, own = owner(self._model, name)
            parameter = module._parameters.get(own)
            if parameter is not None and parameter.dtype != dtype:
                parameter.data = parameter.data.to(dtype)
        for name, source in self._copies.items():
            (module, own), (other, its) = owner(self._model, name), owner(self._model, source)
            module.scalings[own] = other.scalings[its]
            module.register_buffer(own + SCALE_SUFFIX, other.get_buffer(its + SCALE_SUFFIX))
        for path, module in self._model.named_modules():
            for own in module.scalings if isinstance(module, Fp8Module) else ():
                _settle(module, own, f"{path}.{own}")
            if isinstance(module, PreTrainedModel) and _first_dtype(module) in FP8_DTYPES:
                module.__class__ = combined(_StartsInFp8, module.__class__)

    def _hold(
        self, name: str, scaling: Scaling, dtype: torch.dtype | None, scale_dtype: torch.dtype
    ) -> None:
        """With no `dtype` the place keeps its own, to which transformers casts what it reads."""
        module, own = owner(self._model, name)
        if (slot := module._parameters.get(own)) is None:
            raise ValueError(f"{name} is in FP8; expected a parameter, not a buffer")
        scale = slot.new_empty(scaling.scale_shape(slot.shape), dtype=scale_dtype)
        data = slot.detach().to(dtype or slot.dtype)
        freeze(module, slot.dtype).hold(own, Stored(data, scale, scaling))
        self._dtypes[name] = dtype or torch.float8_e4m3fn

    def _hold_wide(self, name: str, scaling: Scaling) -> None:
        self._hold(name, scaling, None, torch.float32)
        module, own = owner(self._model, name)
        self.to_quantize[name] = scaling._replace(parts=gate_and_up_parts(module, own, scaling))
        self.triggers.add(self._delivered[name].target)

    def _hold_tied(self) -> None:
        """A weight that is tied to an FP8 one needs its scale too."""
        ties = self._model.all_tied_weights_keys
        for name, source in list(ties.items()):
            absent, present = (source, name) if name in self._delivered else (name, source)
            if not any(self._dtypes.get(key) in FP8_DTYPES for key in (name, source)):
                continue
            if absent in self._delivered:
                del ties[name]  # Each has data of its own, which fits no other scale.
            else:
                module, own = owner(self._model, present)
                self._hold(absent, module.scalings[own], self._dtypes[present], torch.float32)
                self._copies[absent] = present
        ignored = self._model._keys_to_ignore_on_load_missing or ()
        scales = (re.escape(name + SCALE_SUFFIX) for name in self._copies)
        self._model._keys_to_ignore_on_load_missing = {*ignored, *scales}


class _StartsInFp8(torch.nn.Module):
    """transformers takes a model's type from its first parameter, and casts inputs to that."""

    @property
    def dtype(self) -> torch.dtype:
        return next(x.compute_dtype for x in self.modules() if isinstance(x, Fp8Module))


def _first_dtype(module: torch.nn.Module) -> torch.dtype | None:
    return next((x.dtype for x in module.parameters() if x.is_floating_point()), None)


def _intended_dtypes(model: Any) -> dict[str, torch.dtype]:
    plan = model._get_dtype_plan(model.config.dtype)
    in_fp32 = build_glob_alternation(list(plan))[0]
    return {
        name: torch.float32 if plan and in_fp32.search(name) else parameter.dtype
        for name, parameter in model.named_parameters()
        if parameter.is_floating_point()
    }


def _settle(module: Fp8Module, own: str, name: str) -> None:
    """Freezes a weight, and lays it out so that no call has to copy it."""
    weight, is_flipped = module.stored(own), module.has_inputs_first()
    assert weight is not None
    data, scale, scaling = weight
    # Some releases fill a place with a wider type, and the layer guards only FP8 data.
    module.register_parameter(own, data.requires_grad_(False))  # type: ignore[arg-type]
    if _sharding.is_sharded(data):
        scaling = module.scalings[own] = _sharding.shard_scaling(name, data, scaling, is_flipped)
        scale = _sharding.shard_scale(weight, scaling)
    elif is_flipped:
        data.data = data.data.mT.contiguous().mT
    elif scaling.block[0] == 1:
        scale = scale.mT.contiguous().mT
    module.register_buffer(own + SCALE_SUFFIX, scale)

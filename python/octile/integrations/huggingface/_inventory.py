"""Rehearses a load on the checkpoint's headers, to learn where each tensor will go."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import safetensors
import torch
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)
from transformers.modeling_utils import load_state_dict, str_to_torch_dtype

from octile.integrations._stored import E8M0, FP8_DTYPES

Tensors = dict[str, torch.Tensor]

_DTYPES = {**str_to_torch_dtype, "F8_E8M0": E8M0}
# What a weight's scale may be called, after the weight's own name and after its layer's.
_SCALES = (("_scale_inv", "_scale", "_weight_scale"), ("scale", "qscale_weight"))
# Inputs are scaled on each call, and the attention cache is not quantised at all.
_STATIC_SCALES = (
    "input_scale",
    "activation_scale",
    "qscale_act",
    *(f".{name}_scale" for name in ("q", "k", "v", "kv", "prob")),
    # What a converted model saves of its delayed scales.
    "fp8.amax_history",
    "fp8.multipliers",
)


def owner(model: Any, name: str) -> tuple[Any, str]:
    """The module that has a tensor, and its name there."""
    path, _, own = name.rpartition(".")
    return model.get_submodule(path), own


def read_headers(files: Iterable[str]) -> Tensors:
    """Each stored tensor, on the meta device."""
    headers: Tensors = {}
    for path in files:
        if not path.endswith(".safetensors"):
            headers |= load_state_dict(path, map_location="meta")
            continue
        try:
            with safetensors.safe_open(path, framework="pt") as file:
                entries = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise ValueError(f"{path} is damaged: {error}") from None
        for key, entry in entries.items():
            if (dtype := _DTYPES.get(entry.get_dtype())) is None:
                raise ValueError(f"{key} is in {entry.get_dtype()}, which Octile does not read")
            headers[key] = torch.empty(entry.get_shape(), dtype=dtype, device="meta")
    return headers


@dataclass
class Delivery:
    """The stored tensors that one of transformers' converters turns into the model's.

    Attributes:
        target: The first of the model's tensors that they give.
        converter: None for a tensor that is at most renamed.
        sources: For each stored tensor, the converter's pattern that matched it.
        results: What they give, on the meta device.
    """

    target: str
    converter: Any
    sources: dict[str, str | None] = field(default_factory=dict)
    results: Tensors = field(default_factory=dict)

    def convert(self, model: Any, tensors: Mapping[str, torch.Tensor]) -> Tensors:
        if self.converter is None:
            return {self.target: tensors[next(iter(self.sources))]}
        converter = copy.deepcopy(self.converter)
        for key, pattern in self.sources.items():
            converter.add_tensor(self.target, key, pattern, tensors[key])
        results = converter.convert(self.target, model=model, config=model.config)
        return {name: x[0] if isinstance(x, list) else x for name, x in results.items()}


class Inventory:
    """Accounts for every tensor of a checkpoint.

    Attributes:
        scales: For each FP8 weight that has one, the key of its scale.
        static_scales: The keys of scales that Octile has no use for.
        unplaced: For each tensor that the model has no place for, the name that it was given.
    """

    def __init__(self, model: Any, headers: Tensors, conversions: list[Any]) -> None:
        self.model, self.headers = model, headers
        self._slots = model.state_dict()
        # Some renamings remember what they have seen.
        conversions = copy.deepcopy(conversions)
        self._renamings = [x for x in conversions if isinstance(x, WeightRenaming)]
        converters = [x for x in conversions if isinstance(x, WeightConverter)]
        by_pattern = {pattern: x for x in converters for pattern in x.source_patterns}

        fp8 = [key for key, header in headers.items() if header.dtype in FP8_DTYPES]
        self.scales = {key: scale for key in fp8 if (scale := self._scale_of(key))}
        self.static_scales: list[str] = []
        self.unplaced: dict[str, str] = {}
        deliveries: dict[str, Delivery] = {}
        for key in sorted(headers.keys() - self.scales.values(), key=dot_natural_key):
            name, pattern = self._place(key, self._renamings, converters)
            if name not in self._slots and key in self._slots:
                name, pattern = self._place(key, [], [])
            if name in self._slots:
                delivery = deliveries.setdefault(name, Delivery(name, by_pattern.get(pattern)))
                delivery.sources[key] = pattern
            elif key.endswith(_STATIC_SCALES):
                self.static_scales.append(key)
            else:
                self.unplaced[key] = name
        self.deliveries = list(deliveries.values())
        for delivery in self.deliveries:
            delivery.results = self._rehearse(delivery)

    def renamed(self, key: str) -> str:
        """A key as the converters get it."""
        return rename_source_key(key, self._renamings, [])[0]  # type: ignore[no-any-return]

    def delivered(self) -> dict[str, Delivery]:
        """For each of the model's tensors that the checkpoint has, how it arrives."""
        return {name: delivery for delivery in self.deliveries for name in delivery.results}

    def check(self, strict: bool) -> None:
        """Refuses what would load wrongly, and if strict, all that transformers would only log."""
        for delivery in self.deliveries:
            self._check_delivery(delivery, strict)
        delivered = self.delivered()
        ties = self.model.all_tied_weights_keys
        found = {ties.get(name, name) for name in delivered}
        report = SimpleNamespace(
            missing_keys={name for name in self._slots if ties.get(name, name) not in found},
            unexpected_keys=set(self.unplaced.values()),
        )
        self.model._adjust_missing_and_unexpected_keys(report)
        fp8_layers = tuple({key.rpartition(".")[0] + "." for key in self.scales})
        strangers = [
            key
            for key, name in self.unplaced.items()
            if name in report.unexpected_keys
            and not self._is_past_the_last_layer(name)
            and (strict or (key not in self.scales and key.startswith(fp8_layers)))
        ]
        hint = ". With strict=False, transformers only reports it" if strict else ""
        if strangers:
            names = _some(strangers)
            raise ValueError(
                f"the checkpoint has {names}, which Octile does not understand: "
                f"{type(self.model).__name__} has no such tensor{hint}"
            )
        if strict and report.missing_keys:
            raise ValueError(f"the checkpoint lacks {_some(sorted(report.missing_keys))}{hint}")

    def _place(self, key: str, renamings: list[Any], converters: list[Any]) -> Any:
        prefix = self.model.base_model_prefix
        return rename_source_key(key, renamings, converters, prefix, self._slots)

    def _scale_of(self, key: str) -> str | None:
        names = [key + suffix for suffix in _SCALES[0]]
        if key.endswith(".weight"):
            names += [key.removesuffix("weight") + name for name in _SCALES[1]]
        return next((name for name in names if name in self.headers), None)

    def _rehearse(self, delivery: Delivery) -> Tensors:
        # One type for all, since a mixture of FP8 and others gets a better error later.
        hollow = {key: self.headers[key].float() for key in delivery.sources}
        try:
            return delivery.convert(self.model, hollow)
        except (RuntimeError, ValueError, IndexError) as error:
            sources = _some(list(delivery.sources))
            raise ValueError(f"{sources} do not make up {delivery.target}: {error}") from error

    def _check_delivery(self, delivery: Delivery, strict: bool) -> None:
        first = next(iter(delivery.sources))
        for key in delivery.sources:
            dtype, usual = self.headers[key].dtype, self.headers[first].dtype
            if dtype in FP8_DTYPES and key not in self.scales:
                raise ValueError(f"{key} is in FP8; expected it to have a scale")
            if dtype != usual and (dtype in FP8_DTYPES or usual in FP8_DTYPES):
                raise ValueError(f"{key} is in {dtype}; expected {usual}, like {first}")
            if self._slots[delivery.target].is_floating_point() and not dtype.is_floating_point:
                raise ValueError(f"{key} is in {dtype}, which Octile does not understand")
        for name, result in delivery.results.items():
            slot = self._slots.get(name, result)
            if result.shape != slot.shape and (strict or first in self.scales):
                raise ValueError(
                    f"{name} has shape {list(result.shape)}; expected {list(slot.shape)}"
                )

    def _is_past_the_last_layer(self, name: str) -> bool:
        """Checkpoints keep layers for speculative decoding there."""
        module = self.model
        for part in name.split("."):
            if part not in module._modules or module._modules[part] is None:
                return isinstance(module, torch.nn.ModuleList) and part.isdigit()
            module = module._modules[part]
        return False


def _some(names: list[str], most: int = 4) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest

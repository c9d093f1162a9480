"""Reads a checkpoint's `quantization_config`. Every setting is understood, or refused by name.

Which layers are in FP8 is never taken from a list of skipped ones: the tensors themselves say so.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from octile.integrations._description import TO_QUANTIZE
from octile.integrations._stored import BLOCK, Scaling
from octile.ops._tensor import PER_ROW, PER_TENSOR, WHOLE, Block, check_block

_ANY = None
_Known = Mapping[str, tuple[Any, ...] | None]
"""For each setting, its understood values, or _ANY. An empty one is as good as absent."""

_FP8: _Known = {
    "quant_method": _ANY,
    "fmt": ("e4m3", "float8_e4m3fn", "e5m2"),
    "activation_scheme": ("dynamic", "static"),
    "weight_block_size": _ANY,
    "scale_fmt": ("float", "ue8m0"),
    "expert_dtype": ("fp8",),
    "kv_cache_scheme": ("static",),
    "weight_per_tensor": _ANY,
    "act_per_tensor": _ANY,
    "modules_to_not_convert": _ANY,
    "modules_to_convert": _ANY,
    "ignored_layers": _ANY,
    TO_QUANTIZE: _ANY,
    "dequantize": _ANY,
}
_PACKINGS = ("float-quantized", "naive-quantized", "mxfp8-quantized", "mixed-precision", "dense")
_COMPRESSED: _Known = {
    "quant_method": _ANY,
    "config_groups": _ANY,
    "format": _PACKINGS,
    "quantization_status": _ANY,
    "kv_cache_scheme": _ANY,
    "sparsity_config": _ANY,
    "global_compression_ratio": _ANY,
    "ignore": _ANY,
    "version": _ANY,
    "run_compressed": _ANY,
    "dequantize": _ANY,
    "use_optimized_inference": _ANY,
}
_GROUP: _Known = {"targets": _ANY, "weights": _ANY, "input_activations": _ANY, "format": _PACKINGS}
_NUMBERS: _Known = {
    "num_bits": (8,),
    "type": ("float",),
    "symmetric": (True,),
    "strategy": ("tensor", "channel", "group", "block", "token"),
    "group_size": _ANY,
    "block_structure": _ANY,
    "dynamic": (False, True),
    "actorder": (False, "weight", "static"),
    "scale_dtype": ("torch.uint8", "torch.float32", "torch.bfloat16", "torch.float16"),
    "zp_dtype": _ANY,
    "observer": _ANY,
    "observer_kwargs": _ANY,
}
# Zeros that are stored like any other weight need nothing from the reader.
_SPARSITY: _Known = {"format": ("dense",)} | dict.fromkeys(
    ("global_sparsity", "sparsity_structure", "targets", "ignore", "registry_requires_subclass")
)
_MODELOPT_ALGORITHMS = {
    "FP8": Scaling(PER_TENSOR),
    "FP8_PER_CHANNEL_PER_TOKEN": Scaling(PER_ROW),
    "FP8_PB_WO": Scaling(BLOCK),
    "MXFP8": Scaling((1, 32), power_of_two=True),
}
_MODELOPT: _Known = {
    "quant_method": _ANY,
    "quant_library": ("modelopt",),
    "quant_algo": tuple(_MODELOPT_ALGORITHMS),
    "config_groups": _ANY,
    "group_size": (32, 128),
    "kv_cache_scheme": _ANY,
    "kv_cache_quant_algo": ("FP8",),
    "ignore": _ANY,
    "exclude_modules": _ANY,
    "producer": _ANY,
}


class Scheme(NamedTuple):
    """How some layers are stored.

    Attributes:
        scalings: Those that a layer may have. The shape of its scale says which.
        targets: Names of layers, patterns that begin with "re:", or names of classes.
    """

    scalings: tuple[Scaling, ...]
    targets: tuple[str, ...] = ()


def read_schemes(settings: Mapping[str, Any]) -> list[Scheme]:
    readers = {"fp8": _fp8, "mxfp8": _fp8, "compressed-tensors": _compressed, "modelopt": _modelopt}
    method = settings.get("quant_method", settings.get("quant_library"))
    if method not in readers:
        expected = " or ".join(map(repr, readers))
        raise ValueError(f"the checkpoint has quant_method {method!r}; expected {expected}")
    return readers[method](settings)


def scalings_for(schemes: Sequence[Scheme], layer: str) -> list[Scaling]:
    """A scheme that names the layer comes before one that has a pattern for it, or a class."""
    named = [scheme for scheme in schemes if layer in scheme.targets]
    matched = [
        scheme
        for scheme in schemes
        if any(t.startswith("re:") and re.match(t[3:], layer) for t in scheme.targets)
    ]
    general = [scheme for scheme in schemes if "Linear" in scheme.targets]
    return [x for scheme in named or matched or general or schemes for x in scheme.scalings]


def _check(path: str, settings: Any, known: _Known) -> None:
    if not isinstance(settings, Mapping):
        raise ValueError(f"{path} is {settings!r}; expected an object")
    for name, value in settings.items():
        if value in (None, {}, []):
            continue
        if name not in known:
            raise ValueError(f"{path} has {name}, which Octile does not understand")
        if (choices := known[name]) is not None and value not in choices:
            expected = " or ".join(map(repr, choices))
            raise ValueError(f"{path} has {name} {value!r}; expected {expected}")


def _fp8(settings: Mapping[str, Any]) -> list[Scheme]:
    _check("quantization_config", settings, _FP8)
    is_mx = settings["quant_method"] == "mxfp8"
    size = settings.get("weight_block_size") or ((1, 32) if is_mx else None)
    blocks = [check_block("weight_block_size", size)] if size else [PER_TENSOR, BLOCK]
    power_of_two = is_mx or settings.get("scale_fmt") == "ue8m0"
    scalings = tuple(Scaling(x, power_of_two=power_of_two) for x in (*blocks, PER_ROW))
    return [Scheme(scalings)]


def _compressed(settings: Mapping[str, Any]) -> list[Scheme]:
    _check("quantization_config", settings, _COMPRESSED)
    _check("sparsity_config", settings.get("sparsity_config") or {}, _SPARSITY)
    _check("kv_cache_scheme", settings.get("kv_cache_scheme") or {}, _NUMBERS)
    groups = settings.get("config_groups") or {}
    return [_group(f"config_groups.{name}", group) for name, group in groups.items()]


def _group(path: str, group: Any) -> Scheme:
    _check(path, group, _GROUP)
    weights, inputs = group.get("weights") or {}, group.get("input_activations")
    _check(f"{path}.weights", weights, _NUMBERS)
    _check(f"{path}.input_activations", inputs or {}, _NUMBERS)
    blocks: list[Block] = [PER_TENSOR, PER_ROW]
    if size := weights.get("block_structure"):
        size = [int(extent) for extent in size.split("x")] if isinstance(size, str) else size
        blocks = [check_block(f"{path}.weights.block_structure", size)]
    elif (size := weights.get("group_size")) not in (None, WHOLE):
        blocks = [check_block(f"{path}.weights.group_size", (1, size))]
    elif weights.get("strategy") == "channel":
        blocks = [PER_ROW]
    is_mx = weights.get("scale_dtype") == "torch.uint8" or group.get("format") == "mxfp8-quantized"
    scalings = (Scaling(block, power_of_two=is_mx, weights_only=not inputs) for block in blocks)
    return Scheme(tuple(scalings), tuple(group.get("targets") or ()))


def _modelopt(settings: Mapping[str, Any]) -> list[Scheme]:
    """Older releases keep the settings one level down, under `quantization`."""
    flat = {**settings, **settings.get("quantization", {}), "quantization": None}
    _check("quantization_config", flat, _MODELOPT)
    if flat.get("kv_cache_scheme") != "FP8":
        _check("kv_cache_scheme", flat.get("kv_cache_scheme") or {}, _NUMBERS)
    groups = [_group(f"config_groups.{n}", g) for n, g in (flat.get("config_groups") or {}).items()]
    if flat.get("quant_algo") is None:
        return groups
    return [Scheme((_MODELOPT_ALGORITHMS[flat["quant_algo"]],))]

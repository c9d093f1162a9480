"""Writes the `quantization_config` under which other programs read a checkpoint rightly."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import torch

from octile.integrations._gates import is_swiglu
from octile.integrations._kinds import Kind, is_transposed
from octile.integrations._stored import SCALE_SUFFIX, Scaling, Stored, narrow
from octile.integrations._survey import is_bypassed
from octile.ops._tensor import WHOLE

_Tensors = dict[str, torch.Tensor]
_MX_BLOCK = (1, 32)

TO_QUANTIZE = "octile_quantize"
"""Octile's own setting: weights that are stored wide for others' sake, and that it quantises."""
WIDE_SCALES = "octile.scales"
"""The file with the scales that those had. Servers would load one that ended in .safetensors."""


def describe(
    entries: Mapping[str, torch.Tensor | Stored],
    modules: dict[str, Any],
    fp8: Collection[str],
    portable: bool,
) -> tuple[_Tensors, dict[str, Any]]:
    """The flat tensors and their settings: in the `fp8` format, if one block serves all weights.

    Args:
        entries: By the Hub's names.
        modules: The model's, by its own names.
        fp8: The names of those whose weights are among the FP8 entries.
        portable: Refuses to write what transformers would misread.
    """
    weights = {name: x for name, x in entries.items() if isinstance(x, Stored)}
    tensors = {name: x for name, x in entries.items() if not isinstance(x, Stored)}
    # Servers look for a layer under the Hub's name, and transformers under its own.
    swappable = [
        name
        for name, module in modules.items()
        if (isinstance(module, torch.nn.Linear) or name.endswith(".experts"))
        and not any(layer == name or layer.startswith(f"{name}.") for layer in fp8)
    ]
    matrices = [name.rpartition(".")[0] for name, x in tensors.items() if x.dim() > 1]
    others = [name for name in dict.fromkeys([*matrices, *swappable]) if name]

    scalings = {weight.scaling for weight in weights.values()} or {Scaling()}
    is_uniform = len({x.power_of_two for x in scalings}) == 1
    if not is_uniform and all(x.block[0] > 1 for x in scalings):
        scalings, is_uniform = {x._replace(power_of_two=False) for x in scalings}, True
    if not is_uniform or any(x.weights_only or WHOLE in x.block for x in scalings):
        return _compressed(weights, tensors, others)

    rows, columns = (math.gcd(*steps) for steps in zip(*(x.block for x in scalings), strict=True))
    scaling = scalings.pop()._replace(block=(rows, columns))
    for name, weight in weights.items():
        refined = weight.refined(scaling.block)
        if portable and is_misread(refined):
            raise ValueError(
                f"{name} ends inside a block of {scaling.block}, which other weights need, and "
                "transformers would misread it; pass portable=False"
            )
        scale = _stored_scale(refined.scale, scaling)
        tensors[name], tensors[name + SCALE_SUFFIX] = weight.data, scale
    layers = {*fp8, *(name.rpartition(".")[0] for name in weights)}
    is_e5m2 = any(weight.data.dtype == torch.float8_e5m2 for weight in weights.values())
    settings: dict[str, Any] = {
        "quant_method": "fp8",
        "fmt": "e5m2" if is_e5m2 else "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [rows, columns],
        "modules_to_not_convert": _skip_list(others, swappable, layers),
    }
    if scaling.power_of_two:
        settings["scale_fmt"] = "ue8m0"
    if not all(_runs_in_transformers(name, modules) for name in fp8):
        settings["dequantize"] = True
    return tensors, settings


def is_misread(weight: Stored) -> bool:
    """Whether transformers would dequantise it wrongly, and raise no error.

    It takes all blocks to be equal, so 192 rows are two of 96. It refuses five blocks of 576 rows.
    """
    block, shape, counts = weight.scaling.block, weight.data.shape, weight.scale.shape
    if weight.scaling.weights_only or WHOLE in block or weight.scale.unique().numel() == 1:
        return False
    sides = list(zip(shape, block, counts, strict=True))
    is_refused = any(side % count for side, _, count in sides)
    return not is_refused and any(count > 1 and side % step for side, step, count in sides)


def _stored_scale(scale: torch.Tensor, scaling: Scaling) -> torch.Tensor:
    is_mx = scaling.power_of_two and scaling.block == _MX_BLOCK
    return narrow(scale, torch.uint8 if is_mx else torch.float32).contiguous()


def _skip_list(names: list[str], needed: list[str], fp8: Collection[str]) -> list[str]:
    """transformers takes an entry for a pattern, which covers every name that it begins or ends."""
    starts, ends = "\n" + "\n".join(fp8), "\n".join(fp8) + "\n"
    entries = []
    for name in names:
        if f"\n{name}" not in starts and f"{name}\n" not in ends:
            entries.append(name)
        elif name in needed:
            entries.append(f"{name}$")
    return entries


def _runs_in_transformers(name: str, modules: dict[str, Any]) -> bool:
    """Whether transformers' own FP8 layer would compute what this one does."""
    module = modules.get(name)
    if module is None:
        return True  # One expert of a model that is not transformers' to build.
    if name.endswith(".experts"):
        is_plain = module.kind is Kind.EXPERTS and not is_transposed(module, module.kind)
        return is_plain and is_swiglu(module) and module.down_proj.shape[-1] % 128 == 0
    is_linear = type(module).__name__ in ("Linear", "Fp8Linear", "NormLinear")
    return is_linear and ".experts." not in name and not is_bypassed(name, modules)


def _compressed(
    weights: dict[str, Stored], tensors: _Tensors, others: list[str]
) -> tuple[_Tensors, dict[str, Any]]:
    """compressed-tensors has scales for whole rows, several schemes, and unquantised inputs."""
    targets: dict[Scaling, list[str]] = {}
    for name, (data, scale, scaling) in weights.items():
        tensors[name], tensors[f"{name}_scale"] = data, _stored_scale(scale, scaling)
        targets.setdefault(scaling, []).append(name.removesuffix(".weight"))
    targets[max(targets, key=lambda scaling: len(targets[scaling]))] = ["Linear"]
    groups = [_group(scaling, names) for scaling, names in targets.items()]
    formats = {group["format"] for group in groups}
    return tensors, {
        "quant_method": "compressed-tensors",
        "format": formats.pop() if len(formats) == 1 else "mixed-precision",
        "quantization_status": "compressed",
        "config_groups": {f"group_{index}": group for index, group in enumerate(groups)},
        "ignore": others,
    }


def _group(scaling: Scaling, targets: list[str]) -> dict[str, Any]:
    rows, columns = scaling.block
    is_mx = scaling.power_of_two and scaling.block == _MX_BLOCK
    numbers = {"num_bits": 8, "type": "float", "symmetric": True}
    numbers |= {"scale_dtype": "torch.uint8"} if is_mx else {}
    inputs: dict[str, Any] = {"strategy": "group", "group_size": columns}
    weights = inputs if rows == 1 else {"strategy": "block", "block_structure": [rows, columns]}
    if WHOLE in scaling.block:
        inputs, weights = {"strategy": "token"}, {"strategy": "channel"}
    return {
        "targets": targets,
        "format": "mxfp8-quantized" if is_mx else "float-quantized",
        "weights": numbers | weights | {"dynamic": False},
        "input_activations": None if scaling.weights_only else numbers | inputs | {"dynamic": True},
    }

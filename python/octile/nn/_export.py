"""Writes a trained model as a Hugging Face block-FP8 checkpoint."""

from __future__ import annotations

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from octile import _transformers
from octile._checks import expect
from octile._functions import quantize
from octile.nn._casters import Caster
from octile.nn._convert import Experts
from octile.nn._layers import GroupedLinear, Linear

_BLOCK = (128, 128)


def export_fp8(model: torch.nn.Module, folder: str | os.PathLike[str]) -> None:
    """Writes config.json and model.safetensors into a new or empty folder, whole or not at all.

    Each FP8 layer's weight is stored as E4M3, beside a `weight_scale_inv` for blocks of 128x128,
    whichever recipe trained it. Experts are stored one by one. All else keeps its type.
    """
    import safetensors.torch

    expect("model", model, (torch.nn.Module,))
    folder = Path(folder).resolve()
    is_new = not folder.exists()
    if not (is_new or (folder.is_dir() and not any(folder.iterdir()))):
        raise FileExistsError(f"{folder} exists; expected a new or empty folder")
    tensors = _tensors(model)
    # A folder that exists is filled rather than replaced: it may be a mount point, or in use.
    draft = (folder.parent if is_new else folder) / f".{folder.name}.{uuid.uuid4().hex}"
    draft.mkdir(parents=True)
    try:
        safetensors.torch.save_file(tensors, draft / "model.safetensors", {"format": "pt"})
        (draft / "config.json").write_text(json.dumps(_config(model), indent=2), encoding="utf-8")
        if (generation := getattr(model, "generation_config", None)) is not None:
            generation.save_pretrained(draft)
        if is_new:
            draft.replace(folder)
        else:
            # Nothing takes the folder for a checkpoint until it has config.json.
            for file in sorted(draft.iterdir(), key=lambda file: file.name == "config.json"):
                file.replace(folder / file.name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _matrices(
    layer: torch.nn.Module, model: torch.nn.Module
) -> Iterator[tuple[str, str, torch.Tensor, Caster]]:
    """A layer's FP8 weights: the parameter that holds each, and the checkpoint's name for it."""
    if isinstance(layer, Linear):
        yield "weight", "weight", layer.weight, layer.fp8
    elif isinstance(layer, GroupedLinear):
        for expert, weight in enumerate(layer.weight):
            yield "weight", f"{expert}.weight", weight, layer.fp8
    elif isinstance(layer, Experts):
        gate, up, down = _transformers.expert_projections(model)
        for expert in range(layer.num_experts):
            for name, half in zip((gate, up), layer.gate_up_proj[expert].chunk(2), strict=True):
                yield "gate_up_proj", f"{expert}.{name}.weight", half, layer.gate_up_fp8
            yield "down_proj", f"{expert}.{down}.weight", layer.down_proj[expert], layer.down_fp8


@torch.no_grad()
def _tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    state = model.state_dict(keep_vars=True)
    if any(hasattr(tensor, "to_local") for tensor in state.values()):
        raise ValueError("model is sharded; load its full state dict into a plain copy first")
    tensors = {}
    for name, layer in model.named_modules(remove_duplicate=False):
        prefix = f"{name}." if name else ""
        if isinstance(layer, Caster):
            for buffer, _ in layer.named_buffers():
                del state[prefix + buffer]
        for parameter, key, weight, caster in _matrices(layer, model):
            state.pop(prefix + parameter, None)
            power_of_two = getattr(caster.recipe, "power_of_two", False)
            data, scale = quantize(weight, _BLOCK, power_of_two=power_of_two)
            tensors[prefix + key], tensors[f"{prefix}{key}_scale_inv"] = data.cpu(), scale.cpu()
    if not tensors:
        raise ValueError("model has no FP8 layers; expected one that octile.convert has changed")
    # Of tied weights, a checkpoint holds the first.
    for key, tensor in {id(t): (key, t) for key, t in reversed(state.items())}.values():
        tensors[key] = tensor.detach().cpu()
    return {key: tensor.contiguous() for key, tensor in tensors.items()}


def _config(model: Any) -> dict[str, Any]:
    config: dict[str, Any] = {}
    if hasattr(getattr(model, "config", None), "to_json_string"):
        config = json.loads(model.config.to_json_string())
        config["architectures"] = config.get("architectures") or [type(model).__name__]
    config["quantization_config"] = {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": list(_BLOCK),
        "modules_to_not_convert": [
            name
            for name, layer in model.named_modules()
            if not isinstance(layer, Linear | GroupedLinear | Experts)
            and any(parameter.dim() > 1 for parameter in layer.parameters(recurse=False))
        ],
    }
    return config

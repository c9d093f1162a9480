"""Writes a model as a Hugging Face FP8 checkpoint."""

from __future__ import annotations

import copy
import json
import os
from pathlib import Path
from typing import Any

import torch

from octile._core import _progress
from octile._core._checks import check_integer, expect
from octile.integrations._wrappers import unwrap
from octile.integrations.huggingface._checkpoint import (
    checkpoint_of,
    is_transformers,
    write_wide_scales,
)
from octile.integrations.huggingface._draft import draft_of


def export_fp8(
    model: torch.nn.Module,
    folder: str | os.PathLike[str],
    *,
    max_shard_size: int | str = 5_000_000_000,
    portable: bool = True,
    progress: bool = True,
) -> None:
    """Writes a checkpoint into a new or empty folder, whole or not at all.

    Each converted layer's weight is stored as E4M3, beside a `weight_scale_inv` for blocks of
    128x128, whichever recipe trained it. A loaded layer's keeps its data and scales. All else keeps
    its type.

    Args:
        model: From `convert` or `load_fp8`, with or without compile, checkpoint and DDP wrappers.
        folder: What a killed export left in it, or beside it, is cleared away.
        max_shard_size: The bytes in a file, unless one tensor has more. Or a size such as "5GB".
        portable: A weight that transformers would misread in FP8, with no error, stays in high
            precision, with a warning.
        progress: Draws a bar on standard error.
    """
    expect("model", model, (torch.nn.Module,))
    expect("folder", folder, (str, os.PathLike))
    limit = _in_bytes(max_shard_size)
    check_integer("max_shard_size", limit, 1)
    model = unwrap(model)
    if any(hasattr(tensor, "to_local") for tensor in model.parameters()):
        raise ValueError("model is sharded; load its full state dict into a plain copy first")
    with draft_of(Path(folder).resolve()) as draft:
        tensors, settings, scales = checkpoint_of(model, portable, progress)
        _write_shards(tensors, draft, limit, progress)
        write_wide_scales(scales, draft)
        _write_configuration(model, settings, draft)


def _in_bytes(size: int | str) -> int:
    if not isinstance(size, str):
        return size
    from accelerate.utils import convert_file_size_to_int

    return int(convert_file_size_to_int(size))


def _write_shards(
    tensors: dict[str, torch.Tensor], folder: Path, limit: int, progress: bool
) -> None:
    import safetensors.torch

    shards: list[dict[str, torch.Tensor]] = []
    room = 0
    for name, tensor in sorted(tensors.items()):
        if tensor.nbytes > room or not shards:
            shards.append({})
            room = limit
        shards[-1][name] = tensor
        room -= tensor.nbytes
    places: dict[str, str] = {}
    for number, shard in enumerate(shards, start=1):
        part = f"-{number:05}-of-{len(shards):05}" if len(shards) > 1 else ""
        places |= dict.fromkeys(shard, file := f"model{part}.safetensors")
        safetensors.torch.save_file(shard, folder / file, {"format": "pt"})
        if progress:
            _progress.draw(number, len(shards), "files")
    if len(shards) > 1:
        size = sum(tensor.nbytes for tensor in tensors.values())
        index = {"metadata": {"total_size": size}, "weight_map": places}
        _write_json(folder / "model.safetensors.index.json", index)


def _write_configuration(model: Any, settings: dict[str, Any], folder: Path) -> None:
    config: dict[str, Any] = {}
    if is_transformers(model):
        from transformers.dynamic_module_utils import custom_object_save

        from octile.integrations.huggingface._files import copy_tokenizer

        own = copy.deepcopy(model.config)
        own.architectures = [type(model).__name__]
        own.dtype = model.dtype
        if model.is_remote_code():
            custom_object_save(model, folder, config=own)
        own.save_pretrained(folder)
        config = json.loads((folder / "config.json").read_bytes())
        copy_tokenizer(model, folder)
    elif hasattr(getattr(model, "config", None), "to_json_string"):
        config = json.loads(model.config.to_json_string())
    if (generation := getattr(model, "generation_config", None)) is not None:
        generation.save_pretrained(folder)
    _write_json(folder / "config.json", config | {"quantization_config": settings})


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")

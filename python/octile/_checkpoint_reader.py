"""Reads the tensors of a Hugging Face FP8 checkpoint."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from octile import _layout
from octile._spec import WHOLE, Block
from octile._tensor import Fp8Tensor, check_block

_SCALE_SUFFIXES = ("weight_scale_inv", "weight_scale", "scale")


class Reader:
    """Reads tensors by name, one at a time."""

    def __init__(self, checkpoint: str | os.PathLike[str], device: torch.device) -> None:
        import safetensors

        self.folder, self.device = _folder(checkpoint), device
        self._block = _weight_block(self.folder / "config.json")
        self._places: dict[str, tuple[Any, str]] = {}
        for path in _shards(self.folder):
            try:
                file = safetensors.safe_open(path, framework="pt")
            except safetensors.SafetensorError as error:
                raise ValueError(f"{path} is damaged: {error}") from None
            for key in file.keys():  # noqa: SIM118
                self._places[key] = file, key
                # transformers has renamed Mixtral's block.
                self._places[key.replace(".block_sparse_moe.", ".mlp.")] = file, key

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def unscaled(self, key: str, shape: Sequence[int]) -> torch.Tensor:
        """A tensor that has no scale, on the CPU. FP8 data would mean nothing without one."""
        tensor = self._read(key, shape)
        if _layout.FORMATS.get(tensor.dtype) in _layout.FP8_FORMATS:
            raise ValueError(
                f"{key} is in FP8; expected it to have a scale, and to be the weight of a Linear "
                "or of experts that are all in FP8"
            )
        return tensor

    def scale_key(self, layer: str) -> str | None:
        return next((key for s in _SCALE_SUFFIXES if (key := f"{layer}.{s}") in self), None)

    def weight(self, layer: str, shape: Sequence[int]) -> Fp8Tensor:
        """A layer's weight, on the CPU."""
        data = self._read(f"{layer}.weight", shape)
        scale = self._read(self.scale_key(layer) or f"{layer}.{_SCALE_SUFFIXES[0]}")
        if scale.dtype == torch.float16:
            scale = scale.float()
        block = self._block
        if scale.numel() == 1 and WHOLE in block:
            scale, block = scale.reshape(()), (WHOLE, WHOLE)
        elif scale.shape == (shape[0], 1):
            block = 1, WHOLE
        elif scale.dim() == 4:
            scale = scale.squeeze((1, 3))  # ModelOpt keeps an axis for each side of the block.
        try:
            return Fp8Tensor(data, scale, block)
        except (TypeError, ValueError) as error:
            raise type(error)(f"in {layer}, {error}") from None

    def stack(self, layers: Sequence[str], shape: Sequence[int]) -> Fp8Tensor:
        """Several layers' weights as one stack, on the device."""
        first = self.weight(layers[0], shape)
        stack = Fp8Tensor.empty(
            (len(layers), *shape), first.block, first.dtype, self.device, first.scale.dtype
        )
        for index, layer in enumerate(layers):
            weight = self.weight(layer, shape) if index else first
            # Copying it into the stack would round it, or repeat its scale.
            if (found := _form(weight)) != (wanted := _form(first)):
                raise ValueError(f"{layer} is {found}; expected {wanted}, like {layers[0]}")
            stack.data[index], stack.scale[index] = weight
        return stack

    def _read(self, key: str, shape: Sequence[int] | None = None) -> torch.Tensor:
        if key not in self:
            raise ValueError(f"the checkpoint in {self.folder} lacks {key}")
        file, stored_key = self._places[key]
        tensor: torch.Tensor = file.get_tensor(stored_key)
        if shape is not None and tensor.shape != tuple(shape):
            raise ValueError(f"{key} has shape {list(tensor.shape)}; expected {list(shape)}")
        return tensor


def _form(weight: Fp8Tensor) -> str:
    return f"{weight.dtype} with {weight.scale.dtype} scales for blocks of {weight.block}"


def _folder(checkpoint: str | os.PathLike[str]) -> Path:
    folder = Path(checkpoint)
    may_be_name = isinstance(checkpoint, str) and not checkpoint.startswith(("/", "."))
    if may_be_name and not folder.exists():
        import huggingface_hub

        patterns = ["*.json", "*.safetensors"]
        folder = Path(huggingface_hub.snapshot_download(checkpoint, allow_patterns=patterns))
    if not (folder / "config.json").is_file():
        raise ValueError(f"checkpoint is {str(checkpoint)!r}; expected a folder with config.json")
    return folder


def _section(path: Path, name: str) -> dict[str, Any]:
    """An object at the top of a JSON file."""
    try:
        root = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    if not isinstance(root, dict) or not isinstance(section := root.get(name), dict):
        raise ValueError(f"{path} has no {name}; expected that of an FP8 checkpoint")
    return section


def _shards(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    if not index.exists():
        return sorted(folder.glob("*.safetensors"))
    return sorted({folder / Path(name).name for name in _section(index, "weight_map").values()})


def _weight_block(config: Path) -> Block:
    quantization = _section(config, "quantization_config")
    method = quantization.get("quant_method")
    if method == "fp8":
        block = quantization.get("weight_block_size")
    elif method == "compressed-tensors":
        groups = (quantization.get("config_groups") or {}).values()
        blocks = ((group.get("weights") or {}).get("block_structure") for group in groups)
        block = next(filter(None, blocks), None)
    else:
        raise ValueError(
            f"{config} has quant_method {method!r}; expected 'fp8' or 'compressed-tensors'"
        )
    # Scales for each row, or for a whole weight, are known by their shape.
    return check_block("the checkpoint's weight block", block or (1, WHOLE))

"""Loads Hugging Face FP8 checkpoints into transformers models, with Octile's layers swapped in."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from octile import _devices, _layout
from octile._checks import expect
from octile._devices import Device
from octile._inference import Fp8Experts, Fp8Linear
from octile._spec import WHOLE, Block
from octile._tensor import Fp8Tensor, check_block

__all__ = ["Fp8Experts", "Fp8Linear", "load_fp8"]

_SCALE_SUFFIXES = ("weight_scale_inv", "weight_scale", "scale")
_EXPERT_PROJECTIONS = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))


def load_fp8(
    checkpoint: str | os.PathLike[str],
    *,
    device: Device = None,
    dtype: torch.dtype = torch.bfloat16,
    **config: Any,
) -> Any:
    """Gives a causal language model whose FP8 weights stay at one byte each.

    Args:
        checkpoint: A folder with config.json and safetensors files, or a model's name on the Hub.
        device: Where the whole model goes: by default the current GPU, or the CPU if there is none.
        dtype: The type of activations, and of the weights that are not in FP8.
        config: Overrides for the model's configuration, such as `attn_implementation`.
    """
    import transformers

    expect("checkpoint", checkpoint, (str, os.PathLike))
    _layout.check_dtype("dtype", dtype, _layout.WIDE_FORMATS)
    folder = _folder(checkpoint)
    settings = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    reader = _Reader(folder, _weight_block(settings, folder), _devices.resolve(device))

    model_config = transformers.AutoConfig.from_pretrained(folder, **config)
    del model_config.quantization_config  # Or transformers would bring in layers of its own.
    # Parameters go to the meta device, while buffers such as rotary tables get their real values.
    with torch.nn.modules.module.register_module_parameter_registration_hook(_hollow):
        model = transformers.AutoModelForCausalLM.from_config(model_config, dtype=dtype)
    _swap_layers(model, reader, dtype)
    _load_the_rest(model, reader)
    if (folder / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model.to(reader.device).requires_grad_(False).eval()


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


def _weight_block(settings: dict[str, Any], folder: Path) -> Block:
    quantization = settings.get("quantization_config") or {}
    method = quantization.get("quant_method")
    if method == "fp8":
        block = quantization.get("weight_block_size")
    elif method == "compressed-tensors":
        groups = quantization.get("config_groups", {}).values()
        blocks = (group.get("weights", {}).get("block_structure") for group in groups)
        block = next(filter(None, blocks), None)
    else:
        raise ValueError(
            f"{folder / 'config.json'} has quant_method {method!r}; expected 'fp8' or "
            "'compressed-tensors'"
        )
    # Scales for each row, or for a whole weight, are known by their shape.
    return check_block("the checkpoint's weight block", block or (1, WHOLE))


def _hollow(module: torch.nn.Module, name: str, parameter: torch.Tensor) -> Any:
    # One that is there already is being tied, and has to keep its identity.
    return parameter if parameter.is_meta else torch.nn.Parameter(parameter.to("meta"), False)


class _Reader:
    """Reads tensors by name, one at a time."""

    def __init__(self, folder: Path, block: Block, device: torch.device) -> None:
        import safetensors

        self.folder, self.block, self.device = folder, block, device
        self._places: dict[str, tuple[Any, str]] = {}
        paths = sorted(folder.glob("*.safetensors"))
        if (index := folder / "model.safetensors.index.json").exists():
            names = json.loads(index.read_text(encoding="utf-8"))["weight_map"].values()
            paths = [folder / Path(name).name for name in sorted(set(names))]
        for path in paths:
            try:
                file = safetensors.safe_open(path, framework="pt")
            except safetensors.SafetensorError as error:
                raise ValueError(f"{path} is damaged: {error}") from None
            for key in file.keys():  # noqa: SIM118
                self._places[key] = file, key
                self._places[key.replace(".block_sparse_moe.", ".mlp.")] = file, key

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def read(self, key: str, shape: Sequence[int] | None = None) -> torch.Tensor:
        if key not in self:
            raise ValueError(f"the checkpoint in {self.folder} lacks {key}")
        file, stored_key = self._places[key]
        tensor: torch.Tensor = file.get_tensor(stored_key)
        if shape is not None and tensor.shape != tuple(shape):
            raise ValueError(f"{key} has shape {list(tensor.shape)}; expected {list(shape)}")
        return tensor

    def scale_key(self, layer: str) -> str | None:
        return next((key for s in _SCALE_SUFFIXES if (key := f"{layer}.{s}") in self), None)

    def weight(self, layer: str, shape: Sequence[int]) -> Fp8Tensor:
        """A layer's weight, on the CPU."""
        data = self.read(f"{layer}.weight", shape)
        scale = self.read(self.scale_key(layer) or f"{layer}.{_SCALE_SUFFIXES[0]}")
        if scale.dtype == torch.float16:
            scale = scale.float()
        block = self.block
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
            stack.data[index], stack.scale[index] = weight
        return stack


def _swap_layers(model: torch.nn.Module, reader: _Reader, dtype: torch.dtype) -> None:
    for name, layer in list(model.named_modules()):
        if type(layer) is torch.nn.Linear and reader.scale_key(name):
            weight = reader.weight(name, layer.weight.shape).to(reader.device)
            bias = None
            if layer.bias is not None:
                bias = reader.read(f"{name}.bias", layer.bias.shape).to(dtype)
            model.set_submodule(name, Fp8Linear(weight, bias, dtype))
        elif isinstance(getattr(layer, "gate_up_proj", None), torch.Tensor):
            model.set_submodule(name, _experts(name, layer, reader, dtype))


def _experts(name: str, layer: Any, reader: _Reader, dtype: torch.dtype) -> torch.nn.Module:
    """Checkpoints store each expert's projections apart, where transformers stacks them."""
    known = (names for names in _EXPERT_PROJECTIONS if f"{name}.0.{names[0]}.weight" in reader)
    projections = next(known, None)
    if projections is None or getattr(layer, "has_bias", False):
        raise ValueError(
            f"{name} has experts of an unknown form; expected weights with no bias, named like "
            f"{name}.0.gate_proj.weight"
        )
    count, hidden, inner = layer.down_proj.shape
    shapes = ((inner, hidden), (inner, hidden), (hidden, inner))
    names = [[f"{name}.{e}.{projection}" for e in range(count)] for projection in projections]
    if not reader.scale_key(names[0][0]):
        gate, up, down = (
            torch.stack([reader.read(f"{expert}.weight", shape) for expert in experts]).to(dtype)
            for experts, shape in zip(names, shapes, strict=True)
        )
        layer.gate_up_proj = torch.nn.Parameter(torch.cat([gate, up], dim=1))
        layer.down_proj = torch.nn.Parameter(down)
        return layer  # type: ignore[no-any-return]

    stacks = [reader.stack(experts, shape) for experts, shape in zip(names, shapes, strict=True)]
    is_swiglu = "silu" in type(getattr(layer, "act_fn", None)).__name__.lower()
    is_swiglu &= layer._apply_gate.__name__ == "_default_apply_gate"
    return Fp8Experts(
        stacks[0], stacks[1], stacks[2], None if is_swiglu else layer._apply_gate, dtype
    )


def _load_the_rest(model: Any, reader: _Reader) -> None:
    swapped = tuple(
        f"{name}." for name, m in model.named_modules() if isinstance(m, Fp8Linear | Fp8Experts)
    )
    loaded: dict[int, torch.Tensor] = {}
    state, missing = {}, []
    for key, slot in model.state_dict(keep_vars=True).items():
        is_ready = isinstance(slot, torch.nn.Parameter) and not slot.is_meta
        if is_ready or key.startswith(swapped):
            continue
        if key not in reader:
            missing.append((key, slot))
            continue
        tensor = reader.read(key, slot.shape)
        if _layout.FORMATS.get(tensor.dtype) in _layout.FP8_FORMATS:
            raise ValueError(f"{key} is in FP8; expected it to be a Linear's weight, with a scale")
        # A router's FP32 bias, say, would lose digits that decide which expert is chosen.
        is_kept = key.endswith(tuple(getattr(model, "_keep_in_fp32_modules_strict", None) or ()))
        tensor = tensor.to(reader.device, torch.float32 if is_kept else slot.dtype)
        if isinstance(slot, torch.nn.Parameter):
            tensor = torch.nn.Parameter(tensor, requires_grad=False)
        state[key] = loaded[id(slot)] = tensor
    for key, slot in missing:
        # Of tied weights, a checkpoint holds only one.
        state[key] = loaded[id(slot)] if id(slot) in loaded else reader.read(key)
    model.load_state_dict(state, strict=False, assign=True)

"""Loads Hugging Face FP8 checkpoints into transformers models, with Octile's layers swapped in."""

from __future__ import annotations

import os
from typing import Any

import torch

from octile import _devices, _layout, _transformers
from octile._checkpoint_reader import Reader
from octile._checks import expect
from octile._devices import Device
from octile._inference import Fp8Experts, Fp8Linear

__all__ = ["Fp8Experts", "Fp8Linear", "load_fp8"]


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
    reader = Reader(checkpoint, _devices.resolve(device))
    folder = reader.folder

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


def _hollow(module: torch.nn.Module, name: str, parameter: torch.Tensor) -> Any:
    # One that is there already is being tied, and has to keep its identity.
    return parameter if parameter.is_meta else torch.nn.Parameter(parameter.to("meta"), False)


def _swap_layers(model: torch.nn.Module, reader: Reader, dtype: torch.dtype) -> None:
    for name, layer in list(model.named_modules()):
        if type(layer) is torch.nn.Linear and reader.scale_key(name):
            weight = reader.weight(name, layer.weight.shape).to(reader.device)
            bias = None
            if layer.bias is not None:
                bias = reader.unscaled(f"{name}.bias", layer.bias.shape).to(dtype)
            model.set_submodule(name, Fp8Linear(weight, bias, dtype))
        # Experts that are stored as transformers holds them load like any other parameter.
        elif _transformers.has_experts(layer) and f"{name}.gate_up_proj" not in reader:
            model.set_submodule(name, _experts(name, layer, reader, dtype))


def _experts(name: str, layer: Any, reader: Reader, dtype: torch.dtype) -> torch.nn.Module:
    """Checkpoints store each expert's projections apart, where transformers stacks them."""
    known = _transformers.EXPERT_PROJECTIONS
    projections = next((p for p in known if f"{name}.0.{p[0]}.weight" in reader), None)
    if projections is None or not _transformers.has_plain_experts(layer):
        raise ValueError(
            f"{name} has experts of an unknown form; expected weights with no bias, named like "
            f"{name}.0.gate_proj.weight"
        )
    count, hidden, inner = layer.down_proj.shape
    shapes = ((inner, hidden), (inner, hidden), (hidden, inner))
    names = [[f"{name}.{e}.{projection}" for e in range(count)] for projection in projections]
    if not reader.scale_key(names[0][0]):
        gate, up, down = (
            torch.stack([reader.unscaled(f"{expert}.weight", shape) for expert in experts])
            for experts, shape in zip(names, shapes, strict=True)
        )
        layer.gate_up_proj = torch.nn.Parameter(torch.cat([gate, up], dim=1).to(dtype))
        layer.down_proj = torch.nn.Parameter(down.to(dtype))
        return layer  # type: ignore[no-any-return]

    fp8_gate, fp8_up, fp8_down = map(reader.stack, names, shapes)
    activation = None if _transformers.has_swiglu_experts(layer) else layer._apply_gate
    return Fp8Experts(fp8_gate, fp8_up, fp8_down, activation, dtype)


def _load_the_rest(model: Any, reader: Reader) -> None:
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
        tensor = reader.unscaled(key, slot.shape)
        # A router's FP32 bias, say, would lose digits that decide which expert is chosen.
        is_kept = key.endswith(tuple(getattr(model, "_keep_in_fp32_modules_strict", None) or ()))
        tensor = tensor.to(reader.device, torch.float32 if is_kept else slot.dtype)
        if isinstance(slot, torch.nn.Parameter):
            tensor = torch.nn.Parameter(tensor, requires_grad=False)
        state[key] = loaded[id(slot)] = tensor
    for key, slot in missing:
        # Of tied weights, a checkpoint holds only one.
        state[key] = loaded[id(slot)] if id(slot) in loaded else reader.unscaled(key, slot.shape)
    model.load_state_dict(state, strict=False, assign=True)

"""The formats in which FP8 checkpoints are published, and edits of such a checkpoint."""

import torch

import octile
import tiny
from reference import BF16, BLOCKS, F16, F32
from tiny import NATIVE, in_fp8

Q_PROJ = "model.layers.0.self_attn.q_proj"
NUMBERS = {"num_bits": 8, "type": "float", "symmetric": True}
MX = NUMBERS | {"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}


def compressed(weights, inputs, format="float-quantized", **others):
    group = {"targets": ["Linear"], "weights": NUMBERS | weights}
    group["input_activations"] = inputs and NUMBERS | inputs
    return {
        "quant_method": "compressed-tensors",
        "format": format,
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": ["lm_head"],
    } | others


def storing(suffix, block, shape=None, dtype=F32, extras=(), **options):
    def store(key, weight):
        is_bytes = dtype.itemsize == 1
        data, scale, values = in_fp8(weight, block, F32 if is_bytes else dtype, **options)
        if is_bytes:
            scale = (scale.log2() + 127).to(torch.uint8).view(dtype)
        layer = key.removesuffix("weight")
        tensors = {key: data, layer + suffix: scale.reshape(shape(scale) if shape else scale.shape)}
        return tensors | {layer + name: torch.tensor(0.01) for name in extras}, values

    return store


STATIC = {"dynamic": False, "num_bits": 8, "type": "float"}
MODELOPT = {
    "quant_method": "modelopt",
    "quant_algo": "FP8",
    "config_groups": {"group_0": {"input_activations": STATIC, "weights": STATIC}},
    "kv_cache_scheme": STATIC,
    "ignore": ["lm_head"],
    "producer": {"name": "modelopt", "version": "0.49.0"},
}
PER_TENSOR = storing("weight_scale", octile.PER_TENSOR, lambda _: (), extras=["input_scale"])
BYTES = storing("weight_scale", (1, 32), dtype=torch.uint8, power_of_two=True)
CHANNELS = compressed({"strategy": "channel"}, {"strategy": "token", "dynamic": True})
UE8M0 = NATIVE | {"scale_fmt": "ue8m0"}

# The settings, how a weight is stored, and how an input is rounded.
FORMATS = {
    "fp8": (NATIVE, tiny.native, {}),
    "fp8-64": (
        NATIVE | {"weight_block_size": [64, 64]},
        storing("weight_scale_inv", (64, 64), dtype=BF16),
        {"block": (1, 64)},
    ),
    "fp8-ue8m0": (
        UE8M0,
        storing("weight_scale_inv", BLOCKS, power_of_two=True),
        {"power_of_two": True},
    ),
    "fp8-e8m0": (
        UE8M0,
        storing("scale", BLOCKS, dtype=torch.float8_e8m0fnu, power_of_two=True),
        {"power_of_two": True},
    ),
    "fp8-static": ({"quant_method": "fp8", "activation_scheme": "static"}, PER_TENSOR, {}),
    "compressed-block": (
        compressed(
            {"strategy": "block", "block_structure": [128, 128]},
            {"strategy": "group", "group_size": 128, "dynamic": True},
        ),
        storing("weight_scale", BLOCKS, dtype=BF16),
        {},
    ),
    "compressed-channel": (
        CHANNELS,
        storing("weight_scale", octile.PER_ROW, dtype=F16),
        {"block": octile.PER_ROW},
    ),
    "compressed-tensor": (
        compressed({"strategy": "tensor"}, {"strategy": "tensor"}),
        storing("weight_scale", octile.PER_TENSOR, lambda _: (1,), extras=["input_scale"]),
        {},
    ),
    "compressed-mxfp8": (
        compressed(MX, MX | {"dynamic": True}, "mxfp8-quantized"),
        BYTES,
        {"block": (1, 32), "power_of_two": True},
    ),
    "compressed-weights-only": (
        compressed({"strategy": "channel"}, None),
        storing("weight_scale", octile.PER_ROW),
        None,
    ),
    "modelopt": (MODELOPT, PER_TENSOR, {}),
    "modelopt-blocks": (
        {"quant_method": "modelopt", "quant_algo": "FP8_PB_WO"},
        storing("weight_scale", BLOCKS, lambda x: (x.shape[0], 1, x.shape[1], 1)),
        {},
    ),
}


def add_tensor(key, value=None):
    def change(folder):
        added = {key: torch.ones(1) if value is None else value}
        tiny.write_tensors(folder, tiny.read_tensors(folder) | added)

    return change


def drop_tensors(word):
    def change(folder):
        tensors = tiny.read_tensors(folder)
        tiny.write_tensors(folder, {key: x for key, x in tensors.items() if word not in key})

    return change


def with_settings(settings):
    return lambda folder: tiny.edit_config(folder, quantization_config=settings)

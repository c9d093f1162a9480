"""`octile.load_fp8`, against the same models with their weights dequantised."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch

import octile
from octile import Fp8Tensor
from octile._core import _compiler
from octile.checkpoint import Fp8Experts, Fp8Linear
from reference import BF16, BLOCKS, E4M3, F16, F32, block_amax, random_fp8, spread, wide

transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")
safetensors = pytest.importorskip("safetensors.torch")

# Written by `save(folder, "qwen3_moe", "native")`.
STORED = Path(__file__).with_name("data") / "qwen3_moe_fp8"

# The sizes leave a short block at the end of most axes.
COMMON = {
    "vocab_size": 32,
    "hidden_size": 144,
    "intermediate_size": 48,
    "moe_intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    # Every token goes to both experts, so that no rounding can change its route.
    "num_experts_per_tok": 2,
    "initializer_range": 0.1,
}
MODELS = {
    "qwen3_moe": {"num_key_value_heads": 1, "head_dim": 16, "num_experts": 2},
    "deepseek_v3": {
        "num_key_value_heads": 2,
        "n_routed_experts": 2,
        "first_k_dense_replace": 0,
        "n_group": 1,
        "topk_group": 1,
        "q_lora_rank": 32,
        "kv_lora_rank": 32,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 16,
        "v_head_dim": 16,
    },
    "llama": {"num_key_value_heads": 1, "head_dim": 16, "tie_word_embeddings": True},
}


def compressed(**weights):
    inputs = {"num_bits": 8, "type": "float", "dynamic": True}
    return {
        "quant_method": "compressed-tensors",
        "config_groups": {"group_0": {"weights": weights, "input_activations": inputs}},
    }


# The configuration, the name of a scale, its block and its type.
NATIVE = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
FORMATS = {
    "native": (NATIVE, "weight_scale_inv", BLOCKS, F32),
    "blocks": (compressed(block_structure=[128, 128]), "weight_scale", BLOCKS, BF16),
    "channels": (compressed(strategy="channel"), "weight_scale", octile.PER_ROW, F32),
}


def save(folder, kind, format, layers=r"proj\w*", **options):
    """Writes a random model, in which the layers whose names end so are in FP8."""
    quantization, suffix, block, scale_dtype = FORMATS[format]
    config = transformers.AutoConfig.for_model(kind, **COMMON, **MODELS[kind], **options)
    transformers.AutoModelForCausalLM.from_config(config, dtype=BF16).save_pretrained(folder)
    tensors = safetensors.load_file(folder / "model.safetensors")
    for key, weight in list(tensors.items()):
        if re.search(rf"{layers}\.weight$", key):
            # Each block gets a scale of its own magnitude.
            amax = block_amax(weight.float(), block)
            scale = (amax / 440 * 2 ** torch.randint(0, 4, amax.shape)).to(scale_dtype)
            tensors[key] = (weight / spread(scale.float(), block, weight.shape)).to(E4M3)
            tensors[key.removesuffix("weight") + suffix] = scale
    safetensors.save_file(tensors, folder / "model.safetensors")
    edit_config(folder, quantization_config=quantization)


def edit_config(folder, **changes):
    settings = json.loads((folder / "config.json").read_text()) | changes
    kept = {name: value for name, value in settings.items() if name not in changes or value}
    (folder / "config.json").write_text(json.dumps(kept, indent=2) + "\n")


def dequantised(folder, format, scratch):
    """The model as transformers itself loads it, from FP32 weights."""
    _, suffix, block, _ = FORMATS[format]
    shutil.copytree(folder, scratch)
    tensors = safetensors.load_file(folder / "model.safetensors")
    for key in [key for key in tensors if key.endswith(suffix)]:
        name = key.removesuffix(suffix) + "weight"
        tensors[name] = wide(Fp8Tensor(tensors[name], tensors.pop(key), block)).float()
    safetensors.save_file(tensors, scratch / "model.safetensors", metadata={"format": "pt"})
    edit_config(scratch, quantization_config=None)
    return transformers.AutoModelForCausalLM.from_pretrained(scratch, dtype=F32)


def check_logits(folder, format, device, scratch):
    model = octile.load_fp8(folder, device=device)
    tokens = torch.randint(32, (2, 4))
    logits = model(tokens.to(device)).logits.float().cpu()
    with torch.no_grad():
        exact = dequantised(folder, format, scratch)(tokens).logits
    # Quantising an input costs about 2.7%, and a token passes some ten such steps.
    assert (logits - exact).norm() / exact.norm() < 0.027 * 10**0.5
    return model


def test_the_stored_checkpoint(device, tmp_path):
    model = check_logits(STORED, "native", device, tmp_path / "wide")
    assert isinstance(model.model.layers[0].mlp.experts, Fp8Experts)
    layer, name = model.half().model.layers[0].self_attn.q_proj, "model.layers.0.self_attn.q_proj"
    assert isinstance(layer, Fp8Linear)
    stored = safetensors.load_file(STORED / "model.safetensors")
    data = layer.state_dict()["weight"]
    assert data.dtype == E4M3
    assert torch.equal(data.float().cpu(), stored[f"{name}.weight"].float())
    assert torch.equal(layer.weight_scale_inv.cpu(), stored[f"{name}.weight_scale_inv"])


@pytest.mark.parametrize(
    ("kind", "format"), [("deepseek_v3", "native"), ("qwen3_moe", "blocks"), ("llama", "channels")]
)
def test_logits_are_within_fp8_error(device, tmp_path, kind, format):
    save(tmp_path / "fp8", kind, format)
    check_logits(tmp_path / "fp8", format, device, tmp_path / "wide")


@pytest.mark.parametrize(
    "options", [{"hidden_act": "gelu"}, {"layers": "[qkvo]_proj"}], ids=["gelu", "not-fp8"]
)
def test_experts_that_do_not_fuse(tmp_path, options):
    save(tmp_path / "fp8", "qwen3_moe", "native", **options)
    check_logits(tmp_path / "fp8", "native", "cpu", tmp_path / "wide")


def test_a_precompiled_model_generates_without_compiling(gpu, monkeypatch):
    model = octile.load_fp8(STORED, device=gpu)
    assert octile.precompile(model, progress=False) > 0
    monkeypatch.setattr(_compiler, "build", lambda *_, **__: pytest.fail("compiled"))
    prompt = torch.randint(32, (3, 30), device=gpu)
    assert model.generate(prompt, min_new_tokens=2, max_new_tokens=2).shape == (3, 32)


def test_precompile_follows_a_cast_of_the_model(monkeypatch):
    linear = Fp8Linear(random_fp8((32, 32), BLOCKS, "cpu")).half()
    octile.precompile(linear, progress=False)
    monkeypatch.setattr(_compiler, "build", lambda *_, **__: pytest.fail("compiled"))
    assert linear(torch.ones(3, 32, dtype=F16)).dtype == F16


def without_scale(layer):
    def damage(folder):
        tensors = safetensors.load_file(folder / "model.safetensors")
        del tensors[f"model.layers.0.{layer}.weight_scale_inv"]
        safetensors.save_file(tensors, folder / "model.safetensors")

    return damage


def truncate(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])


DAMAGE = {
    "has no quantization_config": lambda folder: edit_config(folder, quantization_config=None),
    "has quant_method 'awq'": lambda folder: edit_config(
        folder, quantization_config={"quant_method": "awq"}
    ),
    "q_proj.weight is in FP8": without_scale("self_attn.q_proj"),
    "experts.0.gate_proj.weight is in FP8": without_scale("mlp.experts.0.gate_proj"),
    "experts.1.up_proj.weight is in FP8": without_scale("mlp.experts.1.up_proj"),
    "model.safetensors is damaged": truncate,
    "has shape [32, 144]; expected [32, 160]": lambda folder: edit_config(folder, hidden_size=160),
    "weight_scale_inv has shape [2, 1]; expected [3, 1]": lambda folder: edit_config(
        folder, quantization_config=NATIVE | {"weight_block_size": [64, 64]}
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_checkpoint_is_refused(tmp_path, message):
    folder = shutil.copytree(STORED, tmp_path / "fp8")
    DAMAGE[message](folder)
    with pytest.raises(ValueError, match=re.escape(message)):
        octile.load_fp8(folder, device="cpu")

"""Converting a model, compiling it, and exporting it."""

import contextlib
import copy
import json
import os
from unittest import mock

import pytest
import torch

import octile
from octile import nn
from octile._core import _compiler
from octile.recipe import BlockScaling, DelayedScaling
from plain_recipes import error, in_blocks, uneven

BF16 = torch.bfloat16


def converted_names(model):
    return [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]


def test_embeddings_heads_and_routers_are_left_alone():
    def linears(**sizes):
        return torch.nn.ModuleDict({name: torch.nn.Linear(8, n) for name, n in sizes.items()})

    model = linears(head=50, tied=50)
    model["embedding"] = torch.nn.Embedding(50, 8)
    model["tied"].weight = model["embedding"].weight
    model["mlp"] = linears(gate=16, up=16, output=8)
    model["moe"] = linears(gate=4, router=5, shared=8, sensitive=8)
    parameters, keys = list(model.parameters()), list(model.state_dict())
    assert octile.convert(model, skip=["*.sensitive"]) is model
    assert converted_names(model) == ["mlp.gate", "mlp.up", "mlp.output", "moe.shared"]
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert list(model.state_dict()) == keys
    with pytest.raises(ValueError, match="skip has 'missing'"):
        octile.convert(model, skip=["missing"])
    with pytest.raises(TypeError, match="a pattern in skip is of type Linear"):
        octile.convert(model, skip=[model["head"]])


def test_a_transformers_model_trains_and_exports(device, tmp_path):
    transformers = pytest.importorskip("transformers")
    safetensors = pytest.importorskip("safetensors.torch")
    config = transformers.Qwen3MoeConfig(
        vocab_size=64,
        hidden_size=128,
        moe_intermediate_size=128,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        num_experts=2,
        num_experts_per_tok=2,
        tie_word_embeddings=True,
    )
    plain = transformers.AutoModelForCausalLM.from_config(config, dtype=BF16).to(device)
    model = octile.convert(copy.deepcopy(plain))
    tokens = torch.randint(64, (1, 12), device=device)
    for each in (plain, model):
        each(tokens, labels=tokens).loss.backward()
    assert len(converted_names(model)) == 4
    for (name, ours), theirs in zip(model.named_parameters(), plain.parameters(), strict=True):
        assert error(ours.grad, theirs.grad) < 0.2, name

    octile.export_fp8(model, tmp_path / "fp8")
    settings = json.loads((tmp_path / "fp8/config.json").read_text())["quantization_config"]
    assert {"lm_head", "model.layers.0.mlp.gate"} <= set(settings["modules_to_not_convert"])
    stored = safetensors.load_file(tmp_path / "fp8/model.safetensors")
    key = "model.layers.0.mlp.experts.1.up_proj.weight"
    up = model.model.layers[0].mlp.experts.gate_up_proj[1, 128:].detach().float().cpu()
    assert stored[key].dtype == torch.float8_e4m3fn
    assert error(stored[key].float() * stored[f"{key}_scale_inv"], in_blocks(up, (128, 128))) < 1e-6
    served = octile.load_fp8(tmp_path / "fp8", device=device)
    assert error(served(tokens).logits, model(tokens).logits) < 0.03
    with pytest.raises(FileExistsError):
        octile.export_fp8(model, tmp_path / "fp8")


def small_mixtral():
    transformers = pytest.importorskip("transformers")
    config = transformers.MixtralConfig(
        vocab_size=64,
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        num_local_experts=2,
    )
    return transformers.AutoModelForCausalLM.from_config(config, dtype=BF16)


def test_experts_are_exported_under_the_names_that_transformers_saves(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    model = small_mixtral()
    model.save_pretrained(tmp_path / "bf16")
    octile.export_fp8(octile.convert(model), tmp_path / "fp8")

    def expert_weights(folder):
        keys = safetensors.load_file(tmp_path / folder / "model.safetensors")
        return {key.partition(".experts.")[2] for key in keys if key.endswith(".weight")}

    assert "1.w3.weight" in expert_weights("bf16")
    assert expert_weights("fp8") == expert_weights("bf16")


@pytest.mark.parametrize("skip", [[], ["*.experts"]], ids=str)
def test_an_export_opens_whether_or_not_its_experts_are_fp8(tmp_path, skip):
    model, tokens = octile.convert(small_mixtral(), skip=skip), torch.randint(64, (1, 12))
    octile.export_fp8(model, tmp_path)
    served = octile.load_fp8(tmp_path, device="cpu")
    assert error(served(tokens).logits, model(tokens).logits) < 0.03


@pytest.mark.parametrize("name", [".", "../link"])
def test_an_export_fills_a_folder_that_exists(tmp_path, monkeypatch, name):
    pytest.importorskip("safetensors")
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("empty")
    monkeypatch.chdir(tmp_path / "empty")
    octile.export_fp8(nn.Linear(32, 32), name)
    assert sorted(os.listdir()) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize("name", [".", "new"])
def test_a_failed_export_leaves_nothing(tmp_path, name):
    pytest.importorskip("safetensors")
    model = nn.Linear(32, 32)
    model.generation_config = mock.Mock(**{"save_pretrained.side_effect": OSError("full")})
    with pytest.raises(OSError, match="full"):
        octile.export_fp8(model, tmp_path / name)
    assert not os.listdir(tmp_path)


def layer_and_arguments(kind, device):
    x = uneven(150, 160, device).requires_grad_()
    if kind == "experts":
        extra = torch.tensor([3, 0, 131, 10], device=device), torch.rand(150, device=device)
        return nn.GroupedMLP(4, 160, 128, False, device, BF16), (x, *extra)
    recipe = DelayedScaling() if kind == "delayed" else BlockScaling()
    options = {"activation": "swiglu", "norm": "rmsnorm", "recipe": recipe}
    layer = nn.MLP(160, 128, True, device, BF16, **options)
    if kind == "main_grad":
        layer.fc1.weight.main_grad = torch.zeros(256, 160, device=device)
    return layer, (x,)


@pytest.mark.parametrize("kind", ["mlp", "experts", "delayed", "main_grad"])
def test_torch_compile_gives_the_same_bits(device, kind):
    torch.compiler.reset()
    results = []
    for is_compiled in (False, True):
        torch.manual_seed(0)
        layer, arguments = layer_and_arguments(kind, device)
        optimizer = octile.optim.AdamW(layer.parameters())
        backend = "inductor" if device.type == "cuda" else "aot_eager"
        call = torch.compile(layer, fullgraph=True, backend=backend) if is_compiled else layer
        for _ in range(2):
            call(*arguments).backward(uneven(150, 160, device))
            optimizer.step()
            optimizer.zero_grad()
        results.append((layer.state_dict(), arguments[0].grad))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["mlp", "experts", "delayed"])
def test_torch_compile_with_dynamic_shapes(kind):
    """Dynamo then makes a symbol of each float too, such as a norm's eps."""
    torch.compiler.reset()
    layer, (x, *others) = layer_and_arguments(kind, "cpu")
    compiled = torch.compile(
        copy.deepcopy(layer), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    d = uneven(150, 160, "cpu")
    results = [(y := call(x, *others), torch.autograd.grad(y, x, d)) for call in (layer, compiled)]
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_nothing_compiles_after_precompile(device, monkeypatch):
    layer = nn.Linear(64, 32, False, device, BF16)
    assert nn.precompile(layer, 20, progress=False) == 8
    monkeypatch.setattr(_compiler, "build", lambda *_: pytest.fail("a kernel was compiled"))
    for block in (contextlib.nullcontext, nn.reuse_casts):
        with block():
            y = layer(uneven(20, 64, device).requires_grad_())
            y.backward(torch.ones_like(y))

"""`export_fp8`: its names, its files, and what a failure leaves."""

import copy
import json
import os
import signal
import subprocess
import sys

import pytest
import torch
import transformers
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from transformers.quantizers.quantizers_utils import should_convert_module

import octile
import tiny
from families import FAMILIES, QWEN_VISION
from octile.recipe import BlockScaling
from reference import BF16, BLOCKS, E4M3, F32
from tiny import assert_within_fp8_error, logits, read_tensors


def weights_in(folder):
    return {key for key in read_tensors(folder) if not key.endswith("_scale_inv")}


def wrap(model, wrapper):
    layers = model.model.layers
    if wrapper == "compiled":
        return torch.compile(model)
    if wrapper == "layers":
        layers[0] = torch.compile(checkpoint_wrapper(layers[0]))
    if wrapper == "linear":
        layers[0].self_attn.q_proj = checkpoint_wrapper(layers[0].self_attn.q_proj)
    if wrapper == "body":
        model.model = torch.compile(model.model)
    return torch.nn.DataParallel(model) if wrapper == "parallel" else model


@pytest.mark.parametrize("wrapper", ["none", "compiled", "layers", "linear", "body", "parallel"])
def test_mixtral_gets_the_hubs_names_through_any_wrapper(wrapper, tmp_path):
    reference = tiny.build("mixtral", F32, experts_implementation="eager")
    reference.save_pretrained(tmp_path / "wide")
    model = wrap(octile.convert(copy.deepcopy(reference).to(BF16)), wrapper)
    octile.export_fp8(model, tmp_path / "fp8")
    assert weights_in(tmp_path / "fp8") == weights_in(tmp_path / "wide")
    assert "model.layers.0.block_sparse_moe.experts.1.w3.weight" in weights_in(tmp_path / "fp8")
    assert tiny.read_config(tmp_path / "fp8")["architectures"] == ["MixtralForCausalLM"]
    assert_within_fp8_error(octile.load_fp8(tmp_path / "fp8", device="cpu"), reference)
    assert_within_fp8_error(tiny.plain_load(tmp_path / "fp8"), reference)


@pytest.mark.parametrize(
    ("family", "skip"), [("jamba", ()), ("qwen3_5", "*.in_proj_b"), ("qwen2_moe", "*.experts")]
)
def test_the_skip_list_covers_all_wide_layers_and_no_fp8_one(family, skip, tmp_path):
    model = octile.convert(tiny.build(family, **FAMILIES[family]), skip=skip)
    octile.export_fp8(model, tmp_path / "fp8")
    skipped = tiny.read_config(tmp_path / "fp8")["quantization_config"]["modules_to_not_convert"]
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) or name.endswith(".experts"):
            is_fp8 = isinstance(module, octile.nn.Linear) or hasattr(module, "down_fp8")
            assert should_convert_module(name, skipped) == is_fp8, name


def test_a_skipped_name_that_begins_or_ends_another(tmp_path):
    names = ("proj", "proj_b", "out_proj")
    model = torch.nn.ModuleDict({name: torch.nn.Linear(32, 32) for name in names})
    octile.export_fp8(octile.convert(model, skip="proj"), tmp_path)
    skipped = tiny.read_config(tmp_path)["quantization_config"]["modules_to_not_convert"]
    assert [should_convert_module(name, skipped) for name in names] == [False, True, True]


@pytest.mark.parametrize("family", ["gpt2", "falcon", "llama", "mixtral"])
def test_transformers_is_told_to_dequantise_layers_that_it_cannot_run(family, tmp_path):
    octile.export_fp8(octile.convert(tiny.build(family)), tmp_path)
    settings = tiny.read_config(tmp_path)["quantization_config"]
    assert settings.get("dequantize", False) == (family in ("gpt2", "falcon"))


def test_stacks_that_transformers_would_misread_stay_wide_unless_asked(tmp_path):
    model = octile.convert(tiny.build("gpt_oss"))
    with pytest.warns(UserWarning, match="experts.* and 1 more are saved in high precision"):
        octile.export_fp8(model, tmp_path / "portable")
    octile.export_fp8(model, tmp_path / "small", portable=False)
    key = "model.layers.0.mlp.experts.down_proj"
    assert read_tensors(tmp_path / "portable")[key].dtype == BF16
    assert read_tensors(tmp_path / "small")[key].dtype == E4M3
    portable, small = (octile.load_fp8(tmp_path / x, device="cpu") for x in ("portable", "small"))
    assert torch.equal(logits(portable), logits(small))


@pytest.mark.parametrize(
    ("family", "sizes", "name"),
    [
        ("param2moe", {}, "query_key_value"),
        ("qwen4_text", {"hc_lowrank": 128}, "block_inject_weight"),
    ],
)
def test_a_matrix_whose_scale_transformers_would_not_find_stays_wide(family, sizes, name, tmp_path):
    """The first is split as it loads, and the second has "weight" in its module's name."""
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip("needs a later transformers")
    model = octile.convert(tiny.build(family, **sizes))
    with pytest.warns(UserWarning, match=f"{name}.weight and .* are saved in high precision"):
        octile.export_fp8(model, tmp_path)
    plain, loaded = tiny.plain_load(tmp_path), octile.load_fp8(tmp_path, device="cpu")
    assert loaded.fp8_report.converted == model.fp8_report.converted
    for key, weight in model.named_parameters():
        if weight.dim() > 1 and weight.any():
            for other in (plain, loaded):
                assert tiny.distance(other.get_parameter(key).float(), weight) < 0.04, key


@pytest.mark.parametrize(
    ("family", "sizes", "wide"),
    [
        ("llama", {"intermediate_size": 192}, ".mlp."),
        ("gpt2", {"n_inner": 144}, ".mlp."),
        ("qwen3_moe", {"moe_intermediate_size": 192}, ".experts"),
    ],
)
def test_only_a_weight_that_transformers_would_misread_stays_wide(family, sizes, wide, tmp_path):
    """transformers would take 192 rows for two blocks of 96."""
    reference = tiny.publish(tiny.build(family, **sizes), tmp_path / "fp8")
    model = octile.load_fp8(tmp_path / "fp8", device="cpu")
    with pytest.warns(UserWarning, match="are saved in high precision"):
        octile.export_fp8(model, tmp_path / "portable")
    plain = tiny.plain_load(tmp_path / "portable")
    torch.testing.assert_close(plain.state_dict(), reference.state_dict(), rtol=2**-8, atol=0)
    settings = tiny.read_config(tmp_path / "portable")["quantization_config"]
    assert settings["weight_block_size"] == [128, 128]
    for key, tensor in tiny.read_tensors(tmp_path / "portable").items():
        assert (tensor.dtype == E4M3) == (tiny.is_matrix(tensor) and wide not in key), key
    for name in model.fp8_report.converted:
        is_listed = not should_convert_module(name, settings["modules_to_not_convert"])
        assert is_listed == (wide in name), name
    again = octile.load_fp8(tmp_path / "portable", device="cpu")
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)

    # Scales that no longer fit the values are not used.
    tensors = read_tensors(tmp_path / "portable")
    changed = {key: 1.3 * x for key, x in tensors.items() if wide in key and tiny.is_matrix(x)}
    tiny.write_tensors(tmp_path / "portable", tensors | changed)
    again = octile.load_fp8(tmp_path / "portable", device="cpu")
    for name, weight in tiny.plain_load(tmp_path / "portable").named_parameters():
        if tiny.is_matrix(weight):
            assert tiny.distance(again.get_parameter(name).float(), weight) < 0.04, name

    octile.export_fp8(model, tmp_path / "small", portable=False)
    saved, stored = (read_tensors(tmp_path / name) for name in ("small", "fp8"))
    torch.testing.assert_close(saved, stored, rtol=0, atol=0)


@pytest.mark.filterwarnings("error:.*high precision")
@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("deepseek_v3", {"kv_lora_rank": 512}),
        ("qwen3_5", {"vision_config": QWEN_VISION | {"intermediate_size": 4304}}),
    ],
)
def test_a_short_last_block_is_saved_as_it_is_published(family, sizes, tmp_path):
    """transformers raises an error where it has to dequantise these 576 or 4304 rows."""
    original = tiny.build(family, **FAMILIES[family] | sizes)
    tiny.publish(original, tmp_path / "fp8")
    octile.load_fp8(tmp_path / "fp8", device="cpu").save_pretrained(tmp_path / "saved")
    octile.export_fp8(octile.convert(original), tmp_path / "export")
    stored, saved, export = (read_tensors(tmp_path / x) for x in ("fp8", "saved", "export"))
    assert saved.keys() == stored.keys()
    for key, tensor in stored.items():
        # transformers may load a router's bias in FP32.
        assert saved[key].dtype == tensor.dtype or key.endswith("correction_bias"), key
        assert torch.equal(saved[key].float(), tensor.float()), key
    assert all(export[key].shape == tensor.shape for key, tensor in stored.items())
    for name in ("saved", "export"):
        settings = tiny.read_config(tmp_path / name)["quantization_config"]
        assert settings["weight_block_size"] == [128, 128]
        assert "dequantize" not in settings
    with pytest.raises((ValueError, RuntimeError), match=r"not divisible|conversion"):
        tiny.plain_load(tmp_path / "export")


def test_smaller_blocks_that_transformers_would_misread_are_refused(tmp_path):
    """The ups begin inside a block of their stack, so apart they need blocks of 64 rows."""
    original = tiny.build("qwen3_moe", moe_intermediate_size=320, head_dim=48, hidden_size=256)
    tiny.publish(original, tmp_path / "fp8", save_original_format=False)
    model = octile.load_fp8(tmp_path / "fp8", device="cpu")
    with pytest.raises(ValueError, match=r"_proj.weight ends inside a block .* portable=False"):
        model.save_pretrained(tmp_path / "saved")


@pytest.mark.parametrize("power_of_two", [False, True])
def test_weights_get_the_bits_that_training_gave_them(power_of_two, device, tmp_path):
    recipe = BlockScaling(power_of_two=power_of_two)
    layer = octile.nn.Linear(160, 144, device=device, dtype=BF16, recipe=recipe)
    octile.export_fp8(layer, tmp_path)
    data, scale = octile.quantize(layer.weight.detach(), BLOCKS, power_of_two=power_of_two)
    stored = read_tensors(tmp_path)
    torch.testing.assert_close(stored["weight_scale_inv"], scale.cpu(), rtol=2**-22, atol=0)
    assert (stored["weight"].float() != data.float().cpu()).float().mean() < 0.005
    settings = tiny.read_config(tmp_path)["quantization_config"]
    assert settings.get("scale_fmt") == ("ue8m0" if power_of_two else None)


@pytest.mark.parametrize(
    ("family", "path"), [("mixtral", "model"), ("llava", "model.language_model")]
)
def test_a_part_of_a_loaded_model_is_exported_and_not_saved(family, path, tmp_path):
    reference = tiny.publish(tiny.build(family, **FAMILIES[family]), tmp_path / "fp8")
    part = octile.load_fp8(tmp_path / "fp8", device="cpu").get_submodule(path)
    with pytest.raises(ValueError, match=f"{path} is part of an FP8 model"):
        part.save_pretrained(tmp_path / "part")
    octile.export_fp8(part, tmp_path / "part")
    again = octile.load_fp8(tmp_path / "part", device="cpu")
    assert torch.equal(again(tiny.TOKENS)[0], part(tiny.TOKENS)[0])
    plain = transformers.AutoModel.from_pretrained(tmp_path / "part", dtype=F32).state_dict()
    exact = reference.get_submodule(path).state_dict()
    torch.testing.assert_close(plain, exact, rtol=2**-8, atol=0, check_dtype=False)


def test_experts_outside_a_transformers_model_are_stored_apart(tmp_path):
    block = octile.convert(tiny.build("qwen3_moe").model.layers[0].mlp)
    octile.export_fp8(block, tmp_path)
    names = {f"experts.{e}.{name}_proj.weight" for e in (0, 1) for name in ("gate", "up", "down")}
    assert weights_in(tmp_path) == names | {"gate.weight"}
    stored, key = read_tensors(tmp_path), "experts.1.up_proj.weight"
    values = stored[key].float() * stored[f"{key}_scale_inv"]
    assert tiny.distance(values, block.experts.gate_up_proj[1, 128:]) < 0.03


def test_shards_a_progress_bar_and_the_tokenizer(tmp_path, capsys):
    tiny.build("qwen3_moe").save_pretrained(tmp_path / "wide")
    tiny.write_tokenizer(tmp_path / "wide")
    model = octile.convert(tiny.plain_load(tmp_path / "wide", BF16))
    octile.export_fp8(model, tmp_path / "one", progress=False)
    assert "[#" not in capsys.readouterr().err
    octile.export_fp8(model, tmp_path / "many", max_shard_size="60KB")
    files = sorted(path.name for path in tmp_path.glob("many/*.safetensors"))
    assert f"{len(files)}/{len(files)} files" in capsys.readouterr().err
    index = json.loads((tmp_path / "many/model.safetensors.index.json").read_text())
    assert sorted(set(index["weight_map"].values())) == files
    assert len(files) > 2
    one, many = (octile.load_fp8(tmp_path / name, device="cpu") for name in ("one", "many"))
    assert torch.equal(logits(one), logits(many))
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "many").encode("w5 w9") == [5, 9]


# The process stops itself at a chosen call, as if its job had been pre-empted there.
STOPPED_EXPORT = """
import os, pathlib, signal, sys
import safetensors.torch, torch, octile

calls = {"writing": (safetensors.torch, "save_file"), "moving": (pathlib.Path, "replace")}
owner, name = calls[sys.argv[2]]
original = getattr(owner, name)

def stop(*arguments):
    original(*arguments)
    os.kill(os.getpid(), signal.SIGSTOP)

setattr(owner, name, stop)
octile.export_fp8(octile.nn.Linear(32, 32), sys.argv[1])
"""


@pytest.mark.parametrize(
    ("name", "moment"), [("empty", "writing"), ("empty", "moving"), ("new", "writing")]
)
def test_a_killed_export_does_not_block_the_next(name, moment, tmp_path):
    (tmp_path / "empty").mkdir()
    folder, layer = tmp_path / name, octile.nn.Linear(64, 32)
    with subprocess.Popen([sys.executable, "-c", STOPPED_EXPORT, folder, moment]) as child:
        try:
            assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
            with pytest.raises(FileExistsError):
                octile.export_fp8(layer, folder)
        finally:
            child.send_signal(signal.SIGKILL)
    assert not (folder / "config.json").exists()
    octile.export_fp8(layer, folder)
    assert sorted(os.listdir(folder)) == ["config.json", "model.safetensors"]
    assert set(os.listdir(tmp_path)) == {"empty", name}
    assert read_tensors(folder)["weight"].shape == (32, 64)


def test_an_export_removes_nothing_that_is_not_a_draft(tmp_path):
    (tmp_path / "model.safetensors").write_text("someone's")
    (tmp_path / f".{tmp_path.name}.{'0' * 32}").mkdir()
    with pytest.raises(FileExistsError, match="expected a new or empty folder"):
        octile.export_fp8(octile.nn.Linear(32, 32), tmp_path)
    assert os.listdir(tmp_path) == ["model.safetensors"]


def test_a_model_with_no_values_is_refused(tmp_path):
    with pytest.raises(ValueError, match="weight is on the meta device"):
        octile.export_fp8(octile.nn.Linear(32, 32, device="meta"), tmp_path / "fp8")
    assert not os.listdir(tmp_path)

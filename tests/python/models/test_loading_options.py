"""What `load_fp8` and `from_pretrained` refuse, and what their options do."""

import json
import re
import shutil

import huggingface_hub
import pytest
import torch
import transformers

import octile
import tiny
from published import (
    FORMATS,
    MODELOPT,
    NUMBERS,
    Q_PROJ,
    add_tensor,
    compressed,
    drop_tensors,
    with_settings,
)
from reference import BF16, E4M3, F32, run_python
from tiny import NATIVE, assert_within_fp8_error, distance, fp8_share, logits


@pytest.fixture
def checkpoint(tmp_path):
    tiny.publish(tiny.build("qwen3_moe"), tmp_path / "fp8")
    return tmp_path / "fp8"


BLOCKS_SETTINGS = FORMATS["compressed-block"][0]
ROTATION = {"config_groups": {"R1": {"type": "hadamard", "apply": [{"location": "input"}]}}}
REFUSALS = {
    "has transform_config, which": with_settings(BLOCKS_SETTINGS | {"transform_config": ROTATION}),
    "has format 'sparse-24-bitmask'": with_settings(
        BLOCKS_SETTINGS | {"sparsity_config": {"format": "sparse-24-bitmask"}}
    ),
    "weights has symmetric False": with_settings(compressed({"symmetric": False}, {})),
    "weights has num_bits 4": with_settings(compressed({"num_bits": 4}, {})),
    "weights has actorder 'group'": with_settings(compressed({"actorder": "group"}, {})),
    "input_activations has type 'int'": with_settings(compressed({}, {"type": "int"})),
    "has output_activations": with_settings(
        BLOCKS_SETTINGS | {"config_groups": {"a": {"output_activations": NUMBERS}}}
    ),
    "has scale_fmt 'e5m3'": with_settings(NATIVE | {"scale_fmt": "e5m3"}),
    "has expert_dtype 'fp4'": with_settings(NATIVE | {"expert_dtype": "fp4"}),
    "has smoothing, which": with_settings(NATIVE | {"smoothing": False}),
    "has quant_algo 'NVFP4'": with_settings(MODELOPT | {"quant_algo": "NVFP4"}),
    "q_proj.weight_zero_point, which": add_tensor(f"{Q_PROJ}.weight_zero_point"),
    "q_proj.pre_quant_scale, which": add_tensor(f"{Q_PROJ}.pre_quant_scale"),
    "q_proj.bias, which": add_tensor(f"{Q_PROJ}.bias", torch.ones(128)),
    "lm_head.weight_scale_inv, which": add_tensor("lm_head.weight_scale_inv"),
    "has rotation.weight, which": add_tensor("rotation.weight"),
    "lm_head.weight is in torch.int8": add_tensor("lm_head.weight", torch.ones(72, 128).char()),
    "lacks model.norm.weight": drop_tensors("model.norm"),
    "down_proj has shape [1, 128, 128]; expected [2, 128, 128]": drop_tensors("experts.1."),
    "do not make up model.layers.0.mlp.experts.gate_up_proj": drop_tensors("experts.1.up_proj"),
    "weight_scale_inv is in torch.int32": add_tensor(
        f"{Q_PROJ}.weight_scale_inv", torch.ones(1, 1).int()
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_is_not_understood_is_refused_by_name(message, checkpoint):
    REFUSALS[message](checkpoint)
    with pytest.raises(ValueError, match=re.escape(message)):
        octile.load_fp8(checkpoint, device="cpu")


def test_without_strict_only_a_stranger_in_an_fp8_layer_is_refused(checkpoint):
    add_tensor("rotation.weight")(checkpoint)
    config = octile.OctileConfig(strict=False)
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(
        checkpoint, quantization_config=config
    )
    assert logits(classifier).shape == (1, 2)
    add_tensor(f"{Q_PROJ}.weight_zero_point")(checkpoint)
    with pytest.raises(ValueError, match="weight_zero_point"):
        octile.load_fp8(checkpoint, device="cpu", strict=False)


def test_options_are_passed_on_or_refused(checkpoint, tmp_path):
    with pytest.raises(TypeError, match="nonsense"):
        octile.load_fp8(checkpoint, revision="x", device_map="auto", nonsense=1)
    with pytest.raises(TypeError, match="torch_dtype is given; expected dtype"):
        octile.load_fp8(checkpoint, torch_dtype=F32)
    with pytest.raises(ValueError, match="device and device_map are both given"):
        octile.load_fp8(checkpoint, device="cpu", device_map="auto")
    with pytest.raises(ValueError, match="absent'; expected a folder"):
        octile.load_fp8(tmp_path / "absent")
    with pytest.raises(ValueError, match="skip is given"):
        octile.load_fp8(checkpoint, device="cpu", skip="*.q_proj")
    model = octile.load_fp8(tmp_path, subfolder="fp8", device="cpu", attn_implementation="eager")
    assert model.config._attn_implementation == "eager"
    assert not model.training
    assert not any(parameter.requires_grad for parameter in model.parameters())
    assert not octile.load_fp8(checkpoint, device="cpu", num_hidden_layers=0).model.layers


def test_a_revision_chooses_a_snapshot_and_its_tokenizer(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    home = tmp_path / "cache/models--someone--model"
    (home / "refs").mkdir(parents=True)
    for branch, commit in (("main", "a" * 40), ("other", "b" * 40)):
        (home / "refs" / branch).write_text(commit)
        snapshot = shutil.copytree(checkpoint, home / "snapshots" / commit)
        tiny.edit_config(snapshot, branch=branch)
        (snapshot / "tokenizer_config.json").write_text(json.dumps({"branch": branch}))
    options = {"cache_dir": tmp_path / "cache", "local_files_only": True, "device": "cpu"}
    model = octile.load_fp8("someone/model", revision="other", **options)
    assert model.config.branch == "other"
    model.save_pretrained(tmp_path / "saved")
    assert "other" in (tmp_path / "saved/tokenizer_config.json").read_text()


@pytest.mark.parametrize("offload_buffers", [False, True])
def test_shards_and_a_device_map_with_a_disk(offload_buffers, checkpoint, device, tmp_path):
    whole = octile.load_fp8(checkpoint, device=device)
    whole.save_pretrained(tmp_path / "shards", max_shard_size="50KB")
    assert len(list(tmp_path.glob("shards/*.safetensors"))) > 2
    here = 0 if device.type == "cuda" else "cpu"
    places = {f"model.{name}": here for name in ("embed_tokens", "norm", "rotary_emb")}
    model = octile.load_fp8(
        tmp_path / "shards",
        device_map=places | {"lm_head": here, "model.layers": "disk"},
        offload_folder=tmp_path / "offload",
        offload_buffers=offload_buffers,
    )
    for _ in range(2):
        assert torch.equal(logits(model), logits(whole))
    assert model.get_submodule(Q_PROJ).weight.is_meta
    model.save_pretrained(tmp_path / "saved")
    assert torch.equal(logits(octile.load_fp8(tmp_path / "saved", device=device)), logits(whole))


def test_from_pretrained_chooses_octile_only_when_asked(checkpoint):
    config = octile.OctileConfig()
    load = transformers.AutoModelForCausalLM.from_pretrained
    for folder in (checkpoint, checkpoint.with_name("fp8-wide")):
        assert fp8_share(load(folder, quantization_config=config, dtype=BF16)) == 1
    assert fp8_share(tiny.plain_load(checkpoint)) == 0
    eager = load(checkpoint, quantization_config=config, experts_implementation="eager")
    assert eager.config._experts_implementation == "eager"
    reference = tiny.plain_load(checkpoint.with_name("fp8-wide"), experts_implementation="eager")
    assert_within_fp8_error(eager, reference)


def test_quantising_on_load_spares_what_is_skipped(checkpoint):
    model = octile.load_fp8(checkpoint.with_name("fp8-wide"), device="cpu", skip="*.q_proj")
    assert model.fp8_report.left[Q_PROJ] == "skip has '*.q_proj'"
    kept = {name: x.dtype for name, x in model.named_parameters() if x.dim() > 1}
    assert {name for name, dtype in kept.items() if dtype != E4M3} == {
        f"{name}.weight"
        for name in (Q_PROJ, "lm_head", "model.embed_tokens", "model.layers.0.mlp.gate")
    }


def test_a_save_refuses_a_state_dict_that_is_not_the_models(checkpoint, tmp_path):
    model = octile.load_fp8(checkpoint, device="cpu")
    state = {key: x.clone() for key, x in model.state_dict().items()}
    for own in (model.state_dict(), state):
        model.save_pretrained(tmp_path / "own", state_dict=own)
        assert torch.equal(logits(octile.load_fp8(tmp_path / "own", device="cpu")), logits(model))
    head = state.pop("lm_head.weight")
    for other in (state, state | {"lm_head.weight": 2 * head}):
        with pytest.raises(ValueError, match=r"own at lm_head.weight; .* load_state_dict"):
            model.save_pretrained(tmp_path / "other", True, other)
    assert not (tmp_path / "other").exists()


def test_dequantize_says_how_to_get_a_wide_model(checkpoint):
    with pytest.raises(NotImplementedError, match=r"FineGrainedFP8Config\(dequantize=True\)"):
        octile.load_fp8(checkpoint, device="cpu").dequantize()


def test_a_skip_list_does_not_overrule_the_tensors(checkpoint):
    expected = logits(octile.load_fp8(checkpoint, device="cpu"))
    with_settings(NATIVE | {"modules_to_not_convert": ["model.layers.0"]})(checkpoint)
    assert torch.equal(logits(octile.load_fp8(checkpoint, device="cpu")), expected)


def test_a_save_opens_without_octile_and_has_its_tokenizer(checkpoint, tmp_path):
    tiny.write_tokenizer(checkpoint)
    model = octile.load_fp8(checkpoint, device="cpu")
    model.save_pretrained(tmp_path / "saved")
    assert tiny.read_config(tmp_path / "saved")["quantization_config"]["quant_method"] == "fp8"
    saved, stored = (tiny.read_tensors(folder) for folder in (tmp_path / "saved", checkpoint))
    assert saved.keys() == stored.keys()
    assert all(torch.equal(saved[key].float(), stored[key].float()) for key in stored)
    code = """
        import sys, torch, transformers
        tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
        model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
        torch.save(model(torch.tensor([tokenizer.encode("w5 w9 w31")])).logits, sys.argv[2])
    """
    run_python(code, tmp_path / "saved", tmp_path / "logits.pt", CUDA_VISIBLE_DEVICES="")
    exact = logits(tiny.plain_load(tmp_path / "fp8-wide"), torch.tensor([[5, 9, 31]]))
    assert distance(torch.load(tmp_path / "logits.pt"), exact) < 0.02

"""What `load_fp8` and `from_pretrained` open, refuse and save."""

import json
import re
import shutil

import huggingface_hub
import pytest
import torch
import transformers

import octile
import tiny
from families import FAMILIES
from reference import BF16, BLOCKS, E4M3, F16, F32, run_python
from tiny import NATIVE, assert_within_fp8_error, distance, fp8_share, in_fp8, logits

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


@pytest.mark.parametrize("format", FORMATS)
def test_a_published_format_loads_trains_and_saves(format, device, tmp_path):
    settings, store, rounding = FORMATS[format]
    original = tiny.build("qwen3_moe", moe_intermediate_size=256)
    reference = tiny.publish(original, tmp_path / "fp8", settings, store)
    model = octile.load_fp8(tmp_path / "fp8", device=device, dtype=F32)
    assert fp8_share(model) == 1
    assert_within_fp8_error(model, reference)

    # One matmul has no chance to amplify a tie, so it shows how the input was rounded.
    ours, theirs = (each.get_submodule(Q_PROJ) for each in (model, reference))
    x = torch.randn(5, 128)
    expected = theirs(x if rounding is None else tiny.rounded(x, **rounding))
    assert distance(ours(x.to(device)), expected) < 2e-3

    assert (
        distance(*(tiny.input_gradient(each) for each in (model, reference))) < tiny.GRADIENT_ERROR
    )

    model.save_pretrained(tmp_path / "saved")
    again = octile.load_fp8(tmp_path / "saved", device=device, dtype=F32)
    assert torch.equal(logits(again), logits(model))
    if tiny.read_config(tmp_path / "saved")["quantization_config"]["quant_method"] != "fp8":
        pytest.importorskip("compressed_tensors")
    assert_within_fp8_error(tiny.plain_load(tmp_path / "saved"), reference)


@pytest.mark.parametrize("scheme", ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "MXFP8", "MXFP8A16"])
def test_what_the_compressed_tensors_package_writes(scheme, tmp_path):
    pytest.importorskip("compressed_tensors")
    from compressed_tensors import quantization
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization.utils import calculate_qparams

    model = tiny.build("llama", intermediate_size=256)
    reference = tiny.build("llama", F32, intermediate_size=256)
    reference.load_state_dict(model.state_dict())
    config = quantization.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for layer in (x for x in model.modules() if hasattr(x, "weight_scale")):
        grid = (*layer.weight_scale.shape, 1)[:2]
        block = [side // count for side, count in zip(layer.weight.shape, grid, strict=True)]
        amax = tiny.block_amax(layer.weight.detach(), block)
        scale, _ = calculate_qparams(-amax, amax, layer.quantization_scheme.weights)
        layer.weight_scale.data.copy_(scale.view_as(layer.weight_scale))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)

    loaded = octile.load_fp8(tmp_path, device="cpu")
    assert fp8_share(loaded) == 1
    assert_within_fp8_error(loaded, reference)


def test_modelopts_own_file_and_its_scales_for_the_cache(tmp_path):
    reference = tiny.publish(tiny.build("llama"), tmp_path / "fp8", None, PER_TENSOR)
    add_tensor("model.layers.0.self_attn.k_proj.k_scale")(tmp_path / "fp8")
    settings = {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head"]}
    content = {"producer": {"name": "modelopt"}, "quantization": settings}
    (tmp_path / "fp8/hf_quant_config.json").write_text(json.dumps(content))
    assert_within_fp8_error(octile.load_fp8(tmp_path / "fp8", device="cpu"), reference)


def test_modelopts_older_spellings(tmp_path):
    settings = {"quant_library": "modelopt", "quant_algo": "FP8", "kv_cache_scheme": "FP8"}
    reference = tiny.publish(tiny.build("llama"), tmp_path / "fp8", settings, PER_TENSOR)
    assert_within_fp8_error(octile.load_fp8(tmp_path / "fp8", device="cpu"), reference)
    with_settings(settings | {"kv_cache_scheme": "NVFP4"})(tmp_path / "fp8")
    with pytest.raises(ValueError, match="kv_cache_scheme is 'NVFP4'"):
        octile.load_fp8(tmp_path / "fp8", device="cpu")


def test_a_body_with_tied_embeddings_gets_its_head(tmp_path):
    reference = tiny.publish(tiny.build("qwen3", tie_word_embeddings=True), tmp_path / "fp8")
    tiny.edit_config(tmp_path / "fp8", architectures=["Qwen3Model"])
    assert_within_fp8_error(octile.load_fp8(tmp_path / "fp8", device="cpu"), reference)


def test_each_layer_follows_the_scheme_that_targets_it(tmp_path):
    settings = json.loads(json.dumps(CHANNELS))
    mx = FORMATS["compressed-mxfp8"][0]["config_groups"]["group_0"]
    settings["config_groups"]["group_1"] = mx | {"targets": ["re:.*mlp.*"]}

    def store(key, weight):
        return (BYTES if "mlp" in key else FORMATS["compressed-channel"][1])(key, weight)

    reference = tiny.publish(tiny.build("llama"), tmp_path / "fp8", settings, store)
    model = octile.load_fp8(tmp_path / "fp8", device="cpu")
    assert_within_fp8_error(model, reference)
    model.save_pretrained(tmp_path / "saved")
    assert torch.equal(logits(octile.load_fp8(tmp_path / "saved", device="cpu")), logits(model))


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
def test_qwen3_5_as_published(dtype, tmp_path):
    reference = tiny.publish(tiny.build("qwen3_5", **FAMILIES["qwen3_5"]), tmp_path / "fp8")
    assert "model.language_model.embed_tokens.weight" in tiny.read_tensors(tmp_path / "fp8")
    assert_within_fp8_error(octile.load_fp8(tmp_path / "fp8", device="cpu", dtype=dtype), reference)
    text = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "fp8", quantization_config=octile.OctileConfig(), dtype=dtype
    )
    assert text.dtype == dtype
    assert_within_fp8_error(text, reference)


def test_an_image_goes_through_an_fp8_tower(tmp_path):
    reference = tiny.publish(tiny.build("llava", **FAMILIES["llava"]), tmp_path / "fp8")
    model = octile.load_fp8(tmp_path / "fp8", device="cpu")
    inputs = {
        "input_ids": torch.tensor([[70] * 9 + [5]]),
        "pixel_values": torch.randn(1, 3, 12, 12),
    }
    with torch.no_grad():
        exact = reference(**inputs).logits
        with tiny.RoundedInputs(reference):
            bound = 2 * distance(reference(**inputs).logits, exact)
        assert distance(model(**inputs).logits, exact) < bound


@pytest.mark.parametrize("inner", [128, 48, 192])
@pytest.mark.parametrize("is_stacked", [True, False], ids=["stacked", "apart"])
def test_experts_in_one_tensor_or_apart(is_stacked, inner, device, tmp_path):
    """Stacked, the blocks run across the gates and the ups. Apart, each has its own."""
    original = tiny.build("qwen3_moe", moe_intermediate_size=inner)
    reference = tiny.publish(original, tmp_path / "fp8", save_original_format=not is_stacked)
    keys = tiny.read_tensors(tmp_path / "fp8")
    assert ("model.layers.0.mlp.experts.gate_up_proj_scale_inv" in keys) == is_stacked
    model = octile.load_fp8(tmp_path / "fp8", device=device)
    ours, theirs = (each.model.layers[0].mlp.experts for each in (model, reference))
    assert distance(ours.gate_up_proj.float(), theirs.gate_up_proj) < 2**-8
    assert_within_fp8_error(model, reference)
    assert (
        distance(*(tiny.input_gradient(each) for each in (model, reference))) < tiny.GRADIENT_ERROR
    )

    model.save_pretrained(tmp_path / "saved")
    again = octile.load_fp8(tmp_path / "saved", device=device).model.layers[0].mlp.experts
    assert torch.equal(again.gate_up_proj.float(), ours.gate_up_proj.float())
    block = tiny.read_config(tmp_path / "saved")["quantization_config"]["weight_block_size"]
    assert block == [128, 128]


@pytest.mark.parametrize("family", ["granitemoe", "llama4_text"])
def test_experts_apart_where_the_family_stacks_them(family, tmp_path):
    """So quantisers store them, and so Octile 0.1 exported them."""
    original = tiny.build(family, intermediate_size=256)

    def store(key, weight):
        if weight.dim() == 2:
            return tiny.native(key, weight)
        matrices = weight.mT if family == "llama4_text" else weight
        names = ["gate_proj", "up_proj"] if key.endswith("gate_up_proj") else ["down_proj"]
        tensors, values = {key: None}, torch.empty_like(matrices, dtype=F32)
        for expert, matrix in enumerate(matrices):
            for index, name in enumerate(names):
                own = f"{key.rpartition('.')[0]}.{expert}.{name}.weight"
                stored, part = tiny.native(own, matrix.chunk(len(names))[index])
                values[expert].chunk(len(names))[index].copy_(part)
                tensors |= stored
        return tensors, values.mT if family == "llama4_text" else values

    reference = tiny.publish(original, tmp_path / "fp8", store=store, save_original_format=False)
    model = octile.load_fp8(tmp_path / "fp8", device="cpu")
    assert fp8_share(model) == 1
    assert_within_fp8_error(model, reference)


def test_stacks_that_transformers_transposes_as_it_loads(tmp_path):
    settings = FAMILIES["qwen3_vl_moe"]
    text = settings["text_config"] | {"moe_intermediate_size": 384}

    def store(key, weight):
        if weight.dim() == 2:
            return tiny.native(key, weight)
        tensors, values = tiny.native(key, weight.mT)
        return tensors, values.mT

    original = tiny.build("qwen3_vl_moe", **settings | {"text_config": text})
    reference = tiny.publish(original, tmp_path / "fp8", store=store)
    model = octile.load_fp8(tmp_path / "fp8", device="cpu")
    assert_within_fp8_error(model, reference)
    model.save_pretrained(tmp_path / "saved", portable=False)
    assert torch.equal(logits(octile.load_fp8(tmp_path / "saved", device="cpu")), logits(model))


@pytest.mark.parametrize("family", ["ergo", "lara_mini"])
def test_a_norm_after_each_expert_and_a_weight_that_is_split(family, tmp_path):
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip("needs a later transformers")
    sizes = {
        "ergo": {"first_dense_intermediate_size": 128, "num_dense_blocks": 0},
        # The stored matrix has 416 rows, and is cut at 256, 384 and 400.
        "lara_mini": {
            "linear_num_value_heads": 16,
            "linear_value_head_dim": 8,
            "linear_key_head_dim": 32,
        },
    }
    reference = tiny.publish(tiny.build(family, **sizes[family]), tmp_path / "fp8")
    model = octile.load_fp8(tmp_path / "fp8", device="cpu")
    assert fp8_share(model) == 1
    assert_within_fp8_error(model, reference)


@pytest.mark.parametrize("is_tied", [False, True])
def test_an_embedding_and_a_head_in_fp8(is_tied, tmp_path):
    original = tiny.build("llama", vocab_size=96, tie_word_embeddings=is_tied)
    reference = tiny.publish(original, tmp_path / "fp8")
    model = octile.load_fp8(tmp_path / "fp8", device="cpu")
    assert (fp8_share(model), model.dtype, model.model.dtype) == (1, BF16, BF16)
    assert_within_fp8_error(model, reference)
    model.save_pretrained(tmp_path / "saved")
    assert tiny.read_config(tmp_path / "saved")["dtype"] == "bfloat16"
    assert torch.equal(logits(octile.load_fp8(tmp_path / "saved", device="cpu")), logits(model))


def test_weights_that_layers_share(tmp_path):
    layers = {"num_hidden_layers": 2, "layers_block_type": ["hybrid", "hybrid"]}
    original = tiny.build("zamba2", **layers, mamba_d_state=56, n_mamba_heads=16, chunk_size=8)
    reference = tiny.publish(original, tmp_path / "fp8")
    for folder in ("fp8", "fp8-wide"):
        model = octile.load_fp8(tmp_path / folder, device="cpu")
        assert fp8_share(model) == 1
        for name, weight in reference.named_parameters(remove_duplicate=False):
            if tiny.is_matrix(weight):
                assert distance(model.get_parameter(name).float(), weight) < 0.04, name
        model.save_pretrained(tmp_path / "saved")
        assert torch.equal(logits(octile.load_fp8(tmp_path / "saved", device="cpu")), logits(model))


@pytest.fixture
def checkpoint(tmp_path):
    tiny.publish(tiny.build("qwen3_moe"), tmp_path / "fp8")
    return tmp_path / "fp8"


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

"""The formats and layouts that `load_fp8` and `from_pretrained` open and save."""

import json

import pytest
import torch
import transformers

import octile
import tiny
from families import FAMILIES
from published import BYTES, CHANNELS, FORMATS, PER_TENSOR, Q_PROJ, add_tensor, with_settings
from reference import BF16, F32
from tiny import assert_within_fp8_error, distance, fp8_share, logits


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

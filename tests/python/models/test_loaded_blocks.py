"""A loaded model's norms, attention and MLPs are fused, and nothing around them can tell."""

import copy

import pytest
import torch
from torch.autograd import forward_ad

import octile
import tiny
from octile._core import _launch, _program
from reference import BF16
from tiny import distance, logits

# Keys and values are narrower than the queries, as in Llama 3.
GROUPED = {"num_attention_heads": 4, "num_key_value_heads": 2}


@pytest.fixture
def folder(tmp_path):
    model = tiny.build("llama", **GROUPED)
    for norm in (x for name, x in model.named_parameters() if "layernorm" in name):
        norm.data.uniform_(0.5, 1.5)
    tiny.publish(model, tmp_path / "fp8")
    return tmp_path / "fp8"


@pytest.fixture
def model(folder, device):
    return octile.load_fp8(folder, device=device)


@pytest.fixture
def kernels(monkeypatch):
    """Gives the kernels that a call launches, in order."""

    def kernels(call):
        names, load = [], _program.load
        with monkeypatch.context() as patch:
            patch.setattr(_launch._native.Table, "add", lambda *arguments: None)
            patch.setattr(_program, "load", lambda *key: names.append(key[0].kernel) or load(*key))
            _launch.tables.clear()
            call()
        return ["norm" if "moments" in name else name.partition("<")[0] for name in names]

    return kernels


FUSED = ["norm", "dense", "dense_pair", "linear", "norm", "gated_pair", "dense"]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_a_llama_layer_is_seven_kernels(model, kernels, mode):
    with mode():
        assert kernels(lambda: model(tiny.TOKENS.to(model.device))) == FUSED


def test_it_agrees_with_the_modules_own_code_and_keeps_their_names(model, folder, device):
    plain = octile.load_fp8(folder, device=device, fuse=False)
    assert not plain.fp8_report.fused
    assert list(model.fp8_report.fused.values()).count("a norm and its cast") == 2
    assert repr(model) == repr(plain)
    assert list(model.state_dict()) == list(plain.state_dict())
    tiny.assert_within_fp8_error(model, tiny.plain_load(folder))
    x = torch.randn(2, 3, 128, dtype=BF16, device=device)
    ours, theirs = (each.model.layers[0] for each in (model, plain))
    assert distance(ours.mlp(x), theirs.mlp(x)) < 2**-7
    assert distance(ours.input_layernorm(x), theirs.input_layernorm(x)) < 2**-7
    assert ours.mlp(x[:0]).shape == (0, 3, 128)
    assert ours.mlp(ours.input_layernorm(x[0, 0])).shape == (128,)
    with pytest.raises(ValueError, match=r"input has shape \[2, 3, 64\]; expected \[..., 128\]"):
        ours.mlp(x[..., :64])


@pytest.mark.parametrize(
    "name", ["input_layernorm", "self_attn.k_proj", "mlp.gate_proj", "mlp.act_fn", "mlp.down_proj"]
)
def test_a_hook_runs_and_changes_only_what_it_means_to(model, name):
    expected, module = logits(model), model.model.layers[0].get_submodule(name)
    with module.register_forward_hook(lambda *arguments: None):
        assert distance(logits(model), expected) < 2**-7
    with module.register_forward_hook(lambda module, inputs, y: y * -2):
        changed = logits(model)
    with module.register_forward_hook(lambda module, inputs, y: [y.data.mul_(-2), None][1]):
        assert torch.equal(logits(model), changed)
    assert distance(changed, expected) > 0.1
    assert torch.equal(logits(model), expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_write_voids_a_norms_cast(model, device, mode):
    layer = model.model.layers[0]
    with mode():
        y = layer.post_attention_layernorm(torch.randn(3, 128, dtype=BF16, device=device)).neg_()
        assert torch.equal(layer.mlp(y), layer.mlp(y.clone()))


def test_a_graph_does_not_replay_an_earlier_cast(folder, cuda):
    layer = octile.load_fp8(folder, device=cuda).model.layers[0]
    x = torch.randn(3, 128, dtype=BF16, device=cuda)
    expected, y = layer.mlp(x), layer.post_attention_layernorm(-x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = layer.mlp(y)
    y.copy_(x)
    graph.replay()
    assert torch.equal(result, expected)


def test_adapters_share_the_cast_and_are_applied(model, kernels):
    peft = pytest.importorskip("peft")
    expected = logits(model)
    config = peft.LoraConfig(target_modules=["v_proj", "up_proj"], init_lora_weights=False)
    lora = peft.get_peft_model(copy.deepcopy(model), config).eval()
    assert kernels(lambda: logits(lora)) == [*FUSED[:5], "dense_pair", "linear"]
    assert distance(logits(lora), expected) > 0.1
    with lora.disable_adapter():
        assert distance(logits(lora), expected) < 2**-7
    merged = lora.merge_and_unload()
    assert kernels(lambda: logits(merged)) == FUSED


def test_torch_compile_also_casts_once(model, kernels):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    assert distance(logits(compiled), logits(model)) < 0.1
    cast = "quantize"
    assert kernels(lambda: logits(compiled)) == [cast, *FUSED[1:4], cast, *FUSED[5:]]


def test_precompile_finds_the_fused_kernels(model, kernels, monkeypatch):
    prepared, used, load = [], [], _program.load
    monkeypatch.setattr(_program, "prepare", lambda needed, *_: prepared.extend(needed))
    octile.precompile(model, progress=False)
    monkeypatch.setattr(_program, "load", lambda *key: used.append(key) or load(*key))
    assert kernels(lambda: logits(model)) == FUSED
    assert {load(*key) for key in used} <= {program for program, _, _ in prepared}


def test_a_tangent_is_carried_or_refused_but_never_dropped(model, device):
    layer, x = model.model.layers[0], torch.randn(3, 128, dtype=BF16, device=device)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x.clone())
        assert forward_ad.unpack_dual(layer.input_layernorm(dual)).tangent is not None
        for module in (layer.mlp, layer.self_attn.q_proj):
            with pytest.raises(NotImplementedError, match="jvp"):
                module(dual)

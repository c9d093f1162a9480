"""The blocks that `convert` fuses compute what they did."""

import contextlib
import copy
import io

import pytest
import torch
from torch.nn.utils import parametrize

import octile
from fusing import Attention, Block, assert_close, assert_same, build, pair, step
from octile._core import _compiler
from octile.nn import _node
from octile.recipe import CurrentScaling
from reference import BF16, F32
from tiny import TOKENS, distance

_DENSE = "cohere2 gemma3_text gpt_neox llama nemotron olmo2 phi3 qwen2 qwen3 starcoder2"
# The nodes that multiply in one layer: for attention's input, for its output, and for the MLP.
# Latent attention has two more.
NODES = dict.fromkeys(_DENSE.split(), 3) | {"deepseek_v3": 5}


@pytest.fixture
def nodes(monkeypatch):
    """The plan of each dense layer that runs."""
    plans, apply = [], _node.Layer.apply

    def recording(plan, counts, *others):
        plans.extend([plan] if counts is None else [])
        return apply(plan, counts, *others)

    monkeypatch.setattr(_node.Layer, "apply", recording)
    return plans


@pytest.mark.parametrize("family", NODES)
def test_a_family_has_the_outputs_and_gradients_of_plain_pytorch(family, device, nodes):
    dense = {"first_k_dense_replace": 1} if family == "deepseek_v3" else {}
    model, plain = pair(family, device, **dense)
    assert list(model.state_dict()) == list(plain.state_dict())
    assert_close(step(model), step(plain))
    assert len(nodes) == NODES[family]
    # OLMo 2 has its norms after the matmuls.
    assert sum(plan.norm is not None for plan in nodes) == (0 if family == "olmo2" else 2)


@pytest.mark.parametrize(
    ("family", "changes"), [("nemotron", {"is_sharp": True}), ("llama", {"num_hidden_layers": 2})]
)
def test_fusing_adds_little_error_where_fp8_alone_exceeds_the_bound(family, changes):
    model = build(family, **changes)
    fused, unfused = (step(octile.convert(copy.deepcopy(model), fuse=x)) for x in (True, False))
    expected = step(model.float())
    worst = max(distance(x, expected[name]) for name, x in unfused.items())
    assert_close(fused, expected, 1.25 * worst)


def attention_of(model, x, d):
    """The output and the gradients of the first layer's norm and attention."""
    layer, x = model.model.layers[0], x.clone().requires_grad_()
    positions = model.model.rotary_emb(x, torch.arange(x.shape[1], device=x.device)[None])
    y = layer.self_attn(layer.input_layernorm(x), positions, None)[0]
    named = dict(layer.named_parameters(), input=x)
    gradients = torch.autograd.grad(y, list(named.values()), d, allow_unused=True)
    return {"y": y} | {name: g for name, g in zip(named, gradients, strict=True) if g is not None}


def test_a_stack_has_the_fp8_values_of_its_weights_alone(device):
    """Hooks part the projections. Then only their input's gradient is rounded more often."""
    model, _ = pair("qwen2", device, num_attention_heads=4)
    x, d = torch.randn(2, 1, 150, 128, dtype=BF16, device=device)
    fused = attention_of(model, x, d)
    model.model.layers[0].self_attn.k_proj.register_forward_hook(lambda *_: None)
    assert_close(attention_of(model, x, d), fused, 2**-7)


def test_the_report_says_what_is_fused(capsys):
    report = octile.convert(build(), skip="*.q_norm").fp8_report
    assert {name.removeprefix("model.layers.0."): x for name, x in report.fused.items()} == {
        "self_attn": "its input's projections",
        "mlp": "an MLP",
        "input_layernorm": "a norm and its cast",
        "post_attention_layernorm": "a norm and its cast",
        "self_attn.k_norm": "a norm",
    }
    assert "fused (an MLP): model.layers.0.mlp\n" in capsys.readouterr().err
    assert not octile.convert(build(), fuse=False).fp8_report.fused
    assert not octile.convert(build(), CurrentScaling()).fp8_report.fused


def test_copies_and_hidden_states_have_the_same_bits():
    model, plain = pair()
    expected = step(model)
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    copies = [copy.deepcopy(model), torch.load(file, weights_only=False)]
    states = [each(TOKENS, output_hidden_states=True).hidden_states for each in (model, plain)]
    assert_close(*(dict(enumerate(each)) for each in states), 0.1)
    with torch.inference_mode():
        assert_same(model(TOKENS).logits, expected["logits"])
    for each in (model, *copies):
        assert_same(step(each), expected)
        torch.nn.init.zeros_(each.model.layers[0].input_layernorm.weight)


def test_a_norms_result_can_be_saved_and_differentiated():
    layer = pair()[0].model.layers[0]
    y = layer.post_attention_layernorm(torch.randn(8, 128, dtype=BF16))
    torch.save(y, file := io.BytesIO())
    file.seek(0)
    assert_same(torch.load(file), y)
    alone = y.detach().requires_grad_()
    assert_same(*(torch.autograd.grad(layer.mlp(x).sum(), x) for x in (y, alone)))


def test_projections_of_data_may_each_have_a_backward_pass():
    class ActorAndCritic(Attention):
        def forward(self, x):
            return self.q(x), self.k(x)

    model = octile.convert(ActorAndCritic())
    for y in model(torch.randn(8, 128)):
        y.sum().backward()
    assert_same(model.q.weight.grad, model.k.weight.grad)


def test_modules_whose_classes_are_not_ordinary_are_left_unfused():
    class Registered(Attention):
        def __init_subclass__(cls):
            pytest.fail("a subclass was registered")

    blocks = torch.nn.Sequential(*(Block() for _ in range(4)))
    blocks[0].attention = Registered()
    blocks[1].attention = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(128, 128)))
    blocks[2].attention.gain = torch.nn.Parameter(torch.ones(1))
    parametrize.register_parametrization(blocks[2].attention, "gain", torch.nn.Identity())
    blocks[3].norm = torch.jit.script(torch.nn.LayerNorm(128))
    report = octile.convert(blocks).fp8_report
    assert (len(report.converted), [*report.fused]) == (7, ["3.attention"])


@pytest.mark.parametrize(("family", "dtype"), [("llama", F32), ("gpt_neox", BF16)])
def test_autocast_gives_the_types_that_it_gave(family, dtype, device):
    plain = build(family, dtype).to(device)
    model, results = octile.convert(copy.deepcopy(plain)), []
    for each in (model, plain):
        types = {}
        for name, child in each.base_model.layers[0].named_children():
            if "layernorm" in name or name == "mlp":
                child.register_forward_hook(lambda *x, n=name, t=types: t.update({n: x[2].dtype}))
        with torch.autocast(device.type, BF16):
            each(TOKENS.to(device))
        for child in each.base_model.layers[0].children():
            child._forward_hooks.clear()
        each.forward = torch.autocast(device.type, BF16)(each.forward)
        results.append((step(each), types))
    assert_close(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]


def test_nothing_compiles_after_precompile(monkeypatch):
    model = octile.convert(build(intermediate_size=256))
    octile.nn.precompile(model, TOKENS.numel(), progress=False)
    monkeypatch.setattr(_compiler, "build", lambda *_: pytest.fail("a kernel was compiled"))
    for block in (contextlib.nullcontext, octile.nn.reuse_casts):
        with block():
            assert all(x.any() for x in step(model).values())


@pytest.mark.parametrize("rows", [0, 1, 37])
@pytest.mark.parametrize("width", [72, 4100])
def test_a_norm_of_any_size_has_pytorchs_gradients(rows, width, device):
    """Rows of the first width are read once, and those of the second twice."""
    block = Block()
    block.norm = torch.nn.LayerNorm(width)
    for parameter in block.norm.parameters():
        torch.nn.init.normal_(parameter)
    plain = copy.deepcopy(block.to(device).norm)
    assert "norm" in octile.convert(block).fp8_report.fused
    x, d = torch.randn(2, rows, width, device=device)
    results = [
        (y := norm(x.requires_grad_()), *torch.autograd.grad(y, [x, *norm.parameters()], d))
        for norm in (block.norm, plain)
    ]
    torch.testing.assert_close(*results)

"""`nn.MoE` against plain PyTorch, and with the features that the other layers work with."""

import copy
import functools

import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import checkpoint

import octile
from octile import nn
from octile._core import _compiler
from octile._core._launch import tapes
from octile.nn._expert_plan import ExpertPlan
from octile.recipe import BlockScaling, DelayedScaling, RowwiseScaling
from plain_experts import MOST_ERROR
from plain_moe_training import compare_routed
from plain_recipes import error, uneven

BF16, CPU = torch.bfloat16, torch.device("cpu")
# Most tests share their sizes, and so their kernels.
TOKENS, EXPERTS, FEATURES, INNER = 21, 3, 160, 128


def moe(device, bias=False, **options):
    return nn.MoE(EXPERTS, FEATURES, INNER, bias, device, BF16, **options)


def draw_ids(device, tokens=TOKENS):
    return torch.rand(tokens, EXPERTS).topk(2).indices.to(device)


ROUTINGS = {
    "no token": torch.zeros(0, 2),
    "one token": torch.tensor([[2, 0]]),
    "an empty expert": torch.tensor([[2, 0]] * TOKENS),
    "over a block on one expert": torch.tensor([[1, 1]] * 67),
    "absent and repeated ids": torch.tensor([[0, 0], [-1, 2], [3, 2**40], [1, -7]] * 5 + [[2, 1]]),
    "every id absent": torch.full((TOKENS, 2), -1),
}


@pytest.mark.parametrize("routing", ROUTINGS)
def test_any_routing(device, routing):
    compare_routed(moe(device), ROUTINGS[routing].to(device, torch.int64))


@pytest.mark.parametrize(
    ("activation", "options"),
    [
        ("swiglu", {"limit": 0.75}),
        ("geglu", {}),
        ("geglu_tanh", {}),
        ("clamped_swiglu", {"bias": True, "interleaved": True}),
        ("gelu", {"bias": True}),
        ("relu", {}),
        ("relu2", {}),
    ],
)
def test_activations(device, activation, options):
    ids = ROUTINGS["absent and repeated ids"].to(device)
    compare_routed(moe(device, activation=activation, **options), ids)


RECIPES = {
    "e5m6": BlockScaling(power_of_two=True, saved_format="e5m6"),
    "square": BlockScaling(wgrad_input_block=(128, 128)),
    "rowwise": RowwiseScaling(),
    "delayed": DelayedScaling(),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipes(device, recipe):
    compare_routed(moe(device, recipe=RECIPES[recipe]), draw_ids(device), steps=2)


def test_fp32_and_odd_sizes(device):
    compare_routed(nn.MoE(EXPERTS, 52, 44, True, device), draw_ids(device).int())


def arguments(device, tokens=TOKENS):
    x, weights = uneven(tokens, FEATURES, device), torch.rand(tokens, 2, device=device)
    return x.requires_grad_(), draw_ids(device, tokens), weights.requires_grad_()


def step(layer, x, ids, weights, call=None, d=None):
    """The output and all gradients, by default with the input as the output's gradient."""
    y = (layer if call is None else call)(x, ids, weights)
    wanted = [tensor for tensor in (x, weights, *layer.parameters()) if tensor.requires_grad]
    return [y.detach(), *torch.autograd.grad(y, wanted, x.detach() if d is None else d)]


def assert_same(results, expected):
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


def test_a_nan_reaches_only_its_token_and_its_experts(device):
    layer, (x, ids, weights) = moe(device), arguments(device)
    ids[0], ids[1] = ids.new_tensor([0, 2]), ids.new_tensor([-1, 1])
    clean = step(layer, x, ids, weights)
    x.detach()[0, 5] = torch.nan
    for result, expected, kept in zip(
        step(layer, x, ids, weights), clean, [slice(1, None)] * 3 + [1, 1], strict=True
    ):
        assert result[0].isnan().any()
        assert torch.equal(result[kept], expected[kept])


def test_the_forward_pass_is_that_of_octile_moe(device):
    layer, (x, ids, weights) = moe(device), arguments(device)
    with torch.no_grad():
        stacks = [octile.quantize(weight, (128, 128)) for weight in layer.parameters()]
        # Training rounds the gate and up to BF16, which moves some activations by a step of FP8.
        assert error(layer(x, ids, weights), octile.moe(x, ids, weights, *stacks)) < MOST_ERROR


def test_a_row_saves_only_its_gate_and_up_in_fp8(device):
    layer, (x, ids, weights) = moe(device), arguments(device)
    given = {tensor.data_ptr() for tensor in (x, ids, weights, *layer.parameters())}
    y = layer(x, ids, weights)
    saved = [tensor for tensor in y.grad_fn.saved_tensors if tensor.data_ptr() not in given]
    # Each row also has two scales, its token, its slot and its weight.
    assert sum(t.nbytes for t in saved) == ids.numel() * (2 * INNER + 5 * 4) + EXPERTS * 4 * 4


@pytest.mark.parametrize("trained", range(4))
def test_a_gradient_is_the_same_when_all_else_is_frozen(trained):
    layer, (x, ids, weights) = moe(CPU), arguments(CPU)
    y, *gradients = step(layer, x, ids, weights)
    for place, tensor in enumerate((x, weights, *layer.parameters())):
        tensor.requires_grad_(place == trained)
    assert_same(step(layer, x, ids, weights), [y, gradients[trained]])


def test_recomputation_gives_the_same_bits(device):
    layer, inputs = moe(device), arguments(device)
    recomputed = functools.partial(checkpoint, layer, use_reentrant=False)
    assert_same(step(layer, *inputs, recomputed), step(layer, *inputs))


@pytest.mark.parametrize("recipe", [None, DelayedScaling()], ids=["block", "delayed"])
def test_one_compiled_graph_takes_any_token_count(device, recipe):
    torch.compiler.reset()
    layer = moe(device, recipe=recipe)
    backend = "inductor" if device.type == "cuda" and recipe is None else "aot_eager"
    compiled = torch.compile(copy.deepcopy(layer), fullgraph=True, dynamic=True, backend=backend)
    for tokens, stance in ((TOKENS, "default"), (TOKENS + 2, "fail_on_recompile")):
        inputs = arguments(device, tokens)
        with torch.compiler.set_stance(stance):
            assert_same(step(compiled, *inputs), step(layer, *inputs))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_microbatches_share_the_casts_of_the_weights(device, is_compiled, weight_casts):
    torch.compiler.reset()
    layer, inputs = moe(device), arguments(device)
    call = torch.compile(layer, fullgraph=True, backend="aot_eager") if is_compiled else layer
    expected = step(layer, *inputs, call)
    weight_casts.clear()
    with nn.reuse_casts():
        for _ in range(2):
            assert_same(step(layer, *inputs, call), expected)
    assert len(weight_casts) == 2


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("reuses", [False, True])
def test_another_layer_and_routing_run_no_plan(device, is_compiled, reuses, monkeypatch):
    torch.compiler.reset()
    first, second = moe(device, bias=reuses), moe(device, bias=reuses)
    x, ids, weights = arguments(device)
    absent, d = ROUTINGS["absent and repeated ids"].to(device), uneven(TOKENS, FEATURES, device)
    expected = step(second, x, absent, weights, d=d)
    tapes.clear()
    for layer in (first, second) if is_compiled else ():
        layer.compile(fullgraph=True, backend="aot_eager")
    with nn.reuse_casts() if reuses else torch.enable_grad():
        step(first, x, ids, weights, d=d)
        for name in ("forward", "backward", "finish"):
            monkeypatch.delattr(ExpertPlan, name)
        assert_same(step(second, x, absent, weights, d=d), expected)


@pytest.mark.parametrize("frozen", [(), ("fc1",), ("fc2",), ("fc1", "fc2")])
def test_a_compiler_gets_each_weights_gradient_as_an_op_that_it_can_put_off(frozen):
    torch.compiler.reset()
    layer, inputs, ops = moe(CPU), arguments(CPU), []
    for name in frozen:
        layer.get_submodule(name).requires_grad_(False)

    def keep(graph, _):
        ops.extend(str(x.target) for x in graph.graph.nodes if "octile" in str(x.target))
        return make_boxed_func(graph)

    compiled = torch.compile(layer, fullgraph=True, backend=aot_autograd(fw_compiler=keep))
    assert_same(step(layer, *inputs, compiled), step(layer, *inputs))
    assert ops[2:] == ["octile.layer_weight_gradient.default"] * (2 - len(frozen))


def test_nothing_compiles_after_precompile(device, monkeypatch):
    layer = moe(device, activation="silu")
    nn.precompile(layer, TOKENS, expert_tokens=2 * TOKENS, progress=False)
    monkeypatch.setattr(_compiler, "build", lambda *_, **__: pytest.fail("a kernel was compiled"))
    assert all(result.any() for result in step(layer, *arguments(device)))


def test_wrong_calls_name_their_argument():
    layer, (x, ids, weights) = moe(CPU), arguments(CPU)
    for kind, message, inputs in [
        (ValueError, r"input has shape \[21, 8\]", (x[:, :8], ids, weights)),
        (ValueError, r"ids has shape \[20, 2\]", (x, ids[1:], weights)),
        (ValueError, "at least one choice", (x, ids[:, :0], weights[:, :0])),
        (ValueError, r"weights has shape \[21\]", (x, ids, weights[:, 0])),
        (ValueError, "ids is on meta", (x, ids.to("meta"), weights)),
        (TypeError, "ids has dtype torch.float32", (x, weights, weights)),
        (TypeError, "weights is of type NoneType", (x, ids, None)),
    ]:
        with pytest.raises(kind, match=message):
            layer(*inputs)
    for message, options in [
        ("activation", {"activation": "tanh"}),
        ("limit is 0", {"limit": 0}),
        ("experts with a gate", {"activation": "relu", "interleaved": True}),
    ]:
        with pytest.raises(ValueError, match=message):
            moe(CPU, **options)
    layer.fc2.register_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="fc2 has hooks"):
        layer(x, ids, weights)


@pytest.mark.parametrize("shape", ["qwen3", "gpt_oss"])
def test_a_layer_of_a_real_size(gpu, shape):
    experts, top_k, features, inner, options = {
        "qwen3": (128, 8, 2048, 768, {}),
        "gpt_oss": (32, 4, 2880, 2880, {"activation": "clamped_swiglu", "interleaved": True}),
    }[shape]
    tokens = 8191
    if gpu.type == "cpu":
        tokens, experts, features, inner = 9, top_k, features // 16, inner // 6
    layer = nn.MoE(experts, features, inner, bool(options), gpu, BF16, **options)
    ids = torch.rand(tokens, experts + 1, device=gpu).topk(top_k).indices
    compare_routed(layer, ids)
    x, weights = uneven(tokens, features, gpu), torch.rand(tokens, top_k, device=gpu)
    inputs = x.requires_grad_(), ids, weights.requires_grad_()
    assert_same(step(layer, *inputs), step(layer, *inputs))


def test_a_graph_follows_new_ids(cuda):
    """A capture also fails if anything waits for the device."""
    layer, (x, ids, weights) = moe(cuda, bias=True), arguments(cuda)
    step(layer, x, ids, weights)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(layer, x, ids, weights)
    for name in ("an empty expert", "absent and repeated ids", "every id absent"):
        ids.copy_(ROUTINGS[name])
        graph.replay()
        assert_same(results, step(layer, x, ids, weights))

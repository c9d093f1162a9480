"""The blocks that `convert` fuses compute what they did, whatever is done to them afterwards."""

import collections
import contextlib
import copy
import functools
import inspect
import io

import pytest
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.utils import parametrize, prune
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import octile
import tiny
from families import FAMILIES
from octile._core import _compiler
from octile.nn import _node, _notes
from octile.recipe import CurrentScaling
from reference import BF16, F32
from tiny import GRADIENT_ERROR, TOKENS, distance

_DENSE = "cohere2 gemma3_text gpt_neox llama nemotron olmo2 phi3 qwen2 qwen3 starcoder2"
# The nodes that multiply in one layer: for attention's input, for its output, and for the MLP.
# Latent attention has two more.
NODES = dict.fromkeys(_DENSE.split(), 3) | {"deepseek_v3": 5}


def build(family="qwen3", dtype=BF16, *, is_sharp=False, **changes):
    """No two gains are alike, so that one in the wrong place shows."""
    model = tiny.build(family, dtype, **FAMILIES[family] | changes).train()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # Nemotron's gains start at 1 + 1, which makes softmax amplify any rounding fourfold.
            if family == "nemotron" and name.endswith("norm.weight") and not is_sharp:
                parameter.zero_()
            if parameter.dim() == 1:
                parameter.add_(torch.randn_like(parameter) / 4)
    return model


def pair(family="qwen3", device="cpu", **changes):
    """A converted model in BF16, and the same in plain FP32."""
    model = build(family, **changes).to(device)
    return octile.convert(copy.deepcopy(model), verbose=False), model.float()


def step(model, **options):
    """The logits and every gradient, by name."""
    logits = model(TOKENS.to(model.device), use_cache=False, **options).logits
    d = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)).to(logits)
    model.zero_grad()
    logits.backward(d)
    gradients = {name: x.grad for name, x in model.named_parameters() if x.grad is not None}
    return {"logits": logits.detach()} | gradients


def assert_close(actual, expected, bound=GRADIENT_ERROR):
    assert actual.keys() == expected.keys()
    errors = {name: distance(actual[name], expected[name]) for name in expected}
    assert max(errors.values()) < bound, errors


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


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


def doubled(module, inputs, output):
    return 2 * output


def through_data(module, inputs, *outputs):
    (outputs or inputs)[0].data.neg_()


def freeze(module):
    module.weight.requires_grad_(False)


def replace_forward(module):
    module.forward = lambda x: -type(module).forward(module, x)


def prune_half(module):
    prune.custom_from_mask(module, "weight", torch.arange(128).expand_as(module.weight) % 2)


CHANGES = {
    "hooked-key": lambda x: x.self_attn.k_proj.register_forward_hook(doubled),
    "hooked-up": lambda x: x.mlp.up_proj.register_forward_hook(doubled),
    "hooked-activation": lambda x: x.mlp.act_fn.register_forward_hook(doubled),
    "hooked-norm": lambda x: x.input_layernorm.register_forward_hook(through_data),
    "hooked-mlp": lambda x: x.mlp.register_forward_pre_hook(through_data),
    "pruned-value": lambda x: prune_half(x.self_attn.v_proj),
    "pruned-down": lambda x: prune_half(x.mlp.down_proj),
    "pruned-norm": lambda x: prune_half(x.post_attention_layernorm),
    "weight-norm": lambda x: torch.nn.utils.parametrizations.weight_norm(x.mlp.gate_proj),
    "frozen-key": lambda x: freeze(x.self_attn.k_proj),
    "frozen-gate": lambda x: freeze(x.mlp.gate_proj),
    "frozen-norm": lambda x: freeze(x.input_layernorm),
    "tied": lambda x: setattr(x.self_attn.k_proj, "weight", x.self_attn.v_proj.weight),
    "activation": lambda x: setattr(x.mlp, "act_fn", torch.nn.Tanh()),
    "eps": lambda x: setattr(x.post_attention_layernorm, "variance_epsilon", 1.0),
    "forward": lambda x: replace_forward(x.mlp.up_proj),
    "wrapped": lambda x: setattr(
        x.mlp, "up_proj", torch.nn.Sequential(x.mlp.up_proj, x.mlp.act_fn)
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_converting_takes_effect(change):
    models = pair()
    for each in models:
        CHANGES[change](each.model.layers[0])
    assert_close(*map(step, models))


def test_a_hook_on_all_modules_sees_every_child():
    seen = collections.defaultdict(list)
    for index, model in enumerate(pair()):
        names = {module: name for name, module in model.named_modules()}

        def record(module, *_, own=seen[index], names=names):
            own.append(names.get(module))

        with torch.nn.modules.module.register_module_forward_hook(record):
            tiny.logits(model)
    assert seen[0] == seen[1]


class Attention(torch.nn.Module):
    """Its `twist` comes after `convert` has looked at it."""

    def __init__(self):
        super().__init__()
        self.q, self.k = (torch.nn.Linear(128, 128, False) for _ in range(2))
        self.twist = None

    def forward(self, x, mask=None):
        q = self.q(x)
        if self.twist == "unused":
            return q
        if self.twist == "written":
            x.neg_()
        with torch.set_grad_enabled(self.twist != "no_grad"):
            k = self.k(2 * x if self.twist == "another" else x)
        return q.mul_(2) + k + (self.q(x) if self.twist == "twice" else x)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attention = torch.nn.RMSNorm(128, 1e-6), Attention()

    def forward(self, x):
        y = self.norm(x)
        return self.attention(y.mul_(3) if self.attention.twist == "scaled" else y) + y


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("twist", ["unused", "written", "no_grad", "another", "twice", "scaled"])
def test_code_that_strays_from_what_was_seen_stays_right(twist, compiled):
    plain = Block()
    block = octile.convert(copy.deepcopy(plain).to(BF16))
    assert block.fp8_report.fused["norm"] == "a norm and its cast"
    torch.compiler.reset()
    x, d = torch.randn(2, 8, 128)
    results = []
    for each in (block, plain):
        each.attention.twist = twist
        if twist == "written":  # PyTorch's own Linear would have saved what is then written.
            freeze(each.attention.q)
        if compiled and each is block:
            each.compile(fullgraph=True, backend="aot_eager")
        y = each(x.to(each.norm.weight))
        y.backward(d.to(y))
        results.append(
            {"y": y} | {n: p.grad for n, p in each.named_parameters() if p.grad is not None}
        )
    assert_close(*results, 0.08)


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


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_gives_the_same_bits(reentrant, device):
    model, _ = pair(device=device)
    expected = step(model)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_same(step(model), expected)


@pytest.mark.parametrize("has_getter", [True, False], ids=["torch 2.8", "torch 2.6"])
@pytest.mark.parametrize("part", ["self_attn", "mlp"])
def test_a_checkpoint_may_begin_between_a_norm_and_its_reader(part, has_getter, monkeypatch):
    model, _ = pair()
    expected, layer = step(model), model.model.layers[0]
    if not has_getter:
        monkeypatch.setattr(_notes, "_top_hooks", None)
    setattr(layer, part, checkpoint_wrapper(getattr(layer, part)))
    assert_close(dict(enumerate(step(model).values())), dict(enumerate(expected.values())), 2**-6)


def gradients(module, x):
    y = module(x)
    return dict(enumerate([y, *torch.autograd.grad(y, [*module.parameters()], x)]))


def assert_fusion_changes_little(module, compiled=False):
    """Gives the names of what was fused."""
    fused, unfused = (octile.convert(copy.deepcopy(module).to(BF16), fuse=x) for x in (True, False))
    if compiled:
        fused.compile(fullgraph=True, backend="aot_eager")
    x = torch.randn(8, 128, dtype=BF16)
    assert_close(gradients(fused, x), gradients(unfused, x), 0.08)
    return {*fused.fp8_report.fused}


def test_a_checkpoint_may_hold_just_the_projections():
    class Recomputing(Attention):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=False)

    block = Block()
    block.attention = Recomputing()
    assert assert_fusion_changes_little(block) == {"norm", "attention"}


def test_a_residual_may_be_added_in_place():
    class InPlace(Block):
        def forward(self, x):
            x = x.clone()
            x += self.attention(self.norm(x))
            return x

    block = InPlace()
    block.norm = build().model.norm  # It saves a copy of its input, in FP32.
    assert assert_fusion_changes_little(block) == {"attention"}


def test_compiled_norms_may_differ_in_their_bias_alone():
    blocks = torch.nn.Sequential(Block(), Block(), Block())
    for index, block in enumerate(blocks):
        block.norm = torch.nn.LayerNorm(128, bias=index == 1)
    torch.compiler.reset()
    assert_fusion_changes_little(blocks, compiled=True)


def test_projections_of_data_may_each_have_a_backward_pass():
    class ActorAndCritic(Attention):
        def forward(self, x):
            return self.q(x), self.k(x)

    model = octile.convert(ActorAndCritic())
    for y in model(torch.randn(8, 128)):
        y.sum().backward()
    assert_same(model.q.weight.grad, model.k.weight.grad)


def test_a_fused_module_follows_its_classs_forward():
    class Mlp(type(build().model.layers[0].mlp)):
        pass

    mlp, x = octile.convert(Mlp(build().config)), torch.randn(8, 128)
    assert mlp.fp8_report.fused == {"": "an MLP"}
    assert [*inspect.signature(mlp.forward).parameters] == ["x"]
    Mlp.forward = lambda self, x: -x
    assert_same(mlp(x), -x)


@torch._dynamo.config.patch(cache_size_limit=1)
def test_each_fused_class_has_its_own_allowance_of_compilations():
    torch.compiler.reset()
    block, x = octile.convert(Block()), torch.randn(8, 128)
    for child in block.children():
        assert distance(torch.compile(child, fullgraph=True, backend="eager")(x), child(x)) < 1e-6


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


def test_compiled_layers_tell_apart_weights_that_take_turns_at_one_address():
    """A sharding engine frees each gathered weight, and the allocator gives the next its place."""
    memory, x = torch.ones(128, 128).numpy(), torch.randn(8, 128)
    layers = [octile.nn.Linear(128, 128, False) for _ in range(2)]
    torch.compiler.reset()
    for layer in layers:
        layer.weight = torch.nn.Parameter(torch.from_numpy(memory))
        layer.compile(fullgraph=True, backend="aot_eager")
    with octile.nn.reuse_casts():
        first = layers[0](x)
        memory *= -1
        assert_same(layers[1](x), -first)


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


def test_compiled_layers_share_a_graph_of_three_ops_and_reuse_their_casts(device, weight_casts):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.partitioners import min_cut_rematerialization_partition as partition

    graphs = []

    def keep(graph, _):
        graphs.append([str(x.target) for x in graph.graph.nodes if "octile" in str(x.target)])
        return make_boxed_func(graph)

    torch.compiler.reset()
    model, _ = pair("llama", device, num_hidden_layers=2)
    eager = step(model)
    backend = aot_autograd(fw_compiler=keep, partition_fn=partition)
    for layer in model.model.layers:
        layer.compile(fullgraph=True, backend=backend)
    expected = step(model)
    assert_close(expected, eager)
    assert graphs == [["octile.layer.default"] * 3, ["octile.layer_backward.default"] * 3]

    weight_casts.clear()
    with octile.nn.reuse_casts():
        for _ in range(2):
            assert_same(step(model), expected)
        assert len(weight_casts) == 2 * 7
        with torch.no_grad():
            model.model.layers[1].mlp.up_proj.weight.neg_()
        changed = step(model)
    assert not torch.equal(changed["logits"], expected["logits"])
    assert_same(step(model), changed)


# Where the `kernels` package is installed, transformers' attention sets a global variable.
@torch._dynamo.config.patch(skip_fwd_side_effects_in_bwd_under_checkpoint=True)
def test_a_checkpointed_layer_compiles_whole(device):
    torch.compiler.reset()
    model, plain = pair("llama", device)
    layer = model.model.layers[0]
    forward = layer.forward
    layer.forward = torch.compile(
        lambda *args, **kwargs: checkpoint(forward, *args, use_reentrant=False, **kwargs),
        fullgraph=True,
        backend="inductor" if device.type == "cuda" else "aot_eager",
    )
    with octile.nn.reuse_casts():
        assert_close(step(model), step(plain))


def test_nothing_compiles_after_precompile(monkeypatch):
    model = octile.convert(build(intermediate_size=256))
    octile.nn.precompile(model, TOKENS.numel(), progress=False)
    monkeypatch.setattr(_compiler, "build", lambda *_: pytest.fail("a kernel was compiled"))
    for block in (contextlib.nullcontext, octile.nn.reuse_casts):
        with block():
            assert all(x.any() for x in step(model).values())


def test_selective_recomputation_gives_the_gradients_of_plain_pytorch():
    """Its dispatch mode sees the layers as a tracer does, but on real tensors."""
    model, plain = pair()
    context = functools.partial(
        create_selective_checkpoint_contexts, [torch.ops.octile.layer.default]
    )
    model.gradient_checkpointing_enable({"use_reentrant": False, "context_fn": context})
    assert_close(step(model), step(plain))


def test_a_whole_model_compiles_for_any_length_and_exports():
    torch.compiler.reset()
    model, plain = pair("gpt_neox")
    tokens, options = TOKENS.repeat(2, 1), {"use_cache": False, "return_dict": False}
    program = torch.export.export(model, (tokens,), options).module()
    assert distance(program(tokens, **options)[0], tiny.logits(plain, tokens)) < 0.1
    model.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(step(model), step(plain))
    with torch.compiler.set_stance("fail_on_recompile"):
        shorter = model(torch.tensor(TOKENS[:, :5].tolist()), use_cache=False).logits
    assert distance(shorter, tiny.logits(plain, TOKENS[:, :5])) < 0.1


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


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_follows_the_weights_with_casts_reused(gpu, mode):
    """The second mode warms up, records and replays CUDA graphs, none of which may keep a cast."""
    torch.compiler.reset()
    model, plain = pair("llama", gpu)
    model.model.layers[0].compile(fullgraph=True, mode=mode)
    with octile.nn.reuse_casts():
        for _ in range(4):
            torch.compiler.cudagraph_mark_step_begin()
            assert_close(step(model), step(plain))
            for each in (model, plain):
                each.zero_grad()
                with torch.no_grad():
                    each.model.layers[0].mlp.up_proj.weight.neg_()

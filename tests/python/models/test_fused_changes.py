"""A fused block stays right if it is changed after `convert`, or runs code that was not seen."""

import collections
import copy
import inspect

import pytest
import torch
from torch.nn.utils import prune

import octile
import tiny
from fusing import (
    Block,
    assert_close,
    assert_fusion_changes_little,
    assert_same,
    build,
    freeze,
    pair,
    step,
)
from reference import BF16


def doubled(module, inputs, output):
    return 2 * output


def through_data(module, inputs, *outputs):
    (outputs or inputs)[0].data.neg_()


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


def test_a_residual_may_be_added_in_place():
    class InPlace(Block):
        def forward(self, x):
            x = x.clone()
            x += self.attention(self.norm(x))
            return x

    block = InPlace()
    block.norm = build().model.norm  # It saves a copy of its input, in FP32.
    assert assert_fusion_changes_little(block) == {"attention"}


def test_a_fused_module_follows_its_classs_forward():
    class Mlp(type(build().model.layers[0].mlp)):
        pass

    mlp, x = octile.convert(Mlp(build().config)), torch.randn(8, 128)
    assert mlp.fp8_report.fused == {"": "an MLP"}
    assert [*inspect.signature(mlp.forward).parameters] == ["x"]
    Mlp.forward = lambda self, x: -x
    assert_same(mlp(x), -x)

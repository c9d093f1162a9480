"""Loaded experts run as one kernel wherever it computes what their class does."""

import importlib
import types

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import octile
import tiny
from families import FAMILIES
from octile.integrations._gates import _ACTIVATIONS, CLAMPED, moe_options
from plain_experts import activate
from reference import BF16
from tiny import distance


class Operations(TorchDispatchMode):
    """Notes the operations that do work on the device."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if not function.is_view and "empty" not in function.name():
            self.names.append(function.name())
        return function(*arguments, **keywords or {})


def experts_of(family, folder, device, **changes):
    """Those of the loaded model, and of its dequantised self."""
    reference = tiny.publish(tiny.build(family, **FAMILIES[family] | changes), folder / "fp8")
    models = octile.load_fp8(folder / "fp8", device=device), reference
    return [next(x for x in model.modules() if hasattr(x, "has_gate")) for model in models]


def routed(tokens, device):
    ids = torch.rand(tokens, 2).argsort(1)
    return [x.to(device) for x in (torch.randn(tokens, 128).to(BF16), ids, torch.rand(tokens, 2))]


def assert_agree(experts, reference, inputs):
    x, ids, weights = (tensor.cpu() for tensor in inputs)
    assert distance(experts(*inputs), reference(x.float(), ids, weights)) < 0.08


@pytest.mark.parametrize("tokens", [3, 50])
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen3_moe", {}),
        ("qwen3_moe", {"hidden_act": "gelu_pytorch_tanh"}),
        ("gpt_oss", {}),
        ("lfm2_moe", {}),
        ("nemotron_h", {}),
    ],
)
def test_the_layer_is_one_operation(family, changes, tokens, device, tmp_path):
    experts, reference = experts_of(family, tmp_path, device, **changes)
    inputs = routed(tokens, device)
    assert_agree(experts, reference, inputs)
    with Operations() as seen:
        experts(*inputs)
    assert seen.names == ["octile::moe_functional"]


@pytest.mark.parametrize(
    "changes", [{"hidden_act": "mish"}, {"moe_intermediate_size": 192}], ids=str
)
def test_other_activations_and_gates_that_end_inside_a_block(changes, device, tmp_path):
    assert_agree(*experts_of("qwen3_moe", tmp_path, device, **changes), routed(20, device))


def test_the_routers_weights_get_their_gradient_when_the_tokens_need_none(device, tmp_path):
    x, ids, weights = routed(40, device)
    d, gradients = torch.randn(40, 128), []
    for experts in experts_of("qwen3_moe", tmp_path, device):
        place = next(experts.parameters()).device
        shares = weights.to(place).requires_grad_()
        y = experts(x.to(place).float(), ids.to(place), shares)
        gradients += torch.autograd.grad(y, shares, d.to(place))
    assert distance(*gradients) < 0.1


@pytest.mark.parametrize("has_gate", [True, False])
def test_each_known_activation_is_the_one_that_it_is_taken_for(has_gate):
    z, matched = torch.randn(50, 64, dtype=torch.float64) * 3, set()
    for name in transformers.activations.ACT2FN:
        if name == "xielu":  # It warns of a missing extension.
            continue
        module = types.SimpleNamespace(act_fn=transformers.activations.ACT2FN[name])
        module.has_gate = has_gate
        if options := moe_options(module):
            exact = module.act_fn(z[:, :32]) * z[:, 32:] if has_gate else module.act_fn(z)
            torch.testing.assert_close(activate(z, **options), exact, rtol=1e-6, atol=1e-6)
            matched.add(type(module.act_fn))
    assert len(matched) == sum(names[not has_gate] is not None for names in _ACTIVATIONS.values())


HOMES = dict(
    zip(CLAMPED, ["deepseek_v4", "glm5_next", "gpt_oss", "hy_v4", "minimax_m3_vl"], strict=True)
)


@pytest.mark.parametrize("name", CLAMPED)
def test_each_clamped_gate_is_the_one_that_it_is_taken_for(name):
    home = f"transformers.models.{HOMES[name]}"
    pytest.importorskip(home)
    cls = getattr(importlib.import_module(f"{home}.modeling_{HOMES[name]}"), name)
    sizes = "num_local_experts hidden_size intermediate_size moe_intermediate_size"
    config = dict.fromkeys(sizes.split(), 2)
    config |= {"swiglu_limit": 2.5, "swiglu_alpha": 1.702, "hidden_act": "silu"}
    module = cls(types.SimpleNamespace(**config))
    z = torch.randn(50, 64, dtype=torch.float64) * 3
    torch.testing.assert_close(activate(z, **moe_options(module)), module._apply_gate(z))

    module._apply_gate = torch.tanh
    assert moe_options(module) is None

"""Blocks are known by what they compute, whatever they are called."""

import random
import types

import pytest
import torch
from torch.nn import functional

import tiny
from octile.integrations._recognition import mlp_form, norm_form, norm_readers, shared_input


class Norm(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.weight, self.eps = torch.nn.Parameter(torch.ones(16, device="meta")), 3e-6
        self.function = function

    def forward(self, x):
        return self.function(self, x)


def unit(x, eps):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()


def test_a_norm_tells_its_formula():
    assert norm_form(torch.nn.LayerNorm(16, 1e-12))[:3] == (True, 1e-12, 0)
    assert norm_form(torch.nn.RMSNorm(16))[:3] == (False, torch.finfo().eps, 0)
    norm = Norm(lambda self, x: unit(x, self.eps) * (1 + self.weight))
    form = norm_form(norm)
    assert form[:3] == (False, 3e-6, 1)
    assert form.holds(norm)
    norm.eps = 1e-3
    assert not form.holds(norm)


NOT_NORMS = {
    "eps outside the root": lambda m, x: x / (x.square().mean(-1, True).sqrt() + m.eps) * m.weight,
    "in groups": lambda m, x: unit(x.unflatten(-1, (2, 8)), m.eps).flatten(-2) * m.weight,
    "a detached divisor": lambda m, x: x * (unit(x, m.eps) / x).detach() * m.weight,
    "a wider result": lambda m, x: unit(x.float(), m.eps) * m.weight,
    "the eps of its type": lambda m, x: unit(x, torch.finfo(x.dtype).eps) * m.weight,
    "with dropout": lambda m, x: functional.dropout(unit(x, m.eps) * m.weight, 0.01, m.training),
}


@pytest.mark.parametrize("name", NOT_NORMS)
def test_what_is_nearly_a_norm_is_not_one(name):
    assert norm_form(Norm(NOT_NORMS[name])) is None


def test_a_norm_whose_bias_is_a_flag_is_left_alone():
    norm = Norm(lambda self, x: unit(x, self.eps) * self.weight)
    norm.bias = False
    assert norm_form(norm) is None


class Mlp(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.a, self.b, self.c = (torch.nn.Linear(16, 16, device="meta") for _ in range(3))
        self.function, self.calls = function, 0
        self.losses, self.config = [], types.SimpleNamespace(scale=1)
        self.seen = torch.zeros(())
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x):
        return self.function(self, x)


def swiglu(m, x):
    return m.c(functional.silu(m.a(x)) * m.b(x))


def counted(m, x):
    m.calls += 1
    return swiglu(m, x)


def test_an_mlp_tells_which_projection_is_its_gate():
    gelu, tanh = functional.gelu, {"approximate": "tanh"}
    assert mlp_form(Mlp(lambda m, x: m.a(m.b(x) * gelu(m.c(x)))))[:3] == (("c", "b"), "geglu", "a")
    assert mlp_form(Mlp(lambda m, x: m.c(gelu(m.a(x), **tanh) * m.b(x)))).activation == "geglu_tanh"


NOT_MLPS = {
    "a clamp": lambda m, x: m.c(functional.silu(m.a(x).clamp(max=1000)) * m.b(x)),
    "a residual": lambda m, x: m.c(functional.silu(m.a(x)) * m.b(x)) + x,
    "a scaled input": lambda m, x: m.c(functional.silu(m.a(x * 1.01)) * m.b(x)),
    "a detached gate": lambda m, x: m.c(functional.silu(m.a(x)).detach() * m.b(x)),
    "dropout": lambda m, x: functional.dropout(m.c(functional.silu(m.a(x)) * m.b(x)), 1e-4),
    "a counter": counted,
    "a counter in a buffer": lambda m, x: (m.steps.add_(1), swiglu(m, x))[1],
    "a counter in a tensor": lambda m, x: (m.seen.add_(1), swiglu(m, x))[1],
    "stochastic depth": lambda m, x: swiglu(m, x) * (random.random() > 1e-9),
    "an auxiliary loss": lambda m, x: m.losses.append(x.sum()) or swiglu(m, x),
    "a configuration": lambda m, x: swiglu(m, x) * m.config.scale,
    "a wider result": lambda m, x: swiglu(m, x).float(),
    "the input's type": lambda m, x: swiglu(m, x).type_as(x),
}


@pytest.mark.parametrize("name", NOT_MLPS)
def test_what_is_nearly_an_mlp_is_not_one_and_is_left_as_it_was(name):
    mlp = Mlp(NOT_MLPS[name])
    state, pythons = torch.get_rng_state(), random.getstate()
    assert mlp_form(mlp) is None
    assert (mlp.calls, mlp.losses, mlp.steps, mlp.seen) == (0, [], 0, 0)
    assert random.getstate() == pythons
    assert torch.equal(torch.get_rng_state(), state)


def test_an_mlp_notices_an_attribute_that_it_looked_for_in_vain():
    mlp = Mlp(lambda m, x: swiglu(m, x) * getattr(m, "mask", 1))
    form = mlp_form(mlp)
    assert form.holds(mlp)
    mlp.mask = torch.zeros(16)
    assert not form.holds(mlp)


class ScaledMlp(Mlp):
    gain = 1.0


@pytest.mark.parametrize(("name", "value"), [("multipliers", (1.0, 3.0)), ("gain", 3.0)])
def test_an_mlp_notices_another_tuple_or_an_overridden_default(name, value):
    mlp = ScaledMlp(lambda m, x: swiglu(m, x) * m.multipliers[1] * m.gain)
    mlp.multipliers = (1.0, 1.0)
    form = mlp_form(mlp)
    assert form.holds(mlp)
    setattr(mlp, name, value)
    assert not form.holds(mlp)


@pytest.mark.parametrize(
    ("register", "value"),
    [(Mlp.register_parameter, torch.nn.Parameter()), (Mlp.register_module, torch.nn.Tanh())],
)
def test_an_mlp_notices_an_optional_part(register, value):
    mlp = Mlp(lambda m, x: swiglu(m, x) if m.part is None else None)
    register(mlp, "part", None)
    form = mlp_form(mlp)
    assert form.holds(mlp)
    mlp.part = value
    assert not form.holds(mlp)


class CrossAttention(Mlp):
    def forward(self, x, memory=None):
        memory = x if memory is None else memory
        return self.a(x) + self.b(memory) + self.c(x)


def test_a_projection_that_may_read_another_argument_shares_nothing():
    assert shared_input(CrossAttention(None)) == ("a", "c")


def test_a_decoder_layer_is_understood_under_any_mode():
    with torch.device("meta"), torch.inference_mode():
        layer = tiny.build("cohere2").model.layers[0]
        assert norm_form(layer.input_layernorm).centred
        assert shared_input(layer.self_attn) == ("q_proj", "k_proj", "v_proj")
        assert mlp_form(layer.mlp)[:3] == (("gate_proj", "up_proj"), "swiglu", "down_proj")
        assert norm_readers(layer, ["input_layernorm"]) == {"input_layernorm": ("self_attn", "mlp")}

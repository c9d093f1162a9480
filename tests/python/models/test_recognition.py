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
    "over the third axis": lambda m, x: x * (x.square().mean(2, True) + m.eps).rsqrt() * m.weight,
    "another for volumes": lambda m, x: x if x.ndim == 5 else unit(x, m.eps) * m.weight,
    "another for some batch": lambda m, x: x if x.size(0) == 7 else unit(x, m.eps) * m.weight,
    "with no NaNs": lambda m, x: unit(x, m.eps).nan_to_num() * m.weight,
}


@pytest.mark.parametrize("name", NOT_NORMS)
def test_what_is_nearly_a_norm_is_not_one(name):
    assert norm_form(Norm(NOT_NORMS[name])) is None


def test_a_norm_may_ask_for_its_width_and_restore_its_shape():
    assert norm_form(Norm(lambda m, x: unit(x.flatten(0, -2), m.eps).view(x.shape) * m.weight))
    for width in (lambda x: x.shape[-1:], lambda x: [x.size(-1)], lambda x: [x.size(dim=-1)]):
        assert norm_form(Norm(lambda m, x, w=width: functional.rms_norm(x, w(x), m.weight, m.eps)))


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


def hooked(m, x):
    y = swiglu(m, x)
    if y.requires_grad:
        y.register_hook(lambda gradient: None)
    return y


def cleared_late(m, x):
    y = swiglu(m, x).clone()
    y[:, 4096:] = 0
    return y


class ClipGradient(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: gradient.clamp(-1, 1))


def scaled_inside(factor):
    return lambda m, x: m.c(functional.silu(gate := m.a(x)) * m.b(x) * factor(gate))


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
    "a factor for long inputs": scaled_inside(lambda gate: max(1, gate.shape[-2] / 8192)),
    "a factor in inference": scaled_inside(lambda gate: 1 if torch.is_grad_enabled() else 2),
    "a factor in FP16": scaled_inside(lambda gate: 2 if gate.dtype == torch.float16 else 1),
    "a squeezed result": lambda m, x: swiglu(m, x).squeeze(1),
    "no NaNs": lambda m, x: m.c((functional.silu(m.a(x)) * m.b(x)).nan_to_num()),
    "a cut of long inputs": lambda m, x: swiglu(m, x)[:, :4096],
    "a cut from the end": lambda m, x: m.c(functional.silu(m.a(x)) * m.b(x)[..., -4096:, :]),
    "no late tokens": cleared_late,
    "a hook on a tensor": hooked,
    "a clipped gradient": lambda m, x: ClipGradient.apply(swiglu(m, x)),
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

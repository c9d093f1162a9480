"""The per-tensor recipes: infinities, and the state of delayed scaling."""

import copy

import pytest
import torch

from octile import nn
from octile.recipe import CurrentScaling, DelayedScaling
from plain_recipes import error, uneven

BF16 = torch.bfloat16
RECIPES = {"current": CurrentScaling(), "delayed": DelayedScaling()}


def errors_of_a_step(layer, size=1.0, gradient_size=1.0):
    """Of the output and both gradients, against FP32. FP8 itself costs up to about 0.07."""
    device = layer.weight.device
    x = (uneven(150, 160, device) * size).requires_grad_()
    d, weight = uneven(150, 256, device) * gradient_size, layer.weight
    counts = [torch.tensor([150, 0], device=device)] if weight.dim() == 3 else []
    results = [
        (y, *torch.autograd.grad(y, (x, weight), d.to(y.dtype)))
        for y in (layer(x, *counts), x.float() @ weight.float().view(-1, 256, 160)[0].T)
    ]
    return [error(*pair) for pair in zip(*results, strict=True)]


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_loss_scaler_skips_a_step_that_overflows(device, recipe):
    layer = nn.Linear(50, 21, False, device, recipe=RECIPES[recipe])
    before = layer.weight.clone()
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    scaler = torch.amp.GradScaler(device.type, init_scale=2.0**16)
    for is_taken in (False, True):
        with torch.autocast(device.type, torch.float16):
            loss = layer(torch.randn(9, 50, device=device)).float().sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        assert torch.equal(layer.weight, before) != is_taken


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("place", ["input", "weight"])
@pytest.mark.parametrize("counts", [None, [100, 50]], ids=["dense", "experts"])
def test_an_infinity_spoils_its_own_row_and_no_other(device, recipe, place, counts):
    kind, experts = (nn.Linear, ()) if counts is None else (nn.GroupedLinear, (2,))
    layer = kind(*experts, 160, 256, False, device, BF16, recipe=RECIPES[recipe])
    x = uneven(150, 160, device) * 1000
    extra = [] if counts is None else [torch.tensor(counts, device=device)]
    target = x[3] if place == "input" else layer.weight.data[..., 3, :]
    target[..., 4] = 0
    expected = layer(x, *extra).detach()
    (expected if place == "input" else expected.T)[3] = torch.nan
    target[..., 4] = -torch.inf
    torch.testing.assert_close(layer(x, *extra), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("size", "gradient_size"), [(1e4, 1e-9), (1e-5, 1e7)])
@pytest.mark.parametrize("experts", [(), (2,)], ids=["dense", "experts"])
def test_delayed_scales_follow_the_data_from_the_first_step(device, experts, size, gradient_size):
    kind = nn.GroupedLinear if experts else nn.Linear
    layer = kind(*experts, 160, 256, False, device, BF16, recipe=DelayedScaling())
    layer.weight.data *= 1e-3
    assert max(errors_of_a_step(layer, size, gradient_size)) < 0.08


def test_a_step_with_no_gradient_leaves_its_scale_to_the_next(device):
    layer = nn.Linear(160, 256, False, device, BF16, recipe=DelayedScaling())
    errors_of_a_step(layer, gradient_size=0)
    assert max(errors_of_a_step(layer, gradient_size=1e-9)) < 0.08


@pytest.mark.parametrize("is_stored", [False, True])
def test_an_infinity_does_not_freeze_the_delayed_scales(device, is_stored):
    layer = nn.Linear(160, 256, False, device, BF16, recipe=DelayedScaling(margin=1))
    errors_of_a_step(layer)
    if is_stored:
        state = copy.deepcopy(layer.state_dict())
        state["fp8.amax_history"][:, -1] = torch.inf
        layer.load_state_dict(state)
    else:
        x = uneven(150, 160, device)
        x[0, 0] = torch.inf
        y = layer(x)
        y.backward(torch.full_like(y, torch.inf))
    errors_of_a_step(layer, 100, 100)
    assert max(errors_of_a_step(layer, 100, 100)) < 0.08
    assert layer.fp8.amax_history.isfinite().all()


@pytest.mark.parametrize("experts", [(), (2,)], ids=str)
def test_reset_parameters_defines_the_delayed_state(experts):
    kind = nn.GroupedLinear if experts else nn.Linear
    layer = kind(*experts, 32, 32, device="meta", recipe=DelayedScaling()).to_empty(device="cpu")
    for buffer in layer.buffers():
        buffer.fill_(torch.nan)
    layer.reset_parameters()
    assert layer.fp8.multipliers.tolist() == [1] * 3
    assert not layer.fp8.amax_history.any()


def test_a_meta_layer_can_be_assigned_weights_that_have_no_delayed_state():
    layer = nn.Linear(32, 32, device="meta", recipe=DelayedScaling())
    layer.load_state_dict(torch.nn.Linear(32, 32).state_dict(), assign=True)
    assert layer.fp8.multipliers.tolist() == [1] * 3


def test_delayed_state_stays_in_fp32_and_may_be_absent():
    layer = nn.Linear(32, 32, recipe=DelayedScaling())
    layer.fp8.multipliers.fill_(1 + 2**-20)
    assert layer.to(BF16).fp8.multipliers.tolist() == [1 + 2**-20] * 3
    layer.load_state_dict(torch.nn.Linear(32, 32).state_dict())
    assert layer.fp8.multipliers.tolist() == [1] * 3

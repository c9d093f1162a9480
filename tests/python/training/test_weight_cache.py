"""A weight is cast once for each optimiser step, and its cast is never stale."""

import copy
import functools

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import octile
from octile import _fusion, nn
from octile.recipe import BlockScaling, DelayedScaling
from plain_recipes import uneven

BF16 = torch.bfloat16


@pytest.fixture
def layer(device):
    return nn.Linear(160, 256, True, device, BF16)


@pytest.fixture
def x(device):
    return uneven(150, 160, device).requires_grad_()


@pytest.fixture
def weight_casts(monkeypatch):
    casts, run = [], _fusion.run

    def counting(steps, inputs, outputs):
        if "cast_stack" in steps:
            casts.append(steps)
        run(steps, inputs, outputs)

    monkeypatch.setattr(_fusion, "run", counting)
    return casts


def test_microbatches_and_recomputation_share_one_cast(layer, x, weight_casts):
    optimizer = torch.optim.SGD(layer.parameters(), 0.01)
    for step in (1, 2):
        for reentrant in (True, False):
            y = checkpoint(layer, x, use_reentrant=reentrant)
            y.backward(torch.ones_like(y))
        assert len(weight_casts) == step
        optimizer.step()
        optimizer.zero_grad()


def by_hand(layer):
    layer.weight.data -= layer.weight.grad
    layer.zero_grad()


def as_megatron_does(layer):
    master = layer.weight.detach().float()
    master.grad = layer.weight.grad.float()
    torch.optim.SGD([master], 1).step()
    layer.weight.data.copy_(master)


def through_data(layer):
    layer.weight.data.neg_()
    nn.invalidate_weights()


CHANGES = {
    "adamw": lambda layer: octile.optim.AdamW(layer.parameters(), 0.1).step(),
    "fused": lambda layer: torch.optim.Adam(layer.parameters(), 0.1, fused=True).step(),
    "by_hand": by_hand,
    "master": as_megatron_does,
    "in_place": lambda layer: torch.nn.init.normal_(layer.weight),
    "load": lambda layer: layer.load_state_dict({k: -v for k, v in layer.state_dict().items()}),
    "new_data": lambda layer: setattr(layer.weight, "data", -layer.weight.data),
    "new_parameter": lambda layer: setattr(layer, "weight", torch.nn.Parameter(-layer.weight)),
    "through_data": through_data,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_is_cast_again(layer, x, change):
    before = layer(x)
    before.backward(torch.ones_like(before))
    CHANGES[change](layer)
    after = layer(x)
    assert not torch.equal(after, before)
    assert torch.equal(after, copy.deepcopy(layer)(x))


def test_training_can_follow_inference_mode(layer, x):
    with torch.inference_mode():
        served = layer(x)
    y = layer(x)
    y.backward(torch.ones_like(y))
    assert torch.equal(y, served)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("recipe", [BlockScaling(), DelayedScaling()], ids=["block", "delayed"])
def test_recomputation_gives_the_same_bits(device, x, recipe, reentrant):
    layer = nn.Linear(160, 256, True, device, BF16, recipe=recipe)
    twin = copy.deepcopy(layer)
    d = uneven(150, 256, device)
    for _ in range(2):
        layer(x).backward(d)
        checkpoint(twin, x, use_reentrant=reentrant).backward(d)
    assert torch.equal(layer.weight.grad, twin.weight.grad)
    torch.testing.assert_close(layer.state_dict(), twin.state_dict(), rtol=0, atol=0)


def test_recomputation_saves_the_same_tensors_whatever_is_cached(device, x):
    """Only the second call needs the frozen weight's transpose, and it leaves that in the cache."""
    layer = nn.MLP(160, 128, False, device, BF16)
    layer.fc1.requires_grad_(False)
    twin, d = copy.deepcopy(layer), uneven(150, 160, device)
    recomputed = functools.partial(checkpoint, twin, use_reentrant=False)
    for call in (layer, recomputed):
        call(call(x.detach())).backward(d)
    assert torch.equal(layer.fc2.weight.grad, twin.fc2.weight.grad)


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

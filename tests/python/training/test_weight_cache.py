"""A weight's cast is never stale, and is kept only where that is asked for."""

import contextlib
import copy
import functools

import pytest
import torch
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

import octile
from octile import nn
from octile.recipe import BlockScaling, DelayedScaling
from plain_recipes import error, uneven

BF16 = torch.bfloat16


@pytest.fixture
def layer(device):
    return nn.Linear(160, 256, True, device, BF16)


@pytest.fixture
def x(device):
    return uneven(150, 160, device).requires_grad_()


def test_microbatches_and_recomputation_share_one_cast(layer, x, weight_casts):
    for step in (1, 2):
        with nn.reuse_casts():
            for reentrant in (True, False):
                with nn.reuse_casts():
                    y = checkpoint(layer, x, use_reentrant=reentrant)
                y.backward(torch.ones_like(y))
        assert len(weight_casts) == step
    layer(x)
    layer(x)
    assert len(weight_casts) == 4


def test_descent_written_by_hand_learns(device):
    torch_layer, layer = torch.nn.Linear(50, 21, False, device), nn.Linear(50, 21, False, device)
    layer.load_state_dict(torch_layer.state_dict())
    x, losses = torch.randn(9, 50, device=device), []
    for model in (layer, torch_layer):
        for _ in range(4):
            loss = model(x).square().mean()
            model.zero_grad()
            loss.backward()
            model.weight.data -= 0.3 * model.weight.grad
            losses.append(loss.item())
    assert losses[:4] == pytest.approx(losses[4:], rel=0.05)


def as_megatron_does(layer):
    master = layer.weight.detach().float()
    master.grad = layer.weight.grad.float()
    torch.optim.SGD([master], 1).step()
    layer.weight.data.copy_(master)


def announced(layer):
    layer.weight.data.neg_()
    nn.invalidate_weights()


SEEN_CHANGES = {
    "adamw": lambda layer: octile.optim.AdamW(layer.parameters(), 0.1).step(),
    "fused": lambda layer: torch.optim.Adam(layer.parameters(), 0.1, fused=True).step(),
    "master": as_megatron_does,
    "in_place": lambda layer: torch.nn.init.normal_(layer.weight),
    "load": lambda layer: layer.load_state_dict({k: -v for k, v in layer.state_dict().items()}),
    "new_data": lambda layer: setattr(layer.weight, "data", -layer.weight.data),
    "new_parameter": lambda layer: setattr(layer, "weight", torch.nn.Parameter(-layer.weight)),
    "swap": lambda layer: torch.utils.swap_tensors(layer.weight, torch.nn.Parameter(-layer.weight)),
    "announced": announced,
}
# Merging an adapter, a collective and swapping in an average all come to one of these.
HIDDEN_CHANGES = {
    "data": lambda layer: layer.weight.data.neg_(),
    "storage": lambda layer: layer.weight.untyped_storage().fill_(0x3C),
    "dlpack": lambda layer: torch.from_dlpack(layer.weight.detach()).neg_(),
}


def check_change(layer, x, change):
    before = layer(x)
    before.backward(torch.ones_like(before))
    before = before.detach()
    change(layer)
    after = layer(x)
    assert not torch.equal(after, before)
    assert torch.equal(after, copy.deepcopy(layer)(x))


@pytest.mark.parametrize("change", SEEN_CHANGES | HIDDEN_CHANGES)
def test_a_changed_weight_is_cast_again(layer, x, change):
    check_change(layer, x, (SEEN_CHANGES | HIDDEN_CHANGES)[change])


@pytest.mark.parametrize("change", SEEN_CHANGES)
def test_a_write_that_pytorch_sees_ends_the_reuse(layer, x, change):
    with nn.reuse_casts():
        check_change(layer, x, SEEN_CHANGES[change])


def test_another_view_of_the_same_memory_ends_the_reuse(device, x):
    layer = nn.Linear(160, 160, False, device, BF16)
    with nn.reuse_casts():
        check_change(layer, x, lambda _: setattr(layer.weight, "data", layer.weight.data.T))


@pytest.mark.parametrize("block", [contextlib.nullcontext, nn.reuse_casts])
def test_a_layer_follows_a_new_recipe(layer, x, block):
    recipe = BlockScaling(power_of_two=True)
    with block():
        check_change(layer, x, lambda _: setattr(layer.fp8, "recipe", recipe))


def test_no_cast_outlives_its_block(layer, x):
    with contextlib.suppress(KeyError), nn.reuse_casts():
        before = layer(x)
        raise KeyError
    layer.weight.data.neg_()
    with nn.reuse_casts():
        assert not torch.equal(layer(x), before)


@pytest.mark.parametrize("child", ["fc1", "fc2", "fc1.norm", "experts"])
@pytest.mark.parametrize("activation", ["swiglu", "gelu_tanh"])
def test_a_weight_that_a_childs_hook_renews_is_not_stale(device, x, child, activation):
    layer = nn.MLP(160, 128, True, device, BF16, activation=activation, norm="rmsnorm")
    arguments = (x,)
    if child == "experts":
        layer, child = nn.GroupedMLP(4, 160, 128, False, device, BF16, activation=activation), "fc2"
        arguments += torch.tensor([3, 0, 131, 10], device=device), torch.rand(150, device=device)
    twin = copy.deepcopy(layer)
    prune.identity(layer.get_submodule(child), "weight")
    with torch.no_grad():
        layer.get_submodule(child).weight_orig.neg_()
        twin.get_submodule(child).weight.neg_()
    # The twin's fused kernels round less often, which moves some values to the next in FP8.
    assert error(layer(*arguments), twin(*arguments)) < 0.04


def test_training_can_follow_inference_mode(layer, x):
    with nn.reuse_casts():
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
        with nn.reuse_casts():
            call(call(x.detach())).backward(d)
    assert torch.equal(layer.fc2.weight.grad, twin.fc2.weight.grad)

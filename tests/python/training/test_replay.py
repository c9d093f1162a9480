"""A layer's later calls replay the launches of its first, and give what running it would."""

import contextlib
import copy
import functools
import threading

import pytest
import torch
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from octile import nn
from octile._core._launch import tapes
from octile.nn._plan import Plan
from octile.recipe import BlockScaling, RowwiseScaling
from plain_recipes import uneven

BF16 = torch.bfloat16


def mlp(device):
    return nn.MLP(160, 128, True, device, BF16, activation="swiglu", norm="rmsnorm")


def passes(layer, x, d, call=torch.nn.Module.__call__):
    x = x.detach().requires_grad_()
    y = call(layer, x)
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], d)


def assert_as_if_new(layer, x, d):
    actual = passes(layer, x, d)
    tapes.clear()
    torch.testing.assert_close(actual, passes(layer, x, d), rtol=0, atol=0)


@pytest.mark.parametrize("reuses", [False, True])
def test_another_layer_of_the_same_shape_runs_no_plan(device, reuses, monkeypatch):
    first, second = mlp(device), mlp(device)
    x, d = uneven(150, 160, device), uneven(150, 160, device)
    with nn.reuse_casts() if reuses else torch.enable_grad():
        expected = passes(copy.deepcopy(second), x, d)
        tapes.clear()
        passes(first, d, x)
        monkeypatch.delattr(Plan, "forward")
        monkeypatch.delattr(Plan, "backward")
        torch.testing.assert_close(passes(second, x, d), expected, rtol=0, atol=0)


def shifted(x):
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x)


LAYOUTS = {
    "fewer rows": lambda x: x[:131],
    "a wider pitch": lambda x: x.repeat(1, 2)[:, 160:],
    "transposed": lambda x: x.T.contiguous().T,
    "misaligned": shifted,
    "expanded": lambda x: x[:1].expand_as(x),
    "negated": torch._neg_view,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tensors_that_lie_otherwise_get_no_earlier_calls_launches(device, layout):
    layer, change = nn.Linear(160, 160, False, device, BF16), LAYOUTS[layout]
    x, d = uneven(150, 160, device), uneven(150, 160, device)
    passes(layer, x, d)
    assert_as_if_new(layer, change(x), change(d))
    assert_as_if_new(layer, change(d), change(x))
    assert_as_if_new(layer, d, x)


def test_inputs_that_were_one_tensor_may_later_be_two(device):
    layer, d = nn.Linear(160, 160, False, device, BF16), uneven(160, 160, device)
    tapes.clear()
    passes(layer, layer.weight, d)
    assert_as_if_new(layer, uneven(160, 160, device), d)


def selectively(layer, x):
    context = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    return checkpoint(layer, x, use_reentrant=False, context_fn=context)


@pytest.mark.parametrize("reuses", [False, True])
def test_a_layer_with_tied_weights_leaves_others_their_own(device, reuses):
    """Under selective recomputation, all the layers of one shape run as the same ops."""
    apart, tied = (nn.MLP(160, 160, False, device, BF16) for _ in range(2))
    tied.fc2.weight = tied.fc1.weight
    x, d = uneven(21, 160, device), uneven(21, 160, device)
    calls = [(apart, x, d), (tied, x[:9], d[:9]), (apart, x, d)]
    expected = [passes(*call) for call in calls]
    with nn.reuse_casts() if reuses else contextlib.nullcontext():
        actual = [passes(*call, selectively) for call in calls]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_recipe_that_changes_between_the_passes_reaches_no_other_layer(device):
    changed, other = (nn.Linear(160, 160, False, device, BF16) for _ in range(2))
    x, d = uneven(150, 160, device), uneven(150, 160, device)
    tapes.clear()
    y = changed(x.detach().requires_grad_())
    changed.fp8.recipe = BlockScaling(power_of_two=True)
    y.backward(d)
    assert_as_if_new(other, x, d)


def test_a_layer_keeps_its_kind_of_recipe():
    layer = nn.Linear(160, 160, recipe=RowwiseScaling())
    with pytest.raises(TypeError, match="expected a RowwiseScaling"):
        layer.fp8.recipe = BlockScaling()
    assert layer.fp8.recipe == RowwiseScaling()


def test_a_recorder_sees_only_its_own_thread():
    layers = [nn.Linear(160, 160, False, "cpu", BF16), mlp("cpu")]
    x, d = uneven(150, 160, "cpu"), uneven(150, 160, "cpu")
    tapes.clear()
    threads = [threading.Thread(target=passes, args=(layer, x, d)) for layer in layers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    results = [passes(layer, d, x) for layer in layers]
    tapes.clear()
    torch.testing.assert_close(results, [passes(layer, d, x) for layer in layers], rtol=0, atol=0)

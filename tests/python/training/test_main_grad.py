"""A `main_grad` changes in just the backward passes that would change `grad`."""

import copy

import pytest
import torch

from octile import nn
from plain_recipes import error, uneven

BF16 = torch.bfloat16


@pytest.fixture(params=["eager", "compiled"])
def wrap(request, device):
    torch.compiler.reset()
    backend = "inductor" if device.type == "cuda" else "aot_eager"
    if request.param == "eager":
        return lambda layer: layer
    return lambda layer: torch.compile(layer, fullgraph=True, backend=backend)


def mlp_and_gradients(device, kind="dense"):
    """A layer with buffers of ones, its arguments, and the gradients of a twin that has none."""
    x = uneven(150, 160, device).requires_grad_()
    layer, arguments = nn.MLP(160, 128, True, device, BF16, activation="swiglu"), (x,)
    if kind == "experts":
        layer = nn.GroupedMLP(4, 160, 128, False, device, BF16)
        arguments = x, torch.tensor([3, 0, 131, 10], device=device)
    if kind == "routed":
        layer, ids = nn.MoE(3, 160, 128, False, device, BF16), torch.randint(3, (21, 2))
        x = uneven(21, 160, device).requires_grad_()
        arguments = x, ids.to(device), torch.rand(21, 2, device=device)
    twin = copy.deepcopy(layer)
    gradients = torch.autograd.grad(twin(*arguments).sum(), (x, twin.fc2.weight))
    for weight in (layer.fc1.weight, layer.fc2.weight):
        weight.main_grad = torch.ones_like(weight, dtype=torch.float32)
    return layer, arguments, gradients


def is_untouched(weight):
    return weight.grad is None and bool((weight.main_grad == 1).all())


@pytest.mark.parametrize("kind", ["dense", "experts", "routed"])
def test_only_the_gradients_that_are_asked_for_accumulate(device, wrap, kind):
    layer, arguments, (dx, dweight) = mlp_and_gradients(device, kind)
    call, x = wrap(layer), arguments[0]
    assert error(*torch.autograd.grad(call(*arguments).sum(), x), dx) < 2**-8
    call(*arguments).sum().backward(inputs=[x])
    assert is_untouched(layer.fc2.weight)
    call(*arguments).sum().backward(inputs=[layer.fc2.weight])
    assert is_untouched(layer.fc1.weight)
    assert error(layer.fc2.weight.main_grad - 1, dweight) < 2**-8


def test_autograd_grad_returns_a_weights_gradient(device):
    layer, (x,), (_, expected) = mlp_and_gradients(device)
    assert error(*torch.autograd.grad(layer(x).sum(), layer.fc2.weight), expected) < 2**-8
    assert is_untouched(layer.fc1.weight)
    assert is_untouched(layer.fc2.weight)


def test_a_compiled_layer_refuses_to_return_it():
    torch.compiler.reset()
    layer, (x,), _ = mlp_and_gradients("cpu")
    loss = torch.compile(layer, fullgraph=True, backend="aot_eager")(x).sum()
    with pytest.raises(RuntimeError, match="asks a compiled layer"):
        torch.autograd.grad(loss, layer.fc2.weight)
    assert is_untouched(layer.fc2.weight)


@pytest.mark.parametrize("kind", ["linear", "routed"])
def test_a_compiled_layer_follows_a_buffer_that_comes_and_goes(device, kind):
    torch.compiler.reset()
    layer, arguments, _ = mlp_and_gradients(device, kind)
    del layer.fc1.weight.main_grad, layer.fc2.weight.main_grad
    weight = layer.fc1.weight
    if kind == "linear":
        layer, arguments = layer.fc1, (arguments[0][:8].detach(),)
    layer.compile(fullgraph=True, backend="inductor" if device.type == "cuda" else "aot_eager")

    def step():
        layer.zero_grad()
        layer(*arguments).sum().backward()
        return weight.grad

    expected = step()
    step()  # Dynamo skips a guard only once it has passed.
    first, second = (torch.zeros(weight.shape, device=device) for _ in range(2))
    for weight.main_grad in (first, second):
        assert step() is None
    del weight.main_grad
    assert torch.equal(step(), expected)
    assert error(first, expected) < 2**-8
    assert torch.equal(second, first)


def test_a_buffer_that_no_guard_has_seen_is_refused():
    torch.compiler.reset()
    layer, x = nn.Linear(128, 128, False), torch.randn(8, 128)
    options = {"guard_filter_fn": lambda guards: [False] * len(guards)}
    layer.compile(fullgraph=True, backend="aot_eager", options=options)
    layer(x)
    layer.weight.main_grad = torch.zeros(128, 128)
    with pytest.raises(RuntimeError, match="has gained a main_grad"):
        layer(x)


@pytest.mark.parametrize("change", ["replaced", "removed"])
def test_an_eager_layer_follows_a_buffer_between_its_passes(device, change):
    layer, (x,), (_, expected) = mlp_and_gradients(device)
    loss, weight = layer(x).sum(), layer.fc2.weight
    old = weight.main_grad
    weight.main_grad = torch.zeros_like(old) if change == "replaced" else None
    loss.backward()
    assert error(weight.main_grad if change == "replaced" else weight.grad, expected) < 2**-8
    assert (old == 1).all()


def test_a_compiled_layer_refuses_a_buffer_that_changes_between_its_passes(device):
    """The weight is used twice, and lies in one flat buffer with what replaces it."""
    torch.compiler.reset()
    layer, x = nn.Linear(128, 128, False, device), torch.randn(8, 128, device=device)
    layer(layer(x)).sum().backward()
    backend = "inductor" if device.type == "cuda" else "aot_eager"
    call = torch.compile(lambda x: layer(layer(x)).sum(), fullgraph=True, backend=backend)
    flat = torch.zeros(2, 128, 128, device=device)
    for later in (flat[1], None):
        layer.weight.main_grad = flat[0]
        loss = call(x)
        layer.weight.main_grad = later
        with pytest.raises(RuntimeError, match="not the one that its compiled layer saved"):
            loss.backward()
    assert not flat.any()

    layer.weight.main_grad = flat[0]
    loss = call(x)
    layer.weight.main_grad = flat[0]  # A new view of the same memory.
    loss.backward()
    assert error(flat[0], layer.weight.grad) < 2**-8

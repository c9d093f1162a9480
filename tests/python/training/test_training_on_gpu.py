"""What only a GPU can show of training: real sizes, CUDA graphs, and no waits."""

import contextlib
import copy

import pytest
import torch

import octile
from octile import nn
from octile.recipe import BlockScaling, CurrentScaling, DelayedScaling
from plain_recipes import compare, uneven

BF16 = torch.bfloat16
RECIPES = {"block": BlockScaling(), "current": CurrentScaling(), "delayed": DelayedScaling()}


def test_a_large_linear(cuda):
    compare(nn.Linear(1536, 2112, True, cuda, BF16), 5743, cuda)


def test_large_experts(cuda):
    layer = nn.GroupedMLP(8, 1024, 768, False, cuda, BF16)
    compare(layer, 4100, cuda, [0, 1500, 1, 127, 129, 0, 2300, 0], with_probs=True)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_graph_of_a_whole_step_follows_new_counts(cuda, recipe):
    eager = nn.GroupedMLP(4, 160, 128, False, cuda, BF16, recipe=RECIPES[recipe])
    replayed = copy.deepcopy(eager)
    x, d = uneven(150, 160, cuda), uneven(150, 160, cuda)
    counts = torch.tensor([3, 0, 131, 10], device=cuda)

    def step_of(layer):
        layer.fc1.weight.main_grad = torch.zeros_like(layer.fc1.weight, dtype=torch.float32)
        optimizer = octile.optim.AdamW(layer.parameters())

        def step():
            layer(x, counts).backward(d)
            optimizer.step()
            optimizer.zero_grad()

        return step

    steps = step_of(eager), step_of(replayed)
    for step in steps:
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        steps[1]()
    for values in ([150, 0, 0, 0], [0, 0, 0, 0], [20, 30, 40, 50]):
        counts.copy_(torch.tensor(values))
        steps[0]()
        graph.replay()
        with torch.no_grad():
            assert torch.equal(replayed(x, counts), eager(x, counts))
    torch.testing.assert_close(replayed.state_dict(), eager.state_dict(), rtol=0, atol=0)


def test_a_graph_sees_weights_that_change_outside_it(cuda):
    layer, x = nn.Linear(160, 256, True, cuda, BF16), uneven(150, 160, cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), nn.reuse_casts():
        layer(x)
        with torch.cuda.graph(graph):
            y = layer(x)
        layer.weight.normal_()
        graph.replay()
        assert torch.equal(y, layer(x))


@pytest.mark.parametrize("scope", [contextlib.nullcontext, nn.reuse_casts])
@pytest.mark.parametrize("recipe", RECIPES)
def test_one_layer_on_two_streams(cuda, recipe, scope):
    """The first stream is held up, so the second would find a shared cast not yet written."""
    layer = nn.Linear(160, 256, True, cuda, BF16, recipe=RECIPES[recipe])
    x, d = uneven(150, 160, cuda), uneven(150, 256, cuda)
    twin, streams = copy.deepcopy(layer), (torch.cuda.Stream(), torch.cuda.Stream())

    def run(layer, streams):
        calls = []
        torch.cuda.synchronize()
        with scope():
            for stream, cycles in zip(streams, (200_000_000, 1), strict=True):
                with torch.cuda.stream(stream):
                    torch.cuda._sleep(cycles)
                    leaf = x.detach().requires_grad_()
                    calls.append((layer(leaf), leaf))
        results = []
        for y, leaf in calls:
            torch.cuda.synchronize()
            results += [y.detach(), *torch.autograd.grad(y, leaf, d)]
        torch.cuda.synchronize()
        return results

    # Later rounds have no compiling to wait for, and find the last round's casts in freed memory.
    for _ in range(3):
        with torch.no_grad():
            twin.weight.copy_(layer.weight.normal_())
        expected = run(twin, (None, None))
        torch.testing.assert_close(run(layer, streams), expected, rtol=0, atol=0)

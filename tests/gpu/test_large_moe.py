"""Expert layers that are out of the simulator's reach. Rehearsals shrink them."""

import pytest
import torch

import octile
from octile.ops._moe import MOST_CHOICES
from plain_experts import assert_right, layer, plain_moe
from reference import fit

# Experts here, top-k, H, I and experts in all.
MODELS = {
    "qwen3-30b": (128, 8, 2048, 768, 128),
    "qwen3-next": (512, 10, 2048, 512, 512),
    "deepseek-v3 ep32": (8, 8, 7168, 2048, 256),
    "mixtral tp4": (8, 2, 4096, 3584, 8),
    "gpt-oss ep2": (16, 4, 2880, 2880, 32),
}


@pytest.mark.parametrize("model", MODELS)
def test_real_layers(gpu, model):
    experts, top_k, hidden, inner, total = MODELS[model]
    sizes = fit(gpu, experts, 4), top_k, fit(gpu, hidden), fit(gpu, inner, 128)
    x, ids, weights, *stacks = layer(fit(gpu, 5743, 20), gpu, *sizes)
    ids = torch.rand(len(x), total, device=gpu).topk(top_k).indices
    ids[0, 0] = 0
    expected = plain_moe(x, ids, weights, *stacks)
    for tokens in (1, 2, 16, 129, 1024, 5743):
        y = octile.moe(x[:tokens], ids[:tokens], weights[:tokens], *stacks, total_experts=total)
        assert_right(y, expected.at(slice(tokens)))


@pytest.mark.parametrize("tokens", [1, 100])
def test_weights_of_more_than_two_to_the_31_elements(gpu, tokens):
    experts, hidden, inner = fit(gpu, 150, 4), fit(gpu, 7168), fit(gpu, 2048, 128)
    x, ids, weights, gate_up, down = layer(tokens, gpu, experts, 2, hidden, inner)
    assert gpu.type == "cpu" or down.data[:-1].numel() > 2**31
    ids[0] = torch.tensor([experts - 1, 0])
    assert_right(
        octile.moe(x, ids, weights, gate_up, down), plain_moe(x, ids, weights, gate_up, down)
    )


def test_tokens_and_a_workspace_of_more_than_two_to_the_31_elements(gpu):
    """With one choice each, the first chunk alone has that many. A short one follows it."""
    tokens, hidden = fit(gpu, MOST_CHOICES + 1001, 50), fit(gpu, 8320)
    assert gpu.type == "cpu" or MOST_CHOICES * hidden > 2**31
    x, ids, weights, *stacks = layer(tokens, gpu, 4, 1, hidden, 128)
    y = octile.moe(x, ids, weights, *stacks)
    for some in (slice(None, None, 97), slice(-3000, None)):
        assert_right(y[some], plain_moe(x[some], ids[some], weights[some], *stacks))

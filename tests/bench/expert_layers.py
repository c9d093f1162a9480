"""Whole expert layers: BF16 tokens and their routing in, BF16 out."""

import functools
import math
from unittest import mock

import torch

import octile
import shapes
import vllm_layers
from fusions import drop, keeping, normal
from octile.ops import _moe
from plain_experts import draw_routing, plain_moe, stack
from problems import Problem

# The times in experts.csv count only on the GPU that gave them.
RECORDED_DEVICE = "NVIDIA H100 80GB HBM3"
POPULARITY_SPREAD = 0.3
# What an H100 sustains in a microsecond.
FLOPS, BYTES = 1.3e9, 3.1e6


def select(options):
    """The group, the name and the maker of each case. A dry run gets tiny stand-ins."""
    names, recorded = shapes.recorded_layers()
    for layer in options.layers or names:
        model = names.get(layer) or "{0} of {4} top {1} {2}x{3}".format(*layer)
        for tokens in options.tokens or dict.fromkeys(tokens for _, tokens in recorded):
            name, group = f"{model}, {tokens}", f"{tokens} token{'s' * (tokens > 1)}"
            case = (
                (shapes.Layer(4, 2, 256, 128, 8), min(tokens, 40))
                if options.dry_run
                else (layer, tokens)
            )
            times = recorded.get((layer, tokens), {})
            if shapes.matches(options.match, name):
                yield group, name, functools.partial(problem, *case, options.sort, times)


@functools.lru_cache(1)
def weights_of(layer, device):
    experts, _, hidden, inner, _ = layer
    return stack((experts, 2 * inner, hidden), device), stack((experts, hidden, inner), device)


def draw(layer, tokens, seed, device):
    """Tokens and their routing. `ids` has -1 for the experts that are on other GPUs."""
    if device.type == "meta":
        chosen = torch.empty(tokens, layer.top_k, dtype=torch.int32, device=device)
        weights = torch.empty_like(chosen, dtype=torch.float32)
    else:
        torch.manual_seed(seed)
        popularity = (POPULARITY_SPREAD * torch.randn(layer.total_experts, device=device)).exp()
        chosen, weights = draw_routing(tokens, layer.top_k, popularity)
        # A call with no work would time nothing, so the first token's first choice is always here.
        if (first := int(chosen[0, 0])) >= layer.experts:
            here = first % layer.experts
            chosen[0] = chosen[0].where(chosen[0] != here, first)
            chosen[0, 0] = here
    x, ids = normal((tokens, layer.hidden), device), chosen.where(chosen < layer.experts, -1)
    return {"x": x, "ids": ids, "global_ids": chosen, "weights": weights}


def floor(layer, ids):
    """A microsecond to launch, and then the arithmetic or the reading of the chosen experts."""
    here, size = ids[ids >= 0], 3 * layer.hidden * layer.inner
    return 1 + max(2 * size * len(here) / FLOPS, size * len(here.unique()) / BYTES)


def problem(layer, tokens, sort, recorded, device):
    stacks = weights_of(layer, device)

    def arguments(x):
        return x["x"], x["ids"], x["weights"], *stacks

    def call(x):
        most = {"always": 0, "never": math.inf}.get(sort)
        limit = _moe.most_unsorted_tokens if most is None else lambda *layer: most
        with mock.patch.object(_moe, "most_unsorted_tokens", limit):
            return octile.moe(*arguments(x), total_experts=layer.total_experts)

    def rotation(first):
        """Few tokens touch few experts, so they need more routings to outgrow L2 and to average."""
        count = 32 if tokens <= 16 else 8 if tokens <= 1024 else 4
        return [first, *(draw(layer, tokens, seed, device) for seed in range(1, count))]

    def facts(inputs):
        is_alike = device.type == "cuda" and torch.cuda.get_device_name(device) == RECORDED_DEVICE
        mean = sum(floor(layer, x["ids"]) for x in inputs) / len(inputs)
        return {"floor_us": mean, "recorded": recorded if is_alike else {}}

    peers = vllm_layers.peers(layer, *stacks) if device.type == "cuda" else {}
    return Problem(
        draw(layer, tokens, 0, device),
        keeping(call),
        {name: keeping(peer) for name, peer in peers.items()},
        lambda x: plain_moe(*arguments(x)),
        lambda x: x["kept"],
        drop,
        rotation=rotation,
        facts=facts,
    )

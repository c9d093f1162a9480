"""Fused blocks under `torch.compile`, `torch.export` and recomputation."""

import contextlib
import copy
import functools

import pytest
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import octile
import tiny
from fusing import (
    Attention,
    Block,
    assert_close,
    assert_fusion_changes_little,
    assert_same,
    freeze,
    pair,
    step,
)
from octile.nn import _notes
from tiny import TOKENS, distance


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_gives_the_same_bits(reentrant, device):
    model, _ = pair(device=device)
    expected = step(model)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_same(step(model), expected)


@pytest.mark.parametrize("has_getter", [True, False], ids=["torch 2.8", "torch 2.6"])
@pytest.mark.parametrize("part", ["self_attn", "mlp"])
def test_a_checkpoint_may_begin_between_a_norm_and_its_reader(part, has_getter, monkeypatch):
    model, _ = pair()
    expected, layer = step(model), model.model.layers[0]
    if not has_getter:
        monkeypatch.setattr(_notes, "_top_hooks", None)
    setattr(layer, part, checkpoint_wrapper(getattr(layer, part)))
    assert_close(dict(enumerate(step(model).values())), dict(enumerate(expected.values())), 2**-6)


def test_a_checkpoint_may_hold_just_the_projections():
    class Recomputing(Attention):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=False)

    block = Block()
    block.attention = Recomputing()
    assert assert_fusion_changes_little(block) == {"norm", "attention"}


def test_compiled_norms_may_differ_in_their_bias_alone():
    blocks = torch.nn.Sequential(Block(), Block(), Block())
    for index, block in enumerate(blocks):
        block.norm = torch.nn.LayerNorm(128, bias=index == 1)
    torch.compiler.reset()
    assert_fusion_changes_little(blocks, compiled=True)


@torch._dynamo.config.patch(cache_size_limit=1)
def test_each_fused_class_has_its_own_allowance_of_compilations():
    torch.compiler.reset()
    block, x = octile.convert(Block()), torch.randn(8, 128)
    for child in block.children():
        assert distance(torch.compile(child, fullgraph=True, backend="eager")(x), child(x)) < 1e-6


def test_a_norm_made_from_a_fused_ones_class_compiles():
    torch.compiler.reset()
    norm, x = type(octile.convert(Block()).norm)(128, 1e-6), torch.randn(8, 128)
    assert_same(torch.compile(norm, fullgraph=True, backend="eager")(x), norm(x))


def test_a_compiled_block_finds_a_main_grad_that_comes_later():
    torch.compiler.reset()
    model, _ = pair("llama")
    model.model.layers[0].compile(fullgraph=True, backend="aot_eager")
    step(model)
    expected = step(model)
    late = {k: v for k, v in model.named_parameters() if "k_proj" in k or "down_proj" in k}
    for weight in late.values():
        weight.main_grad = torch.zeros(weight.shape)
    found = step(model)
    assert not found.keys() & late.keys()
    assert_close(found | {name: weight.main_grad for name, weight in late.items()}, expected)


def test_compiled_layers_tell_apart_weights_that_take_turns_at_one_address():
    """A sharding engine frees each gathered weight, and the allocator gives the next its place."""
    memory, x = torch.ones(128, 128).numpy(), torch.randn(8, 128)
    layers = [octile.nn.Linear(128, 128, False) for _ in range(2)]
    torch.compiler.reset()
    for layer in layers:
        layer.weight = torch.nn.Parameter(torch.from_numpy(memory))
        layer.compile(fullgraph=True, backend="aot_eager")
    with octile.nn.reuse_casts():
        first = layers[0](x)
        memory *= -1
        assert_same(layers[1](x), -first)


def test_a_graph_that_goes_on_to_write_a_weight_leaves_no_stale_cast():
    """As one does that runs a teacher, and then moves it towards its student."""
    torch.compiler.reset()
    layer, x = octile.nn.Linear(128, 136, False), torch.randn(8, 128)

    # Inductor writes the weight without raising its version again.
    @torch.compile(fullgraph=True, backend="inductor")
    def run_and_negate(x):
        y = layer(x)
        layer.weight.neg_()
        return y

    run = torch.compile(layer, fullgraph=True, backend="aot_eager")
    with torch.no_grad(), octile.nn.reuse_casts():
        before = run_and_negate(x)
        assert_same(run(x), -before)


def test_compiled_layers_share_a_graph_of_three_ops_and_reuse_their_casts(device, weight_casts):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.partitioners import min_cut_rematerialization_partition as partition

    graphs = []

    def keep(graph, _):
        graphs.append([str(x.target) for x in graph.graph.nodes if "octile" in str(x.target)])
        return make_boxed_func(graph)

    torch.compiler.reset()
    model, _ = pair("llama", device, num_hidden_layers=2)
    eager = step(model)
    backend = aot_autograd(fw_compiler=keep, partition_fn=partition)
    for layer in model.model.layers:
        layer.compile(fullgraph=True, backend=backend)
    expected = step(model)
    assert_close(expected, eager)
    assert graphs == [["octile.layer.default"] * 3, ["octile.layer_backward.default"] * 3]

    weight_casts.clear()
    with octile.nn.reuse_casts():
        for _ in range(2):
            assert_same(step(model), expected)
        assert len(weight_casts) == 2 * 7
        with torch.no_grad():
            model.model.layers[1].mlp.up_proj.weight.neg_()
        changed = step(model)
    assert not torch.equal(changed["logits"], expected["logits"])
    assert_same(step(model), changed)


def test_microbatches_of_changing_lengths_give_the_same_bits_with_casts_reused():
    """Two optimiser steps of a compiled block, part of which is frozen."""
    torch.compiler.reset()
    block = octile.convert(Block())
    freeze(block.attention.k)
    twin, batches = copy.deepcopy(block), [torch.randn(rows, 128) for rows in (9, 4, 9)]
    for model, context in ((block, octile.nn.reuse_casts()), (twin, contextlib.nullcontext())):
        model.compile(fullgraph=True, dynamic=True, backend="aot_eager")
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, fused=True)
        with context:
            for _ in range(2):
                optimizer.zero_grad()
                for x in batches:
                    model(x).square().mean().backward()
                optimizer.step()
    assert block.attention.k.weight.grad is None
    assert block.attention.q.weight.grad.any()
    assert_same(block.state_dict(), twin.state_dict())


# Where the `kernels` package is installed, transformers' attention sets a global variable.
@torch._dynamo.config.patch(skip_fwd_side_effects_in_bwd_under_checkpoint=True)
def test_a_checkpointed_layer_compiles_whole(device):
    torch.compiler.reset()
    model, plain = pair("llama", device)
    layer = model.model.layers[0]
    forward = layer.forward
    layer.forward = torch.compile(
        lambda *args, **kwargs: checkpoint(forward, *args, use_reentrant=False, **kwargs),
        fullgraph=True,
        backend="inductor" if device.type == "cuda" else "aot_eager",
    )
    with octile.nn.reuse_casts():
        assert_close(step(model), step(plain))


def test_selective_recomputation_gives_the_gradients_of_plain_pytorch():
    """Its dispatch mode sees the layers as a tracer does, but on real tensors."""
    model, plain = pair()
    context = functools.partial(
        create_selective_checkpoint_contexts, [torch.ops.octile.layer.default]
    )
    model.gradient_checkpointing_enable({"use_reentrant": False, "context_fn": context})
    assert_close(step(model), step(plain))


def test_a_whole_model_compiles_for_any_length_and_exports():
    torch.compiler.reset()
    model, plain = pair("gpt_neox")
    tokens, options = TOKENS.repeat(2, 1), {"use_cache": False, "return_dict": False}
    program = torch.export.export(model, (tokens,), options).module()
    assert distance(program(tokens, **options)[0], tiny.logits(plain, tokens)) < 0.1
    model.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(step(model), step(plain))
    with torch.compiler.set_stance("fail_on_recompile"):
        shorter = model(torch.tensor(TOKENS[:, :5].tolist()), use_cache=False).logits
    assert distance(shorter, tiny.logits(plain, TOKENS[:, :5])) < 0.1


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_follows_the_weights_with_casts_reused(gpu, mode):
    """The second mode warms up, records and replays CUDA graphs, none of which may keep a cast."""
    torch.compiler.reset()
    model, plain = pair("llama", gpu)
    model.model.layers[0].compile(fullgraph=True, mode=mode)
    with octile.nn.reuse_casts():
        for _ in range(4):
            torch.compiler.cudagraph_mark_step_begin()
            assert_close(step(model), step(plain))
            for each in (model, plain):
                each.zero_grad()
                with torch.no_grad():
                    each.model.layers[0].mlp.up_proj.weight.neg_()

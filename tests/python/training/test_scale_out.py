"""Tensor parallelism, and FSDP2 gathering in FP8, on two ranks over gloo."""

import copy
import functools
import io
import itertools
import os
import traceback
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed import checkpoint
from torch.distributed.checkpoint import state_dict as distributed_state
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_module
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

import octile
from octile.recipe import BlockScaling, CurrentScaling, DelayedScaling, RowwiseScaling
from plain_recipes import error, uneven

transformers = pytest.importorskip("transformers")

RANKS, BF16, F32 = 2, torch.bfloat16, torch.float32
# Each rank's share of a layer is whole blocks, so every scale is the same as in one process.
WIDTH, TOKENS = 256, 16
# Sums in another order move a few values across a boundary of the next cast.
ORDER_ERROR = 2**-8
CASES = {}


def case(*variants):
    """Registers a function that both ranks run, once for each variant."""

    def register(function):
        for variant in variants or [None]:
            name = function.__name__ if variant is None else f"{function.__name__}-{variant}"
            CASES[name] = function if variant is None else functools.partial(function, variant)

    return register


@functools.cache
def mesh(data=None, tensor=None):
    sizes = {name: size for name, size in (("data", data), ("tensor", tensor)) if size}
    return dist.init_device_mesh("cpu", (*sizes.values(),), mesh_dim_names=(*sizes,))


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def own(tensor, axis=0):
    return tensor.chunk(RANKS, axis)[dist.get_rank()].clone()


def convert(model, recipe=None):
    return octile.convert(model, recipe, verbose=False)


def new_optimizer(model):
    # A large eps keeps the update in proportion to the gradient, so a wrong sum would show.
    return octile.optim.AdamW(model.parameters(), lr=0.1, eps=100, weight_decay=0)


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def decoder(family, **changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "head_dim": 128, "vocab_size": 8}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 1}
    config = transformers.AutoConfig.for_model(family, **sizes | changes)
    model = transformers.AutoModel.from_config(config)
    for parameter in model.parameters():
        if parameter.dim() == 1:
            torch.nn.init.normal_(parameter, 0.5, 0.2)
    return model


def split_as_torchtitan_does(block, mesh):
    gathered = {"hidden_states": Shard(1)}, {"hidden_states": Replicate()}
    plan = {
        "input_layernorm": SequenceParallel(),
        "self_attn": PrepareModuleInput(
            input_kwarg_layouts=gathered[0], desired_input_kwarg_layouts=gathered[1]
        ),
        **{f"self_attn.{name}_proj": ColwiseParallel() for name in "qkv"},
        "self_attn.o_proj": RowwiseParallel(output_layouts=Shard(1)),
        "post_attention_layernorm": SequenceParallel(),
        "mlp": PrepareModuleInput(input_layouts=Shard(1), desired_input_layouts=Replicate()),
        **{f"mlp.{name}_proj": ColwiseParallel() for name in ("gate", "up")},
        "mlp.down_proj": RowwiseParallel(output_layouts=Shard(1)),
    }
    return parallelize_module(block, mesh, plan)


def block_step(block, x, d, angles):
    """The output, the input's gradient, and what an optimiser's step adds to each parameter."""
    before = {name: whole(p).detach().clone() for name, p in block.named_parameters()}
    y = block(x.requires_grad_(), position_embeddings=angles)
    y.backward(d)
    new_optimizer(block).step()
    return y, x.grad, {name: whole(p) - before[name] for name, p in block.named_parameters()}


@case("converted_last", "compiled", "with_fsdp")
def a_block_in_tensor_and_sequence_parallel_matches_one_rank(variant):
    model = decoder("llama", attention_bias=True, mlp_bias=True)
    block, alone = model.layers[0], convert(copy.deepcopy(model.layers[0]))
    # A parallel style's hooks keep a block from fusing, and fusion changes where it rounds.
    for module in alone.modules():
        module.register_forward_hook(lambda *_: None)
    meshes = mesh(data=1, tensor=RANKS)
    if variant == "converted_last":
        convert(split_as_torchtitan_does(block, meshes["tensor"]))
    else:
        split_as_torchtitan_does(convert(block), meshes["tensor"])
    if variant == "compiled":
        block.compile(backend="aot_eager", fullgraph=True)
    if variant == "with_fsdp":
        assert len(octile.gather_in_fp8(fully_shard(block, mesh=meshes["data"]))) == 7

    x, d = (uneven(TOKENS, WIDTH, "cpu", F32)[None] for _ in range(2))
    angles = model.rotary_emb(x, torch.arange(TOKENS)[None])
    y, dx, changes = block_step(block, own(x, 1), own(d, 1), angles)
    expected_y, expected_dx, expected_changes = block_step(alone, x, d, angles)
    errors = {"output": error(y, own(expected_y, 1)), "input": error(dx, own(expected_dx, 1))}
    errors |= {name: error(changes[name], change) for name, change in expected_changes.items()}
    assert max(errors.values()) < ORDER_ERROR, errors


@case("uneven", "delayed", "replicated")
def linears_in_parallel_stay_close_to_fp32(variant):
    """Here the ranks' scales are their own, so FP8's error is the limit."""
    torch.manual_seed(0)
    inner = 45 if variant == "uneven" else 64
    plain = torch.nn.Sequential(torch.nn.Linear(64, inner), torch.nn.Linear(inner, 64))
    model, ranks = copy.deepcopy(plain), mesh(tensor=RANKS)
    x, d = (uneven(TOKENS, 64, "cpu", F32) for _ in range(2))
    if variant == "replicated":
        distribute_module(model, ranks)
        input = DTensor.from_local(own(x), ranks, [Shard(0)])
    else:
        styles = {"0": ColwiseParallel(use_local_output=False), "1": RowwiseParallel()}
        parallelize_module(model, ranks, styles)
        input = x.clone()
    convert(model, DelayedScaling() if variant == "delayed" else None)
    found, expected = (
        [y := whole(each(x.requires_grad_())), *torch.autograd.grad(y, [x, *each.parameters()], d)]
        for each, x in ((model, input), (plain, x))
    )
    assert all(error(whole(a), b) < 0.12 for a, b in zip(found, expected, strict=True))


@case()
def a_change_to_a_sharded_weight_drops_its_kept_cast():
    layer = parallelize_module(octile.nn.Linear(64, 64, False), mesh(tensor=2), ColwiseParallel())
    x = uneven(TOKENS, 64, "cpu", F32)
    with octile.nn.reuse_casts(), torch.no_grad():
        before = layer(x)
        layer.weight.mul_(2)
        assert_same(layer(x), 2 * before)


@case()
def what_cannot_run_in_parallel_is_refused():
    ranks, x = mesh(tensor=RANKS), torch.ones(TOKENS, 64)
    with pytest.raises(ValueError, match="expected the layer's weight on the same mesh"):
        octile.nn.Linear(64, 64)(DTensor.from_local(x, ranks))
    delayed = octile.nn.Linear(64, 64, recipe=DelayedScaling())
    with pytest.raises(ValueError, match="convert the model after parallelising"):
        parallelize_module(delayed, ranks, ColwiseParallel())(x)
    with pytest.raises(AttributeError, match="convert the model after parallelising"):
        parallelize_module(
            octile.nn.Linear(64, 64, recipe=DelayedScaling()), ranks, RowwiseParallel()
        )
    with pytest.raises(TypeError, match="expected FSDPModule"):
        octile.gather_in_fp8(delayed)
    with pytest.raises(ValueError, match="has no sharded FP8 layer"):
        octile.gather_in_fp8(fully_shard(torch.nn.Linear(64, 64), mesh=ranks))
    with pytest.raises(ValueError, match="weight has the recipe RowwiseScaling"):
        octile.gather_in_fp8(
            fully_shard(octile.nn.Linear(64, 64, recipe=RowwiseScaling()), mesh=ranks)
        )
    (late := fully_shard(octile.nn.Linear(64, 64), mesh=ranks))(x)
    with pytest.raises(ValueError, match="has run already"):
        octile.gather_in_fp8(late)


def train(model, optimizer, call, steps=2):
    """Gives the whole weights, and the bytes that FSDP sent."""
    torch.manual_seed(dist.get_rank())
    with mock.patch.object(
        dist, "all_gather_into_tensor", wraps=dist.all_gather_into_tensor
    ) as spy:
        for _ in range(steps):
            call(model).float().square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    sent = sum(gather.args[1].nbytes for gather in spy.call_args_list)
    return {name: p.full_tensor().detach() for name, p in model.named_parameters()}, sent


def shard(model, children, **options):
    options |= {"mesh": mesh(data=RANKS), "mp_policy": MixedPrecisionPolicy(BF16, F32)}
    for module in (*children, model):
        fully_shard(module, **options)
    return model


def linears(recipe=None, **options):
    """Rank 0's rows end inside a block, and rank 1 has fewer or none."""
    torch.manual_seed(0)
    sizes = (64, 301, 64, 1)
    model = torch.nn.Sequential(
        *(octile.nn.Linear(k, n, recipe=recipe) for k, n in itertools.pairwise(sizes))
    )
    for layer in model:
        layer.weight.data = uneven(*layer.weight.shape, "cpu", F32) / 8
    return shard(model, model[:1], **options)


def call_linears(model):
    return model(uneven(TOKENS, 64, "cpu"))


@case("blocks", "power_of_two", "columns", "experts")
def gathering_in_fp8_halves_the_bytes_and_changes_no_bit(variant):
    def build():
        if variant == "experts":
            experts = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
            model = convert(decoder("qwen3_moe", **experts))
            return shard(model, model.layers)
        if variant == "columns":
            return linears(shard_placement_fn=lambda p: Shard(1) if p.shape[1:] == (64,) else None)
        return linears(BlockScaling(power_of_two=variant == "power_of_two"))

    def call(model):
        if variant == "experts":
            return model(torch.randint(8, (1, TOKENS))).last_hidden_state
        return call_linears(model)

    wide, narrow = build(), build()
    octile.gather_in_fp8(narrow)
    (expected, wide_bytes), (found, narrow_bytes) = (
        train(model, torch.optim.AdamW(model.parameters(), fused=True), call)
        for model in (wide, narrow)
    )
    assert_same(found, expected)
    assert narrow_bytes < 0.52 * wide_bytes


@case()
def a_model_may_be_converted_after_it_is_sharded():
    model = convert(shard(torch.nn.Sequential(torch.nn.Linear(64, 64)), []))
    assert octile.gather_in_fp8(model) == ["0.weight"]


@case()
def parameters_that_are_gathered_in_fp8_can_be_saved():
    octile.gather_in_fp8(model := linears())
    torch.save([*model.parameters()], file := io.BytesIO())
    file.seek(0)
    assert_same(torch.load(file)[0].to_local(), model[0].weight.to_local())


@case()
def one_scale_for_a_tensor_is_found_across_ranks():
    wide, narrow = linears(CurrentScaling()), linears(CurrentScaling())
    octile.gather_in_fp8(narrow)
    x = uneven(TOKENS, 64, "cpu")
    assert error(narrow(x), wide(x)) < ORDER_ERROR


@case()
def a_model_built_empty_resumes_to_the_same_bits():
    def state(model, optimizer):
        weights, moments = distributed_state.get_state_dict(model, optimizer)
        return {"model_state_dict": weights, "optim_state_dict": moments}

    model, resumed = linears(), linears().to_empty(device="meta")
    assert octile.gather_in_fp8(model) == ["0.weight", "1.weight", "2.weight"]
    octile.gather_in_fp8(resumed)
    optimizer = new_optimizer(model)
    train(model, optimizer, call_linears)
    checkpoint.save(state(model, optimizer), checkpoint_id="sharded")
    resumed_optimizer = new_optimizer(resumed.to_empty(device="cpu"))
    saved = state(resumed, resumed_optimizer)
    checkpoint.load(saved, checkpoint_id="sharded")
    distributed_state.set_state_dict(resumed, resumed_optimizer, **saved)
    assert_same(
        train(resumed, resumed_optimizer, call_linears), train(model, optimizer, call_linears)
    )


@case()
def a_block_gathered_in_fp8_matches_one_rank():
    model = decoder("qwen3")
    block = convert(model.layers[0])
    alone = copy.deepcopy(block)
    octile.gather_in_fp8(fully_shard(block, mesh=mesh(data=RANKS)))
    x, d = (uneven(RANKS * TOKENS, WIDTH, "cpu", F32).view(RANKS, TOKENS, -1) for _ in range(2))
    angles = model.rotary_emb(x, torch.arange(TOKENS)[None])
    *_, changes = block_step(block, own(x), own(d), angles)
    (alone(x[:1], position_embeddings=angles)).backward(d[:1] / RANKS)
    *_, expected = block_step(alone, x[1:], d[1:] / RANKS, angles)
    errors = {name: error(changes[name], change) for name, change in expected.items()}
    assert max(errors.values()) < ORDER_ERROR, errors


def run_rank(rank, folder):
    torch.set_num_threads(1)
    store = f"file://{folder}/store"
    dist.init_process_group("gloo", store, timedelta(minutes=2), RANKS, rank)
    os.chdir(folder)
    failures = dict.fromkeys(CASES)
    for name, run in CASES.items():
        try:
            run()
        except (Exception, pytest.fail.Exception):
            failures[name] = traceback.format_exc()
    torch.save(failures, f"{rank}.pt")
    dist.destroy_process_group()


def test_two_ranks(tmp_path, subtests):
    """Starting ranks is slow, so one pair runs every case."""
    torch.multiprocessing.spawn(run_rank, (tmp_path,), RANKS)
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in range(RANKS)]
    for name in CASES:
        with subtests.test(name):
            assert not (failures := [own[name] for own in ranks if own[name]]), failures[0]

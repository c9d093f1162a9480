"""Two ranks over gloo train as one process does on both their batches."""

import copy
import functools

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as collectives
from torch.distributed import checkpoint
from torch.distributed.checkpoint import state_dict as distributed_state
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

import octile
from octile.recipe import DelayedScaling
from plain_recipes import error, uneven

RANKS, STEPS = 2, 2
# With whole blocks of tokens on each rank, every scale is the same as in one process.
TOKENS = 128


def new_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(octile.nn.NormLinear(64, 64), octile.nn.Linear(64, 64))


def train(model, rows, optimizer):
    torch.manual_seed(1)
    for _ in range(STEPS):
        x, d = (uneven(RANKS * TOKENS, 64, "cpu", torch.float32)[rows] for _ in range(2))
        model(x).backward(d / len(x))
        optimizer.step()
        optimizer.zero_grad()


def new_optimizer(model):
    # A large eps keeps the update in proportion to the gradient, so a wrong average would show.
    return octile.optim.AdamW(model.parameters(), lr=0.1, eps=1, weight_decay=0)


def train_with_fsdp1(rows, use_orig_params):
    """Each layer's weight is a new view of a flat parameter at every call."""
    model, options = new_model(), {"device_id": torch.device("cpu")}
    wrap = functools.partial(FullyShardedDataParallel, use_orig_params=use_orig_params, **options)
    wrapped = wrap(torch.nn.Sequential(*map(wrap, model)))
    with octile.nn.reuse_casts():
        train(wrapped, rows, new_optimizer(wrapped))
    with FullyShardedDataParallel.summon_full_params(wrapped):
        return {name: weight.detach().clone() for name, weight in model.named_parameters()}


def delayed_scales_error(rank):
    """Rank 1's inputs are a thousand times rank 0's."""
    layer = octile.nn.Linear(64, 64, False, recipe=DelayedScaling())
    model = DistributedDataParallel(torch.nn.Sequential(layer))
    for _ in range(2):
        x = uneven(TOKENS, 64, "cpu", torch.float32) * 1000**rank
        y = model(x)
        y.sum().backward()
    return error(y, x @ layer.weight.T)


def collective_errors(rank):
    """Of a layer whose weight a broadcast has changed, and of an optimiser's next step."""
    layer = octile.nn.Linear(64, 64, False, dtype=torch.bfloat16)
    x, optimizer = uneven(TOKENS, 64, "cpu"), octile.optim.AdamW(layer.parameters(), lr=1e-5)
    layer.weight.data *= 1 + rank
    layer(x).sum().backward()
    optimizer.step()
    layer(x)
    dist.broadcast(layer.weight.data, 0)
    received = layer.weight.detach().clone()
    output_error = error(layer(x), x @ received.T)
    optimizer.step()
    return output_error, error(layer.weight, received)


def main_grad_refusals():
    messages = []
    compiled = functools.partial(torch.compile, backend="aot_eager")
    for wrap in (lambda model: model, Recomputed, compiled):
        model = new_model()
        model[1].weight.main_grad = torch.zeros(64, 64)
        try:
            DistributedDataParallel(wrap(model))(torch.ones(TOKENS, 64, requires_grad=True))
        except ValueError as refusal:
            messages.append(str(refusal))
    return messages


class Recomputed(torch.nn.Sequential):
    def forward(self, x):
        return torch.utils.checkpoint.checkpoint(self[0], x, use_reentrant=True)


def pending_collective_results():
    """An input and an output gradient that a functional collective has yet to deliver."""
    model, x = new_model(), uneven(TOKENS, 64, "cpu", torch.float32)
    results = []
    for settle in (lambda tensor: tensor, lambda tensor: tensor.wait()):
        pending = [settle(collectives.all_reduce(x, "sum", dist.group.WORLD)) for _ in range(4)]
        y = model(pending[0])
        gradients = torch.autograd.grad(y, list(model.parameters()), pending[1])
        results.append([y, model[1](pending[2]), octile.quantize(pending[3]).scale, *gradients])
    return results


def run_rank(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    rows = slice(rank * TOKENS, (rank + 1) * TOKENS)
    replicated, sharded = new_model(), new_model()
    train(DistributedDataParallel(replicated), rows, new_optimizer(replicated))

    mesh = dist.init_device_mesh("cpu", (RANKS,))
    for module in (*sharded, sharded):
        fully_shard(module, mesh=mesh)
    optimizer = new_optimizer(sharded)
    train(sharded, rows, optimizer)
    assert all(layer.fp8.is_sharded for layer in sharded)
    options = distributed_state.StateDictOptions(full_state_dict=True)
    gathered = distributed_state.get_model_state_dict(sharded, options=options)
    results = {"ddp": replicated.state_dict(), "fsdp": copy.deepcopy(gathered)}

    def state():
        weights, moments = distributed_state.get_state_dict(sharded, optimizer)
        return {"model_state_dict": weights, "optim_state_dict": moments}

    checkpoint.save(state(), checkpoint_id=folder / "sharded")
    for name in ("went_on", "resumed"):
        train(sharded, rows, optimizer)
        results[name] = [weight.full_tensor().detach() for weight in sharded.parameters()]
        saved = state()
        checkpoint.load(saved, checkpoint_id=folder / "sharded")
        distributed_state.set_state_dict(sharded, optimizer, **saved)
    results["fsdp1"], results["fsdp1 originals"] = (
        train_with_fsdp1(rows, x) for x in (False, True)
    )
    results["delayed"] = delayed_scales_error(rank)
    results["broadcast"] = collective_errors(rank)
    results["main_grad"] = main_grad_refusals()
    results["pending"] = pending_collective_results()
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The weights of one process, and then of each rank."""
    folder = tmp_path_factory.mktemp("ranks")
    alone = new_model()
    train(alone, slice(None), new_optimizer(alone))
    torch.multiprocessing.spawn(run_rank, (folder,), RANKS)
    return alone.state_dict(), [torch.load(folder / f"{rank}.pt") for rank in range(RANKS)]


@pytest.mark.parametrize("engine", ["ddp", "fsdp", "fsdp1", "fsdp1 originals"])
def test_two_ranks_match_one(trained, engine):
    alone, ranks = trained
    torch.testing.assert_close(ranks[0][engine], ranks[1][engine], rtol=0, atol=0)
    for name, start in new_model().state_dict().items():
        assert error(ranks[0][engine][name] - start, alone[name] - start) < 2**-8, name


def test_sharded_training_resumes_to_the_same_bits(trained):
    for results in trained[1]:
        torch.testing.assert_close(results["resumed"], results["went_on"], rtol=0, atol=0)


def test_each_rank_keeps_its_own_delayed_scales(trained):
    assert all(results["delayed"] < 0.06 for results in trained[1])


def test_a_broadcast_into_a_weight_is_used_and_kept(trained):
    for output_error, weight_error in (results["broadcast"] for results in trained[1]):
        assert output_error < 0.06
        assert weight_error < 0.001


def test_ddp_refuses_a_main_grad(trained):
    messages = trained[1][0]["main_grad"]
    assert ["main_grad, which DistributedDataParallel" in text for text in messages] == [True] * 3


def test_inputs_may_be_pending_collectives(trained):
    torch.testing.assert_close(*trained[1][0]["pending"], rtol=0, atol=0)

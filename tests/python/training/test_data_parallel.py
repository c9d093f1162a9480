"""Two ranks over gloo train as one process does on both their batches."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch.distributed import checkpoint
from torch.distributed.checkpoint import state_dict as distributed_state
from torch.distributed.fsdp import fully_shard

import octile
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


def run_rank(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    rows = slice(rank * TOKENS, (rank + 1) * TOKENS)
    replicated, sharded = new_model(), new_model()
    train(torch.nn.parallel.DistributedDataParallel(replicated), rows, new_optimizer(replicated))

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


@pytest.mark.parametrize("engine", ["ddp", "fsdp"])
def test_two_ranks_match_one(trained, engine):
    alone, ranks = trained
    torch.testing.assert_close(ranks[0][engine], ranks[1][engine], rtol=0, atol=0)
    for name, start in new_model().state_dict().items():
        assert error(ranks[0][engine][name] - start, alone[name] - start) < 2**-8, name


def test_sharded_training_resumes_to_the_same_bits(trained):
    for results in trained[1]:
        torch.testing.assert_close(results["resumed"], results["went_on"], rtol=0, atol=0)

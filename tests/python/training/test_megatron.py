"""The real megatron-core on Octile's layers: on a GPU, and in parallel layouts over gloo."""

import pytest
import torch
import torch.distributed as dist

import octile
from octile.recipe import BlockScaling, DelayedScaling
from plain_recipes import error, uneven

pytest.importorskip("megatron.core")

from megatron.core import dist_checkpointing, parallel_state, tensor_parallel
from megatron.core.transformer import TransformerConfig

import megatron_gpt as gpt

RANKS = 2
LAYOUTS = {
    "data": {},
    "distributed_optimizer": {},
    "expert": {"expert_parallel": 2, "moe_token_dispatcher_type": "alltoall"},
    "expert_tensor": {"expert_tensor_parallel_size": 2},
    "tensor": {"tensor_parallel": 2, "num_moe_experts": None, "moe_aux_loss_coeff": 0},
    "experts_with_bias": {"expert_parallel": 2, "add_bias_linear": True},
}


def test_a_gpt_with_experts_follows_its_bf16_run(cuda):
    bf16, fp8 = map(gpt.smoothed, gpt.compare(cuda).values())
    assert fp8[-1] < 0.6 * fp8[0]
    assert fp8 == pytest.approx(bf16, rel=0.02)


def sequence_parallel_errors():
    """Megatron's own norms refuse this layout without apex, so the linears run alone."""
    parallel_state.destroy_model_parallel()
    parallel_state.initialize_model_parallel(RANKS)
    options = {"tensor_model_parallel_size": RANKS, "sequence_parallel": True}
    options |= {"use_cpu_initialization": True, "params_dtype": torch.bfloat16}
    config = TransformerConfig(num_layers=1, hidden_size=128, num_attention_heads=2, **options)
    common = {"config": config, "init_method": config.init_method, "bias": False}
    results = []
    for source in (octile.megatron, tensor_parallel):
        torch.manual_seed(0)
        column = source.ColumnParallelLinear(128, 256, **common)
        row = source.RowParallelLinear(
            256, 128, input_is_parallel=True, skip_bias_add=True, **common
        )
        torch.manual_seed(dist.get_rank())
        x = uneven(16, 128, "cpu")[:, None].requires_grad_()
        y = row(column(x)[0])[0]
        results.append([y, *torch.autograd.grad(y, [x, column.weight, row.weight], x.detach())])
    return [error(*pair) for pair in zip(*results, strict=True)]


def checkpoint_error(folder):
    """Saves Megatron's own experts whole, and loads them into shards of Octile's."""

    def sharded(model):
        group = parallel_state.get_data_parallel_group(with_context_parallel=True)
        return model.sharded_state_dict(metadata={"dp_cp_group": group})

    model = gpt.build(gpt.CPU_SIZES, None)
    dist_checkpointing.save(sharded(model), folder)
    whole = model.decoder.layers[0].mlp.experts.local_experts
    first = torch.stack([expert.linear_fc1.weight for expert in whole])
    second = torch.stack([expert.linear_fc2.weight for expert in whole])
    rank = dist.get_rank()
    gates_and_ups = [half.chunk(RANKS, dim=1)[rank] for half in first.chunk(2, dim=1)]
    shards = {
        "expert": (first.chunk(RANKS)[rank], second.chunk(RANKS)[rank]),
        "expert_tensor": (torch.cat(gates_and_ups, dim=1), second.chunk(RANKS, dim=2)[rank]),
    }
    errors = []
    for layout, expected in shards.items():
        model = gpt.build(gpt.CPU_SIZES, BlockScaling(), **LAYOUTS[layout])
        weights = [
            torch.nn.init.zeros_(w) for w in model.decoder.layers[0].mlp.experts.parameters()
        ]
        model.load_state_dict(dist_checkpointing.load(sharded(model), folder))
        errors += [error(*pair) for pair in zip(weights, expected, strict=True)]

    model = gpt.build(gpt.CPU_SIZES, DelayedScaling(), **LAYOUTS["expert"])
    multipliers = model.decoder.layers[0].mlp.experts.fp8_1.multipliers
    expected = multipliers.add_(rank).clone()
    dist_checkpointing.save(sharded(model), folder / "delayed")
    multipliers.zero_()
    model.load_state_dict(dist_checkpointing.load(sharded(model), folder / "delayed"))
    return max(*errors, error(multipliers, expected))


def run_rank(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    with gpt.cpu_as_gpu(), torch.compiler.set_stance("force_eager"):
        results = {
            name: [
                gpt.train(
                    gpt.build(gpt.CPU_SIZES, recipe, **layout),
                    gpt.CPU_SIZES,
                    name == "distributed_optimizer",
                )
                for recipe in (BlockScaling(), None)
            ]
            for name, layout in LAYOUTS.items()
        }
        results["sequence"] = sequence_parallel_errors()
        results["checkpoint"] = checkpoint_error(folder / "checkpoint")
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("megatron")
    (folder / "checkpoint/delayed").mkdir(parents=True)
    torch.multiprocessing.spawn(run_rank, (folder,), RANKS)
    return [torch.load(folder / f"{rank}.pt") for rank in range(RANKS)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_ranks_follow_bf16(ranks, layout):
    for (losses, norms), (bf16_losses, bf16_norms) in (results[layout] for results in ranks):
        assert losses != bf16_losses
        assert losses == pytest.approx(bf16_losses, rel=0.002)
        assert norms == pytest.approx(bf16_norms, rel=0.02)


def test_sequence_parallel_linears(ranks):
    assert all(0 < value < 0.08 for results in ranks for value in results["sequence"])


def test_distributed_checkpoints_reshard(ranks):
    assert [results["checkpoint"] for results in ranks] == [0, 0]

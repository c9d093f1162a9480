"""The real megatron-core on Octile's layers: on a GPU, and in parallel layouts over gloo."""

import pytest
import torch
import torch.distributed as dist

import octile
from octile.recipe import BlockScaling, DelayedScaling
from plain_recipes import error, uneven

pytest.importorskip("megatron.core")

from megatron.core import dist_checkpointing, parallel_state, tensor_parallel
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.optimizer import OptimizerConfig, emerging_optimizers, get_megatron_optimizer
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


@pytest.fixture
def one_rank():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    with gpt.cpu_as_gpu(), torch.compiler.set_stance("force_eager"):
        yield
    parallel_state.destroy_model_parallel()
    dist.destroy_process_group()


def wrapped_gpt(**options):
    model = gpt.build(gpt.CPU_SIZES, BlockScaling(), **options)
    return DistributedDataParallel(model.config, DistributedDataParallelConfig(), model)


def loss_of(model):
    positions = torch.arange(gpt.CPU_SIZES["context"])
    future = (positions > positions[:, None])[None, None]
    return model(positions[None], positions[None], future, labels=positions[None]).mean()


@pytest.mark.usefixtures("one_rank")
def test_a_step_casts_each_weight_once(weight_casts):
    model = wrapped_gpt()
    optimizer = get_megatron_optimizer(OptimizerConfig(lr=1e-2, bf16=True), [model])
    for _ in range(2):
        model.zero_grad_buffer()
        weight_casts.clear()
        for _ in range(3):
            loss_of(model).backward()
        assert len(weight_casts) == 4
        optimizer.step()
    with torch.no_grad():
        expected = loss_of(model)
    assert loss_of(model) == expected


@pytest.mark.usefixtures("one_rank")
def test_a_write_between_steps_is_seen():
    model = wrapped_gpt()
    model.zero_grad_buffer()
    before = loss_of(model)
    before.backward()
    model.module.decoder.layers[0].mlp.experts.weight2.data.mul_(50)
    with torch.no_grad():
        evaluated = loss_of(model)
    model.zero_grad_buffer()
    assert loss_of(model) == evaluated != before


@pytest.mark.usefixtures("one_rank")
def test_muons_rule_takes_an_experts_weight_or_raises():
    def first_weight(**options):
        return next(wrapped_gpt(**options).module.decoder.layers[0].mlp.experts.parameters())

    assert not emerging_optimizers._is_muon_excluded(first_weight(grouped_experts=False))
    with pytest.raises(ValueError, match="grouped_experts=False"):
        emerging_optimizers._is_muon_excluded(first_weight())


@pytest.mark.skipif(
    not emerging_optimizers.HAVE_EMERGING_OPTIMIZERS, reason="needs emerging-optimizers"
)
@pytest.mark.usefixtures("one_rank")
def test_muon_gets_each_experts_matrices_or_an_error():

    def build_optimizer(model, name):
        return get_megatron_optimizer(OptimizerConfig(optimizer=name, lr=1e-3, bf16=True), [model])

    with pytest.raises(ValueError, match="grouped_experts=False"):
        build_optimizer(wrapped_gpt(), "muon")
    build_optimizer(model := wrapped_gpt(), "soap")
    with pytest.raises(ValueError, match="grouped_experts=False"):
        loss_of(model)

    model = wrapped_gpt(grouped_experts=False)
    parts = build_optimizer(model, "muon").chained_optimizers
    (muon,) = (part.optimizer for part in parts if "Muon" in type(part.optimizer).__name__)
    taken = {id(master) for group in muon.param_groups for master in group["params"]}
    experts = model.module.decoder.layers[0].mlp.experts
    assert isinstance(experts.local_experts[0].linear_fc1, octile.megatron.ColumnParallelLinear)
    assert all(id(weight.main_param) in taken for weight in experts.parameters())
    loss_of(model).backward()

"""Trains a small GPT with experts through megatron-core's own model, DDP and optimiser.

Run as a program, it trains in BF16 and in FP8 on one GPU, and compares the losses.
"""

import argparse
import contextlib
import json
import statistics
import sysconfig
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.tensor_parallel import random as parallel_random
from megatron.core.transformer import TransformerConfig

import octile

CHOICES = 2
FACTORIES = ("tensor", "zeros", "ones", "empty", "arange")
GPU_SIZES = {"width": 256, "depth": 2, "context": 128, "batch": 32, "steps": 200}
CPU_SIZES = {"width": 128, "depth": 1, "context": 16, "batch": 2, "steps": 3}


@contextlib.contextmanager
def cpu_as_gpu():
    """Megatron asks CUDA for its device and its random state, even where it needs neither."""

    def on_cpu(make):
        return lambda *arguments, **options: make(
            *arguments, **(options | {"device": "cpu"} if "device" in options else options)
        )

    def type_name(tensor, dtype=None, original=torch.Tensor.type):
        return original(tensor, dtype) if dtype else original(tensor).replace(".", ".cuda.")

    def to_host(tensor, as_numpy=False, record_stream=False):
        return tensor.numpy() if as_numpy and torch.is_tensor(tensor) else tensor

    patches = {
        "torch.cuda.current_device": lambda: "cpu",
        "torch.cuda.Stream": mock.MagicMock(),
        "torch.cuda.stream": lambda stream: contextlib.nullcontext(),
        "torch.cuda.current_stream": mock.MagicMock(),
        "torch.cuda.synchronize": lambda: None,
        "torch.Tensor.cuda": lambda tensor, *_, **__: tensor,
        "torch.Tensor.type": type_name,
        "megatron.core.transformer.moe.token_dispatcher.maybe_move_tensor_to_cpu": to_host,
        **{f"torch.{name}": on_cpu(getattr(torch, name)) for name in FACTORIES},
    }
    with contextlib.ExitStack() as stack:
        for target, replacement in patches.items():
            stack.enter_context(mock.patch(target, replacement))
        tracker = type(parallel_random.get_cuda_rng_tracker())
        stack.enter_context(
            mock.patch.object(tracker, "fork", return_value=contextlib.nullcontext())
        )
        yield


def build(sizes, recipe, tensor_parallel=1, expert_parallel=1, grouped_experts=True, **options):
    """None for a recipe gives Megatron's own BF16 layers, with the same first weights."""
    parallel_state.destroy_model_parallel()
    parallel_state.initialize_model_parallel(
        tensor_parallel,
        expert_model_parallel_size=expert_parallel,
        expert_tensor_parallel_size=options.get("expert_tensor_parallel_size"),
    )
    on_gpu = dist.get_backend() == "nccl"
    if on_gpu:
        parallel_random.model_parallel_cuda_manual_seed(0)
    torch.manual_seed(0)
    settings = {
        "num_layers": sizes["depth"],
        "hidden_size": sizes["width"],
        "ffn_hidden_size": 2 * sizes["width"],
        "num_attention_heads": sizes["width"] // 64,
        "num_moe_experts": 4,
        "moe_router_topk": CHOICES,
        "moe_router_dtype": "fp32",
        "moe_aux_loss_coeff": 0.01,
        "gated_linear_unit": True,
        "activation_func": torch.nn.functional.silu,
        "add_bias_linear": False,
        "hidden_dropout": 0,
        "attention_dropout": 0,
        "bf16": True,
        "params_dtype": torch.bfloat16,
        "use_cpu_initialization": not on_gpu,
        "transformer_impl": "local",
        "tensor_model_parallel_size": tensor_parallel,
        "expert_model_parallel_size": expert_parallel,
    }
    config = TransformerConfig(**settings | options)
    spec = get_gpt_layer_local_spec(num_experts=config.num_moe_experts, moe_grouped_gemm=False)
    if recipe is not None:
        spec = octile.megatron.convert_spec(spec, recipe, grouped_experts=grouped_experts)
    model = GPTModel(config, spec, vocab_size=256, max_sequence_length=sizes["context"])
    return model.to("cuda" if on_gpu else "cpu", torch.bfloat16)


def batches(sizes, device):
    """The source of Python's standard library, as bytes. Each rank takes its share of a batch."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = bytearray(b"".join(file.read_bytes() for file in sources))
    text = torch.frombuffer(text, dtype=torch.uint8)
    generator = torch.Generator().manual_seed(0)
    shape = sizes["steps"], sizes["batch"], 1
    starts = torch.randint(len(text) - sizes["context"], shape, generator=generator)
    shares = starts.chunk(parallel_state.get_data_parallel_world_size(), dim=1)
    own = shares[parallel_state.get_data_parallel_rank()]
    return text[own + torch.arange(sizes["context"] + 1)].to(device, torch.int64)


def train(model, sizes, distributed_optimizer=False):
    """Gives the loss and the gradient's norm at each step."""
    device = next(model.parameters()).device
    ddp_config = DistributedDataParallelConfig(
        grad_reduce_in_fp32=True,
        use_distributed_optimizer=distributed_optimizer,
        overlap_grad_reduce=distributed_optimizer,
    )
    wrapped = DistributedDataParallel(model.config, ddp_config, model)
    optimizer_config = OptimizerConfig(
        lr=1e-3,
        adam_beta2=0.95,
        bf16=True,
        clip_grad=1.0,
        use_distributed_optimizer=distributed_optimizer,
    )
    optimizer = get_megatron_optimizer(optimizer_config, [wrapped])
    if device.type == "cuda":
        tokens = sizes["batch"] * sizes["context"]
        octile.nn.precompile(model, tokens, expert_tokens=CHOICES * tokens, progress=False)
    positions = torch.arange(sizes["context"], device=device)
    future = (positions > positions[:, None])[None, None]

    losses, norms = [], []
    for step, text in enumerate(batches(sizes, device)):
        progress = (step + 1) / sizes["steps"]
        for group in optimizer.param_groups:
            group["lr"] = optimizer_config.lr * min(10 * progress, 1.1 - progress)
        wrapped.zero_grad_buffer()
        optimizer.zero_grad()
        tokens, labels = text[:, :-1].contiguous(), text[:, 1:].contiguous()
        loss = wrapped(tokens, positions.expand_as(tokens), future, labels=labels).mean()
        loss.backward()
        finalize_model_grads([wrapped])
        _, norm, _ = optimizer.step()
        total = loss.detach().clone()
        dist.all_reduce(total)
        losses.append(float(total) / dist.get_world_size())
        norms.append(float(norm))
    return losses, norms


def compare(device, out=None):
    """Trains in both precisions, and gives the mean loss of the last tenth of each run."""
    on_gpu = device.type == "cuda"
    sizes = GPU_SIZES if on_gpu else CPU_SIZES
    dist.init_process_group(
        "nccl" if on_gpu else "gloo", store=dist.HashStore(), rank=0, world_size=1
    )
    # Megatron's small fused functions would take longer to compile than the runs take.
    with (
        torch.compiler.set_stance("force_eager"),
        contextlib.nullcontext() if on_gpu else cpu_as_gpu(),
    ):
        recipes = {"bf16": None, "fp8": octile.recipe.BlockScaling()}
        losses = {name: train(build(sizes, recipe), sizes)[0] for name, recipe in recipes.items()}
    parallel_state.destroy_model_parallel()
    dist.destroy_process_group()
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
        (out / "megatron.json").write_text(json.dumps({"version": 1, **sizes, "losses": losses}))
    return losses


def smoothed(losses):
    """The mean of each tenth of a run."""
    span = max(len(losses) // 10, 1)
    return [statistics.fmean(losses[start : start + span]) for start in range(0, len(losses), span)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="the folder for megatron.json")
    parser.add_argument("--device", type=torch.device, default="cuda")
    arguments = parser.parse_args()
    for name, values in compare(arguments.device, arguments.out).items():
        print(f"{name:5}", *(f"{loss:.4f}" for loss in smoothed(values)))

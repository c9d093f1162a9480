"""Builds and loads vLLM's own models on a CPU, with no engine and none of its compiled kernels.

Importing this changes PyTorch for good, as vLLM does, so only `vllm_checks.py` may.
"""

# ruff: noqa: E402
import gc
import os
import tempfile

from bench.vllm_layers import DEFAULTS, OFFLINE

os.environ.update(DEFAULTS | OFFLINE, VLLM_TARGET_DEVICE="cpu")

import torch
import vllm
from torch._inductor import pattern_matcher
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map
from vllm.platforms import PlatformEnum
from vllm.platforms.cpu import CpuPlatform

# That would turn off the compiler that a GPU gets, and demand vLLM's build for CPUs.
CpuPlatform.check_and_update_config = classmethod(lambda platform, config: None)

from vllm import distributed
from vllm.compilation.passes import pass_manager
from vllm.compilation.passes.inductor_pass import CallableInductorPass
from vllm.config import ModelConfig, ParallelConfig, VllmConfig, set_current_vllm_config
from vllm.model_executor.kernels.linear import Fp8BlockLinearKernel, register_linear_kernel
from vllm.model_executor.model_loader import get_model
from vllm.model_executor.models.qwen3_moe import Qwen3MoeForCausalLM

import tiny
from reference import BLOCKS, spread

# vLLM would otherwise inspect the class in a process of its own.
vllm.ModelRegistry.register_model("Qwen3MoeForCausalLM", Qwen3MoeForCausalLM)

# These passes look for kernels that only a GPU has.
for name in ("RMSNormQuantFusionPass", "ActivationQuantFusionPass", "FixFunctionalizationPass"):
    setattr(pass_manager, name, lambda config: CallableInductorPass(lambda graph: None, "none"))


def split_module(*arguments, stock=torch.fx.passes.split_module.split_module, **options):
    options.pop("tuple_return", None)  # vLLM is made for a later PyTorch, which has that.
    return stock(*arguments, **options)


torch.fx.passes.split_module.split_module = split_module


class StockKernel(Fp8BlockLinearKernel):
    """Stands for the kernel that vLLM would choose on a GPU."""

    apply_input_quant = False

    @classmethod
    def is_supported(cls, compute_capability=None):
        return True, None

    def input_quant_key(self):
        return self.config.activation_quant_key

    def apply_block_scaled_mm(self, A, B, As, Bs):
        return tiny.rounded(A.float()) @ (B.float() * spread(Bs, BLOCKS, B.shape)).T


register_linear_kernel(StockKernel, PlatformEnum.CPU, "fp8_block")


def configure(folder, compiles=True, **parallel):
    model = ModelConfig(str(folder), skip_tokenizer_init=True, enforce_eager=not compiles)
    config = VllmConfig(model_config=model, parallel_config=ParallelConfig(**parallel))
    config.compilation_config.compile_sizes = []  # On a GPU, that is set with its graphs' sizes.
    return config


def on_ranks(check, folder, ranks=1, expert_parallel=False, compiles=False):
    """Runs `check(config)` in new processes, since vLLM keeps its groups in globals."""
    with tempfile.TemporaryDirectory() as scratch:

        def run(rank):
            parallel = {"tensor_parallel_size": ranks, "enable_expert_parallel": expert_parallel}
            config = configure(folder, compiles, **parallel)
            with set_current_vllm_config(config), torch.inference_mode():
                meeting = f"file://{scratch}/meeting"
                distributed.init_distributed_environment(ranks, rank, meeting, rank, "gloo")
                distributed.initialize_model_parallel(ranks)
                check(config)

        gc.freeze()  # vLLM's loader collects garbage, which takes a second among so many modules.
        torch.multiprocessing.start_processes(run, nprocs=ranks, start_method="fork")


def load(config):
    """The decoder's layers, read from the checkpoint by vLLM's own loader."""
    return get_model(vllm_config=config).model.layers


def traced(function, *inputs):
    """Its graph as Inductor's last passes see it, which no code is generated for."""
    with FakeTensorMode() as mode:
        return pattern_matcher.fwd_only(function, tree_map(mode.from_tensor, inputs)).graph

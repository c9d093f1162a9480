"""Calls vLLM's two expert layers for block-scaled FP8, as its own model runner would.

With experts on other GPUs, they get the router's ids and a map to the local experts.
"""

import functools
import importlib.util
import os

import torch

# By default vLLM reports its use and probes outside hosts, and FlashInfer downloads kernels.
OFFLINE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HAS_FLASHINFER_CUBIN": "1",
    "FLASHINFER_NO_DOWNLOAD": "1",
}
DEFAULTS = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_DEEP_GEMM_WARMUP": "skip",
    "VLLM_DISABLE_COMPILE_CACHE": "1",
    "VLLM_LOGGING_LEVEL": "ERROR",
    # With powers of two for scales, it would compute another function than the one that is checked.
    "VLLM_USE_DEEP_GEMM_E8M0": "0",
}


def is_installed():
    return importlib.util.find_spec("vllm") is not None


def load():
    """Its package of expert layers, with the modules that are used here."""
    os.environ.update(DEFAULTS | os.environ | OFFLINE)
    package = "vllm.model_executor.layers.fused_moe"
    importlib.import_module(f"{package}.experts.deep_gemm_moe")
    return importlib.import_module(package)


def quantisation(gate_up, down):
    return load().config.fp8_w8a8_moe_quant_config(
        gate_up.scale, down.scale, block_shape=[128, 128]
    )


def expert_map(layer, device):
    numbers = torch.arange(layer.total_experts, dtype=torch.int32, device=device)
    return numbers.where(numbers < layer.experts, -1) if len(numbers) > layer.experts else None


def triton_layer(layer, gate_up, down):
    run = functools.partial(
        load().fused_experts,
        global_num_experts=layer.total_experts,
        expert_map=expert_map(layer, down.device),
        quant_config=quantisation(gate_up, down),
    )
    return lambda x: run(x["x"], gate_up.data, down.data, x["weights"], x["global_ids"])


def deep_gemm_layer(layer, gate_up, down):
    moe, device = load(), down.device
    silu, local = moe.activation.MoEActivation.SILU, expert_map(layer, device)
    config = moe.config.FusedMoEConfig(
        num_experts=layer.total_experts,
        experts_per_token=layer.top_k,
        hidden_dim=layer.hidden,
        intermediate_size=layer.inner,
        num_local_experts=layer.experts,
        num_logical_experts=layer.total_experts,
        activation=silu,
        device=device,
        routing_method=moe.config.RoutingMethodType.Default,
        moe_parallel_config=moe.config.FusedMoEParallelConfig.make_no_parallel(),
        in_dtype=torch.bfloat16,
    )
    experts = moe.experts.deep_gemm_moe.DeepGemmExperts(config, quantisation(gate_up, down))
    sizes = (2 * layer.inner, layer.hidden, layer.top_k, layer.total_experts, layer.experts)

    def run(x):
        tokens = x["x"]
        a, scale = moe.utils.moe_kernel_quantize_input(tokens, None, down.dtype, False, [128, 128])
        shapes = experts.workspace_shapes(len(tokens), *sizes, None, silu)
        first, second, y = (tokens.new_empty(shape) for shape in shapes)
        experts.apply(
            output=y,
            hidden_states=a,
            w1=gate_up.data,
            w2=down.data,
            topk_weights=x["weights"],
            topk_ids=x["global_ids"],
            activation=silu,
            global_num_experts=layer.total_experts,
            expert_map=local,
            a1q_scale=scale,
            a2_scale=None,
            workspace13=first,
            workspace2=second,
            expert_tokens_meta=None,
            apply_router_weight_on_input=False,
        )
        return y

    return run


LAYERS = {"vllm_triton": triton_layer, "vllm_deepgemm": deep_gemm_layer}


def peers(layer, gate_up, down):
    """Each is built at its first call, so that a failure costs only its own result."""

    def lazily(make):
        build = functools.cache(functools.partial(make, layer, gate_up, down))
        return lambda x: build()(x)

    return {name: lazily(make) for name, make in LAYERS.items() if is_installed()}

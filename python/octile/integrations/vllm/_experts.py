"""vLLM's block-FP8 expert layers, as `octile.moe`. vLLM still routes, and reduces over ranks."""

import functools
import math
from typing import Any, NamedTuple

import torch
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.config import FusedMoEConfig
from vllm.model_executor.layers.fused_moe.modular_kernel import (
    FusedMoEActivationFormat,
    FusedMoEExpertsModular,
)
from vllm.model_executor.layers.fused_moe.oracle.fp8 import Fp8MoeBackend
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import TopKWeightAndReduceNoOP
from vllm.model_executor.layers.quantization.fp8 import Fp8MoEMethod
from vllm.model_executor.layers.quantization.utils.quant_utils import (
    kFp8Dynamic128Sym,
    kFp8Static128BlockSym,
)

from octile._core._layout import ALIGNMENT
from octile.integrations.vllm import _startup
from octile.integrations.vllm._startup import BLOCK, EXPERT_LAYER
from octile.ops import _fusion
from octile.ops._moe import MOST_UNSORTED_TOKENS, moe
from octile.ops._tensor import Fp8Tensor, unchecked

_ACTIVATIONS = {
    MoEActivation.SILU: "swiglu",
    MoEActivation.GELU: "geglu",
    MoEActivation.GELU_TANH: "geglu_tanh",
    MoEActivation.SILU_NO_MUL: "silu",
    MoEActivation.GELU_NO_MUL: "gelu",
    MoEActivation.GELU_TANH_NO_MUL: "gelu_tanh",
    MoEActivation.RELU2_NO_MUL: "relu2",
}
_LOCAL_IDS = _fusion.link("local_ids")


class _Options(NamedTuple):
    """Those of `octile.moe`."""

    total_experts: int
    activation: str
    limit: float | None
    power_of_two: bool


class OctileExperts(FusedMoEExpertsModular):  # type: ignore[misc]
    options: _Options

    # The kernel casts the tokens itself.
    expects_unquantized_inputs = True

    def process_weights_after_loading(self, layer: Any) -> None:
        self.options = _options(layer.quant_method)
        _startup.finish(layer.w2_weight.device)

    def apply(
        self,
        output: torch.Tensor,
        hidden_states: torch.Tensor,
        w1: torch.Tensor,
        w2: torch.Tensor,
        topk_weights: torch.Tensor,
        topk_ids: torch.Tensor,
        expert_map: torch.Tensor | None,
        apply_router_weight_on_input: bool,
        **others: object,
    ) -> None:
        # vLLM has then multiplied the tokens by them already.
        weights = torch.ones_like(topk_weights) if apply_router_weight_on_input else topk_weights
        stacks = unchecked(w1, self.w1_scale, BLOCK), unchecked(w2, self.w2_scale, BLOCK)
        _run(hidden_states, topk_ids, weights, *stacks, expert_map, self.options, output)

    def workspace_shapes(
        self, M: int, N: int, K: int, *others: object, **named: object
    ) -> tuple[tuple[int, ...], ...]:
        return (0,), (0,), (M, K)

    def finalize_weight_and_reduce_impl(self) -> TopKWeightAndReduceNoOP:
        return TopKWeightAndReduceNoOP()

    @staticmethod
    def activation_format() -> FusedMoEActivationFormat:
        return FusedMoEActivationFormat.Standard

    @staticmethod
    def _supports_current_device() -> bool:
        return _startup.has_device()

    @staticmethod
    def _supports_no_act_and_mul() -> bool:
        return True

    @staticmethod
    def _supports_quant_scheme(weight_key: Any, activation_key: Any) -> bool:
        return (weight_key, activation_key) == (kFp8Static128BlockSym, kFp8Dynamic128Sym)

    @staticmethod
    def _supports_activation(activation: MoEActivation) -> bool:
        return activation in _ACTIVATIONS

    @staticmethod
    def _supports_parallel_config(parallel: Any) -> bool:
        """The other back ends send FP8 tokens, or lay them out by expert."""
        has_own_layout = parallel.use_all2all_kernels and not parallel.use_ag_rs_all2all_kernels
        return not (has_own_layout or parallel.use_passthrough_all2all)


def offer(method: Fp8MoEMethod, name: str) -> None:
    """Swaps the kernel that vLLM chose for Octile's, if that covers the layer."""
    config = method.moe
    if reason := _startup.obstacle(method.quant_config, config.in_dtype) or _obstacle(method):
        _startup.leave(EXPERT_LAYER, name, reason)
        return
    method.fp8_backend, method.experts_cls = Fp8MoeBackend.OOT, OctileExperts

    experts, hidden = config.num_local_experts, config.hidden_dim
    inner = config.intermediate_size_per_partition
    shapes = (experts, config.w13_num_shards * inner, hidden), (experts, hidden, inner)
    kind = shapes, config.experts_per_token, config.in_dtype, config.use_ep, _options(method)
    # Each count of tokens that skips the sort has its own kernel. The last stands for all others.
    counts = range(1, MOST_UNSORTED_TOKENS + 2)
    _startup.take(EXPERT_LAYER, {kind: [functools.partial(_rehearse, n, *kind) for n in counts]})


def _obstacle(method: Fp8MoEMethod) -> str | None:
    config: FusedMoEConfig = method.moe
    if config.moe_backend != "auto":
        return f"the MoE backend is {config.moe_backend}"
    if config.is_lora_enabled:
        return "LoRA is enabled"
    if not OctileExperts._supports_parallel_config(config.moe_parallel_config):
        return f"the all-to-all backend is {config.moe_parallel_config.all2all_backend}"
    if get_current_vllm_config().parallel_config.enable_elastic_ep:
        return "elastic expert parallelism would need new kernels"
    if config.intermediate_size_per_partition % BLOCK[0]:
        return "a shard ends inside a block"
    if config.hidden_dim % ALIGNMENT:
        return f"a size is no multiple of {ALIGNMENT}"
    has_odd_limit = config.swiglu_limit is not None and not 0 < config.swiglu_limit < math.inf
    if config.swiglu_alpha not in (None, 1) or config.swiglu_beta or has_odd_limit:
        return "SwiGLU has other constants"
    keys = method.weight_quant_key, kFp8Dynamic128Sym
    _, reason = OctileExperts.is_supported_config(
        OctileExperts, config, *keys, config.activation_format
    )
    return reason  # type: ignore[no-any-return]


def _options(method: Fp8MoEMethod) -> _Options:
    config = method.moe
    # Of these activations, vLLM clamps only that one.
    limit = config.swiglu_limit if config.activation is MoEActivation.SILU else None
    power_of_two = method.quant_config.scale_fmt == "ue8m0"
    return _Options(config.num_experts, _ACTIVATIONS[config.activation], limit, power_of_two)


def _run(
    x: torch.Tensor,
    ids: torch.Tensor,
    weights: torch.Tensor,
    gate_up: Fp8Tensor,
    down: Fp8Tensor,
    expert_map: torch.Tensor | None,
    options: _Options,
    out: torch.Tensor,
) -> None:
    # Nearly every router gives these types. Others would need kernels that were not compiled.
    ids, weights = ids.int(), weights.float()
    if expert_map is not None:
        inputs, outputs = {"ids": ids, "places": expert_map}, {"local": ids.new_empty(ids.shape)}
        ids = _fusion.fill(_LOCAL_IDS, inputs, outputs)["local"]
    moe(x, ids, weights, gate_up, down, out=out, **options._asdict())


def _rehearse(
    tokens: int,
    shapes: tuple[tuple[int, int, int], ...],
    top_k: int,
    dtype: torch.dtype,
    has_map: bool,
    options: _Options,
) -> None:
    x = torch.empty(tokens, shapes[0][-1], dtype=dtype, device="meta")
    gate_up, down = (Fp8Tensor.empty(s, BLOCK, torch.float8_e4m3fn, x.device) for s in shapes)
    ids = x.new_empty(tokens, top_k, dtype=torch.int32)
    expert_map = ids.new_empty(options.total_experts) if has_map else None
    _run(x, ids, ids.float(), gate_up, down, expert_map, options, torch.empty_like(x))

"""vLLM's block-FP8 Linears. vLLM creates, shards and loads the weights, and Octile multiplies."""

from typing import Any

import torch
from vllm.config import get_current_vllm_config
from vllm.model_executor.kernels.linear.base import LinearKernel
from vllm.model_executor.layers.linear import register_weight_loader_v2_supported_method
from vllm.model_executor.layers.quantization.fp8 import Fp8LinearMethod

from octile._core._layout import ALIGNMENT
from octile.integrations.vllm import _fusion, _ops, _startup
from octile.integrations.vllm._startup import BLOCK, LINEAR


class OctileLinearKernel(LinearKernel):  # type: ignore[misc]
    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> tuple[bool, None]:
        return True, None

    @classmethod
    def can_implement(cls, config: Any) -> tuple[bool, None]:
        return True, None

    def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
        """They stay as the checkpoint has them, where vLLM's DeepGEMM path would round them."""

    def apply_weights(
        self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        weights = [layer.weight, layer.weight_scale_inv]
        x = x.to(self.config.out_dtype)
        return _ops.PROJECT(x, weights, bias, self.config.activation_scale_ue8m0)  # type: ignore[no-any-return]


# vLLM goes by the class's name in choosing the loader that can shard block scales.
@register_weight_loader_v2_supported_method
class OctileLinearMethod(Fp8LinearMethod):  # type: ignore[misc]
    """Swaps the kernel that vLLM chose for Octile's, if that covers the layer."""

    fp8_linear: Any

    def create_weights(self, layer: Any, *arguments: Any, **options: Any) -> None:
        super().create_weights(layer, *arguments, **options)
        if reason := _startup.obstacle(self.quant_config, self.out_dtype) or _obstacle(layer):
            _startup.leave(LINEAR, layer.prefix, reason)
            return
        config = self.fp8_linear.config
        config.activation_scale_ue8m0 = self.quant_config.scale_fmt == "ue8m0"
        self.fp8_linear = OctileLinearKernel(config)
        # Latent attention goes by these in reading a weight's values.
        self.use_marlin = self.use_deep_gemm = False
        # Otherwise a fused producer may hand over FP8, in the layout of the kernel that vLLM chose.
        layer.requires_unquantized_input = True
        _fusion.add_pass(get_current_vllm_config())

        x = torch.empty(0, layer.input_size_per_partition, dtype=self.out_dtype, device="meta")
        weights = [layer.weight, layer.weight_scale_inv]
        # Whether the matmul adds the bias depends on the rank and on the caller.
        biases = [None, x.new_empty(len(layer.weight))] if layer.has_bias else [None]
        calls = [
            _ops.Call(x, None, weights, bias, config.activation_scale_ue8m0) for bias in biases
        ]
        _startup.take(LINEAR, {call.kind(): [call.example()] for call in calls})

    def process_weights_after_loading(self, layer: Any) -> None:
        super().process_weights_after_loading(layer)
        _startup.finish(layer.weight.device)


def _obstacle(layer: Any) -> str | None:
    kernels = get_current_vllm_config().kernel_config
    chosen = (kernels.linear_backend_per_quant or {}).get("fp8_block_w8a8", kernels.linear_backend)
    if chosen != "auto":
        return f"the linear backend is {chosen}"
    if any(width % BLOCK[0] for width in layer.logical_widths[:-1]):
        return "a shard ends inside a block"
    # TMA could not load such rows, so each call would copy them.
    if any(extent % ALIGNMENT for extent in layer.weight.shape):
        return f"a size is no multiple of {ALIGNMENT}"
    return None

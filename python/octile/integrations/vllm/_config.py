"""Stands in for vLLM's handling of `fp8` checkpoints, and offers each layer to Octile."""

from typing import Any

import torch
from vllm import envs
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.fp8 import Fp8Config, Fp8LinearMethod, Fp8MoEMethod
from vllm.model_executor.layers.quantization.online.requantization import is_requantization_source

from octile import __version__
from octile.integrations.vllm import SWITCH, _experts, _startup
from octile.integrations.vllm._linear import OctileLinearMethod
from octile.integrations.vllm._startup import EXPERT_LAYER, LINEAR


class OctileFp8Config(Fp8Config):  # type: ignore[misc]
    def maybe_update_config(self, model_name: str, hf_config: Any = None, **options: Any) -> None:
        """Processes share loaded weights only if these settings match.

        Some of vLLM's kernels have them in another layout, such as up before the gate.
        """
        super().maybe_update_config(model_name, hf_config, **options)
        for holder in (hf_config, getattr(hf_config, "text_config", None)):
            if settings := getattr(holder, "quantization_config", None):
                hf_config.quantization_config = settings | {SWITCH: True}
                return

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        method = super().get_quant_method(layer, prefix)
        if not isinstance(layer, LinearBase | RoutedExperts):
            return method
        kind = LINEAR if isinstance(layer, LinearBase) else EXPERT_LAYER
        if is_requantization_source():
            _startup.leave(kind, prefix, "requantised as it loads")
        elif type(method) is Fp8LinearMethod:
            return OctileLinearMethod(self)
        elif type(method) is Fp8MoEMethod:
            _experts.offer(method, prefix)
        else:
            _startup.leave(kind, prefix, "not in FP8")
        return method


def install() -> None:
    register_quantization_config("fp8")(OctileFp8Config)
    # vLLM keys its compiled graphs by these variables, and hands them on to Ray's workers.
    envs.environment_variables[SWITCH] = lambda: __version__
    _startup.logger.info(
        "Octile %s is on, for checkpoints whose quant_method is 'fp8'.", __version__
    )

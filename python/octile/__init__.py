"""Scaled-FP8 matmul kernels for PyTorch, compiled on demand. docs/python.md is the manual.

Names are imported when first used, so the `octile` command runs without PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from octile._core._compiler import CompileError as CompileError
    from octile._core._compiler import CompileWarning as CompileWarning
    from octile._core._kernel import Kernel as Kernel
    from octile._core._kernel import compile as compile
    from octile._core._library import examples_dir as examples_dir
    from octile._core._settings import configure as configure
    from octile.integrations._convert import convert as convert
    from octile.integrations._gathering import gather_in_fp8 as gather_in_fp8
    from octile.integrations.huggingface._export import export_fp8 as export_fp8
    from octile.integrations.huggingface._load import load_fp8 as load_fp8
    from octile.integrations.huggingface._quantizer import OctileConfig as OctileConfig
    from octile.nn._resume import load_checkpoint as load_checkpoint
    from octile.nn._resume import save_checkpoint as save_checkpoint
    from octile.ops._functions import dequantize as dequantize
    from octile.ops._functions import grouped_matmul as grouped_matmul
    from octile.ops._functions import grouped_wgrad as grouped_wgrad
    from octile.ops._functions import masked_matmul as masked_matmul
    from octile.ops._functions import matmul as matmul
    from octile.ops._functions import quantize as quantize
    from octile.ops._functions import quantize_both as quantize_both
    from octile.ops._functions import swiglu as swiglu
    from octile.ops._linear import linear as linear
    from octile.ops._moe import moe as moe
    from octile.ops._precompile import precompile as precompile
    from octile.ops._tensor import PER_ROW as PER_ROW
    from octile.ops._tensor import PER_TENSOR as PER_TENSOR
    from octile.ops._tensor import Fp8Tensor as Fp8Tensor

__version__ = "0.1.0"

_EXPORTS = {
    "_core._compiler": ("CompileError", "CompileWarning"),
    "ops._functions": (
        "dequantize",
        "grouped_matmul",
        "grouped_wgrad",
        "masked_matmul",
        "matmul",
        "quantize",
        "quantize_both",
        "swiglu",
    ),
    "_core._kernel": ("Kernel", "compile"),
    "ops._linear": ("linear",),
    "ops._moe": ("moe",),
    "ops._precompile": ("precompile",),
    "_core._library": ("examples_dir",),
    "_core._settings": ("configure",),
    "ops._tensor": ("PER_ROW", "PER_TENSOR", "Fp8Tensor"),
    "integrations.huggingface._load": ("load_fp8",),
    "integrations._convert": ("convert",),
    "integrations._gathering": ("gather_in_fp8",),
    "integrations.huggingface._export": ("export_fp8",),
    "integrations.huggingface._quantizer": ("OctileConfig",),
    "nn._resume": ("load_checkpoint", "save_checkpoint"),
}
_SUBMODULES = ("checkpoint", "deep_gemm", "megatron", "nn", "optim", "recipe", "testing")

# `from octile import *` must work without transformers, from which OctileConfig derives.
__all__ = [name for names in _EXPORTS.values() for name in names if name != "OctileConfig"]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"octile.{name}")
    for module, names in _EXPORTS.items():
        if name in names:
            value = globals()[name] = getattr(importlib.import_module(f"octile.{module}"), name)
            return value
    raise AttributeError(f"module 'octile' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]

"""Loads Hugging Face checkpoints into transformers models whose weights stay in FP8."""

from octile.integrations._frozen import Fp8Experts, Fp8Linear
from octile.integrations.huggingface._load import load_fp8

__all__ = ["Fp8Experts", "Fp8Linear", "load_fp8"]

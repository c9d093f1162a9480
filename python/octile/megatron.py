"""FP8 layers for Megatron-Core, with no TransformerEngine or apex. See docs/training.md."""

from octile.integrations.megatron._experts import GroupedExperts
from octile.integrations.megatron._linear import ColumnParallelLinear, RowParallelLinear
from octile.integrations.megatron._spec import convert_spec, get_gpt_layer_spec

__all__ = [
    "ColumnParallelLinear",
    "GroupedExperts",
    "RowParallelLinear",
    "convert_spec",
    "get_gpt_layer_spec",
]

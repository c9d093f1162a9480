"""The recipes that say how a training layer casts its tensors to FP8."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch

from octile._core import _layout
from octile._core._checks import check_choice, check_integer, expect


@dataclass(frozen=True, kw_only=True)
class BlockScaling:
    """DeepSeek-V3's recipe: E4M3, with scales for 128 activations or for 128x128 weights.

    Attributes:
        power_of_two: Rounds each scale up to a power of two.
        saved_format: How activations wait for the backward pass. "e5m6" takes 12 bits, with
            power-of-two scales.
        wgrad_input_block: The tokens and features of the input that share a scale in the weight
            gradient. (128, 128) saves that matmul a multiplication for each partial sum.
    """

    power_of_two: bool = False
    saved_format: Literal["e4m3", "e5m6"] = "e4m3"
    wgrad_input_block: tuple[int, int] = (128, 1)

    def __post_init__(self) -> None:
        expect("power_of_two", self.power_of_two, (bool,))
        check_choice("saved_format", self.saved_format, ("e4m3", "e5m6"))
        check_choice("wgrad_input_block", self.wgrad_input_block, ((128, 1), (128, 128)))


@dataclass(frozen=True, kw_only=True)
class RowwiseScaling:
    """torchao's "rowwise" recipe: E4M3, with a scale for each row that a matmul sums along.

    Attributes:
        power_of_two: Rounds each scale up to a power of two.
    """

    power_of_two: bool = True

    def __post_init__(self) -> None:
        expect("power_of_two", self.power_of_two, (bool,))


@dataclass(frozen=True, kw_only=True)
class CurrentScaling:
    """One scale for each tensor, from its own amax.

    Attributes:
        gradient_dtype: E5M2 or E4M3. Inputs and weights are always E4M3.
    """

    gradient_dtype: torch.dtype = torch.float8_e5m2

    def __post_init__(self) -> None:
        _layout.check_dtype("gradient_dtype", self.gradient_dtype, _layout.FP8_FORMATS)


@dataclass(frozen=True, kw_only=True)
class DelayedScaling:
    """One scale for each tensor, from the amax of earlier steps, or at first from its own.

    Attributes:
        gradient_dtype: E5M2 or E4M3. Inputs and weights are always E4M3.
        margin: Leaves this many powers of two unused at the top of the range.
        amax_history_len: How many steps' amax values are remembered.
        amax_compute_algo: Which of them sets the scale.
    """

    gradient_dtype: torch.dtype = torch.float8_e5m2
    margin: int = 0
    amax_history_len: int = 1024
    amax_compute_algo: Literal["max", "most_recent"] = "max"

    def __post_init__(self) -> None:
        _layout.check_dtype("gradient_dtype", self.gradient_dtype, _layout.FP8_FORMATS)
        check_integer("margin", self.margin, 0, 127)
        check_integer("amax_history_len", self.amax_history_len, 1)
        check_choice("amax_compute_algo", self.amax_compute_algo, ("max", "most_recent"))


Recipe: TypeAlias = BlockScaling | RowwiseScaling | CurrentScaling | DelayedScaling

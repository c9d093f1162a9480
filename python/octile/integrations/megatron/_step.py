"""Keeps a weight's cast for the microbatches of one of Megatron's steps."""

from __future__ import annotations

import torch

from octile._core._devices import Device
from octile.nn._cache import WeightCache
from octile.nn._casters import Caster, make_caster
from octile.nn._recipe import Recipe


class StepCache(WeightCache):
    """Follows `grad_added_to_main_grad`.

    Megatron's `zero_grad_buffer()` clears that flag as a step begins, and the step's first backward
    pass sets it. Only a cast made between the two is kept, and only training reads it.
    """

    def _is_steady(self, weight: torch.Tensor) -> bool:
        if super()._is_steady(weight):
            return True
        is_underway = getattr(weight, "grad_added_to_main_grad", None)
        # Under Megatron's FSDP, a copy of the whole weight must not outlive its matmul.
        if is_underway is None or hasattr(weight, "__fsdp_param__"):
            return False
        if not is_underway:
            self.clear()
        is_training = torch.is_grad_enabled() and weight.requires_grad
        return is_training and (not is_underway or self.get(weight) is not None)


def make_step_caster(recipe: Recipe | None, device: Device) -> Caster:
    caster = make_caster(recipe, device)
    caster.cache = StepCache()
    return caster

"""A graph holds a stateless caster as constants, and gets a stand-in for it from those."""

from __future__ import annotations

import dataclasses
import functools
import json

from octile.nn._cache import SharedCache
from octile.nn._casters import BlockCaster, Caster
from octile.nn._recipe import BlockScaling


def describe_caster(caster: Caster) -> tuple[str, bool]:
    """The arguments of `stand_in`."""
    # Compiled code would guard the property `is_sharded` too, once for each caster.
    return caster.settings, caster._is_fsdp_managed_module


@functools.cache
def stand_in(settings: str, is_sharded: bool) -> Caster:
    """One caster serves all the layers that have its recipe."""
    names = [field.name for field in dataclasses.fields(BlockScaling)]
    values = [tuple(x) if isinstance(x, list) else x for x in json.loads(settings)]
    caster = BlockCaster(BlockScaling(**dict(zip(names, values, strict=True))))  # type: ignore[arg-type]
    caster.cache, caster._is_fsdp_managed_module = SharedCache(), is_sharded
    return caster.eval()

"""A kernel's sizes and tensors, as a manifest declares them."""

import functools
import json
from collections.abc import Mapping, Sequence

import torch

from octile._core import _compiler, _exchange, _native
from octile._core._compiler import Request
from octile._core._layout import Declaration, View

_exchange.connect()


class Signature:
    """In each method, None stands for a missing tensor, and `sizes` has those that a call names."""

    def __init__(self, manifest: str) -> None:
        fields = json.loads(manifest)
        self.native = _native.Kernel(manifest)
        self.name: str = fields["kernel"]
        self.size_names: list[str] = [size["name"] for size in fields["sizes"]]
        self.fixed_sizes: dict[str, int] = {
            size["name"]: size["fixed"] for size in fields["sizes"] if "fixed" in size
        }
        self.tensors = [Declaration.read(entry) for entry in fields["tensors"]]
        self.variant_count = len(fields["variants"])

    def in_order(self, sizes: Mapping[str, int]) -> list[int]:
        return [sizes.get(name, -1) for name in self.size_names] if sizes else []

    def describe(
        self, tensors: Sequence[torch.Tensor | None], sizes: Mapping[str, int]
    ) -> list[View]:
        """Checks the tensors' shapes, and gives a view of each. None gets its natural layout."""
        return self.native.describe(tensors, self.in_order(sizes))

    def infer_sizes(
        self, tensors: Sequence[torch.Tensor | None], sizes: Mapping[str, int]
    ) -> dict[str, int]:
        values = self.native.sizes(tensors, self.in_order(sizes))
        return dict(zip(self.size_names, values, strict=True))

    def choose(self, sizes: Mapping[str, int]) -> int:
        """The variant that runs at these sizes."""
        return self.native.choose([None] * len(self.tensors), self.in_order(sizes))


@functools.cache
def signature(request: Request) -> Signature:
    """This needs no schedule, so it is quick. Its alignments are all 1."""
    compilation = _compiler.start(request)
    if (manifest := compilation.signature()) is None:
        raise _compiler.refusal(compilation)
    return Signature(manifest)


@functools.cache
def planned_signature(request: Request) -> Signature:
    """With the alignments of the default schedule. Raises whatever the lowering refuses."""
    return Signature(_compiler.build(request, "manifest"))

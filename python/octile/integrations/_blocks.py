"""The fused training forms of a block's norms, attention and MLP.

Each checks at every call that its module is still the one that was recognised, and otherwise runs
the module's own code.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from octile._core._layout import FORMATS, WIDE_FORMATS
from octile._core._tracing import is_dtensor, is_dynamo_tracing, needs_dispatcher
from octile.integrations._recognition import MlpForm, NormForm
from octile.nn._autograd import Parts, Weights, apply_layer, is_stateless
from octile.nn._fused import apply_norm, can_stack, note_norm, share
from octile.nn._hooks import can_fuse, is_intercepted
from octile.nn._layers import Linear
from octile.nn._sources import Norm


class SharedForm(NamedTuple):
    """The name of a module's input, and those of the projections that it applies to that."""

    input: str
    first: tuple[str, ...]


class Fused(torch.nn.Module):
    """What `convert` adds to a module's class.

    Attributes:
        fp8_form: What the module was found to compute.
        wraps_forward: Tells `graft` that this `forward` takes the arguments of the module's own.
    """

    wraps_forward = True
    fp8_form: Any = None


class FusedNorm(Fused):
    """Runs as one kernel.

    Attributes:
        fp8_readers: The fused blocks beside it that read its result.
        fp8_settings: Those of their recipe, under which it casts that result for them.
    """

    fp8_form: NormForm | None
    fp8_readers: tuple[str, ...] = ()
    fp8_settings: str = ""
    weight: torch.Tensor

    def norm(self) -> Norm:
        assert self.fp8_form is not None
        centred, eps, offset, _ = self.fp8_form
        # It goes into a kernel's text. Every release of Dynamo makes this call's result a constant.
        return Norm(centred, math.fsum([eps]), offset, FORMATS[self.weight.dtype])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # A compiler fuses a norm that no cast reads, and would have to guard all that is checked.
        is_left = is_dynamo_tracing() and not self.fp8_settings
        if is_left or len(args) != 1 or kwargs or not self._fits(args[0]):
            return super().forward(*args, **kwargs)
        operands, settings = (args[0], self.weight, getattr(self, "bias", None)), self.fp8_settings
        # A hook could write the result through `data`, which would not void the note.
        readers = 0 if is_intercepted(self) else len(self.fp8_readers)
        if not (is_dynamo_tracing() or needs_dispatcher(operands[:2])):
            return apply_norm(self.norm(), *operands, settings, readers)
        y = super().forward(*args)
        return note_norm(y, tuple(self.norm()), *operands, settings, readers) if readers else y

    def _fits(self, x: Any) -> bool:
        gain, shift, form = self.weight, getattr(self, "bias", None), self.fp8_form
        if form is None or not form.holds(self) or not (is_local(x) and is_local(gain)):
            return False
        if FORMATS.get(x.dtype) not in WIDE_FORMATS or not x.is_contiguous():
            return False
        for own in (gain, gain if shift is None else shift):
            if own.dtype != x.dtype or own.device != x.device or own.shape != x.shape[-1:]:
                return False
        # Autocast gives PyTorch's LayerNorm a wider result.
        is_cast = form.centred and x.is_cuda and torch.is_autocast_enabled("cuda")
        return not is_cast or x.dtype == torch.float32


class FusedMlp(Fused):
    """Gate and up are one matmul, and the activation and its gradient are inside the casts."""

    fp8_form: MlpForm | None

    def fused_parts(self) -> Parts | None:
        form = self.fp8_form
        if form is None or not form.holds(self):
            return None
        first, last = _matmuls(self, form.first), _matmuls(self, (form.last,))
        if not (first and last and can_stack(first)):
            return None
        return Parts(first[0], last[0], form.activation, None, tuple(first[1:]))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        is_simple = len(args) == 1 and not kwargs and is_local(args[0])
        parts = self.fused_parts() if is_simple else None
        if parts is None:
            return super().forward(*args, **kwargs)
        return apply_layer(parts, args[0], reads_norm=not self._forward_pre_hooks)


class FusedProjections(Fused):
    """Its own code runs, but the projections of its input share one cast and one backward pass."""

    fp8_form: SharedForm | None

    def fused_parts(self) -> Parts | None:
        matmuls = [] if self.fp8_form is None else _matmuls(self, self.fp8_form.first)
        return Parts(matmuls[0], beside=tuple(matmuls[1:])) if matmuls else None

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        parts, form = self.fused_parts(), self.fp8_form
        x: Any = args[0] if args else form and kwargs.get(form.input)
        if parts is None or not is_local(x):
            return super().forward(*args, **kwargs)
        alias = share(parts.matmuls(), x, reads_norm=not self._forward_pre_hooks)
        args = tuple([alias if each is x else each for each in args])
        kwargs = {name: alias if each is x else each for name, each in kwargs.items()}
        return super().forward(*args, **kwargs)


def is_local(tensor: Any) -> bool:
    """A DTensor, or a nested or quantised tensor, is for the modules' own code."""
    if not isinstance(tensor, torch.Tensor) or tensor.is_nested:
        return False
    is_wrapper = is_dtensor(tensor) or hasattr(type(tensor), "__tensor_flatten__")
    return not is_wrapper and tensor.dim() > 0 and tensor.layout == torch.strided


def _matmuls(module: torch.nn.Module, names: Sequence[str]) -> list[Weights]:
    """Those of these children, if all can run without being called; or none."""
    matmuls = []
    for name in names:
        child: Any = module._modules.get(name)
        # A parametrised weight is computed anew whenever it is read.
        if child is None or not can_fuse(child, Linear) or "weight" not in child._parameters:
            return []
        matmuls.append(Weights(child._parameters["weight"], child.bias, child.fp8))
    return matmuls if all(map(is_stateless, matmuls)) else []

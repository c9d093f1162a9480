"""The matrices that layers cast, each described by the steps that compute it on the way."""

from __future__ import annotations

from typing import NamedTuple

import torch

from octile._core import _layout
from octile.nn._groups import Groups
from octile.ops import _fusion
from octile.ops._fusion import Tensors

ACTIVATIONS = {
    "swiglu": "",
    "gelu": "up=1 silu=gelu silu_slope=gelu_slope",
    "gelu_tanh": "up=1 silu=gelu_tanh silu_slope=gelu_tanh_slope",
}
"""How each differs from SwiGLU, which the kernels are written for."""

_BLOCK = 128


class Source(NamedTuple):
    """A matrix that the cast's own kernel computes.

    Attributes:
        parts: The matrix is cut into equal ranges of columns. For each, the steps that define x.
        inputs: What the steps read.
        outputs: What they write along the way.
    """

    parts: tuple[str, ...]
    inputs: Tensors
    outputs: Tensors


def stored(x: torch.Tensor) -> Source:
    return Source(("",), {"x": x}, {})


def chain(*steps: str) -> str:
    return "; ".join([step for step in steps if step])


def with_copies(source: Source, format: str, rule: str) -> tuple[Source, Source]:
    """Gives a source that also writes narrow copies of its matrices, and one that reads those.

    `rule` is the function that gives a copy's scales.
    """
    others, outputs, save, load = {}, {}, [], []
    for name, wide in source.inputs.items():
        if wide.dim() < 2:
            others[name] = wide
            continue
        rows, columns = wide.shape
        stored_columns = _layout.e5m6_bytes(columns) if format == "e5m6" else columns
        outputs[f"saved_{name}"] = _layout.empty(
            (rows, stored_columns), _layout.DTYPES[format], wide.device
        )
        outputs[f"scale_{name}"] = _layout.empty(
            (rows, _layout.ceil_div(columns, _BLOCK)), torch.float32, wide.device, major=-2
        )
        names_in_step = f"x={name} q=saved_{name} sq=scale_{name}"
        save.append(f"quantize {names_in_step} e4m3_scale={rule}")
        load.append(f"dequantize {names_in_step}")
    return (
        Source((chain(*save, source.parts[0]),), source.inputs, {**source.outputs, **outputs}),
        Source((chain(*load, source.parts[0]),), {**others, **outputs}, {}),
    )


class Norm(NamedTuple):
    """LayerNorm, or RMSNorm if it is not centred."""

    centred: bool
    eps: float

    def source(
        self, input: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor | None
    ) -> tuple[Source, Source]:
        """The norm's result, and the same again from the moments that the first leaves."""
        inputs = {"input": input, "gain": gain}
        if shift is not None:
            inputs["shift"] = shift
        moments = {
            name: input.new_empty(input.shape[0], dtype=torch.float32)
            for name in (("mean", "rstd") if self.centred else ("rstd",))
        }
        normalize = f"normalize {self._absent()} {'shift=0' if shift is None else ''}"
        return (
            Source((f"moments {self._absent()} eps={self.eps}; {normalize}",), inputs, moments),
            Source((normalize,), {**inputs, **moments}, {}),
        )

    def backward(self, again: Source, d: torch.Tensor, wanted: tuple[str, ...]) -> Tensors:
        """Some of the gradients of "input", "gain" and "shift", given that of the result."""
        gradients = {
            name: again.inputs[name].new_empty(again.inputs[name].shape) for name in wanted
        }
        # Sums along rows and sums along columns want tiles of opposite shapes, so they run apart.
        for names in (("input",), ("gain", "shift")):
            outputs = {f"d{name}": gradients[name] for name in names if name in wanted}
            if outputs:
                steps = f"normalize_backward {self._absent()}"
                _fusion.run(steps, {**again.inputs, "d": d}, outputs)
        return gradients

    def _absent(self) -> str:
        return "" if self.centred else "mean=0 dmean=0"


def activated(activation: str, hidden: torch.Tensor, share: torch.Tensor | None) -> Source:
    """An activation's result. SwiGLU takes the gate from the first half of each row."""
    inputs = {"gate": hidden}
    if activation == "swiglu":
        inputs["gate"], inputs["up"] = hidden.chunk(2, dim=1)
    if share is not None:
        inputs["share"] = share
    steps = f"activate {ACTIVATIONS[activation]} {'share=1' if share is None else ''}"
    return Source((steps,), inputs, {})


def activation_gradient(activation: str, again: Source, d: torch.Tensor) -> Source:
    """The gradient of an activation's input, given the activation and its result's gradient."""
    kernels = ("gate_backward", "up_backward") if activation == "swiglu" else ("gate_backward",)
    parts = tuple([again.parts[0].replace("activate", kernel) for kernel in kernels])
    inputs = {**again.inputs, "d": d}
    rows, columns = d.shape
    if len(parts) == 1 or columns % _BLOCK == 0:
        return Source(parts, inputs, {})
    # A block of scales would straddle the parts, so they have to meet in memory.
    x = d.new_empty(rows, len(parts) * columns, dtype=torch.float32)
    for index, steps in enumerate(parts):
        _fusion.run(steps, inputs, {"x": x.narrow(1, index * columns, columns)})
    return stored(x)


def share_gradient(again: Source, d: torch.Tensor, groups: Groups) -> torch.Tensor:
    share = again.inputs["share"]
    gradient = share.new_empty(share.shape)
    inputs = {**again.inputs, **groups.tensors(), "d": d}
    _fusion.run(again.parts[0].replace("activate", "share_backward"), inputs, {"dshare": gradient})
    return gradient

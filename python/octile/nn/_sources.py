"""The matrices that layers cast, each described by the chain of kernels that computes it."""

from __future__ import annotations

from typing import NamedTuple

import torch

from octile._core import _layout
from octile.ops import _fusion, _passes
from octile.ops._fusion import Chain, Tensors, link
from octile.ops._passes import Pass

ACTIVATIONS = {
    "swiglu": ("silu", "silu_derivative"),
    "geglu": ("gelu", "gelu_derivative"),
    "geglu_tanh": ("gelu_tanh", "gelu_tanh_derivative"),
    "silu": ("silu", "silu_derivative"),
    "gelu": ("gelu", "gelu_derivative"),
    "gelu_tanh": ("gelu_tanh", "gelu_tanh_derivative"),
    "relu": ("relu", "relu_derivative"),
    "relu2": ("relu2", "relu2_derivative"),
}
"""The fns that compute each one and its derivative."""

_GATED = ("swiglu", "geglu", "geglu_tanh")
# The elements of a norm's input, and the rows, of which one CTA holds the backward pass well.
_NORM_TILE, _NORM_ROWS = 8192, 16
_BLOCK = 128


class Source(NamedTuple):
    """A matrix that the cast's own kernel computes.

    Attributes:
        parts: The matrix is cut into equal ranges of columns. For each, the chain that defines x.
        inputs: What the chains read.
        outputs: Fresh tensors for what they write along the way, which the cast then gives.
        pieces: In place of all that, stored matrices that lie side by side, or for weights one
            below another. All but the last are whole blocks wide.
    """

    parts: tuple[Chain, ...]
    inputs: Tensors
    outputs: Tensors
    pieces: tuple[torch.Tensor, ...] = ()


def stored(x: torch.Tensor, *others: torch.Tensor) -> Source:
    return Source(((),), {}, {}, (x, *others)) if others else Source(((),), {"x": x}, {})


def with_copies(source: Source, format: str, rule: str, has_experts: bool) -> tuple[Source, Source]:
    """Gives a source that also writes narrow copies of its matrices, and one that reads those.

    `rule` is the function that gives a copy's scales.
    """
    others, outputs = {}, {}
    save: Chain = ()
    load: Chain = ()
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
        names = {"x": name, "q": f"saved_{name}", "sq": f"scale_{name}"}
        # It needs the cast's own `where` to share the cast's launch.
        save += link("quantize_ragged" if has_experts else "quantize", scale=rule, **names)
        load += link("dequantize", **names)
    return (
        Source((save + source.parts[0],), source.inputs, {**source.outputs, **outputs}),
        Source((load + source.parts[0],), {**others, **outputs}, {}),
    )


class Norm(NamedTuple):
    """LayerNorm, or RMSNorm if it is not centred.

    Attributes:
        offset: Is added to the gain.
        format: What the result is rounded to.
    """

    centred: bool
    eps: float
    offset: int = 0
    format: str = "f32"

    def source(self, input: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor | None) -> Source:
        """The norm's result. It leaves each row's moments."""
        names = ("mean", "rstd") if self.centred else ("rstd",)
        moments = {name: input.new_empty(input.shape[0], dtype=torch.float32) for name in names}
        (chain,), inputs, _, _ = self.again(input, gain, shift, {})
        return Source((link("moments", eps=self.eps, **self._mean()) + chain,), inputs, moments)

    def again(
        self, input: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor | None, filled: Tensors
    ) -> Source:
        """The same result, from the moments among what its source has filled."""
        absent = {**self._mean(), **({"shift": 0} if shift is None else {})}
        chain = link("normalize", offset=self.offset, x=self.format, **absent)
        return Source((chain,), self.operands(input, gain, shift, filled), {})

    @staticmethod
    def operands(
        input: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor | None, filled: Tensors
    ) -> Tensors:
        moments: Tensors = {name: filled[name] for name in ("mean", "rstd") if name in filled}
        return {
            "input": input,
            "gain": gain,
            **({} if shift is None else {"shift": shift}),
            **moments,
        }

    def backward(self, operands: Tensors, d: torch.Tensor, wanted: tuple[str, ...]) -> Tensors:
        """Some of "dinput", "dgain" and "dshift", given the gradient of the result."""
        settings: dict[str, str | float] = {"centred": int(self.centred), "offset": self.offset}
        width = int(operands["gain"].shape[0])
        # A tile holds several narrow rows at once. It walks down wider ones, one at a time.
        if 2 * width <= _NORM_TILE:
            span = max(1 << (width - 1).bit_length(), _BLOCK)
            settings.update(span=span, rows=min(_NORM_TILE // span, _NORM_ROWS))
        else:
            settings.update(rows=_NORM_ROWS)
        chain = link("normalize_backward", **settings, **self._mean())
        outputs = {f"d{name}": operands[name].new_empty([*operands[name].shape]) for name in wanted}
        return _fusion.fill(chain, {**operands, "d": d}, outputs)

    def _mean(self) -> dict[str, int]:
        return {} if self.centred else {"mean": 0}


def activated(activation: str, hidden: torch.Tensor) -> Source:
    """An activation's result. A gate is the first half of each row."""
    inputs = {"gate": hidden}
    if activation in _GATED:
        inputs["gate"], inputs["up"] = hidden.chunk(2, dim=1)
    ones = _ones(activation)
    return Source((link("activate", activation=ACTIVATIONS[activation][0], **ones),), inputs, {})


def activation_gradient(activation: str, again: Source, d: torch.Tensor) -> Source:
    """The gradient of an activation's input, given the activation and its result's gradient."""
    function, derivative = ACTIVATIONS[activation]
    loads, ones = again.parts[0][:-1], _ones(activation)
    parts: tuple[Chain, ...] = (loads + link("gate_backward", derivative=derivative, **ones),)
    if activation in _GATED:
        parts = (*parts, loads + link("up_backward", activation=function, **ones))
    inputs = {**again.inputs, "d": d}
    rows, columns = d.shape
    if len(parts) == 1 or columns % _BLOCK == 0:
        return Source(parts, inputs, {})
    # A block of scales would straddle the parts, so they have to meet in memory.
    x = d.new_empty(rows, len(parts) * columns, dtype=torch.float32)
    passes = [Pass(chain, ["x"], index) for index, chain in enumerate(parts)]
    return stored(_passes.fill(passes, inputs, {"x": x}, {})["x"])


def _ones(activation: str) -> dict[str, int]:
    """Settings for the factors that this activation lacks."""
    return {"probs": 1} if activation in _GATED else {"up": 1, "probs": 1}

"""RMSNorm and the cast of its result, as one kernel."""

from __future__ import annotations

import torch

from octile.ops import _fusion
from octile.ops._fusion import link
from octile.ops._tensor import Fp8Tensor


def quantize_normalized(
    x: torch.Tensor,
    gain: torch.Tensor,
    eps: float,
    residual: torch.Tensor | None = None,
    power_of_two: bool = False,
) -> tuple[Fp8Tensor, torch.Tensor]:
    """Gives the matrix `x + residual`, normalised and cast in blocks of (1, 128); and that sum."""
    q = Fp8Tensor.empty(x.shape, (1, 128), torch.float8_e4m3fn, x.device)
    chain = link("moments", eps=eps, mean=0) + link("normalize", mean=0, shift=0)
    chain += link("quantize", scale="e4m3_power_of_two" if power_of_two else "e4m3_scale")
    inputs, outputs = {"input": x, "gain": gain}, {"q": q.data, "sq": q.scale}
    if residual is not None:
        chain = link("add_residual") + chain
        inputs = {"branch": x, "residual": residual, "gain": gain}
        outputs["input"] = x.new_empty([*x.shape])
    outputs = _fusion.fill(chain, inputs, outputs)
    q.data, q.scale = outputs["q"], outputs["sq"]
    return q, outputs.get("input", x)

"""The rows that experts multiply: either given in their order, or picked from tokens by a router.

A router's rows are never copied in high precision. Each token is cast once, the matmul gathers it,
and the transpose that a weight's gradient needs is gathered while it is cast.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import torch

from octile.nn import _sources
from octile.nn._groups import Groups, route
from octile.nn._projection import multiply
from octile.nn._sources import Source
from octile.ops import _functions, _fusion
from octile.ops._fusion import Chain, Tensors, link
from octile.ops._tensor import WHOLE, Fp8Tensor


class Rows(NamedTuple):
    """Where one call's rows come from.

    Attributes:
        length: How many there are, with those that no expert owns.
        routing: By the kernels' names: any "probs", and with a router also "ids", "p", "slot" and
            "token".
    """

    length: int
    groups: Groups
    routing: Tensors

    @staticmethod
    def sorted(length: int, counts: torch.Tensor, probs: torch.Tensor | None) -> Rows:
        routing = {} if probs is None else {"probs": probs}
        return Rows(length, Groups.from_counts(counts, length), routing)

    @staticmethod
    def routed(ids: torch.Tensor, p: torch.Tensor, experts: int) -> Rows:
        groups, routing = route(ids, p, experts)
        return Rows(ids.shape[0] * ids.shape[1], groups, {**routing, "ids": ids, "p": p})

    @staticmethod
    def from_tensors(tensors: Tensors, tokens: int) -> Rows:
        routing = {**tensors}
        groups = Groups(*[routing.pop(name) for name in ("begin", "end", "to", "stop")])
        return Rows(routing["token"].shape[0] if "token" in routing else tokens, groups, routing)

    def tensors(self) -> Tensors:
        begin, end, to, stop = self.groups
        return {"begin": begin, "end": end, "to": to, "stop": stop, **self.routing}

    def place(self) -> tuple[Groups, int, torch.device]:
        """As a `Projection` takes it."""
        return self.groups, self.length, self.groups.begin.device

    def probs(self) -> Tensors:
        return self._pick("probs") if "probs" in self.routing else {}

    def is_routed(self) -> bool:
        return "token" in self.routing

    def share(self) -> int:
        """An expert's typical rows."""
        return _functions.typical_share("rows", None, self.length, self.groups.begin.shape[0])

    def source(self, tokens: torch.Tensor) -> Source:
        """Each row's token."""
        if not self.is_routed():
            return _sources.stored(tokens)
        inputs = {"tokens": tokens, "token": self.routing["token"]}
        return Source((link("gather_rows", probs=1),), inputs, {})

    def projection(
        self,
        a: Fp8Tensor,
        b: Fp8Tensor,
        bias: torch.Tensor | None,
        given: Mapping[str, str | float],
    ) -> tuple[Chain, Tensors]:
        """The chain that multiplies each row's token by its expert, and what that reads."""
        settings, inputs = {**given}, {"begin": self.groups.begin, "end": self.groups.end}
        if self.is_routed():
            inputs["token"] = self.routing["token"]
        else:
            settings.update({"row": "itself", "token": 0, "rows": "M"})
        if bias is None:
            settings["bias"] = 0
        else:
            inputs["bias"] = bias
        for name, operand in (("a", a), ("b", b)):
            scale = operand.scale
            for axis, side in ((-2, "rows"), (-1, "cols")):
                step = operand.block[axis]
                settings[f"{name}_{side}"] = "whole" if step == WHOLE else step
                scale = scale.squeeze(axis) if step == WHOLE else scale
            inputs.update({name: operand.data, f"s{name}": scale})
        return link("project_tokens", **settings), inputs

    def to_rows(self, a: Fp8Tensor, b: Fp8Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Multiplies each row's token by its expert. Rows that none owns are left unwritten."""
        if not self.is_routed():
            return multiply(a, b, None, self.groups, dtype, False)  # type: ignore[no-any-return]
        chain, inputs = self.projection(a, b, None, {"parts": 1})
        outputs = {"gate": a.data.new_empty(self.length, b.shape[1], dtype=dtype)}
        return _fusion.fill(chain, inputs, outputs, self.share())["gate"]

    def to_tokens(
        self, a: Fp8Tensor, b: Fp8Tensor, bias: torch.Tensor | None, dtype: torch.dtype
    ) -> torch.Tensor:
        """Multiplies each row by its expert, and adds up the rows of each token."""
        if not self.is_routed():
            return multiply(a, b, bias, self.groups, dtype, True)  # type: ignore[no-any-return]
        d = multiply(a, b, None, self.groups, dtype, False)
        inputs = {"d": d, **self._pick("slot")}
        if bias is None:
            chain = link("combine_rows", bias=0, ids=0, p=0, E=1)
        else:
            chain = link("combine_rows")
            inputs.update({**self._pick("ids", "p"), "bias": bias})
        outputs = {"y": d.new_empty(inputs["slot"].shape[0], d.shape[1])}
        return _fusion.fill(chain, inputs, outputs)["y"]

    def weights_gradient(
        self, activation: Chain, inputs: Tensors, dy: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        """The gradient of the router's weights, given the activation x and its gradient d."""
        if not self.is_routed():
            outputs = {"dprobs": self.routing["probs"].new_empty(self.length)}
            inputs = {**inputs, "owned": self.groups.end[-1]}
            return _fusion.fill(activation + link("row_products"), inputs, outputs)["dprobs"]
        inputs, p = {**inputs, **self._pick("slot")}, self.routing["p"]
        if bias is None:
            chain = link("choice_products", of_bias=0)
        else:
            chain = link("bias_products") + link("choice_products")
            inputs.update({**self._pick("ids"), "dy": dy, "bias": bias})
        return _fusion.fill(activation + chain, inputs, {"dp": p.new_empty([*p.shape])})["dp"]

    def bias_gradient(self, dy: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """The gradient of the bias of `to_tokens`, which only a router's weights multiply."""
        chain, inputs = link("expert_column_sums"), {"x": dy}
        if self.is_routed():
            chain = link("gather_rows") + chain
            inputs = {"tokens": dy, **self._pick("token", "probs")}
        inputs.update({"begin": self.groups.begin, "end": self.groups.end})
        outputs = {"sums": dy.new_empty(self.groups.begin.shape[0], dy.shape[1], dtype=dtype)}
        return _fusion.fill(chain, inputs, outputs)["sums"]

    def _pick(self, *names: str) -> Tensors:
        return {name: self.routing[name] for name in names}

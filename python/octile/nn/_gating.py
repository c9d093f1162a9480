"""What experts compute between their matmuls, as links of library/moe_training.oct."""

from __future__ import annotations

from typing import NamedTuple

from octile._core._checks import check_amount, check_choice, expect
from octile.ops._fusion import Chain, link

# By the names that `octile.moe` has for them, the fn that each applies to the gate.
_GATED = {
    "swiglu": "silu",
    "geglu": "gelu",
    "geglu_tanh": "gelu_tanh",
    "clamped_swiglu": "quick_gelu",
}
_UNGATED = ("silu", "gelu", "gelu_tanh", "relu", "relu2")


class Gating(NamedTuple):
    """The fields are the keywords of `octile.moe`."""

    activation: str
    limit: float | None = None
    interleaved: bool = False

    def check(self) -> None:
        check_choice("activation", self.activation, (*_GATED, *_UNGATED))
        expect("interleaved", self.interleaved, (bool,))
        if self.limit is not None:
            check_amount("limit", self.limit)
            if self.limit == 0:
                raise ValueError("limit is 0; expected a positive number, or None for no limit")
        if self.activation in _UNGATED and (self.interleaved or self.limit is not None):
            raise ValueError("interleaved or limit is set; expected experts with a gate")

    def halves(self) -> tuple[str, ...]:
        """The names of the first matmul's results."""
        return ("gate", "up") if self.activation in _GATED else ("gate",)

    def layout(self) -> dict[str, int]:
        """Settings that say where the gate's rows and up's lie in the weight."""
        return {"step": 2, "offset": 1} if self.interleaved else {}

    def apply(self, has_probs: bool) -> Chain:
        return link("activate_rows", **self._settings(has_probs))

    def backward(self, has_probs: bool) -> Chain:
        """From the result's gradient d to the first matmul's, which is x."""
        settings = self._settings(has_probs)
        settings["derivative"] = f"{settings['function']}_derivative"
        if self.activation in _UNGATED:
            return link("activate_rows_backward", **settings, dgate="x", dup="none")
        return link("activate_rows_backward", **settings) + link("join_gate_up", **self.layout())

    def _settings(self, has_probs: bool) -> dict[str, str | float]:
        settings: dict[str, str | float] = {
            "function": _GATED.get(self.activation, self.activation)
        }
        if self.activation == "clamped_swiglu":
            settings.update({"shift": 1, "limit": 7.0})
        if self.limit is not None:
            settings["limit"] = self.limit
        if self.activation in _UNGATED:
            settings["up"] = 1
        return settings if has_probs else {**settings, "probs": 1}

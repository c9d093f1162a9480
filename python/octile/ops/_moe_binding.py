"""Checks the arguments of an expert layer, and turns them into settings of library/moe.oct."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from octile._core import _devices, _layout, _library, _settings
from octile._core._checks import check_amount, expect
from octile._core._compiler import Request
from octile.ops._binding import WGMMA_DEPTH
from octile.ops._tensor import WHOLE, Block, scale_shape

GATED = {
    "swiglu": "gated_silu",
    "geglu": "gated_gelu",
    "geglu_tanh": "gated_gelu_tanh",
    "clamped_swiglu": "gated_gpt_oss",
}
UNGATED = {name: f"ungated_{name}" for name in ("silu", "gelu", "gelu_tanh", "relu", "relu2")}
_GPT_OSS_LIMIT = 7.0
_INPUT_BLOCK = 128

# The kernels' tensors in order, each with what errors call it and the formats that it may have.
_TENSORS = {
    "x": ("x", _layout.WIDE_FORMATS),
    "ids": ("ids", ("i32", "i64")),
    "p": ("weights", _layout.WIDE_FORMATS),
    "w1": ("gate_up", _layout.FP8_FORMATS),
    "sw1": ("gate_up's scale", _layout.SCALE_FORMATS),
    "b1": ("gate_up_bias", _layout.WIDE_FORMATS),
    "w2": ("down", _layout.FP8_FORMATS),
    "sw2": ("down's scale", _layout.SCALE_FORMATS),
    "b2": ("down_bias", _layout.WIDE_FORMATS),
    "y": ("out", _layout.WIDE_FORMATS),
}
_BIASES = ("b1", "b2")
_WITH_OWN_ACTIVATION = """
import "activation.oct"
import "library/functions.oct"
import "library/moe.oct"
import "library/routing.oct"
"""

Tensors: TypeAlias = Sequence[Any]
"""In the kernels' order, with None for a bias that is absent."""

LAYER_SCHEMA = (
    "SymInt w1_rows, SymInt w1_cols, SymInt w2_rows, SymInt w2_cols, SymInt? total_experts, "
    "str activation, float? limit, bool interleaved, bool per_token, bool power_of_two"
)


class Layer(NamedTuple):
    """All that decides the kernel, apart from the tensors. A custom op takes it as LAYER_SCHEMA."""

    w1_rows: int
    w1_cols: int
    w2_rows: int
    w2_cols: int
    total_experts: int | None
    activation: str
    limit: float | None
    interleaved: bool
    per_token: bool
    power_of_two: bool

    def blocks(self) -> dict[str, Block]:
        return {"w1": (self.w1_rows, self.w1_cols), "w2": (self.w2_rows, self.w2_cols)}


def check_options(layer: Layer) -> None:
    """This comes first, since a call is looked up by its options, and a list has no hash."""
    if not type(layer.interleaved) is type(layer.per_token) is type(layer.power_of_two) is bool:
        for name in ("interleaved", "per_token", "power_of_two"):
            expect(name, getattr(layer, name), (bool,))
    if layer.limit is not None:
        check_amount("limit", layer.limit)
        if layer.limit == 0:
            raise ValueError("limit is 0; expected a positive number, or None for no limit")


def check(tensors: Tensors, layer: Layer) -> None:
    """Raises for whatever else is wrong with a call. A tracer comes here too."""
    given = _by_name(tensors)
    for name, tensor in given.items():
        label, formats = _TENSORS[name]
        expect(label, tensor, (torch.Tensor,))
        _layout.check_dtype(label, tensor.dtype, formats)
    _devices.common([_TENSORS[name][0] for name in given], [*given.values()])
    _check_shapes(given, layer)


def _by_name(tensors: Tensors) -> dict[str, torch.Tensor]:
    pairs = zip(_TENSORS, tensors, strict=True)
    return {name: tensor for name, tensor in pairs if tensor is not None or name not in _BIASES}


def _check_shapes(given: dict[str, torch.Tensor], layer: Layer) -> None:
    for name, axes in (("x", "T H"), ("ids", "T top_k"), ("w1", "E 2I H"), ("w2", "E H I")):
        if given[name].dim() != len(axes.split()):
            raise _wrong_shape(name, given[name], f"[{', '.join(axes.split())}]")
    (tokens, hidden), top_k = given["x"].shape, given["ids"].shape[1]
    experts, _, inner = given["w2"].shape
    if 0 in (experts, inner):
        raise _wrong_shape("w2", given["w2"], "at least one expert and one inner column")
    if top_k == 0:
        raise _wrong_shape("ids", given["ids"], "at least one choice for each token")
    parts = _parts(layer, is_square=given["w1"].shape[1] == inner)
    rows = "I" if parts == 1 else "2 * I"
    wanted = {
        "ids": ("T, top_k", (tokens, top_k)),
        "p": ("T, top_k", (tokens, top_k)),
        "w2": ("E, H, I", (experts, hidden, inner)),
        "w1": (f"E, {rows}, H", (experts, parts * inner, hidden)),
        "b1": (f"E, {rows}", (experts, parts * inner)),
        "b2": ("E, H", (experts, hidden)),
        "y": ("T, H", (tokens, hidden)),
    }
    for name, (axes, shape) in wanted.items():
        if name in given and given[name].shape != shape:
            raise _wrong_shape(name, given[name], f"[{axes}], which is {list(shape)}")
    for name, block in layer.blocks().items():
        scale, shape = given[f"s{name}"], scale_shape(given[name].shape, block)
        if scale.shape != shape:
            raise _wrong_shape(f"s{name}", scale, f"{list(shape)} for blocks of {block}")
        if block[1] != WHOLE and block[1] % WGMMA_DEPTH:
            raise ValueError(
                f"{_TENSORS[name][0]} has blocks of {block}; expected a multiple of {WGMMA_DEPTH} "
                "along the last axis, which is the one that is summed over"
            )
    if layer.total_experts is not None and layer.total_experts < experts:
        raise ValueError(
            f"total_experts is {layer.total_experts}; expected at least the {experts} of gate_up"
        )


def _wrong_shape(name: str, tensor: torch.Tensor, expected: str) -> ValueError:
    return ValueError(f"{_TENSORS[name][0]} has shape {list(tensor.shape)}; expected {expected}")


def _parts(layer: Layer, is_square: bool) -> int:
    """The projections in gate_up. With a user's own activation, only the shapes tell."""
    name = layer.activation
    is_own = "(" in name
    if not is_own and name not in GATED and name not in UNGATED:
        raise ValueError(
            f"activation is {name!r}; expected one of {', '.join([*GATED, *UNGATED])}, or the text "
            "of a spec that defines fn activation(gate, up)"
        )
    is_ungated = is_square if is_own else name in UNGATED
    if is_ungated and (layer.interleaved or layer.limit is not None):
        raise ValueError("interleaved or limit is set; expected experts with a gate")
    return 1 if is_ungated else 2


def request_for(
    tensors: Tensors, layer: Layer, sorts: bool, room: int | None
) -> tuple[Request, list[int]]:
    """Also gives, for each tensor that is there, a bit for each axis that the kernel lacks."""
    given = _by_name(tensors)
    experts, hidden, inner = given["w2"].shape
    parts = given["w1"].shape[1] // inner
    ready = (GATED | UNGATED).get(layer.activation)
    limit = layer.limit or (_GPT_OSS_LIMIT if layer.activation == "clamped_swiglu" else 0)

    settings: dict[str, object] = dict.fromkeys(_BIASES, 0)
    settings |= {name: _layout.FORMATS[tensor.dtype] for name, tensor in given.items()}
    settings["wide"] = settings.pop("y")
    settings |= {"activation": ready or "activation", "limit": limit, "parts": parts}
    settings |= {"step": 2, "up": 1} if layer.interleaved else {}
    settings["scale"] = "e4m3_power_of_two" if layer.power_of_two else "e4m3_scale"
    if sorts:
        has_few = experts < given["ids"].shape[1]
        settings["sort"], most = ("route_distinct", "T * E") if has_few else ("route", "T * J")
        settings["rows"] = most if room is None else f"min({most}, {room})"
    dropped = dict.fromkeys(given, 0)
    operands = (("a", "w1", f"{parts} * I"), ("q", "w2", "H"))
    for (left, name, extent), (rows, cols) in zip(operands, layer.blocks().values(), strict=True):
        across = _INPUT_BLOCK if cols == WHOLE and not layer.per_token else cols
        steps = {f"{name}_rows": rows, f"{name}_cols": cols, f"{left}_cols": across}
        settings |= {key: "whole" if step == WHOLE else step for key, step in steps.items()}
        dropped[f"s{name}"] = (rows == WHOLE) << 1 | (cols == WHOLE) << 2
        # Scales are read as they lie, since a copy would be made at every call.
        scale = given[f"s{name}"]
        if scale.stride(1) == 1 and min(scale.shape[1:]) > 1:
            settings[f"s{name}.major"] = f"{extent}/{rows}"

    parameters = tuple((name, str(value)) for name, value in settings.items())
    request = _library.request("moe" if sorts else "moe_unsorted", parameters)
    if ready is None:
        files = (("activation.oct", layer.activation),)
        request = request._replace(source=_WITH_OWN_ACTIVATION, files=files)
    sizes = {"E": experts, "H": hidden, "I": inner, "J": given["ids"].shape[1]}
    # The few counts that need no sort are each planned for exactly, where a ladder would blur them.
    sizes |= {} if sorts else {"T": len(given["x"])}
    current = _settings.current
    return request._replace(
        sizes=tuple(sizes.items()),
        hints=(("ids", layer.total_experts or experts),),
        sweep="T" if sorts else None,
        schedule=current.schedule,
        batch_invariant=current.batch_invariant,
        tuning=current.tuning,
    ), [*dropped.values()]

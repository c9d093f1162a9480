"""Draws calls of kernels that are written out: those of stock.oct, and the library's matmul."""

from pathlib import Path

from language.draft import Axis, Known
from language.draw_calls import result, with_settings

FILES = {"stock.oct": Path(__file__).with_name("stock.oct").read_text(encoding="utf-8")}
IMPORTS = {
    **dict.fromkeys(["recast", "round_trip", "centre", "twice"], 'import "stock.oct"'),
    "dense": 'import "library/matmul.oct"',
}


def _matrix(draft):
    earlier = [
        each
        for each in draft.defined
        if not each.form and [axis.is_plain for axis in each.axes] == [True, True]
    ]
    if earlier and draft.chance(0.8):
        return draft.pick(earlier)
    axes = (draft.pick(draft.axes), draft.pick(draft.axes))
    return Known(draft.real_input(axes), axes, "f32")


def _call(draft, name, settings, arguments, outputs):
    results = [result(draft, axes, format) for axes, format in outputs]
    texts = [f"{key} = {value}" for key, value in settings.items()]
    callee = with_settings(name, texts)
    draft.definitions.append(f"{', '.join(results)} = {callee}({', '.join(arguments)})")


def _cast_settings(draft, x):
    options = {
        "format": ["e5m2", "bf16", "f32"],
        "rows": [2, 4, "whole"],
        "columns": [draft.block(x.axes[1]), "whole"],
        "scale": ["plus_one", "sign"],
    }
    return {key: draft.pick(values) for key, values in options.items() if draft.chance(0.5)}


def recast(draft):
    x = _matrix(draft)
    settings = _cast_settings(draft, x)
    blocks = settings.get("rows", 1), settings.get("columns", 4)
    pairs = zip(x.axes, blocks, strict=True)
    scales = tuple(axis._replace(block=block) for axis, block in pairs if block != "whole")
    format = settings.get("format", "e4m3")
    outputs = {"q": (x.axes, format), "s": (scales, "f32"), "qt": (x.axes[::-1], format)}
    for name in draft.random.sample(list(outputs), draft.pick([0, 1, 1, 2])):
        settings[name] = 2 if name == "s" and draft.chance(0.4) else "none"
        del outputs[name]
    _call(draft, "recast", settings, [x.name], outputs.values())


def round_trip(draft):
    x = _matrix(draft)
    name, settings = (
        ("twice", {}) if draft.chance(0.3) else ("round_trip", _cast_settings(draft, x))
    )
    _call(draft, name, settings, [x.name], [(x.axes, "f32")])


def centre(draft):
    x = _matrix(draft)
    settings = {"reduce": draft.pick(["sum", "min"])} if draft.chance(0.6) else {}
    outputs = [(x.axes[:1], "bf16"), (x.axes, "f32")]
    if draft.chance(0.5):
        settings["mean"], outputs = draft.pick(["0", "-1.5", "none"]), outputs[1:]
    _call(draft, "centre", settings, [x.name], outputs)


def dense(draft):
    rows, columns, depth = draft.pick(draft.axes), draft.pick(draft.axes), Axis("K")
    blocks, arguments = depth._replace(block=128), []
    for axis, block in ((rows, 1), (columns, 128)):
        arguments.append(draft.operand([axis, depth]))
        is_scaled = draft.chance(0.8)
        arguments.append(draft.scale([axis._replace(block=block), blocks]) if is_scaled else "1")
    settings = {"d": "f32"} if draft.chance(0.6) else {}
    _call(draft, "dense", settings, arguments, [((rows, columns), settings.get("d", "bf16"))])


KINDS = {recast: 1.2, round_trip: 0.6, centre: 0.6}

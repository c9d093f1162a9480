"""The number formats: how a value rounds to each, and its bits. Values are float64 arrays."""

import numpy as np

FP8 = ("e4m3", "e5m2")
WHOLE = ("i32", "i64")
# In the order of their numbers in the C API.
FORMATS = ("e4m3", "e5m2", "bf16", "f16", "f32", "i32", "e8m0", "e5m6", "i64")
STORAGE = {
    "e4m3": np.uint8,
    "e5m2": np.uint8,
    "e8m0": np.uint8,
    "bf16": np.uint16,
    "f16": np.uint16,
    "f32": np.uint32,
    "i32": np.uint32,
    "i64": np.uint64,
}
_NATIVE = {"f16": np.float16, "f32": np.float32, "i32": np.int32, "i64": np.int64}
F32_MAX = float(np.finfo(np.float32).max)

# The bits after the point, the least normal exponent, and the largest value.
_FLOATS = {
    "e4m3": (3, -6, 448.0),
    "e5m2": (2, -14, 57344.0),
    "e5m6": (6, -14, 65024.0),
    "bf16": (7, -126, (2 - 2.0**-7) * 2.0**127),
    "f16": (10, -14, 65504.0),
    "f32": (23, -126, F32_MAX),
}


def round_to(format, values):
    """What writing `values` stores. It never decreases with them, or for e8m0 with their size."""
    values = np.asarray(values, np.float64)
    if format in WHOLE:
        return values
    if format == "e8m0":
        fraction, exponent = np.frexp(np.clip(np.abs(values), 2.0**-127, 2.0**127))
        return np.where(np.isnan(values), np.nan, np.ldexp(1.0, exponent - (fraction < 0.75)))
    if format == "e5m6":
        values = round_to("f16", values)
    bits, least, largest = _FLOATS[format]
    step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, least) - bits)
    rounded = np.rint(values / step) * step
    beyond = largest if format in FP8 else np.inf
    return np.where(np.abs(rounded) > largest, np.copysign(beyond, rounded), rounded)


def _byte_values(format):
    codes = np.arange(256)
    if format == "e8m0":
        return np.where(codes == 255, np.nan, np.ldexp(1.0, codes - 127))
    if format == "e5m2":
        with np.errstate(invalid="ignore"):
            return (codes << 8).astype(np.uint16).view(np.float16).astype(np.float64)
    exponent, fraction = codes >> 3 & 15, codes & 7
    size = np.ldexp(fraction / 8 + (exponent > 0), np.maximum(exponent, 1) - 7)
    return np.where(codes & 127 == 127, np.nan, np.where(codes < 128, size, -size))


_BYTE_VALUES = {format: _byte_values(format) for format in (*FP8, "e8m0")}


def decode(format, bits):
    if format in _BYTE_VALUES:
        return np.asarray(_BYTE_VALUES[format][bits])
    if format == "bf16":
        bits = np.asarray(bits.astype(np.uint32) << np.uint32(16))
    with np.errstate(invalid="ignore"):
        return bits.view(_NATIVE.get(format, np.float32)).astype(float)


def encode(format, values):
    """The bits of values that the format holds exactly."""
    values = np.asarray(values)
    if format in _BYTE_VALUES:
        table = _BYTE_VALUES[format]
        order = np.argsort(table, kind="stable")
        return np.asarray(order[np.searchsorted(table[order], values)], np.uint8)
    if format == "bf16":
        return np.asarray(values.astype(np.float32).view(np.uint32) >> 16, np.uint16)
    return values.astype(_NATIVE[format]).view(STORAGE[format])

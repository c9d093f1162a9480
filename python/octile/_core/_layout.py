"""How torch tensors appear to a kernel: their formats, shapes and strides."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

View: TypeAlias = tuple[int, int, Sequence[int], Sequence[int]]
"""An octile_tensor: the address, the format's number, the shape, and the strides in bytes."""

ALIGNMENT = 16
"""The bytes that TMA needs addresses and pitches to be a multiple of."""

DTYPES = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f32": torch.float32,
    "i32": torch.int32,
    "i64": torch.int64,
    # Releases of PyTorch before 2.7 have no such type.
    "e8m0": getattr(torch, "float8_e8m0fnu", torch.int8),
    "e5m6": torch.uint8,
}
FORMATS = {dtype: name for name, dtype in DTYPES.items()}
FP8_FORMATS = ("e4m3", "e5m2")
SCALE_FORMATS = ("f32", "bf16", "e8m0")
WIDE_FORMATS = ("bf16", "f16", "f32")


def check_dtype(name: str, dtype: torch.dtype, formats: Sequence[str]) -> None:
    if not isinstance(dtype, torch.dtype) or FORMATS.get(dtype) not in formats:
        expected = " or ".join(str(DTYPES[format]) for format in formats)
        verb = "is" if name.endswith("dtype") else "has dtype"
        raise TypeError(f"{name} {verb} {dtype}; expected {expected}")


def ceil_div(x: int, y: int) -> int:
    return (x + y - 1) // y


def align(x: int, y: int) -> int:
    return ceil_div(x, y) * y


def e5m6_bytes(count: int) -> int:
    """The bytes in a row of `count` numbers, which are packed in eights."""
    return ceil_div(count, 8) * 12


def empty(
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    major: int = -1,
    alignment: int = ALIGNMENT,
) -> torch.Tensor:
    """A tensor whose axis `major` is contiguous, with its other strides aligned."""
    step = alignment // dtype.itemsize or 1
    if len(shape) == 2:  # Nearly every call comes here, and the loop below is slower.
        rows, columns = shape
        pitch = (shape[major] + step - 1) // step * step
        strides = [pitch, 1] if major % 2 else [1, pitch]
        return torch.empty_strided([rows, columns], strides, dtype=dtype, device=device)
    strides = [1] * len(shape)
    if shape:
        major %= len(shape)
        stride = align(shape[major], step)
        for axis in reversed(range(len(shape))):
            if axis != major:
                strides[axis] = stride
                stride = stride * shape[axis]
    # vLLM's compiler crashes on a traced torch.Size that is passed whole.
    return torch.empty_strided([*shape], strides, dtype=dtype, device=device)


def clone(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy with the same strides, and with the last row's padding, which a kernel may read."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    span = 1 + sum((extent - 1) * stride for extent, stride in axes) if tensor.numel() else 0
    size = tensor.element_size()
    memory = torch.zeros(align(span * size, ALIGNMENT), dtype=torch.uint8, device=device)
    elements = memory.view(tensor.dtype) if span else tensor.new_empty(0, device=device)
    elements[:span].copy_(tensor.detach().as_strided((span,), (1,)))
    return elements.as_strided(tensor.shape, tensor.stride())


def repeats_elements(tensor: torch.Tensor) -> bool:
    """Whether the tensor is expanded along some axis."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.numel() > 0 and any(extent > 1 and not stride for extent, stride in axes)


class Declaration(NamedTuple):
    """A tensor's entry in a manifest."""

    name: str
    format: str
    access: str
    major: int
    alignment: int
    shape: list[Any]
    whole: bool = False
    by_value: bool = False

    @classmethod
    def read(cls, entry: dict[str, Any]) -> Declaration:
        return cls(**{field: entry[field] for field in cls._fields if field in entry})

    @property
    def is_output(self) -> bool:
        return self.access != "input"

    @property
    def has_gaps(self) -> bool:
        """Whether the kernel may leave some of it unwritten, as it does a packed row's padding."""
        return not self.whole or self.format == "e5m6"

    def axes_that_depend_on(self, sizes: Collection[str]) -> int:
        """A bit for each."""

        def depends(expression: Any) -> bool:
            if isinstance(expression, list):
                return any(map(depends, expression[1:]))
            return isinstance(expression, str) and expression in sizes

        return sum(depends(extent) << axis for axis, extent in enumerate(self.shape))

    def storage_shape(self, extents: Sequence[int]) -> list[int]:
        """The shape of the torch tensor that holds these extents: e5m6 rows are held as bytes."""
        shape = list(extents)
        if self.format == "e5m6":
            shape[self.major] = e5m6_bytes(shape[self.major])
        return shape

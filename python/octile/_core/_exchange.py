"""Tells the extension how to read PyTorch's tensors and streams."""

import torch

from octile._core import _devices, _layout, _native
from octile._core._tracing import PLAIN_TENSORS


def _describe(tensor: torch.Tensor) -> tuple[_layout.View, int]:
    """For a tensor that DLPack cannot describe: a meta one, a subclass, or an older PyTorch's."""
    format = _layout.FORMATS.get(tensor.dtype)
    view = (
        0 if tensor.is_meta else tensor.data_ptr(),
        _native.FORMATS.index(format) if format else -1,
        tensor.shape,
        [stride * tensor.element_size() for stride in tensor.stride()],
    )
    return view, _devices.number(tensor.device)


def _current_stream(device: int) -> int:
    return torch.cuda.current_stream(device).cuda_stream


def _allocate(size: int, device: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device=device)


def connect(dlpack: object = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)) -> bool:
    """Tells whether tensors then go through DLPack's C API, which PyTorch has from 2.10 on."""
    return _native.use_torch(tuple(PLAIN_TENSORS), dlpack, _describe, _current_stream, _allocate)


def treat_as_plain(subclass: type[torch.Tensor]) -> None:
    """Spares a subclass the dispatcher. It must own its memory, and intercept no operation."""
    PLAIN_TENSORS.append(subclass)
    connect()

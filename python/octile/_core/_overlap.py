"""Whether tensors share memory. The runtime checks a launch, but cannot see past a copy."""

import torch


def _span(tensor: torch.Tensor) -> range:
    """The addresses from a tensor's first byte to its last."""
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start = tensor.data_ptr()
    return range(start, start + (last + 1) * tensor.element_size())


def may_overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Quick, and also true of tensors that only interleave."""
    if first.device != second.device or first.is_meta or not (first.numel() and second.numel()):
        return False
    a, b = _span(first), _span(second)
    return a.start < b.stop and b.start < a.stop


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Exact. Where the spans meet, it takes a pass over them on the host."""
    if not may_overlap(first, second):
        return False
    a, b = _span(first), _span(second)
    origin = min(a.start, b.start)
    marks = torch.zeros(max(a.stop, b.stop) - origin, dtype=torch.bool, device="cpu")

    def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
        size = tensor.element_size()
        strides = [stride * size for stride in tensor.stride()]
        return marks.as_strided((*tensor.shape, size), (*strides, 1), tensor.data_ptr() - origin)

    bytes_of(first).fill_(True)
    return bool(bytes_of(second).any())


def coincide(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether two tensors of one shape and type are the same elements."""
    return first.data_ptr() == second.data_ptr() and first.stride() == second.stride()

"""Keeps PyTorch aware of kernels, which read and write memory behind its back."""

from collections.abc import Iterable

import torch

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
"""A subclass may be a tracer's or a collective's, and have no memory to launch on."""

# Unlike is_compiling(), this is false on other threads, and in code that a compiler runs.
is_dynamo_tracing = torch.compiler.is_dynamo_compiling
count_modes = torch._C._len_torch_dispatch_stack

_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch


def needs_dispatcher(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether a tracer, a mode or a subclass has to see a call, as a custom op."""
    if is_dynamo_tracing():
        return True
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        raise RuntimeError(
            "torch.jit.trace drops Octile's kernels from its graph; expected torch.export or "
            "torch.compile"
        )
    return (
        any(type(tensor) not in PLAIN_TENSORS for tensor in tensors)
        or count_modes() > 0
        or torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
        or torch._C._are_functorch_transforms_active()
    )


mark_written = torch.autograd.graph.increment_version
"""Makes autograd refuse a backward pass that would read what these tensors held before."""

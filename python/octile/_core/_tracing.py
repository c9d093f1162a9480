"""Keeps PyTorch aware of kernels, which read and write memory behind its back."""

from collections.abc import Iterable

import torch

PLAIN_TENSORS: list[type[torch.Tensor]] = [torch.Tensor, torch.nn.Parameter]
"""A subclass may be a tracer's or a collective's, and have no memory to launch on."""

# Unlike is_compiling(), this is false on other threads, and in code that a compiler runs.
is_dynamo_tracing = torch.compiler.is_dynamo_compiling

# Every call asks all of these, so they are looked up once. PyTorch has no public way to ask the
# last four.
_is_jit_tracing = torch.jit.is_tracing  # type: ignore[attr-defined]
_dispatch_modes = torch._C._len_torch_dispatch_stack
_function_modes = torch._C._len_torch_function_stack
_is_transformed = torch._C._are_functorch_transforms_active
_is_included = torch._C._dispatch_tls_is_dispatch_key_included
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch


def is_traced() -> bool:
    """Whether a tracer or a mode has to see this thread's calls, as custom ops."""
    if is_dynamo_tracing():
        return True
    if _is_jit_tracing():
        raise RuntimeError(
            "torch.jit.trace drops Octile's kernels from its graph; expected torch.export or "
            "torch.compile"
        )
    return (
        _dispatch_modes() > 0
        or _is_transformed()
        # A tracer above the dispatcher comes with a function mode, which is quicker to ask for.
        or (_function_modes() > 0 and _is_included(_PRE_DISPATCH))
    )


def needs_dispatcher(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether a tracer, a mode or a subclass has to see a call."""
    return is_traced() or bool({*map(type, tensors)}.difference(PLAIN_TENSORS))


def is_dtensor(tensor: object) -> bool:
    """The class is slow to import, and Dynamo's `hasattr` does not see its methods."""
    return hasattr(tensor, "placements")


mark_written = torch.autograd.graph.increment_version
"""Makes autograd refuse a backward pass that would read what these tensors held before."""

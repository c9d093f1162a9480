"""Runs a kernel of the library: specialises it for the arguments, and makes it a custom op."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import torch

from octile._core import _library, _program, _settings
from octile._core._checks import INT32_MAX
from octile._core._compiler import Request
from octile._core._custom_ops import FunctionalOp, mutating_op
from octile._core._launch import Launch, Source, tables
from octile._core._signature import signature
from octile._core._tracing import is_traced, mark_written, needs_dispatcher
from octile.ops._binding import FRESH, NEVER_PROMOTE, OVERLAPPED, Binding
from octile.ops._tensor import Block, Layout

# Beside another launch, a partial last wave leaves no SM idle, so stream-K would only cost.
_DIRECTIVES = {NEVER_PROMOTE: "promote never", OVERLAPPED: "stream off"}

OPTIONS = "SymInt[] blocks, int flags, str varying, SymInt expected"
"""What an operation's custom ops take after the tensors."""


def to_steps(blocks: Sequence[Block]) -> list[int]:
    """A custom op takes no nested list."""
    return [step for block in blocks for step in block]


class Operation:
    """A library kernel, which is also the custom ops `octile::NAME` and `octile::NAME_functional`.

    Each tensor may have any format of the same kind as its parameter's. The parameter `sX` holds
    the scales of the parameter `X`, and may have any block, which the kernel takes as its
    parameters `X_rows` and `X_cols`.
    """

    def __init__(self, name: str, outputs: int = 1) -> None:
        self._name = name
        # The signature tells this too, but neither an import nor a tracer can ask the compiler.
        self._outputs = outputs
        self._mutating_op = mutating_op(name, OPTIONS, self.launch)
        self._functional_op = FunctionalOp(f"{name}_functional", OPTIONS, self.launch)

    def run(
        self,
        tensors: Sequence[torch.Tensor],
        blocks: tuple[Block, ...],
        flags: int = 0,
        varying: str = "M",
        expected: int = 0,
        names: Mapping[str, str] | None = None,
        initial: torch.Tensor | None = None,
    ) -> Sequence[torch.Tensor]:
        """Runs the kernel. Only a tracer's call goes through PyTorch's dispatcher, which is slow.

        Args:
            tensors: The inputs and then the outputs, in the spec's order.
            blocks: The block of each scale tensor, in the same order.
            flags: A union of the flags in `_binding`.
            varying: The sizes, one letter each, that stay run-time values. The rest are fixed.
                The first of M, K and N among them chooses the variant.
            expected: If each expert has a range of `varying`, its typical length. That then chooses
                the variant.
            names: What errors call the spec's parameters, where the caller has other names.
            initial: Copied into the last output, once the arguments are known to be good.

        Returns:
            `tensors`, but with the flag FRESH a tracer gets other tensors in the outputs' places.
        """
        is_done = False
        if not is_traced():
            prepare = None if initial is None else functools.partial(_copy, initial, tensors[-1])
            table = tables[self, _settings.current, blocks, flags, varying]
            is_done = table.launch(tensors, _last_sizes(expected), prepare)
        if not is_done:
            if needs_dispatcher(tensors) and all(isinstance(t, torch.Tensor) for t in tensors):
                return self._dispatch(tensors, blocks, flags, varying, expected, initial)
            self._launch_first(tensors, blocks, flags, varying, expected, names, initial)
        if not flags & FRESH:
            mark_written(tensors[-1])  # An operation with several outputs allocates them itself.
        return tensors

    __call__ = run  # A bound method is quicker to call than an object.

    def run_and_remember(
        self,
        function: str,
        arguments: tuple[object, ...],
        layouts: Sequence[Layout],
        tensors: tuple[torch.Tensor, ...],
        blocks: tuple[Block, ...],
        flags: int,
        names: Mapping[str, str] | None = None,
    ) -> Sequence[torch.Tensor]:
        """Runs a call, and lets `tables[function].repeat(arguments)` run those that are like it.

        Args:
            function: The caller's name.
            arguments: Its tensors in the kernel's order, and all else that its checks and its
                choice of a kernel depend on, the settings included. A later call with the same,
                but for the tensors' free axes and addresses, need not be checked in Python.
            layouts: Of the outputs that are not among the arguments.
        """
        results = self.run(tensors, blocks, flags, names=names)
        if not needs_dispatcher(tensors):
            table = tables[self, _settings.current, blocks, flags, "M"]
            tables[function].remember(arguments, table, tensors, layouts)
        return results

    def launch(
        self,
        inputs: list[torch.Tensor],
        outputs: list[torch.Tensor],
        steps: list[int],
        flags: int,
        varying: str,
        expected: int,
    ) -> None:
        """The body of a custom op: runs the kernel now, whatever is tracing."""
        tensors, blocks = [*inputs, *outputs], tuple(zip(steps[::2], steps[1::2], strict=True))
        table = tables[self, _settings.current, blocks, flags, varying]
        if not table.launch(tensors, _last_sizes(expected), None):
            self._launch_first(tensors, blocks, flags, varying, expected)
        mark_written(outputs)

    def split(
        self, tensors: Sequence[torch.Tensor]
    ) -> tuple[Sequence[torch.Tensor], Sequence[torch.Tensor]]:
        """The inputs, and the outputs."""
        return tensors[: -self._outputs], tensors[-self._outputs :]

    def _dispatch(
        self,
        tensors: Sequence[torch.Tensor],
        blocks: tuple[Block, ...],
        flags: int,
        varying: str,
        expected: int,
        initial: torch.Tensor | None,
    ) -> Sequence[torch.Tensor]:
        inputs, outputs = self.split(tensors)
        options = (to_steps(blocks), flags, varying, expected)
        if flags & FRESH:
            return (*inputs, *self._functional_op(inputs, outputs, *options))
        if initial is not None:
            tensors[-1].copy_(initial)
        self._mutating_op([tensor.detach() for tensor in inputs], [*outputs], *options)
        return tensors

    def _launch_first(
        self,
        tensors: Sequence[torch.Tensor],
        blocks: tuple[Block, ...],
        flags: int,
        varying: str,
        expected: int,
        names: Mapping[str, str] | None = None,
        initial: torch.Tensor | None = None,
    ) -> None:
        """Checks a call that is like no earlier one, and leaves a launcher for those like it."""
        settings = _settings.current
        declarations = signature(_library.request(self._name)).tensors
        binding = Binding(declarations, tensors, blocks, names or {})
        if not any(tensor.numel() for tensor in tensors[-self._outputs :]):
            return
        request = self._request(binding, flags, varying, expected)
        if binding.device.type == "meta":
            _program.record(request, {**binding.sizes, varying.lower(): min(expected, INT32_MAX)})
            return
        sources = [Source(*pair) for pair in enumerate(binding.dropped_axes)]
        launch = Launch(_program.load(request, binding.device), binding.device, settings, sources)
        free_axes = [
            declared.axes_that_depend_on(varying) & ~dropped
            for declared, dropped in zip(declarations, binding.dropped_axes, strict=True)
        ]
        tables[self, settings, blocks, flags, varying].add(tensors, free_axes, launch.native)
        if initial is not None:
            _copy(initial, tensors[-1])
        launch(tensors, _last_sizes(expected))

    def _request(self, binding: Binding, flags: int, varying: str, expected: int) -> Request:
        settings = _settings.current
        # A size of zero is left to run time, where every kernel has to cope with it anyway.
        fixed = {name: size for name, size in binding.sizes.items() if size and name not in varying}
        sweep = next((name for name in "MKN" if name in varying), None)
        asked = (directive for flag, directive in _DIRECTIVES.items() if flags & flag)
        return _library.request(self._name, binding.parameters(flags))._replace(
            sizes=tuple(sorted(fixed.items())),
            sweep=varying.lower() if expected else sweep,
            schedule=settings.schedule or "; ".join(asked) or None,
            batch_invariant=settings.batch_invariant,
            tuning=settings.tuning,
        )


def _last_sizes(expected: int) -> tuple[int, ...]:
    """A swept index is the kernel's last size."""
    return (min(expected, INT32_MAX),) if expected else ()


def _copy(source: torch.Tensor, destination: torch.Tensor) -> None:
    destination.detach().copy_(source.detach())

"""Runs a kernel of the library: picks its variant for the arguments, and makes it a custom op."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from octile._core import _devices, _layout, _library, _program, _settings
from octile._core._compilation import Request
from octile._core._custom_ops import FunctionalOp, mutating_op
from octile._core._launch import Launch, Launcher, Launchers, guard_for, launch_nothing
from octile._core._settings import Settings
from octile._core._tracing import (
    PLAIN_TENSORS,
    count_modes,
    is_dynamo_tracing,
    mark_written,
    needs_dispatcher,
)
from octile.ops._binding import FRESH, NEVER_PROMOTE, OVERLAPPED, Binding
from octile.ops._tensor import Block

BUCKETS = (16, 64, 128, 256, 512, 1024, 2048, 4096)
"""A run-time size gets the kernel planned for the first of these to hold it, or for the last."""
EXPERT_BUCKETS = (24, 48, 96, 144, 192, 256, 512, 4096)
"""The same for an expert's typical share of that size. Shares vary, and one that overflows its tile
reads the weights twice, so the first few of these lie well below a tile's rows."""

# Beside another launch, a partial last wave leaves no SM idle, so stream-K would only cost.
_DIRECTIVES = {NEVER_PROMOTE: "promote never", OVERLAPPED: "stream off"}

OPTIONS = "SymInt[] blocks, int flags, str varying, SymInt expected"
"""What an operation's custom ops take after the tensors."""

tables: list[dict[Hashable, Any]] = []
"""All that remembers a launcher of the library's kernels."""


def forget_kernels() -> None:
    """Makes each next call go to the disk cache, as a new process's would."""
    _program.forget_programs()
    for table in tables:
        table.clear()


def bucket(value: int, edges: Sequence[int] = BUCKETS) -> int:
    return next((edge for edge in edges if value <= edge), edges[-1])


def to_steps(blocks: Sequence[Block]) -> list[int]:
    """A custom op takes no nested list."""
    return [step for block in blocks for step in block]


def from_steps(steps: Sequence[int]) -> tuple[Block, ...]:
    return tuple(zip(steps[::2], steps[1::2], strict=True))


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
        self._launchers = Launchers()
        # The latest call on each pair of sizes, which nearly always is like the next one.
        self._latest: dict[Hashable, tuple[Settings, Callable[..., bool], Launcher]] = {}
        tables.extend((self._launchers, self._latest))
        self._mutating_op = mutating_op(name, OPTIONS, self._run_op)
        self._functional_op = FunctionalOp(f"{name}_functional", OPTIONS, self._run_op)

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
            expected: The typical share that an expert has of `varying`, if there are experts.
            names: What errors call the spec's parameters, where the caller has other names.
            initial: Copied into the last output, once the arguments are known to be good.

        Returns:
            `tensors`, but with the flag FRESH a tracer gets other tensors in the outputs' places.
        """
        out = tensors[-1]
        settings = None
        launcher: Launcher = launch_nothing
        if not is_dynamo_tracing() and type(out) in PLAIN_TENSORS and not count_modes():
            try:
                key = (blocks, flags, varying, expected, tensors[0].numel(), out.numel())
                settings, is_alike, launcher = self._latest[key]
            except (KeyError, AttributeError):
                pass
        # The guard also fails on a subclass, and under the tracers that are not modes.
        if settings is not _settings.current or not is_alike(*tensors):
            if needs_dispatcher(tensors) and all(isinstance(t, torch.Tensor) for t in tensors):
                return self._dispatch(tensors, blocks, flags, varying, expected, initial)
            last = launcher
            launcher = self._find(tensors, (blocks, flags, varying, expected), names)
            if not out.is_meta and (launcher is not last or settings is not _settings.current):
                if len(self._latest) >= Launchers.LIMIT:
                    self._latest.clear()
                self._latest[key] = _settings.current, guard_for(tensors), launcher
        if initial is not None:
            out.detach().copy_(initial.detach())
        launcher(tensors)
        mark_written(out)  # An operation with several outputs allocates them itself.
        return tensors

    __call__ = run  # A bound method is quicker to call than an object.

    def launch(
        self,
        tensors: Sequence[torch.Tensor],
        blocks: tuple[Block, ...],
        flags: int,
        varying: str,
        expected: int,
    ) -> None:
        """Runs the kernel now, whatever is tracing."""
        self._find(tensors, (blocks, flags, varying, expected), None)(tensors)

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

    def _run_op(
        self,
        inputs: list[torch.Tensor],
        outputs: list[torch.Tensor],
        steps: list[int],
        flags: int,
        varying: str,
        expected: int,
    ) -> None:
        self.launch([*inputs, *outputs], from_steps(steps), flags, varying, expected)
        mark_written(outputs)

    def _find(
        self,
        tensors: Sequence[torch.Tensor],
        options: tuple[tuple[Block, ...], int, str, int],
        names: Mapping[str, str] | None,
    ) -> Launcher:
        """Arguments are checked only when their metadata is new."""
        try:
            key = (
                _settings.current,
                options,
                *[(t.shape, t.stride(), t.dtype, t.device) for t in tensors],
            )
        except AttributeError:
            key = None  # Binding names the argument that is not a tensor.
        launcher = self._launchers.get(key)
        if launcher is None:
            blocks, flags, varying, expected = options
            binding = Binding(_library.signature(self._name), tensors, blocks, names or {})
            launcher = self._plan(binding, flags, varying, expected)
            if binding.device.type != "meta":
                self._launchers.add(key, launcher)
        return launcher

    def _plan(self, binding: Binding, flags: int, varying: str, expected: int) -> Launcher:
        if not any(tensor.numel() for tensor in binding.views[-self._outputs :]):
            return launch_nothing
        settings = _settings.current
        hints = self._hints(binding.sizes, varying, expected)
        # A size of zero is left to run time, where every kernel has to cope with it anyway.
        fixed = {name: size for name, size in binding.sizes.items() if size and name not in varying}
        request = _library.request(self._name, binding.parameters(flags))._replace(
            sizes=tuple(sorted(fixed.items())),
            hints=tuple(sorted(hints.items())),
            batch_invariant=settings.batch_invariant,
        )
        request = _with_schedule(request, self._name, binding, flags)
        if binding.device.type != "meta":
            return Launch(_program.load(request, binding.device), binding.views, settings, {}).run
        _program.record(request)
        return launch_nothing

    def _hints(self, sizes: Mapping[str, int], varying: str, expected: int) -> dict[str, int]:
        if not expected or "E" not in sizes:
            return {name: bucket(expected or sizes[name]) for name in varying}
        share = bucket(expected, EXPERT_BUCKETS)
        signature = _library.signature(self._name)
        has_slabs = "E" in signature[0].axes
        hints = {varying: share if has_slabs else share * sizes["E"]}
        if any(parameter.axes == ("E",) for parameter in signature):
            hints[varying.lower()] = share  # What the `where` leaves of the axis, for each expert.
        return hints


def _with_schedule(request: Request, name: str, binding: Binding, flags: int) -> Request:
    """The schedule that the settings or the flags ask for, if any."""
    settings = _settings.current
    asked = (directive for flag, directive in _DIRECTIVES.items() if flags & flag)
    text = settings.schedule or "; ".join(asked) or None
    if text is not None:
        return request._replace(schedule=text)
    if settings.tuning is None:
        return request

    def key(values: Mapping[str, int]) -> dict[str, int]:
        fixed = dict(request.sizes)
        return {size: x if size in fixed else bucket(x) for size, x in values.items()}

    formats = [_layout.FORMATS[view.dtype] for view in binding.views]
    sizes, gpu = binding.sizes, _devices.gpu_name(binding.device)
    return settings.tuning.apply(request, name, formats, sizes, lambda x: key(x) == key(sizes), gpu)

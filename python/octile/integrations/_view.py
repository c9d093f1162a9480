"""What a model sees when it reads the weight of a loaded layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from octile.integrations._stored import Stored

_Step = Callable[[torch.Tensor], torch.Tensor]
_aten = torch.ops.aten


class WeightView(torch.Tensor):
    """The values of an FP8 weight, in the model's type, with no memory of its own.

    An operation that reads it dequantises the weight. One that writes to it, or to a view of it,
    quantises the result back. A small change is rounded by chance, since the nearest FP8 value
    would drop every change below half a step, which can be most of a merged adapter.

    Attributes:
        stored: The weight itself.
        steps: The views that lead from the whole weight to this tensor.
    """

    stored: Stored
    steps: tuple[_Step, ...]

    _is_param = True  # So that it is an instance of Parameter.
    _is_hf_initialized = True
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(
        cls: type[WeightView], stored: Stored, dtype: torch.dtype, steps: tuple[_Step, ...] = ()
    ) -> WeightView:
        like = _follow(torch.empty(stored.data.shape, dtype=dtype, device="meta"), steps)
        view = torch.Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), dtype=dtype, device=stored.data.device
        )
        view.stored, view.steps = stored, steps
        return view

    def read(self) -> torch.Tensor:
        return _follow(self.stored.read(self.dtype), self.steps)

    @property
    def data(self) -> torch.Tensor:
        return self

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if values.shape != self.shape:
            raise ValueError(f"data has shape {list(values.shape)}; expected {list(self.shape)}")
        if values is not self:
            self.copy_(values.detach())

    def element_size(self) -> int:
        return self.stored.data.element_size()

    def data_ptr(self) -> int:
        """accelerate tells weights apart by this."""
        return self.stored.data.data_ptr()

    def tolist(self) -> Any:
        return self.read().tolist()

    def __repr__(self) -> str:  # type: ignore[override]
        return f"WeightView({self.read()!r})"

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.read()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.read().__reduce_ex__(protocol)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # Under inference mode, operations such as `to` arrive before they are taken apart.
        if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        first = args[0]
        if isinstance(first, WeightView):
            if op is _aten.set_.source_Tensor:
                first.data = args[1]
                return first
            if op is _aten._to_copy.default and (moved := first._moved(**kwargs)) is not None:
                return moved
            if op.is_view and op is not _aten.view.dtype:
                return first._viewed(lambda tensor: op(tensor, *args[1:], **kwargs))
        return _run(op, args, kwargs)

    def _moved(self, device: Any = None, dtype: Any = None, **_: Any) -> WeightView | None:
        """A weight that only changes device stays in FP8."""
        if self.steps or device in (None, self.device) or dtype not in (None, self.dtype):
            return None
        data, scale, scaling = self.stored
        # An offloaded layer gives up its data, and keeps its scales.
        scale = scale if device.type == "meta" else scale.to(device)
        moved = torch.nn.Parameter(data.detach().to(device), requires_grad=False)
        return WeightView(Stored(moved, scale, scaling), self.dtype)

    def _viewed(self, step: Callable[[torch.Tensor], Any]) -> Any:
        def after(*steps: _Step) -> WeightView:
            with torch.inference_mode(self.is_inference()):
                return WeightView(self.stored, self.dtype, (*self.steps, *steps))

        whole = torch.empty(self.stored.data.shape, dtype=self.dtype, device="meta")
        before = _follow(whole, self.steps)
        result = step(before)
        if not isinstance(result, torch.Tensor):
            return [after(lambda x, i=i: step(x)[i]) for i in range(len(result))]  # type: ignore[misc]
        is_same = result.shape == before.shape and result.stride() == before.stride()
        return after() if is_same else after(step)


def _follow(tensor: torch.Tensor, steps: tuple[_Step, ...]) -> torch.Tensor:
    for step in steps:
        tensor = step(tensor)
    return tensor


def _run(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs an operation on the values, and stores those that it writes."""
    arguments = op._schema.arguments
    given = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
    written: list[tuple[WeightView, torch.Tensor]] = []

    def opened(view: WeightView) -> torch.Tensor:
        written.append((view, view.stored.read(torch.float32)))
        return _follow(written[-1][1], view.steps)

    for argument in arguments:
        if argument.name in given:
            is_written = argument.alias_info is not None and argument.alias_info.is_write
            unwrap = opened if is_written else WeightView.read
            given[argument.name] = tree_map_only(WeightView, unwrap, given[argument.name])
    values = list(given.values())
    result = op(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))
    for view, whole in written:
        # Every rank gets the same bits, and a later write's errors do not pile onto these.
        seed = int(view.stored.data[..., 0, :].view(torch.uint8).sum())
        view.stored.write(whole, torch.Generator(whole.device).manual_seed(seed))
    return written[0][0] if written and isinstance(result, torch.Tensor) else result

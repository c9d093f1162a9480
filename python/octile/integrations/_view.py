"""What a model sees when it reads the weight of a loaded layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from torch.utils._pytree import tree_map_only

from octile._core._exchange import treat_as_plain
from octile.integrations._stored import FP8_DTYPES, Stored

_Step = Callable[[torch.Tensor], torch.Tensor]
_aten = torch.ops.aten
_DATA: Any = torch.Tensor.data


class Fp8Data(torch.nn.Parameter):
    """An FP8 weight's bytes, as `parameters()` and `state_dict()` give them.

    Values that were copied here would be multiplied by the scales, so they are refused. Methods do
    that, since a `__torch_function__` would slow every call of the layer.
    """

    def copy_(self, other: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
        self._check(other)
        return super().copy_(other, non_blocking)

    def __setitem__(self, index: Any, other: Any) -> None:
        self._check(other)
        super().__setitem__(index, other)

    def __getitem__(self, index: Any) -> torch.Tensor:
        return _guarded(super().__getitem__(index))

    def detach(self) -> torch.Tensor:
        return _guarded(super().detach())

    @property
    def data(self) -> torch.Tensor:
        return _guarded(_DATA.__get__(self))

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        _DATA.__set__(self, other)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """As a plain parameter, so that a state dict loads with `weights_only` and no Octile."""
        return torch.nn.Parameter(_DATA.__get__(self), self.requires_grad).__reduce_ex__(protocol)

    def _check(self, other: Any) -> None:
        if self.dtype in FP8_DTYPES and getattr(other, "dtype", None) != self.dtype:
            raise TypeError(
                "this is an FP8 weight's data, without its scales; write values with "
                "layer.weight.copy_() or load_state_dict()"
            )


treat_as_plain(Fp8Data)


def traceable(data: torch.Tensor) -> torch.Tensor:
    """`make_fx` takes a subclass as one of its inputs, but not as a constant."""
    if torch.compiler.is_compiling() or not is_in_torch_dispatch_mode():
        return data
    from torch.fx.experimental.proxy_tensor import get_proxy_mode, has_proxy_slot

    mode = get_proxy_mode()
    if type(data) is not Fp8Data or mode is None or has_proxy_slot(data, mode.tracer):
        return data
    return torch.Tensor._make_subclass(torch.nn.Parameter, data, data.requires_grad)


def _guarded(tensor: torch.Tensor) -> torch.Tensor:
    # PyTorch's tracers and modes take a subclass of Parameter only if its data is a plain tensor.
    if torch.compiler.is_compiling() or is_in_torch_dispatch_mode():
        return tensor
    if type(tensor) is torch.Tensor and tensor.dtype in FP8_DTYPES:
        tensor.__class__ = Fp8Data
    return tensor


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
        return self.detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        """Gives the weight other memory, so that what `data` gave before keeps its values."""
        if values.shape != self.shape:
            raise ValueError(f"data has shape {list(values.shape)}; expected {list(self.shape)}")
        if self.steps:
            raise ValueError("data is assigned to a view of an FP8 weight; expected copy_()")
        data, scale, scaling = self.stored
        if (
            isinstance(values, WeightView)
            and not values.steps
            and _fits(values.stored, self.stored)
        ):
            new = values.stored
        else:
            with torch.inference_mode(data.is_inference()):
                new = Stored(data.detach().clone(), scale.clone(), scaling)
                WeightView(new, self.dtype).copy_(values.detach())
        data.data, scale.data = new.data, new.scale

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
        # A view shares the weight's memory, and keeps it if the weight is given other memory.
        data, scale, scaling = self.stored
        alias = Stored(data.data, scale.data, scaling)

        def after(*steps: _Step) -> WeightView:
            with torch.inference_mode(self.is_inference()):
                return WeightView(alias, self.dtype, (*self.steps, *steps))

        whole = torch.empty(self.stored.data.shape, dtype=self.dtype, device="meta")
        before = _follow(whole, self.steps)
        result = step(before)
        if not isinstance(result, torch.Tensor):
            return [after(lambda x, i=i: step(x)[i]) for i in range(len(result))]  # type: ignore[misc]
        is_same = result.shape == before.shape and result.stride() == before.stride()
        return after() if is_same else after(step)


def _fits(one: Stored, other: Stored) -> bool:
    """Whether one's tensors can stand in for the other's as they are."""
    traits = [(x.scaling, x.data.dtype, x.data.stride(), x.scale.dtype) for x in (one, other)]
    return traits[0] == traits[1]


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

"""Runs a module's own `forward` on small CPU tensors, with stand-ins for what it holds.

The module does not change and its weights are never read, so it may be on any device or sharded.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import inspect
import random
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

Settings: TypeAlias = tuple[tuple[str, Any], ...]
"""Attributes of a module, each with its value."""

_SIMPLE = (bool, int, float, str, type(None), types.FunctionType, types.BuiltinFunctionType)
_CONTAINERS = (list, dict, set, collections.deque)
_ALL = slice(None)


class Call(NamedTuple):
    """A call of a stand-in for a child.

    Attributes:
        inputs: Its tensor arguments, but for those that had been changed in place.
        is_simple: Whether it had just one argument, by position.
        versions: Each of its tensor arguments, with the version that it had.
    """

    name: str
    inputs: tuple[torch.Tensor, ...]
    is_simple: bool
    versions: tuple[tuple[torch.Tensor, int], ...]

    def is_overwritten(self) -> bool:
        """Whether an argument has been changed in place since the call."""
        return any(tensor._version != version for tensor, version in self.versions)

    def takes(self, tensor: torch.Tensor) -> bool:
        return any(each is tensor for each in self.inputs)


class Run(NamedTuple):
    """What a `forward` did.

    Attributes:
        result: None if it raised an error, drew a random number, changed an attribute of its
            module, or used one whose contents may change, such as a list, a buffer or a config.
        settings: The numbers, strings, functions and tuples that it read of its module.
    """

    result: Any
    calls: list[Call]
    settings: Settings


class _Stub(torch.nn.Module):
    def __init__(self, name: str, answer: Callable[..., Any], calls: list[Call]) -> None:
        super().__init__()
        self._name, self._answer, self._calls = name, answer, calls

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)]
        unchanged = tuple(x for x in tensors if not x._version)
        versions = tuple((x, x._version) for x in tensors)
        self._calls.append(Call(self._name, unchanged, len(args) == 1 and not kwargs, versions))
        return self._answer(*tensors)


class _Reads(dict[str, Any]):
    """Remembers which names were asked for. One that it lacks reads as None."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.read: dict[str, Any] = {}

    def __contains__(self, name: Any) -> bool:
        self.read.setdefault(name, self.get(name))
        return super().__contains__(name)


class _OnlyArithmetic(TorchDispatchMode):
    """A probe must not wait for another rank, run a foreign kernel or draw a random number."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace not in ("aten", "prim") or torch.Tag.nondeterministic_seeded in op.tags:
            raise NotImplementedError(op)
        return op(*args, **(kwargs or {}))


class _Hidden:
    """A size that can shape a tensor, but cannot be computed with or compared."""

    def __init__(self, size: int) -> None:
        self._size = size

    def __index__(self) -> int:
        return self._size

    def __eq__(self, other: object = None) -> bool:
        raise NotImplementedError

    __bool__ = __eq__


class _ByToken(TorchFunctionMode):
    """Stops code that depends on how many tokens it has, since a probe has only a few.

    It also stops code that hooks a tensor, which a fused kernel would never make.
    """

    _REFUSED = ("dim", "ndim", "numel", "__len__", "register_hook", "retain_grad")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # A property, such as `shape`, comes as its getter.
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__
        if name in ("__getitem__", "__setitem__") and _picks_tokens(*args[:2]):
            raise NotImplementedError(name)
        if name not in ("shape", "size", *self._REFUSED) or args[0].dim() < 2:
            return result
        if name in self._REFUSED:
            raise NotImplementedError(name)
        sizes = (*map(_Hidden, args[0].shape[:-1]), args[0].shape[-1])
        axis = [*args[1:], *(kwargs or {}).values()]
        return sizes[axis[0]] if axis else sizes


def _picks_tokens(tensor: torch.Tensor, index: Any) -> bool:
    """Whether an index bounds any axis but the last. Only a longer input may reach that bound."""
    parts = [part for part in (index if isinstance(index, tuple) else [index]) if part is not None]
    if len(parts) >= tensor.dim() or any(part is ... for part in parts):
        parts = parts[:-1]
    return not all(part is ... or (isinstance(part, slice) and part == _ALL) for part in parts)


@contextlib.contextmanager
def plain_modes() -> Iterator[None]:
    """Undoes whatever `with` blocks the caller is in."""
    with (
        torch.device("cpu"),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autograd.set_multithreading_enabled(False),
    ):
        yield


def settings_of(module: torch.nn.Module) -> Settings:
    return tuple(
        (name, value)
        for name, value in vars(module).items()
        if _is_immutable(value) and name not in vars(_BLANK)
    )


_BLANK = torch.nn.Module()


def arguments_of(module: torch.nn.Module) -> dict[str, bool]:
    """The named parameters of its `forward`, from its input on, and whether each is required."""
    _, *parameters = inspect.signature(type(module).forward).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {p.name: p.default is p.empty for p in named}


def run(
    module: torch.nn.Module,
    x: torch.Tensor,
    answers: Mapping[str, Callable[..., Any]],
    *,
    parameters: Mapping[str, torch.Tensor | None] | None = None,
    others: Mapping[str, Any] | None = None,
    training: bool = True,
    by_token: bool = False,
) -> Run:
    """Calls a copy of a module on `x`.

    Args:
        module, x: Any other argument that is required is None.
        answers: For some children, what stands in for them, as a function of their tensors. The
            others run as they are, so they should have no parameters.
        parameters: Values for its own parameters. Any other has no data.
        others: More arguments.
        training: The mode in which it runs.
        by_token: Its code may depend on no size of a tensor but the last.
    """
    calls: list[Call] = []
    cls = type(module)
    stubs = {name: _Stub(name, answer, calls) for name, answer in answers.items()}
    for name, stub in stubs.items():
        vars(stub).update(settings_of(module.get_submodule(name)), forward=stub)
    double = _double(module, stubs, training)
    double._parameters.update(parameters or {})
    # An attribute that is missing is looked for among the buffers, which here record that.
    own = [name for name in vars(double) if not (name in vars(_BLANK) or hasattr(cls, name))]
    reads = _Reads({name: vars(double).pop(name) for name in own} | double._buffers)
    # So is an optional parameter or child that this module lacks, since it may get one.
    for members in (double._parameters, double._modules):
        for name in [name for name, member in members.items() if member is None]:
            reads[name] = members.pop(name)
    vars(double)["_buffers"] = reads
    before = dict(vars(double))
    _, *names = arguments = arguments_of(module)
    absent = {name: None for name in names if arguments[name]}
    result, seed = None, random.getstate()
    guard = _ByToken() if by_token else contextlib.nullcontext()
    # Where the code stops, for want of a real argument, the calls so far still tell something.
    with contextlib.suppress(Exception), warnings.catch_warnings(), _OnlyArithmetic(), guard:
        warnings.simplefilter("ignore")
        result = cls.forward(double, x, **{**absent, **(others or {})})
    if any(before.get(name, before) is not value for name, value in vars(double).items()):
        result = None
    if random.getstate() != seed:
        random.setstate(seed)
        result = None
    read = {name: value for name, value in reads.read.items() if name not in double._modules}
    if not all(map(_is_immutable, read.values())):
        result = None
    settings = [(name, value) for name, value in read.items() if _is_immutable(value)]
    shadowing = [pair for pair in settings_of(module) if pair[0] not in own]
    return Run(result, calls, (*settings, *shadowing, *_class_defaults(module)))


def _class_defaults(module: torch.nn.Module) -> Settings:
    """A read of one of these cannot be seen, and the module may later be given its own."""
    cls = type(module)
    names = [name for name in dir(cls) if not (name.startswith("__") or hasattr(_BLANK, name))]
    found = [(name, getattr(cls, name, cls)) for name in names if name not in vars(module)]
    return tuple(
        (name, value) for name, value in found if _is_immutable(value) and not callable(value)
    )


def _is_immutable(value: object) -> bool:
    return (
        all(map(_is_immutable, value)) if isinstance(value, tuple) else isinstance(value, _SIMPLE)
    )


def _double(module: Any, stubs: Mapping[str, _Stub], training: bool) -> Any:
    """A copy with no hooks, and with nothing through which the module could be changed."""
    double = object.__new__(type(module))
    for name, value in vars(module).items():
        own = copy.copy(value) if isinstance(value, _CONTAINERS) else value
        vars(double)[name] = _hollow(own) if isinstance(own, torch.Tensor) else own
    vars(double).pop("forward", None)
    vars(double).update(vars(torch.nn.Module()), training=training)
    for name, child in module._modules.items():
        is_python = child is not None and not isinstance(child, torch.jit.ScriptModule)
        double._modules[name] = stubs.get(name) or (
            _double(child, {}, training) if is_python else None
        )
    double._parameters.update({name: _hollow(x) for name, x in module._parameters.items()})
    double._buffers.update({name: _hollow(x) for name, x in module._buffers.items()})
    return double


def _hollow(tensor: torch.Tensor | None) -> torch.Tensor | None:
    if tensor is None or torch.nn.parameter.is_lazy(tensor):
        return None
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

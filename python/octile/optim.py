"""AdamW with DeepSeek-V3's state: FP32 master weights and BF16 moments."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from octile._core import _layout
from octile._core._checks import check_amount, expect
from octile._core._tracing import mark_written
from octile.ops import _fusion
from octile.ops._fusion import Tensors, link

__all__ = ["AdamW"]

_OPTIONS = ("lr", "betas", "eps", "weight_decay")
_MOMENTS = ("exp_avg", "exp_avg_sq")
_STATE = ("step", "master", *_MOMENTS)
# A step moves a moment by 1 - beta of its distance from the gradient's. Above DeepSeek-V3's beta,
# rounding to BF16 would undo too much of that.
_LARGEST_BF16_BETA = 0.95
_MOST_ELEMENTS = 2**30
# The kernel for a weight of each type, with the constants that its `rounds_to` needs.
_KERNELS = {
    torch.float32: link("adamw"),
    torch.bfloat16: link("adamw_mixed", ratio=2**-16, least=0),
    torch.float16: link("adamw_mixed", ratio=2**-13, least=2**-25),
}


class AdamW(torch.optim.Optimizer):
    """`torch.optim.AdamW`'s update, by one kernel for each parameter, with no wait for the GPU.

    An FP32 parameter is its own master. A parameter's gradient is its `grad`, its `main_grad`, or
    the sum of the two. For a CUDA graph to follow a schedule, `lr` must be a tensor on the device.
    A group with a beta above 0.95 keeps its moments in FP32.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | torch.Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.95),
        eps: float = 1e-8,
        weight_decay: float = 0.1,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**defaults, "maximize": maximize})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        _check_options({**self.defaults, **param_group})
        super().add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Also fills each `main_grad` with zeros."""
        super().zero_grad(set_to_none)
        buffers = [
            b for p in self._parameters() if (b := getattr(p, "main_grad", None)) is not None
        ]
        if buffers:
            torch._foreach_zero_(buffers)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        # Everything is checked before anything changes.
        work = [
            (group, [(p, g) for p in group["params"] if (g := _gradient(p)) is not None])
            for group in self.param_groups
        ]
        for group in self.param_groups:
            _check_variant(group)
        for group, pairs in work:
            if pairs:
                torch._foreach_add_([self._state_of(p, group)["step"] for p, _ in pairs], 1)
            scalars = {device: _scalars(group, device) for device in {p.device for p, _ in pairs}}
            for parameter, gradient in pairs:
                _update(parameter, gradient, self.state[parameter], scalars[parameter.device])
                mark_written(parameter)
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for group in state_dict["param_groups"]:
            if missing := [name for name in _OPTIONS if name not in group]:
                raise ValueError(f"state_dict lacks {missing[0]}; expected that of an AdamW")
            _check_options(group)
        # The base class casts all state to its parameter's type, which would round the masters.
        places = [(n, group) for group in state_dict["param_groups"] for n in group["params"]]
        states = {}
        for (number, group), parameter in zip(places, self._parameters(), strict=False):
            if saved := state_dict["state"].get(number):
                states[parameter] = _loaded(saved, parameter, group)
        rates = [group["lr"] for group in self.param_groups]
        super().load_state_dict({**state_dict, "state": {}})
        self.state.update(states)
        for group, rate in zip(self.param_groups, rates, strict=True):
            if isinstance(rate, torch.Tensor):  # A graph or a scheduler may hold it.
                group["lr"] = rate.fill_(float(group["lr"]))

    def _parameters(self) -> Iterable[torch.Tensor]:
        return itertools.chain(*(group["params"] for group in self.param_groups))

    def _state_of(self, parameter: torch.Tensor, group: dict[str, Any]) -> Tensors:
        state: Tensors = self.state[parameter]
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
        dtype = _moment_dtype(group)  # A schedule may have changed the betas.
        for name in _MOMENTS:
            state[name] = state[name].to(dtype) if name in state else _zeros_like(parameter, dtype)
        if parameter.dtype != torch.float32 and "master" not in state:
            state["master"] = _zeros_like(parameter, torch.float32).copy_(parameter)
        return state


def _check_options(group: dict[str, Any]) -> None:
    for name in ("lr", "eps", "weight_decay"):
        if not isinstance(group[name], torch.Tensor):
            check_amount(name, group[name])
    betas = group["betas"]
    expect("betas", betas, (tuple, list))
    if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
        raise ValueError(f"betas is {betas}; expected two numbers from 0 up to, but not, 1")
    _check_variant(group)


def _check_variant(group: dict[str, Any]) -> None:
    """Refuses the options of PyTorch's optimisers that ask for another update."""
    for name in ("amsgrad", "differentiable"):
        if group.get(name):
            raise ValueError(f"{name} is set; expected it off, as this AdamW does not have it")
    if not group.get("decoupled_weight_decay", True) and group["weight_decay"]:
        raise ValueError("decoupled_weight_decay is off; expected AdamW's decay, and not Adam's")


def _moment_dtype(group: dict[str, Any]) -> torch.dtype:
    """A beta that is a tensor may change on the device, so it counts as large."""
    is_large = any(isinstance(b, torch.Tensor) or b > _LARGEST_BF16_BETA for b in group["betas"])
    return torch.float32 if is_large else torch.bfloat16


def _zeros_like(parameter: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return torch.zeros_like(parameter, dtype=dtype, memory_format=torch.contiguous_format)


def _local(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's shard of a DTensor, or else the tensor."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def _gradient(parameter: torch.Tensor) -> torch.Tensor | None:
    both = (getattr(parameter, "main_grad", None), parameter.grad)
    gradients = [gradient for gradient in both if gradient is not None]
    for gradient in gradients:
        _layout.check_dtype("a parameter", parameter.dtype, _layout.WIDE_FORMATS)
        _layout.check_dtype("a gradient", gradient.dtype, _layout.WIDE_FORMATS)
        if gradient.is_sparse or gradient.shape != parameter.shape:
            raise ValueError(
                f"a gradient has layout {gradient.layout} and shape {list(gradient.shape)}; "
                f"expected a dense one of its parameter's shape, {list(parameter.shape)}"
            )
        if gradient.device != parameter.device:
            raise ValueError(
                f"a gradient is on {gradient.device}; expected {parameter.device}, like its "
                "parameter"
            )
    return sum(gradients[1:], gradients[0]) if gradients else None


def _scalars(group: dict[str, Any], device: torch.device) -> Tensors:
    names = ("rate", "beta1", "beta2", "eps", "decay", "sign")
    sign = -1 if group.get("maximize") else 1
    values = (group["lr"], *group["betas"], group["eps"], group["weight_decay"], sign)
    return {
        name: value.to(device, torch.float32).reshape(())
        if isinstance(value, torch.Tensor)
        else torch.full((), value, dtype=torch.float32, device=device)
        for name, value in zip(names, values, strict=True)
    }


def _update(parameter: Any, gradient: Any, state: Tensors, scalars: Tensors) -> None:
    if hasattr(gradient, "placements") and gradient.placements != parameter.placements:
        # Under sequence parallelism, each rank has only a part of a norm's gradient.
        gradient = gradient.redistribute(placements=parameter.placements)
    weight = _local(parameter).detach()
    flat = weight.contiguous().view(-1)
    has_master = weight.dtype != torch.float32
    old = {
        "master": _local(state["master"]).view(-1) if has_master else flat,
        "first": _local(state["exp_avg"]).view(-1),
        "second": _local(state["exp_avg_sq"]).view(-1),
    }
    inputs = {**old, "gradient": _local(gradient).reshape(-1)}
    outputs = {f"new_{name}": tensor for name, tensor in old.items()}
    if has_master:
        inputs["stored"] = outputs["weight"] = flat
    for start in range(0, flat.numel(), _MOST_ELEMENTS):
        part = slice(start, start + _MOST_ELEMENTS)
        _fusion.run(
            _KERNELS[weight.dtype],
            {**{name: x[part] for name, x in inputs.items()}, **scalars, "step": state["step"]},
            {name: x[part] for name, x in outputs.items()},
        )
    if not weight.is_contiguous():
        weight.copy_(flat.view(weight.shape))


def _loaded(saved: dict[str, Any], parameter: torch.Tensor, group: dict[str, Any]) -> Tensors:
    """A copy of one parameter's state, which may also be `torch.optim.AdamW`'s."""
    if unknown := [name for name in saved if name not in _STATE]:
        raise ValueError(f"a parameter's state has {unknown[0]}; expected that of an AdamW")
    state = {}
    for name in _STATE:
        dtype = _moment_dtype(group) if name in _MOMENTS else torch.float32
        if name == "master" and (name not in saved or parameter.dtype == dtype):
            continue
        shape = () if name == "step" else parameter.shape
        tensor = torch.as_tensor(saved[name]) if name in saved else None
        if tensor is None or tensor.shape != shape:
            found = "missing" if tensor is None else f"of shape {list(tensor.shape)}"
            raise ValueError(f"a parameter's {name} is {found}; expected shape {list(shape)}")
        state[name] = tensor.to(
            parameter.device, dtype, copy=True, memory_format=torch.contiguous_format
        )
    return state

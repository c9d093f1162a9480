"""Layers whose weights are kept in FP8, and do not train."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch

from octile._core._modes import needs_gradient, output_dtype
from octile.integrations import _products, _shared_casts
from octile.integrations._experts import Routing, feed_forward, slab_ids
from octile.integrations._gates import moe_options
from octile.integrations._kinds import Kind, graft, is_transposed, kind_of, weight_names
from octile.integrations._merging import keep_base_across_merges
from octile.integrations._stored import FP8_DTYPES, SCALE_SUFFIX, Scaling, Stored
from octile.integrations._view import Fp8Data, WeightView, traceable
from octile.ops._moe import MOST_UNSORTED_TOKENS
from octile.ops._tensor import Fp8Tensor

# What the families' configurations call these.
_TOP_K = ("num_experts_per_tok", "moe_k", "moe_topk", "top_k_experts")
_TOTAL_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")


class _Parameters(dict[str, Any]):
    """A layer's parameters. What was read as a `WeightView` is put back as the weight behind it.

    PyTorch, accelerate and peft all put weights back, and not all of them through `setattr`.
    """

    buffers: dict[str, Any]
    scalings: dict[str, Scaling]

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(value, WeightView):
            if value.steps:
                value = torch.nn.Parameter(value.read(), requires_grad=False)
            else:
                value, self.buffers[name + SCALE_SUFFIX], self.scalings[name] = value.stored
                if not isinstance(value, torch.nn.Parameter):
                    value = torch.nn.Parameter(value, requires_grad=False)
        if type(value) is torch.nn.Parameter and value.dtype in FP8_DTYPES:
            value.__class__ = Fp8Data  # In place, since tied layers share the object.
        super().__setitem__(name, value)


class Fp8Module(torch.nn.Module):
    """Keeps some of a module's parameters in FP8, each beside a buffer `NAME_scale_inv`.

    The state dict and `parameters()` give the FP8 data. The attribute gives a `WeightView`, so the
    module's own `forward`, and any other code that reads a weight, computes with its values.

    Attributes:
        scalings: For each such parameter, how it is scaled.
        compute_dtype: The type of the model's activations. It follows a cast of the model.
    """

    kind: ClassVar[Kind | None] = None
    scalings: dict[str, Scaling]
    compute_dtype: torch.dtype

    # Under tensor parallelism, this has transformers pass each rank's own tensors to `forward`.
    _hf_quantized_needs_local_tp = True

    def _start(self, dtype: torch.dtype) -> None:
        self.scalings, self.compute_dtype = {}, dtype
        self._parameters = parameters = _Parameters(self._parameters)
        parameters.buffers, parameters.scalings = self._buffers, self.scalings

    def hold(self, name: str, weight: Stored) -> None:
        self.register_parameter(name, torch.nn.Parameter(weight.data, requires_grad=False))
        self.register_buffer(name + SCALE_SUFFIX, weight.scale)
        self.scalings[name] = weight.scaling

    def stored(self, name: str) -> Stored | None:
        """None once a weight of another type, or a parametrisation, has taken its place."""
        data = self._parameters.get(name)
        if data is None or data.dtype not in FP8_DTYPES or name not in self.scalings:
            return None
        return Stored(traceable(data), self._buffers[name + SCALE_SUFFIX], self.scalings[name])  # type: ignore[arg-type]

    def frozen_names(self) -> list[str]:
        """The tensors that DistributedDataParallel need not copy between ranks."""
        held = [name for name in self.scalings if self.stored(name)]
        return [*held, *(name + SCALE_SUFFIX for name in self.scalings)]

    def _operand(self, name: str) -> Stored | None:
        """This rank's share of a weight, as [..., out, in]."""
        weight = self.stored(name)
        if weight is None:
            return None
        if needs_gradient(weight.data):
            warnings.warn("an FP8 weight gets no gradient; train adapters instead", stacklevel=2)
        if hasattr(weight.scale, "to_local"):
            weight = weight._replace(scale=weight.scale.to_local())
        return weight.mT if self.has_inputs_first() else weight

    def has_inputs_first(self) -> bool:
        """Whether its weights are [..., in, out]."""
        return self.kind is not None and is_transposed(self, self.kind)

    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)
        is_fp8 = isinstance(value, torch.Tensor) and value.dtype in FP8_DTYPES
        weight = self.stored(name) if is_fp8 else None
        # Whoever fills or shards a weight needs to see it as it is kept.
        if weight is None or weight.data.is_meta or hasattr(weight.data, "to_local"):
            return value
        if hasattr(weight.scale, "to_local"):
            weight = weight._replace(scale=weight.scale.to_local())
        if torch.compiler.is_compiling():
            return weight.read(self.compute_dtype)
        return WeightView(weight, self.compute_dtype)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """FP8 data and scales move between devices, but no cast of a model changes them."""
        scales = [self._buffers[name + SCALE_SUFFIX] for name in self.scalings]

        def keep_bits(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.dtype not in FP8_DTYPES and not any(tensor is scale for scale in scales):
                return fn(tensor)
            probe = fn(torch.empty(0, dtype=tensor.dtype, device=tensor.device))
            return fn(tensor) if probe.dtype == tensor.dtype else tensor.to(probe.device)

        self.compute_dtype = fn(torch.empty(0, dtype=self.compute_dtype, device="cpu")).dtype
        return super()._apply(keep_bits, recurse)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        """A weight in high precision is quantised. Copying it would leave it the wrong scale."""
        for name, scaling in self.scalings.items():
            given = state.get(prefix + name)
            if given is not None and given.dtype not in FP8_DTYPES and self.stored(name):
                data, scale, _ = Stored.quantize(given, scaling)
                state[prefix + name], state[prefix + name + SCALE_SUFFIX] = data, scale
        super()._load_from_state_dict(state, prefix, *arguments)

    def extra_repr(self) -> str:
        blocks = (f"{name}=FP8{scaling.block}" for name, scaling in self.scalings.items())
        return ", ".join(filter(None, (super().extra_repr(), *blocks)))

    def _example_rows(self, name: str, count: int) -> Iterator[torch.Tensor]:
        if (weight := self._operand(name)) is not None:
            yield torch.empty(count, weight.data.shape[-1], dtype=self.compute_dtype, device="meta")


class _Dense(Fp8Module):
    def forward(self, input: torch.Tensor) -> Any:
        weight = self._operand("weight")
        if weight is None:
            return super().forward(input)
        return _shared_casts.linear(input, weight, self._parameters.get("bias"))

    def example_inputs(self) -> Iterator[tuple[torch.Tensor, ...]]:
        return ((rows,) for rows in self._example_rows("weight", 2))


class Fp8Linear(_Dense, torch.nn.Linear):
    """A Linear layer with a frozen FP8 weight. It quantises its input on each call.

    `dtype` is the type of input that `octile.precompile` prepares for, until the model is cast.
    """

    kind = Kind.LINEAR

    def __init__(
        self,
        weight: Fp8Tensor,
        bias: torch.Tensor | None = None,
        dtype: torch.dtype = torch.bfloat16,
    ) -> None:
        torch.nn.Module.__init__(self)
        self.out_features, self.in_features = weight.shape
        self._start(dtype)
        self.hold("weight", Stored(weight.data, weight.scale, Scaling(weight.block)))
        self.register_parameter("bias", None if bias is None else torch.nn.Parameter(bias, False))


class Fp8Conv1D(_Dense):
    kind = Kind.CONV1D


class Fp8Experts(Fp8Module):
    """transformers' stacked experts, with frozen FP8 weights.

    Their own `forward` finds `run` in transformers' registry of implementations.
    """

    kind = Kind.EXPERTS

    def run(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        if (y := self._fused(hidden_states, top_k_index, top_k_weights)) is not None:
            return y
        routing = Routing.of(top_k_index, self._count())
        results = self._results(routing.gather(hidden_states), routing)
        weighted = results * routing.shares(top_k_weights)[:, None]
        return routing.combine(weighted).to(hidden_states.dtype)

    def _count(self) -> int:
        """This rank's experts."""
        weight = self.stored("down_proj")
        return len(self.down_proj if weight is None else weight.data)

    def _configured(self, names: tuple[str, ...]) -> int:
        values = [getattr(getattr(self, "config", None), name, None) for name in names]
        return max([1, *(value for value in values if isinstance(value, int))])

    def _fused(
        self, x: torch.Tensor, ids: torch.Tensor, shares: torch.Tensor, **options: Any
    ) -> torch.Tensor | None:
        """The whole layer from one kernel, unless that cannot compute it or its gradient."""
        names = weight_names(self, Kind.EXPERTS)
        first, second = (self._operand(name) for name in names)
        activation = moe_options(self)
        if not (first and second and activation) or not _products.can_fuse(first, second):
            return None
        if getattr(self, "has_bias", False):
            options["gate_up_bias"], options["down_bias"] = (
                getattr(self, f"{name}_bias") for name in names
            )
        inputs = (
            x,
            shares,
            first.data,
            second.data,
            options.get("gate_up_bias"),
            options.get("down_bias"),
        )
        if any(needs_gradient(tensor) for tensor in inputs):
            return None
        if getattr(self, "_is_expert_parallel", False):
            options["total_experts"] = max(self._configured(_TOTAL_EXPERTS), len(second.data))
        return _products.expert_layer(x, ids, shares, first, second, **activation, **options)

    def _results(self, rows: torch.Tensor, routing: Routing) -> torch.Tensor:
        weights = {name: self._operand(name) for name in weight_names(self, Kind.EXPERTS)}

        def multiply(name: str, x: torch.Tensor) -> torch.Tensor:
            weight = weights[name]
            if weight is None or weight.scaling.weights_only:
                return self._multiply_wide(name, x, routing)
            return _products.grouped(x, weight, routing.offsets)

        return feed_forward(self, rows, routing, multiply)

    def _multiply_wide(self, name: str, x: torch.Tensor, routing: Routing) -> torch.Tensor:
        from transformers.integrations.moe import _grouped_linear

        # That matmul leaves unowned rows uninitialised, in its result and in its gradient.
        is_owned, ends = routing.is_owned(), routing.offsets[1:]
        flipped = self.has_inputs_first()
        y = _grouped_linear(x.where(is_owned, 0), getattr(self, name), ends, is_transposed=flipped)
        return y.where(is_owned, 0)  # type: ignore[no-any-return]

    def _example_tokens(self) -> Iterator[torch.Tensor]:
        """Each count that skips the sort has its own kernel. The last stands for all others."""
        for count in range(1, MOST_UNSORTED_TOKENS + 2):
            yield from self._example_rows(weight_names(self, Kind.EXPERTS)[0], count)

    def example_inputs(self) -> Iterator[tuple[torch.Tensor, ...]]:
        for x in self._example_tokens():
            ids = x.new_empty(len(x), self._configured(_TOP_K), dtype=torch.int64)
            # Some routers leave their weights in FP32.
            for dtype in dict.fromkeys((x.dtype, torch.float32)):
                yield x, ids, torch.empty_like(ids, dtype=dtype)


class Fp8SlabExperts(Fp8Experts):
    kind = Kind.SLAB_EXPERTS

    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        rows = hidden_states.flatten(0, -2)
        ids, ones = slab_ids(rows, self._count()), rows.new_ones(rows.shape[0], 1)
        y = self._fused(rows, ids, ones, out_dtype=output_dtype(rows))
        return self._results(rows, Routing.of(ids, self._count())) if y is None else y

    def example_inputs(self) -> Iterator[tuple[torch.Tensor, ...]]:
        return ((x,) for x in self._example_tokens())


_CLASSES = {cls.kind: cls for cls in (Fp8Linear, Fp8Conv1D, Fp8Experts, Fp8SlabExperts)}


def freeze(module: Any, dtype: torch.dtype) -> Fp8Module:
    """Lets any module hold FP8 weights. One of no known kind dequantises them for each use."""
    if not isinstance(module, Fp8Module):
        kind = kind_of(module)
        graft(module, _CLASSES[kind] if isinstance(kind, Kind) else Fp8Module)
        module._start(dtype)
    return module  # type: ignore[no-any-return]


def _notice_adapter(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    """peft tells a layer nothing as it wraps it, and no write says that it is a merge."""
    if name != "base_layer" or child is None or not hasattr(parent, "unmerge"):
        return
    if any(isinstance(module, Fp8Module) for module in child.modules()):
        keep_base_across_merges(parent)


torch.nn.modules.module.register_module_module_registration_hook(_notice_adapter)

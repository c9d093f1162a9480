"""Carries out a recipe for one matmul's input, weight and gradient."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from octile._core import _layout
from octile._core._checks import INT32_MAX, expect
from octile._core._devices import CPU, Device
from octile._core._replay import replay_named
from octile.nn import _sources
from octile.nn._cache import WeightCache
from octile.nn._job import GRADIENT, INPUT, WEIGHT, Job
from octile.nn._recipe import BlockScaling, CurrentScaling, DelayedScaling, Recipe, RowwiseScaling
from octile.nn._sources import Source
from octile.ops import _fusion
from octile.ops._fusion import Chain, Tensors, link
from octile.ops._tensor import PER_ROW, PER_TENSOR, Block, Fp8Tensor, unchecked

_E4M3 = torch.float8_e4m3fn
_SQUARE = (128, 128)
_CasterT = TypeVar("_CasterT", bound="Caster")


class Caster(torch.nn.Module):
    """A recipe, with whatever it remembers between calls.

    Attributes:
        settings: Those of a `BlockScaling` as one string, which is quick to compare and to guard
            and which a graph can hold. It is empty for any other recipe.
    """

    recipe: Recipe
    settings: str

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.cache = WeightCache()
        # FSDP sets this. Compiled code checks it at each call, which is slow if it is missing.
        self._is_fsdp_managed_module = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "recipe" and hasattr(self, "recipe"):
            # A caster's class carries out one kind of recipe, and its launches serve other layers.
            if type(value) is not type(self.recipe):
                raise TypeError(
                    f"recipe is {value!r}; expected a {type(self.recipe).__name__}, since another "
                    "kind of recipe needs a new layer"
                )
            self.cache.clear()
        super().__setattr__(name, value)
        if name == "recipe":
            is_block = isinstance(value, BlockScaling)
            self.settings = json.dumps(dataclasses.astuple(value)) if is_block else ""

    def extra_repr(self) -> str:
        return repr(self.recipe)

    def named_modules(self, *arguments: Any, **options: Any) -> Iterator[tuple[str, Any]]:
        """`RowwiseParallel` takes each module of a Linear for a Linear, so only state is listed."""
        return super().named_modules(*arguments, **options) if self._buffers else iter(())

    def cast(self, job: Job) -> Tensors:
        raise NotImplementedError

    def operand(self, cast: Tensors, role: int, way: str) -> Fp8Tensor:
        """A cast's "q" or "t", with its scales, as a matmul takes it."""
        raise NotImplementedError

    def plan_input(self, source: Source, has_experts: bool) -> tuple[Source, Source | None]:
        """What to cast now, and what gives the transposed input later, unless that is saved."""
        return source, None if "x" in source.inputs else source

    def record(self, input: Tensors, weight: Tensors, gradient: Tensors) -> None:
        """Ends a backward pass, given its casts."""

    def reset_parameters(self) -> None:
        """Gives the recipe's state its first value."""

    @property
    def is_sharded(self) -> bool:
        """Under FSDP, a copy of the whole weight must not outlive the matmul that needs it."""
        return self._is_fsdp_managed_module

    def join(self, layer: torch.nn.Module) -> Caster:
        """Takes on what a layer's children have been told: its mode, and that FSDP manages them."""
        self._is_fsdp_managed_module |= getattr(layer, "_is_fsdp_managed_module", False)
        return self.train(layer.training)

    def cast_weight(
        self,
        weight: torch.Tensor,
        ways: str,
        multiplier: torch.Tensor | None = None,
        *,
        is_kept: bool = False,
        below: Sequence[torch.Tensor] = (),
    ) -> Tensors:
        """With more matrices `below` it, which only blocks allow, the cast is of them all."""
        if not is_kept:
            return self._cast_stack(weight, below, ways, multiplier)
        cast = self.cache.get(weight, below)
        if cast is None or not cast.keys() >= {*ways}:
            # Recomputation runs a layer with no gradients first.
            ways = "qt" if self.training and weight.requires_grad else ways
            cast = self._cast_to_keep(weight, below, ways)
            self.cache.put(weight, cast, below)
        return cast

    def _cast_to_keep(
        self, weight: torch.Tensor, below: Sequence[torch.Tensor], ways: str
    ) -> Tensors:
        return self._cast_stack(weight, below, ways, None)

    def _cast_stack(
        self,
        weight: torch.Tensor,
        below: Sequence[torch.Tensor],
        ways: str,
        multiplier: torch.Tensor | None,
    ) -> Tensors:
        stack = weight if weight.dim() == 3 else weight[None]
        source = _sources.stored(stack, *[each[None] for each in below])
        experts, rows, columns = stack.shape
        shape = (experts, rows + sum([each.shape[0] for each in below]), columns)
        cast = self.cast(Job(WEIGHT, source, shape, stack.device, ways, multiplier=multiplier))
        if weight.dim() == 2:
            cast = {name: tensor[0] if tensor.dim() else tensor for name, tensor in cast.items()}
        return cast

    def _apply(
        self: _CasterT, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True
    ) -> _CasterT:
        """State follows the layer to another device, but not to a narrower type."""

        def move(tensor: torch.Tensor) -> torch.Tensor:
            moved = fn(tensor)
            return moved if moved.dtype == tensor.dtype else tensor.to(moved.device)

        was_hollow = any(buffer.is_meta for buffer in self.buffers())
        super()._apply(move, recurse)
        if was_hollow:
            self.reset_parameters()  # No model's own initialisation knows of this state.
        return self


class BlockCaster(Caster):
    recipe: BlockScaling

    def cast(self, job: Job) -> Tensors:
        outputs = job.by_products()
        for way in job.ways:
            fp8 = Fp8Tensor.empty(job.shape_of(way), self.block(job.role, way), _E4M3, job.device)
            outputs[way], outputs[f"s{way}"] = fp8.data, fp8.scale
        kernel = job.choose("quantize_both", "cast_expert_tiles", "cast_stack_blocks")
        settings: dict[str, str | float] = {"scale": scale_rule(self.recipe)}
        if job.role == INPUT and "t" in job.ways and self.block(INPUT, "t") == _SQUARE:
            # The scales of square blocks lie along the tokens, as those of a weight lie along K.
            settings.update({"t_rows": 128, "st.major": "M" if job.groups is None else "P"})
        return job.fill(link(kernel, **settings), {}, outputs)

    def _cast_to_keep(
        self, weight: torch.Tensor, below: Sequence[torch.Tensor], ways: str
    ) -> Tensors:
        return replay_named(
            (self.settings, ways),
            [weight, *below],
            lambda: self._cast_stack(weight, below, ways, None),
        )

    def block(self, role: int, way: str) -> Block:
        if role == INPUT and way == "t":
            tokens, features = self.recipe.wgrad_input_block
            return features, tokens
        return _SQUARE if role == WEIGHT else (1, 128)

    def operand(self, cast: Tensors, role: int, way: str) -> Fp8Tensor:
        return unchecked(cast[way], cast[f"s{way}"], self.block(role, way))

    def plan_input(self, source: Source, has_experts: bool) -> tuple[Source, Source | None]:
        if self.recipe.saved_format == "e5m6":
            return _sources.with_copies(source, "e5m6", "e5m2_power_of_two", has_experts)
        if "x" in source.inputs:
            return source, None
        return _sources.with_copies(source, "e4m3", scale_rule(self.recipe), has_experts)


class RowCaster(Caster):
    """Where a row is computed in parts, as the gate's gradient and up's are, each has a scale."""

    recipe: RowwiseScaling

    def cast(self, job: Job) -> Tensors:
        outputs = job.by_products()
        for way in job.ways:
            block = _row_block(job.shape[-1], len(job.source.parts) if way == "q" else 1)
            fp8 = Fp8Tensor.empty(job.shape_of(way), block, _E4M3, job.device)
            outputs[way], outputs[f"s{way}"] = fp8.data, fp8.scale
        kernel = job.choose("cast_rows", "cast_expert_rows", "cast_stack_rows")
        rule, inputs = scale_rule(self.recipe), {}
        if job.groups is not None and "t" in job.ways:
            scales = {"st": outputs.pop("st")}
            inputs = job.fill(link("expert_column_scales", scale=rule), {}, scales)
        return {**inputs, **job.fill(link(kernel, scale=rule), inputs, outputs)}

    def operand(self, cast: Tensors, role: int, way: str) -> Fp8Tensor:
        data, scale = cast[way], cast[f"s{way}"]
        return unchecked(data, scale, _row_block(data.shape[-1], scale.shape[-1]))


def _row_block(columns: int, parts: int) -> Block:
    return PER_ROW if parts == 1 else (1, columns // parts)


def scale_rule(recipe: BlockScaling | RowwiseScaling) -> str:
    """The fn that turns an amax into a scale."""
    return "e4m3_power_of_two" if recipe.power_of_two else "e4m3_scale"


class _TensorCaster(Caster):
    """One scale for a whole tensor, even if experts share it."""

    recipe: CurrentScaling | DelayedScaling

    def operand(self, cast: Tensors, role: int, way: str) -> Fp8Tensor:
        data = cast[way]
        scale = cast["scale"].expand(*data.shape[:-2], 1, 1).contiguous()
        return unchecked(data, scale, PER_TENSOR)

    def _dtype(self, role: int) -> torch.dtype:
        return self.recipe.gradient_dtype if role == GRADIENT else _E4M3

    def _cast_with(self, job: Job, multiplier: torch.Tensor, outputs: Tensors) -> Tensors:
        for way in job.ways:
            outputs[way] = _layout.empty(job.shape_of(way), self._dtype(job.role), job.device)
        outputs.update(job.by_products())
        inputs = {"multiplier": multiplier}
        outputs = self._fill(job, inputs, outputs)
        scale = {"scale": torch.empty_like(multiplier)}
        return {**outputs, **inputs, **_fusion.fill(link("scale_from_multiplier"), inputs, scale)}

    @staticmethod
    def _fill(job: Job, inputs: Tensors, outputs: Tensors) -> Tensors:
        kernel = job.choose("cast_scaled", "cast_expert_scaled", "cast_stack_scaled")
        outputs = job.fill(link(kernel), inputs, outputs)
        if "amax" in outputs:
            amax = outputs["amax"]
            outputs["amax"] = amax[0] if len(job.source.parts) == 1 else amax.amax()
        return outputs

    @staticmethod
    def _choose_multiplier(job: Job, chain: Chain, inputs: Tensors) -> torch.Tensor:
        multiplier = torch.empty((), dtype=torch.float32, device=job.device)
        return _fusion.fill(chain, inputs, {"multiplier": multiplier})["multiplier"]

    @staticmethod
    def _new_amax(job: Job) -> Tensors:
        return {"amax": torch.empty(len(job.source.parts), dtype=torch.float32, device=job.device)}


class CurrentCaster(_TensorCaster):
    recipe: CurrentScaling

    def cast(self, job: Job) -> Tensors:
        multiplier = job.multiplier
        if multiplier is None:
            amax = self._fill(job, {}, self._new_amax(job))
            largest = torch.finfo(self._dtype(job.role)).max
            chain = link("choose_multiplier", largest=largest)
            multiplier = self._choose_multiplier(job, chain, amax)
        return self._cast_with(job, multiplier, {})


class DelayedCaster(_TensorCaster):
    """Only a backward pass changes the state, so evaluation and recomputation leave no trace.

    Attributes:
        amax_history: For each role, the latest amax values, with the newest last.
        multipliers: For each role, what the next cast multiplies by, once there is a history.
    """

    recipe: DelayedScaling
    amax_history: torch.Tensor
    multipliers: torch.Tensor

    def __init__(self, recipe: DelayedScaling, device: Device) -> None:
        super().__init__(recipe)
        history = torch.zeros(3, recipe.amax_history_len, dtype=torch.float32, device=device)
        self.register_buffer("amax_history", history)
        self.register_buffer("multipliers", history.new_ones(3))

    def __getattr__(self, name: str) -> Any:
        if name == "weight":  # `RowwiseParallel` takes each module of a Linear for a Linear.
            raise AttributeError(
                "DelayedScaling's scales have no weight to distribute; expected each rank to have "
                "its own, so convert the model after parallelising it"
            )
        return super().__getattr__(name)

    def reset_parameters(self) -> None:
        self.amax_history.zero_()
        self.multipliers.fill_(1)

    def cast(self, job: Job) -> Tensors:
        if job.multiplier is not None:
            return self._cast_with(job, job.multiplier, {})
        return self._cast_with(job, self._multiplier(job), self._new_amax(job))

    def _multiplier(self, job: Job) -> torch.Tensor:
        """Until there is a history, the tensor's own amax stands in for it.

        Only the device knows which holds, so the pass that finds the amax is always launched. Once
        there is a history, it has no rows to read.
        """
        state = {"latest": self.amax_history[job.role, -1], "kept": self.multipliers[job.role]}
        rows = {"rows": torch.empty((), dtype=torch.int32, device=job.device)}
        if job.groups is None:
            rows = _fusion.fill(link("rows_to_measure", owned=INT32_MAX), state, rows)
        else:
            rows = _fusion.fill(link("rows_to_measure"), {**state, **job.groups.tensors()}, rows)
        amax = _layout.empty((len(job.source.parts), *job.shape[:-1]), torch.float32, job.device)
        kernel = "stack_row_amax" if job.role == WEIGHT else "row_amax"
        measure = Job(job.role, job.source, job.shape, job.device, "")
        amax = measure.fill(link(kernel), rows, {"amax": amax})["amax"]
        largest = torch.finfo(self._dtype(job.role)).max * 2.0**-self.recipe.margin
        inputs = {**state, **rows, "amax": amax.flatten(0, -2)}
        return self._choose_multiplier(job, link("delayed_multiplier", largest=largest), inputs)

    def record(self, input: Tensors, weight: Tensors, gradient: Tensors) -> None:
        latest = torch.stack([input["amax"], weight["amax"], gradient["amax"]])
        history = torch.cat([self.amax_history[:, 1:], latest[:, None]], dim=1)
        history = torch.where(latest[:, None] > 0, history, self.amax_history)
        history = history.nan_to_num(0, 0)  # A stored history may hold an infinity.
        amax = history.amax(1) if self.recipe.amax_compute_algo == "max" else latest
        # torch.compile's FP32 division is approximate. FP64's rounds to the exact FP32 quotient.
        largest = torch.full_like(amax, torch.finfo(_E4M3).max, dtype=torch.float64)
        largest[GRADIENT].fill_(torch.finfo(self.recipe.gradient_dtype).max)
        chosen = (largest / amax * 2.0**-self.recipe.margin).clamp(max=torch.finfo(amax.dtype).max)
        self.multipliers.copy_(torch.where(amax > 0, chosen.float(), self.multipliers))
        self.amax_history.copy_(history)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        # A model that was trained in another way starts with no history.
        if not any(key.startswith(prefix) for key in state):
            # With `assign=True` these become the buffers, which then must hold real values.
            device = CPU if self.multipliers.is_meta else self.multipliers.device
            state.update(DelayedCaster(self.recipe, device).state_dict(prefix=prefix))
        super()._load_from_state_dict(state, prefix, *arguments)


def make_caster(recipe: Recipe | None, device: Device) -> Caster:
    if isinstance(recipe, DelayedScaling):
        return DelayedCaster(recipe, device)
    if isinstance(recipe, CurrentScaling):
        return CurrentCaster(recipe)
    if isinstance(recipe, RowwiseScaling):
        return RowCaster(recipe)
    recipe = BlockScaling() if recipe is None else recipe
    expect("recipe", recipe, (BlockScaling, RowwiseScaling, CurrentScaling, DelayedScaling))
    return BlockCaster(recipe)

"""The fused forms of a loaded model's norms, attention and gated MLPs.

Each checks at every call that its module is still the one that was recognised, and that nothing
needs a gradient. Otherwise the module's own code runs.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import torch

from octile._core._modes import needs_gradient
from octile._core._tracing import needs_dispatcher
from octile.integrations import _probe, _recognition, _shared_casts
from octile.integrations._blocks import Fused, FusedNorm, SharedForm, is_local
from octile.integrations._frozen import Fp8Linear
from octile.integrations._kinds import graft, has_foreign_forward
from octile.integrations._products import cast
from octile.integrations._recognition import MlpForm
from octile.integrations._shared_casts import GATES, Frozen
from octile.integrations._stored import BLOCK
from octile.nn._hooks import can_fuse, is_intercepted


class FrozenNorm(FusedNorm):
    """Runs as one kernel, which also casts the result for the blocks that read it.

    Attributes:
        fp8_casts: How many blocks do, and whether their scales are powers of two.
    """

    fp8_casts: tuple[int, bool]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and self._fits(args[0]):
            operands = args[0], self.weight, getattr(self, "bias", None)
            # A compiler does better with the norm's own code, which it joins to the residual's.
            if not (needs_dispatcher(operands[:2]) or any(map(needs_gradient, operands))):
                readers, power_of_two = self.fp8_casts
                # A hook could write the result through `data`, which would not void the cast.
                readers = 0 if is_intercepted(self) else readers
                return _shared_casts.normalize(self.norm(), *operands, power_of_two, readers)
        return super(FusedNorm, self).forward(*args, **kwargs)

    def example_inputs(self) -> Iterator[tuple[torch.Tensor, ...]]:
        yield (self.weight.new_empty(2, len(self.weight)),)


class FrozenBlock(Fused):
    """The projections of its input share one cast. A gated MLP runs as two kernels.

    Attributes:
        fp8_mlp: What it computes, if it is a gated MLP.
    """

    fp8_form: SharedForm
    fp8_mlp: MlpForm | None

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if args else kwargs.get(self.fp8_form.input)
        linears = _frozen(self, self.fp8_form.first)
        if not (linears and is_local(x)) or needs_gradient(x):
            return super().forward(*args, **kwargs)
        if x.shape[-1] != linears[0].weight.data.shape[1]:
            return super().forward(*args, **kwargs)
        reads_norm = not self._forward_pre_hooks
        if len(args) + len(kwargs) == 1 and (y := self._mlp(x, linears, reads_norm)) is not None:
            return y
        alias = _shared_casts.share(linears, x, reads_norm)
        args = tuple([alias if each is x else each for each in args])
        kwargs = {name: alias if each is x else each for name, each in kwargs.items()}
        return super().forward(*args, **kwargs)

    def _mlp(self, x: torch.Tensor, first: list[Frozen], reads_norm: bool) -> torch.Tensor | None:
        form = self.fp8_mlp
        if form is None or not form.holds(self):
            return None
        # An adapter adds to a projection's result, which therefore has to exist.
        children: list[Any] = [self._modules[name] for name in (*form.first, form.last)]
        if not all(can_fuse(child, Fp8Linear) for child in children):
            return None
        first, last = first if len(first) == 2 else _halves(*first), _frozen(self, [form.last])
        if not (first and last and first[0].pairs_with(first[1])):
            return None
        if last[0].cast_rule()[0] != BLOCK[1]:
            return None
        return _shared_casts.gated_mlp(x, [*first, *last], form.activation, reads_norm)

    def example_inputs(self) -> Iterator[tuple[torch.Tensor, ...]]:
        return _base(self, self.fp8_form.first[0]).example_inputs()  # type: ignore[no-any-return]

    def rehearse(self, x: torch.Tensor) -> None:
        """Stands for `forward` in `octile.precompile`, which has none of its other arguments."""
        linears = _frozen(self, self.fp8_form.first)
        if linears and self._mlp(x, linears, reads_norm=False) is None:
            _shared_casts.project(linears, x, cast(x, linears[0].weight.scaling))


def _base(module: torch.nn.Module, name: str) -> Any:
    """A child, or the layer that peft has wrapped in its place."""
    child = module._modules.get(name)
    return child if child is None else child._modules.get("base_layer", child)


def _frozen(module: torch.nn.Module, names: Sequence[str]) -> list[Frozen]:
    """Those of these children, if all cast their input alike and can run uncalled; or none."""
    linears = []
    for name in names:
        child = _base(module, name)
        weight = child.stored("weight") if child and can_fuse(child, Fp8Linear) else None
        if weight is None or weight.scaling.weights_only or not is_local(weight.data):
            return []
        linears.append(Frozen(weight, child._parameters.get("bias")))
        if needs_gradient(weight.data) or needs_gradient(linears[-1].bias):
            return []
    return linears if all(x.cast_rule() == linears[0].cast_rule() for x in linears) else []


def _halves(both: Frozen) -> list[Frozen]:
    """The gate and up of one projection, unless they share a scale."""
    weight, bias = both
    if weight.scaling.block != BLOCK or weight.data.shape[0] % (2 * BLOCK[0]):
        return []
    biases = (None, None) if bias is None else bias.chunk(2)
    parts = zip(weight.data.chunk(2), weight.scale.chunk(2), biases, strict=True)
    return [Frozen(weight._replace(data=data, scale=scale), own) for data, scale, own in parts]


def fuse_frozen(model: torch.nn.Module) -> dict[str, str]:
    """Says what each fused module now is."""
    done = {}
    forms: dict[Hashable, tuple[tuple[str, ...], MlpForm | None]] = {}
    modules: list[tuple[str, Any]] = list(model.named_modules())
    for name, module in modules:
        if _is_free(module) and any(isinstance(x, Fp8Linear) for x in module.children()):
            # Some models have thousands of experts that are MLPs of their own.
            if (likeness := _likeness(module)) not in forms:
                forms[likeness] = _recognise(module)
            first, mlp = forms[likeness]
            if first:
                form = SharedForm(next(iter(_probe.arguments_of(module))), first)
                graft(module, FrozenBlock)
                module.fp8_form, module.fp8_mlp = form, mlp
                done[name] = "an MLP" if mlp else "its input's projections"
    for name, module in modules:
        for own in _fuse_norms(module):
            done[f"{name}.{own}" if name else own] = "a norm and its cast"
    return done


def _is_free(module: torch.nn.Module) -> bool:
    return not (isinstance(module, Fused) or has_foreign_forward(module))


def _likeness(module: torch.nn.Module) -> Hashable:
    children = [(name, _likeness(child)) for name, child in module.named_children()]
    return type(module), id(getattr(module, "config", None)), _probe.settings_of(module), *children


def _recognise(module: torch.nn.Module) -> tuple[tuple[str, ...], MlpForm | None]:
    """The FP8 projections of its input, and its form if it is a gated MLP."""
    ours = [name for name, child in module.named_children() if isinstance(child, Fp8Linear)]
    mlp = _recognition.mlp_form(module)
    if mlp and mlp.activation in GATES and {*mlp.first, mlp.last} <= {*ours}:
        return mlp.first, mlp
    return tuple(name for name in _recognition.shared_input(module) if name in ours), None


def _fuse_norms(parent: Any) -> Iterator[str]:
    """Gives the names of the children that now cast their result for a block beside them."""
    children = dict(parent.named_children())
    if not any(isinstance(child, FrozenBlock) for child in children.values()):
        return
    candidates = {name: _recognition.norm_form(x) for name, x in children.items() if _is_free(x)}
    forms = {name: form for name, form in candidates.items() if form}
    for name, readers in _recognition.norm_readers(parent, [*forms]).items():
        blocks = [children[x] for x in readers if isinstance(children[x], FrozenBlock)]
        scalings = [_base(x, x.fp8_form.first[0]).scalings["weight"] for x in blocks]
        if scalings and scalings[0].block[1] == BLOCK[1] and not scalings[0].weights_only:
            norm = children[name]
            graft(norm, FrozenNorm)
            norm.fp8_form, norm.fp8_casts = forms[name], (len(blocks), scalings[0].power_of_two)
            yield name

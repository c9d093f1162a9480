"""A pass of vLLM's compiler, which joins SwiGLU and RMSNorm to the Linears beside them.

It goes by the graph's data flow, so it needs to know no model. Whatever something else also reads,
such as a LoRA adapter or a router, is left as it is.
"""

import functools
import itertools
import operator
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._inductor import pattern_matcher
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from vllm.compilation.passes.inductor_pass import InductorPass, enable_fake_mode
from vllm.config import VllmConfig
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.platforms import current_platform

from octile.integrations.vllm._ops import NORM_PROJECT, PROJECT
from octile.integrations.vllm._startup import BLOCK


class FuseProjections(InductorPass):  # type: ignore[misc]
    """Obeys the switches of vLLM's own two fusions. A pass of the user's runs after it."""

    def __init__(self, config: VllmConfig, following: InductorPass | None) -> None:
        switches = config.compilation_config.pass_config
        self.fuses_mlps, self.fuses_norms = switches.fuse_act_quant, switches.fuse_norm_quant
        self.dtype = config.model_config.dtype
        self.following = following

    def __call__(self, graph: fx.Graph) -> None:
        if self.fuses_mlps:
            _mlp_patterns(self.dtype).apply(graph)
        if self.fuses_norms:
            for node in graph.find_nodes(op="call_function", target=PROJECT):
                _join_norm(node)
        if self.following is not None:
            self.following(graph)

    def uuid(self) -> Any:
        """Part of the key of every graph that vLLM or Inductor caches."""
        settings = self.fuses_mlps, self.fuses_norms, self.following and self.following.uuid()
        sources = [path.read_text() for path in sorted(Path(__file__).parent.glob("*.py"))]
        return self.hash_source(repr(settings), *sources)


def add_pass(config: VllmConfig) -> None:
    passes, key = config.compilation_config.inductor_compile_config, current_platform.pass_key
    if not isinstance(passes.get(key), FuseProjections):
        passes[key] = FuseProjections(config, passes.get(key))


@functools.cache
@enable_fake_mode  # type: ignore[untyped-decorator]
def _mlp_patterns(dtype: torch.dtype) -> pattern_matcher.PatternMatcherPass:
    """They are traced, since each release of PyTorch breaks SiLU into other operations."""
    patterns = pattern_matcher.PatternMatcherPass()
    for has_bias, power_of_two in itertools.product((False, True), repeat=2):
        _add_mlp_pattern(patterns, dtype, has_bias, power_of_two)
    return patterns


def _add_mlp_pattern(
    patterns: pattern_matcher.PatternMatcherPass,
    dtype: torch.dtype,
    has_bias: bool,
    power_of_two: bool,
) -> None:
    def apart(x: Any, w1: Any, s1: Any, w2: Any, s2: Any, bias: Any) -> Any:
        hidden = SiluAndMul.forward_native(PROJECT(x, [w1, s1], None, power_of_two))
        return PROJECT(hidden, [w2, s2], bias, power_of_two)

    def joined(x: Any, w1: Any, s1: Any, w2: Any, s2: Any, bias: Any) -> Any:
        return PROJECT(x, [w1, s1, w2, s2], bias, power_of_two)

    def halves_share_no_scale(match: pattern_matcher.Match) -> bool:
        return bool(match.kwargs["w2"].meta["val"].shape[1] % BLOCK[0] == 0)

    # Only the types of these matter, as each match is traced again with its own shapes.
    x, scale = torch.empty(5, 8, dtype=dtype), functools.partial(torch.empty, 1, 1)
    w1, w2 = (torch.empty(shape, dtype=torch.float8_e4m3fn) for shape in ((12, 8), (8, 6)))
    functions: list[Any] = [apart, joined]
    examples = [x, w1, scale(), w2, scale(), x.new_empty(8)]
    if not has_bias:
        functions, examples = [*map(_without_bias, functions)], examples[:-1]
    search, replacement = functions
    pattern_matcher.register_replacement(
        search, replacement, examples, pattern_matcher.fwd_only, patterns, halves_share_no_scale
    )


def _without_bias(function: Any) -> Any:
    """The matcher wants a tensor for each parameter."""
    return lambda x, w1, s1, w2, s2: function(x, w1, s1, w2, s2, None)


def _join_norm(projection: Any) -> None:
    """Replaces a projection of a norm's result, if nothing else reads that, by one op."""
    normalized, *rest = projection.args
    if normalized.target is torch.ops.vllm_ir.rms_norm.default:
        norm, sums = normalized, []
        x, gain, eps, *part = norm.args
        residual = None
    elif _is_result(normalized, 0):
        norm = normalized.args[0]
        sums = [user for user in norm.users if user is not normalized]
        x, residual, gain, eps, *part = norm.args
    else:
        return
    if len(normalized.users) > 1 or gain is None or any(part) or norm.kwargs:
        return
    # The op takes the projection's place, which must come before any use of the new residual.
    if not all(_is_result(each, 1) and min(each.users) > projection for each in sums):
        return
    wide = x.meta["val"]
    if gain.meta["val"].shape != wide.shape[-1:]:
        return
    added = wide if residual is None else residual.meta["val"]
    if added.dtype != wide.dtype or not statically_known_true(sym_eq(added.shape, wide.shape)):
        return

    graph = projection.graph
    with graph.inserting_before(projection):
        fused = graph.call_function(NORM_PROJECT, (x, residual, gain, eps, *rest))
        fused.meta["val"] = [projection.meta["val"]]
        if residual is not None:
            fused.meta["val"].append(wide.new_empty(wide.shape))
        for index, old in [(0, projection), *((1, each) for each in sums)]:
            new = graph.call_function(operator.getitem, (fused, index))
            new.meta["val"] = fused.meta["val"][index]
            old.replace_all_uses_with(new)
    for node in dict.fromkeys([projection, normalized, *sums, norm]):
        graph.erase_node(node)


def _is_result(node: Any, index: int) -> bool:
    """Of vLLM's norm that first adds a residual: 0 is the normalised sum, and 1 the sum."""
    return bool(
        node.target is operator.getitem
        and node.args[0].target is torch.ops.vllm_ir.fused_add_rms_norm.default
        and node.args[1] == index
    )

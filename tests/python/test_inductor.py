"""Inductor adds nothing round a call whose outputs are fresh: no copy, and no buffer to mutate."""

import copy
import operator
import re

import pytest
import torch
from torch._inductor.utils import run_and_get_code

import octile
from octile import nn
from octile.integrations._frozen import Fp8Linear
from octile.recipe import BlockScaling, CurrentScaling
from reference import BF16, BLOCKS, ROOT, int32, random_fp8

# Neither is a multiple of 16, and nor are the rows, so every layout has padding.
N, K = 136, 264
# PyTorch guards on whether a transpose has padding, and on whether it has one block of scales.
LATER_ROWS = 77
FRESH_OPS = r"\w+_(?:functional|cleared)|passes|layer|layer_backward"
MUTATING_OPS = re.compile(rf"torch\.ops\.octile\.(?!(?:{FRESH_OPS})\b)(\w+)")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def generated_kernels(code):
    """Inductor names each of its own kernels after the ATen ops in it."""
    return re.findall(r"(?m)^(\w+) = async_compile\.", code)


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert result.stride() == wanted.stride()
        assert torch.equal(result.float(), wanted.float())


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_ready_functions_need_no_other_kernel(device, dynamic):
    w, experts = (random_fp8(s, BLOCKS, device, octaves=1) for s in [(144, K), (2, 144, K)])
    kernel = octile.compile(ROOT / "examples" / "quantizers.oct", "by_rows")

    def calls(x, slabs, offsets):
        a, t = octile.quantize_both(x)
        fp8 = [
            t,
            octile.matmul(a, w, out_dtype=a.dtype),
            octile.swiglu(a, w, w),
            octile.swiglu(a, experts, experts, offsets),
        ]
        return [
            *[tensor for q in fp8 for tensor in (q.data, q.scale)],
            *kernel(x),
            octile.dequantize(octile.quantize(x)),
            octile.matmul(a, w),
            octile.grouped_matmul(a, experts, offsets),
            octile.masked_matmul(octile.quantize(slabs), experts, offsets[:2]),
            octile.grouped_wgrad(t, t, offsets),
        ]

    def arguments(rows):
        x, slabs = (torch.randn(*s, rows, K, dtype=BF16, device=device) for s in [(), (2,)])
        return x, slabs, int32([2, 5, 11], device)

    compiled, first = torch.compile(calls, fullgraph=True, dynamic=dynamic), arguments(13)
    results, (code,) = run_and_get_code(compiled, *first)
    assert_same(results, calls(*first))
    assert generated_kernels(code) == []
    assert MUTATING_OPS.findall(code) == []
    assert "empty_strided_" not in code.partition("def call(")[2]
    if dynamic:
        later = arguments(LATER_ROWS)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_same(compiled(*later), calls(*later))


def test_a_loaded_layer_needs_no_other_kernel(device):
    layer = Fp8Linear(random_fp8((144, K), BLOCKS, device), torch.ones(144, device=device))
    x = torch.randn(3, 7, K, dtype=BF16, device=device)
    result, (code,) = run_and_get_code(torch.compile(layer, fullgraph=True, dynamic=True), x)
    assert_same([result], [layer(x)])
    assert generated_kernels(code) == []
    assert MUTATING_OPS.findall(code) == []


def test_no_traced_call_takes_a_whole_shape():
    """vLLM's compiler replaces a torch.Size among the arguments by its elements, and crashes."""
    arguments = []

    def backend(module, inputs):
        for node in module.graph.nodes:
            if node.op != "output" and node.target is not operator.getitem:
                arguments.extend(x.meta["example_value"] for x in node.all_input_nodes)
        return module

    @torch.compile(fullgraph=True, dynamic=True, backend=backend)
    def call(x):
        return octile.dequantize(octile.quantize(x)), octile.quantize(x[None], BLOCKS).data

    call(torch.randn(13, K))
    assert arguments
    assert not any(isinstance(x, torch.Size) for x in arguments)


def test_only_out_is_mutated(device):
    w = random_fp8((144, K), BLOCKS, device)

    def call(x, d):
        octile.matmul(octile.quantize(x), w, out=d, accumulate=True)

    x, d = torch.randn(13, K, device=device), torch.ones(13, 144, device=device)
    expected = d.clone()
    call(x, expected)
    _, (code,) = run_and_get_code(torch.compile(call, fullgraph=True), x, d)
    assert torch.equal(d, expected)
    assert generated_kernels(code) == []
    assert MUTATING_OPS.findall(code) == ["dense"]


def mlp(inner, recipe, device):
    return nn.MLP(K, inner, True, device, BF16, activation="swiglu", norm="rmsnorm", recipe=recipe)


LAYERS = {
    "linear": lambda device: nn.Linear(K, N, True, device, BF16),
    "mlp": lambda device: mlp(128, BlockScaling(), device),
    "ragged mlp": lambda device: mlp(N, CurrentScaling(), device),
    "experts": lambda device: nn.GroupedMLP(2, K, 128, True, device, BF16),
}


@pytest.mark.parametrize(
    ("kind", "dynamic"),
    [("linear", False), ("mlp", True), ("ragged mlp", False), ("experts", True)],
)
def test_a_training_step_has_no_copy(device, kind, dynamic):
    layer = LAYERS[kind](device)

    def step(module, rows):
        torch.manual_seed(0)
        x, routing = torch.randn(rows, K, dtype=BF16, device=device, requires_grad=True), ()
        if kind == "experts":
            routing = torch.tensor([3, 9], device=device), torch.rand(rows, device=device)
        y = module(x, *routing)
        return [y.detach(), *torch.autograd.grad(y, [x, *module.parameters()], y.detach())]

    compiled = torch.compile(copy.deepcopy(layer), fullgraph=True, dynamic=dynamic)
    results, codes = run_and_get_code(step, compiled, 21)
    assert_same(results, step(layer, 21))
    if dynamic:
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_same(step(compiled, LATER_ROWS), step(layer, LATER_ROWS))
    assert len(codes) == 2
    for code in codes:
        assert MUTATING_OPS.findall(code) == []
        assert generated_kernels(code) == []

"""PyTorch sees each kernel: its tracers record it, and autograd knows what it wrote."""

import copy
import io

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import octile
import octile.deep_gemm as deep_gemm
from octile.recipe import BlockScaling, DelayedScaling
from reference import BF16, BLOCKS, ROOT, ROWS, assert_close, int32, operands, product, random_fp8

DENSE = ROOT / "examples" / "dense.oct"
N, K = 144, 256


class Calls(torch.nn.Module):
    """One call of each kind."""

    def __init__(self, device):
        super().__init__()
        self.weight, self.experts = (random_fp8(s, BLOCKS, device) for s in [(N, K), (2, N, K)])
        self.offsets = int32([2, 5, 11], device)
        self.kernel = octile.compile(DENSE, schedule="")
        self.layer = octile.nn.NormLinear(K, N, True, device, BF16)

    def forward(self, x):
        a, d = octile.quantize(x), x.new_empty(x.shape[0], N)
        y = octile.matmul(a, self.weight)
        deep_gemm.fp8_gemm_nt(a, self.weight, d, c=y)
        routed = octile.grouped_matmul(a, self.experts, self.offsets)
        return y, d, routed, self.kernel(*a, *self.weight), self.layer(x)


TRACERS = {
    "make_fx": lambda module, x: make_fx(module)(x),
    "pre_dispatch": lambda module, x: make_fx(module, pre_dispatch=True)(x),
    "export": lambda module, x: torch.export.export(module, (x,), strict=False).module(),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_holds_the_kernels(device, tracer):
    module = Calls(device)
    first, second = torch.randn(2, 16, K, dtype=BF16, device=device)
    with octile.nn.reuse_casts():
        module(first)  # A call that repeats an earlier one takes a shorter path.
        traced = TRACERS[tracer](module, first)
    module.layer.weight.data.neg_()
    torch.testing.assert_close(traced(second), module(second), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore")
def test_torchscripts_tracer_is_refused():
    q = random_fp8((16, K), ROWS, "cpu")
    octile.dequantize(q)
    with pytest.raises(RuntimeError, match=r"torch\.jit\.trace drops"):
        torch.jit.trace(lambda *pair: octile.dequantize(octile.Fp8Tensor(*pair, ROWS)), tuple(q))


def test_a_trace_holds_a_backward_pass(device):
    layer = octile.nn.NormLinear(K, N, True, device, BF16)

    def gradients(x):
        return torch.autograd.grad(layer(x).square().sum(), [x, *layer.parameters()])

    first, second = (torch.randn(16, K, device=device).to(BF16).requires_grad_() for _ in "12")
    torch.testing.assert_close(make_fx(gradients)(first)(second), gradients(second), rtol=0, atol=0)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("kind", ["mlp", "experts"])
def test_an_exported_layer_saves_loads_and_takes_any_rows(device, kind, strict):
    options = {"norm": "rmsnorm", "recipe": DelayedScaling()}
    layer, others = octile.nn.MLP(K, 128, True, device, BF16, **options), ()
    if kind == "experts":
        layer = octile.nn.GroupedMLP(2, K, 128, False, device, BF16, recipe=BlockScaling())
        others = (torch.tensor([3, 9], device=device),)
    first, second = (torch.randn(rows, K, dtype=BF16, device=device) for rows in (16, 21))
    shapes = ({0: torch.export.Dim.DYNAMIC}, *(None for _ in others))
    program = torch.export.export(layer, (first, *others), dynamic_shapes=shapes, strict=strict)
    file = io.BytesIO()
    torch.export.save(program.run_decompositions(), file)
    file.seek(0)
    assert torch.equal(torch.export.load(file).module()(second, *others), layer(second, *others))


def test_a_norm_compiles_into_one_graph():
    """With each release of PyTorch, and also where Dynamo makes a symbol of eps."""
    layer, x = octile.nn.NormLinear(K, N, dtype=BF16), torch.randn(16, K, dtype=BF16)
    for dynamic in (False, True):
        torch.compiler.reset()
        twin = copy.deepcopy(layer)
        compiled = torch.compile(twin, fullgraph=True, dynamic=dynamic, backend="aot_eager")
        assert torch.equal(compiled(x), layer(x))


def stacked(q):
    return octile.Fp8Tensor(q.data[None], q.scale[None], q.block)


WRITES = {
    "matmul": lambda a, b, d: octile.matmul(a, b, out=d),
    "kernel": lambda a, b, d: octile.compile(DENSE, schedule="")(*a, *b, out=d),
    "custom_op": lambda a, b, d: torch.ops.octile.dense([*a, *b], [d], [*ROWS, *BLOCKS], 0, "M", 0),
    "dense": deep_gemm.fp8_gemm_nt,
    "contiguous": lambda a, b, d: deep_gemm.m_grouped_fp8_gemm_nt_contiguous(
        a, stacked(b), d, int32([0] * 16, d.device)
    ),
    "masked": lambda a, b, d: deep_gemm.m_grouped_fp8_gemm_nt_masked(
        stacked(a), stacked(b), d[None], int32([16], d.device), 16
    ),
    "k_grouped": lambda a, b, d: deep_gemm.k_grouped_fp8_gemm_nt_contiguous(
        a, b, d[None], [K], recipe=(1, 128, 128)
    ),
}


@pytest.mark.parametrize("write", WRITES)
def test_autograd_sees_a_write(device, write):
    a, b = operands(16, N, K, device)
    for _ in range(2):
        saved = torch.ones(16, N, dtype=BF16, device=device)
        loss = (torch.ones_like(saved, requires_grad=True) * saved).sum()
        WRITES[write](a, b, saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.inference_mode():
        d = torch.empty_like(saved)
        WRITES[write](a, b, d)
    assert_close(d, product(a, b))

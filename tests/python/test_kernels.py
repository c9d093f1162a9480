"""`octile.compile`, on a user's own specs."""

import copy
import pickle

import pytest
import torch

import octile
from reference import BF16, F32, ROOT, ROWS, assert_close, assert_quantized, operands, product

DENSE = ROOT / "examples" / "dense.oct"
SCALED = """
kernel scaled(x: f32[M, K], gain: f32[K]) -> (y: f32[M, K], peak: f32[M]) {
  y[m, k] = x[m, k] * gain[k]
  peak[m] = max(y[m, k])
}
"""


def test_infers_sizes_and_allocates_the_output(device):
    kernel = octile.compile(DENSE, schedule="")
    assert (kernel.name, kernel.inputs, kernel.outputs) == ("dense", ("a", "sa", "b", "sb"), ("d",))
    for m, n, k in [(7, 144, 256), (130, 16, 96)]:
        a, b = operands(m, n, k, device)
        out = kernel(*a, *b)
        assert (out.dtype, out.device.type) == (BF16, device.type)
        assert_close(out, product(a, b))


def test_text_with_several_outputs_and_named_inputs(device):
    x, gain = torch.randn(9, 50, device=device), torch.randn(50, device=device)
    mine = torch.empty(9, device=device)
    y, peak = octile.compile(SCALED)(x, gain=gain, out=(None, mine))
    assert peak is mine
    assert torch.equal(y, x * gain)
    assert torch.equal(peak, y.amax(1))


def test_an_output_that_is_added_into_starts_at_zero(device):
    kernel = octile.compile(ROOT / "examples" / "wgrad.oct", hints={"N": 64, "K": 64})
    a, b = operands(40, 48, 200, device, ROWS)
    out = kernel(*a, *b)
    assert out.dtype == F32
    assert_close(out, product(a, b))
    first = out.clone()
    assert_close(kernel(*a, *b, out=out), product(a, b).plus(first))


def test_a_quantisers_scales_come_in_the_layout_that_a_matmul_reads(device):
    x = torch.randn(7, 200, dtype=BF16, device=device)
    q, s, _, _ = octile.compile(ROOT / "examples" / "quantize.oct", "quantize_both")(x)
    assert s.stride() == (1, 8)
    assert_quantized(octile.Fp8Tensor(q, s, ROWS), x)


def test_a_spec_from_another_editor(tmp_path):
    path = tmp_path / "有 空格; $(x).oct"
    text = "\ufeff# 缩放\n" + SCALED.strip().replace("  ", "\t")
    path.write_bytes(text.replace("\n", "\r\n").encode())
    assert octile.compile(path).explain("cpu") == octile.compile(SCALED).explain("cpu")


def test_a_schedule_from_another_editor():
    kernel = octile.compile(DENSE, schedule="\ufeffschedule dense {\r\n\tstages 3\r\n}")
    assert "stages 3" in kernel.explain("cpu")


def test_directives_replace_the_specs_schedule():
    explanation = octile.compile(DENSE, schedule="tile m 64, n 32; stages 3").explain("cpu")
    assert "tile m 64, n 32" in explanation
    assert "stages 3" in explanation


def test_candidates_compile_and_agree_with_the_reference(device):
    options = {"sizes": {"N": 144, "K": 384}, "hints": {"M": 16}}
    default = octile.compile(DENSE, schedule="", **options)
    candidates = default.candidates(3, device)
    assert len(set(candidates)) == 3
    for schedule in candidates:
        kernel = default.with_schedule(schedule)
        assert kernel.explain(device).startswith(schedule)
        assert "d" in octile.testing.check(kernel, {"M": 7}, device=device)


def test_a_check_ignores_the_default_device():
    with torch.device("meta"):
        assert "y" in octile.testing.check(octile.compile(SCALED), {"M": 9, "K": 50}, device="cpu")


def test_a_module_that_holds_a_kernel_can_be_copied_and_pickled(device):
    module = torch.nn.Module()
    module.kernel = octile.compile(SCALED).with_schedule("warps 2")
    x, gain = torch.randn(9, 50, device=device), torch.randn(50, device=device)
    module.kernel(x, gain)
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert torch.equal(twin.kernel(x, gain)[0], x * gain)
        assert "warps 2" in twin.kernel.explain(device)


def test_a_size_that_no_shape_tells_goes_by_name(device):
    kernel = octile.compile("kernel f(s: f32[K/4]) -> (y: f32[]) { y[] = sum(s[k/4]) }")
    s = torch.tensor([1.0, 10.0], device=device)
    assert [kernel(s, K=k).item() for k in (7, 5)] == [34, 14]
    octile.testing.check(kernel, {"K": 7}, device=device)
    with pytest.raises(ValueError, match="no argument's shape tells size K"):
        kernel(s)

"""Kernels that reduce wide rows and their columns, from one read of each row."""

import re
import shutil
import subprocess

import pytest
import torch

import octile
from octile._core import _compiler, _library, _program, library_dir
from octile.nn._sources import Norm
from reference import BF16, schedule_of

TOTALS = """
kernel totals(x: bf16[M, K]) -> (y: f32[M, K], top: f32[K], total: f32[K], parts: f32[M/16, K]) {
  mean[m]         = sum(x[m, k]) / K
  y[m, k]         = x[m, k] - mean[m]
  top[k]          = max(y[m, k])
  total[k]       += sum(x[m, k] * x[m, k])
  parts[m/16, k] += sum(x[m, k])
}
"""


@pytest.mark.parametrize("settings", [{}, {"target": "sm_89"}], ids=["default", "sm_89"])
def test_a_walk_agrees_with_the_reference(device, settings):
    """The last walk is cut short, and the tile overhangs the row."""
    with octile.configure(**settings):
        kernel = octile.compile(TOTALS, sizes={"K": 4104}, schedule="walk on")
        plan = kernel.explain(device)
        assert "tile m 16," in plan
        assert len(re.findall(r"from x\b", plan)) == 1
        for rows in (0, 1, 35):
            assert "top" in octile.testing.check(kernel, {"M": rows}, device=device)


def test_a_total_may_be_the_same_for_a_block_of_columns(device):
    spec = """
    kernel peaks(x: bf16[M, K]) -> (top: f32[M], total: f32[K]) {
      top[m]         = max(x[m, k])
      peak[m, k/128] = max(x[m, k])
      total[k]       = sum(peak[m, k/128])
    }
    """
    kernel = octile.compile(spec, sizes={"K": 4224}, schedule="walk on")
    assert "total" in octile.testing.check(kernel, {"M": 17}, device=device)


def test_a_walk_in_place_keeps_a_nan_to_its_row_and_column(device):
    spec = """
    kernel centre(x: f32[M, K]) -> (y: f32[M, K], total: f32[K]) {
      mean[m]  = sum(x[m, k]) / K
      y[m, k]  = x[m, k] - mean[m]
      total[k] = sum(x[m, k])
    }
    """
    memory = torch.full((40, 4112), torch.nan, device=device)
    x = memory[:17, :4104].normal_()
    x[3, 5], x[16, 4103] = torch.nan, torch.inf
    expected = x - x.mean(1, keepdim=True), x.sum(0)
    found = x, x.new_empty(4104)
    octile.compile(spec, sizes={"K": 4104}, schedule="walk on")(x, out=found)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5, equal_nan=True)
    assert memory[17:].isnan().all()


@pytest.mark.parametrize("batch_invariant", [False, True])
def test_batch_invariant_mode_does_not_walk_for_many_rows(batch_invariant):
    """It would not for few, and a row's sum would then have other bits."""
    with octile.configure(batch_invariant=batch_invariant):
        plan = octile.compile(TOTALS, sizes={"K": 7168, "M": 4096}).explain("cpu")
    assert ("walk on" in plan) != batch_invariant


def norm_backward(centred, rows, width, device, walks=False):
    """Octile's gradients, and the input, the gain and the result's gradient.

    With `walks`, they come from a walk however few the rows are.
    """
    x, d = torch.randn(2, rows, width, dtype=BF16, device=device)
    gain = torch.randn(width, dtype=BF16, device=device)
    mean = x.float().mean(1) * centred
    rstd = ((x - mean[:, None]).square().mean(1) + 1e-5).rsqrt()
    moments = {"mean": mean, "rstd": rstd} if centred else {"rstd": rstd}
    operands = Norm.operands(x, gain, gain if centred else None, moments)
    wanted = ("input", "gain", "shift")[: 2 + centred]
    if not walks:
        return [*Norm(centred, 1e-5).backward(operands, d, wanted).values()], (x, gain, d)
    settings = {"rows": 16} | ({} if centred else {"centred": 0, "mean": 0, "dshift": "none"})
    options = {"parameters": settings, "sizes": {"K": width}, "schedule": "walk on"}
    kernel = octile.compile(_library.FOLDER / "layers.oct", "normalize_backward", **options)
    return kernel(d, x, *moments.values(), gain), (x, gain, d)


@pytest.mark.parametrize(("centred", "width"), [(True, 5120), (False, 7168), (False, 16384)])
def test_a_wide_norms_backward_pass_reads_its_inputs_once(device, centred, width):
    with _program.recording() as calls:
        for rows in (4096, 512):
            norm_backward(centred, rows, width, "meta")
    call, few = calls
    assert f"tile m 16, k {width}" in schedule_of(call, device)
    assert "walk on" not in schedule_of(few, device)
    plan = _compiler.start(call.request._replace(sweep=None)).explain()
    assert len(re.findall(r"from .*\b(d|input)\b", plan)) == 1


@pytest.mark.parametrize(
    ("centred", "width", "walks"), [(True, 5120, True), (False, 16384, True), (False, 7168, False)]
)
def test_a_wide_norms_gradients_agree_with_pytorch(device, centred, width, walks):
    rows = 4099 if device.type == "cuda" else 19
    found, tensors = norm_backward(centred, rows, width, device, walks)
    x, gain, d = (tensor.double().requires_grad_() for tensor in tensors)
    shift = torch.zeros_like(gain, requires_grad=True)
    if centred:
        y = torch.layer_norm(x, [width], gain, shift, 1e-5)
    else:
        y = torch.rms_norm(x, [width], gain, 1e-5)
    expected = torch.autograd.grad(y, (x, gain, shift)[: len(found)], d)
    for own, exact in zip(found, expected, strict=True):
        assert (own - exact).norm() < 2**-8 * exact.norm()


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
@pytest.mark.parametrize("target", ["sm_90a", "sm_89"])
@pytest.mark.parametrize(("width", "is_rms"), [(7168, True), (12288, False), (16384, True)])
def test_a_walk_does_not_spill(tmp_path, target, width, is_rms):
    """Nor does it give up its prefetches to fit, as the first PTX has them."""
    settings = "rows=16" + ",centred=0,mean=0,dshift=none" * is_rms
    options = ["--kernel=normalize_backward", f"--size=K={width}", f"--set={settings}"]
    command = [library_dir().parent / "bin" / "octile", "compile", _library.FOLDER / "all.oct"]
    options += [f"--target={target}", "--emit=ptx", "-o", "walk.ptx"]
    subprocess.run([*command, *options], cwd=tmp_path, check=True)
    for gpu in ["sm_89", "sm_120"] if target == "sm_89" else [target]:
        words = ["ptxas", "--verbose", f"--gpu-name={gpu}", "walk.ptx"]
        log = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
        assert set(re.findall(r"(\d+) bytes spill stores", log)) == {"0"}

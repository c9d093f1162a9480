"""`octile.compile`, on a user's own specs."""

import copy
import json
import pickle

import pytest
import torch

import octile
from octile._core import _devices
from octile._core._compiler import build
from octile._core._program import recording
from reference import BF16, E4M3, F32, ROOT, ROWS, assert_close, assert_quantized, operands, product

DENSE = ROOT / "examples" / "dense.oct"
SCALED = """
kernel scaled(x: f32[M, K], gain: f32[K]) -> (y: f32[M, K], peak: f32[M]) {
  y[m, k] = x[m, k] * gain[k]
  peak[m] = max(y[m, k])
}
"""


def test_infers_sizes_and_allocates_the_output(device):
    kernel = octile.compile(DENSE)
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


def tuning_entry(schedule, **changes):
    return {
        "kernel": "dense",
        "formats": ["e4m3", "f32", "e4m3", "f32", "bf16"],
        "sizes": {"M": 10, "K": 256, "N": 144},
        "batch_invariant": False,
        "schedule": f"schedule {changes.get('kernel', 'dense')} {{\n  {schedule}\n}}\n",
        **changes,
    }


def tuning_file(folder, schedule, **changes):
    entry = tuning_entry(schedule)
    path = folder / "tuning.json"
    path.write_text(
        json.dumps({"format": "octile-tuning", "version": 1, "entries": [entry], **changes})
    )
    return path


def schedules_of(m, n, k):
    with recording() as requests:
        octile.matmul(*operands(m, n, k, "meta"))
    return [request.schedule for request in requests]


def test_a_tuning_file_serves_the_sizes_that_it_was_made_for(device, tmp_path):
    with octile.configure(tuning=tuning_file(tmp_path, "tile m 64, n 48")):
        assert "n 48" in schedules_of(16, 144, 256)[0]
        assert schedules_of(17, 144, 256) == schedules_of(16, 160, 256) == [None]
        assert "n 48" in octile.compile(DENSE, sizes={"N": 144, "K": 256}).explain(device)
        assert "n 48" not in octile.compile(DENSE, sizes={"N": 160, "K": 256}).explain(device)
        a, b = operands(7, 144, 256, device)
        assert_close(octile.matmul(a, b), product(a, b))
    assert schedules_of(16, 144, 256) == [None]


def test_a_tuning_file_of_the_first_release_still_serves():
    with octile.configure(tuning=ROOT / "tests/lit/cli/Inputs/tuning.json"):
        assert "stages 9" in schedules_of(64, 4096, 7168)[0]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (tuning_entry("stages 1000"), "'stages' takes 2 to 64"),
        (tuning_entry("stages 3", kernel="matmul"), "'matmul' is not used.*Was 'dense' meant"),
        (tuning_entry("stages 3", kernel="dnese", sizes={"M": 1}), "Was 'dense' meant"),
        (tuning_entry("stages 3", sizes={"m": 10, "K": 256, "N": 144}), "expected K, M, N"),
        (tuning_entry("") | {"schedule": "schedule dens {}"}, "no kernel 'dens' to schedule"),
    ],
    ids=["schedule", "name", "spelling", "size", "other_kernel"],
)
def test_a_tuning_entry_that_is_passed_over_is_reported(tmp_path, entry, message):
    path = tuning_file(tmp_path, "", entries=[entry])
    with octile.configure(tuning=path), pytest.warns(UserWarning, match=message):
        assert schedules_of(16, 144, 256) == [None]


@pytest.mark.filterwarnings("error")
def test_tuning_entries_for_other_kernels_are_not_reported(tmp_path):
    octile.compile(DENSE.read_text().replace("dense", "dense2"))
    entries = [tuning_entry("stages 3", kernel=name) for name in ("dense2", "dense_bias")]
    entries.append(tuning_entry("warps 2", kernel="not_yet_compiled", formats=["f32"]))
    with octile.configure(tuning=tuning_file(tmp_path, "", entries=entries)):
        assert schedules_of(16, 144, 256) == [None]


def test_a_tuning_entry_with_an_unknown_format_is_refused(tmp_path):
    entry = tuning_entry("", formats=["fp32"])
    with pytest.raises(ValueError, match="'fp32'"):
        octile.configure(tuning=tuning_file(tmp_path, "", entries=[entry]))


@pytest.mark.parametrize("kernel", ["dense_fp8", "swiglu"])
def test_a_stored_schedule_names_a_fused_matmuls_indices_m_n_and_k(kernel):
    directives = "tile m 64, n 128, k 128"
    a, b = operands(64, 256, 512, "meta")
    with octile.configure(schedule=directives), recording() as requests:
        octile.swiglu(a, b, b) if kernel == "swiglu" else octile.matmul(a, b, out_dtype=E4M3)
    assert f"schedule {kernel} {{\n  {directives}" in build(requests[0], "manifest")["explain"]


@pytest.mark.parametrize(("gpu_name", "stages"), [("H100", 4), ("H200", 5), ("H20", 5)])
def test_tuning_entries_from_this_gpu_come_first(tmp_path, monkeypatch, gpu_name, stages):
    monkeypatch.setattr(_devices, "gpu_name", lambda device: gpu_name)
    names = {3: "H100", 4: "H100", 5: "H200"}
    entries = [tuning_entry(f"stages {count}", device=name) for count, name in names.items()]
    with octile.configure(tuning=tuning_file(tmp_path, "", entries=entries)):
        assert f"stages {stages}" in schedules_of(16, 144, 256)[0]


def test_a_tuning_file_from_a_newer_release_is_refused(tmp_path):
    with pytest.raises(ValueError, match="version 2, from a newer release"):
        octile.configure(tuning=tuning_file(tmp_path, "", version=2))

"""The target sm_89: how it is chosen, and that the library works there."""

import json
import re
import shutil
import subprocess

import pytest
import torch

import octile
from octile._core import _compiler, _devices, _library, _program, library_dir
from reference import (
    BF16,
    ROOT,
    assert_close,
    assert_quantized,
    operands,
    product,
    run_python,
    schedule_of,
)

# An expert layer's, small enough to compile quickly. Rows and tokens stay run-time values.
SIZES = {"E": 8, "H": 512, "I": 256, "J": 2, "K": 512, "N": 512}


@pytest.fixture
def ada():
    with octile.configure(target="sm_89"):
        yield


@pytest.mark.parametrize("rows", [1, 150])
def test_a_cast_and_a_matmul(ada, device, rows):
    x = torch.randn(rows, 328, dtype=BF16, device=device)
    _, weight = operands(rows, 144, 328, device)
    q = octile.quantize(x)
    assert_quantized(q, x)
    assert_close(octile.matmul(q, weight), product(q, weight))
    assert_close(octile.linear(x, weight), product(q, weight))


@pytest.mark.parametrize("row", ["m", "M - 1 - m", "token[m]"])
@pytest.mark.parametrize(("formats", "depth"), [("e4m3", 140), ("e4m3", 129), ("bf16", 67)])
def test_an_operand_that_ends_inside_a_vector(ada, device, row, formats, depth):
    """The simulator reports a cp.async that spans bytes past the end of its tensor."""
    token = ", token: i32[M]" if "token" in row else ""
    kernel = octile.compile(f"""
        kernel ragged(a: {formats}[M, K], b: {formats}[N, K]{token}) -> (y: f32[M, N]) {{
          y[m, n] = sum(a[{row}, k] * b[n, k])
        }}""")
    assert "y" in octile.testing.check(kernel, {"M": 9, "N": 64, "K": depth}, device=device)


@pytest.mark.parametrize(
    ("formats", "product", "result"),
    [
        ("bf16", "sum(a[m, k] * b[n, k])", ""),
        ("bf16", "sum(a[m, k] * b[n, k]) * sum(a[m, k] * c[n, k])", "m"),
        ("e4m3", "sum(a[m, k] * b[n, k]) * sum(a[m, k] * c[n, k])", ""),
    ],
)
def test_a_reduction_whose_tiles_only_hopper_could_hold(ada, device, formats, product, result):
    third = f", c: {formats}[N, K]" if "c[" in product else ""
    kernel = octile.compile(f"""
        kernel peak(a: {formats}[M, K], b: {formats}[N, K]{third}) -> (y: f32[{result.upper()}]) {{
          z[m, n] = {product}
          y[{result}] = max(abs(z[m, n]))
        }}""")
    assert "y" in octile.testing.check(kernel, {"M": 130, "N": 140, "K": 136}, device=device)


def test_a_fill_with_wide_tiles_has_no_warning(ada):
    kernel = octile.compile(
        _library.FOLDER / "clear.oct", "clear_padding", sizes={"M": 256, "N": 272}
    )
    assert kernel.plan("cpu")["microseconds"] < 20


def test_the_setting_reaches_a_kernel_that_has_already_run():
    kernel = octile.compile(ROOT / "examples" / "dense.oct", schedule="cluster m 2")
    a, b = operands(130, 16, 96, "cpu")
    with octile.configure(target="sm_90a"):
        kernel(*a, *b)
    message = "'cluster' needs clusters, which sm_89 lacks"
    with octile.configure(target="sm_89"), pytest.raises(octile.CompileError, match=message):
        kernel(*a, *b)


@pytest.mark.parametrize(
    ("own", "forced"), [("sm_90a", None), ("sm_89", None), ("sm_90a", "sm_89")]
)
def test_the_gpu_decides_unless_a_target_is_forced(monkeypatch, own, forced):
    monkeypatch.setattr(_devices, "query", lambda index: ("A card", 128, 1008, own))
    with octile.configure(target=forced):
        request = _program.for_device(_library.request("quantize"), torch.device("cuda:0"))
    assert json.loads(_compiler.build(request, "manifest"))["target"] == (forced or own)


def test_an_unknown_target():
    with pytest.raises(ValueError, match="target is 'sm_80'; expected 'sm_90a' or 'sm_89'"):
        octile.configure(target="sm_80")
    code = """
        try:
            import octile.testing
        except ValueError as error:
            print(error)
    """
    assert "OCTILE_TARGET is 'ada'" in run_python(code, OCTILE_TARGET="ada")


@pytest.mark.parametrize("tuned_for", [None, "sm_89"])
def test_a_tuning_entry_serves_only_its_own_target(tmp_path, tuned_for):
    entry = {
        "kernel": "dense",
        "formats": ["e4m3", "f32", "e4m3", "f32", "bf16"],
        "sizes": {"M": 10, "K": 256, "N": 144},
        "batch_invariant": False,
        "schedule": "schedule dense { unroll 3 }",
    } | ({"target": tuned_for} if tuned_for else {})
    path = tmp_path / "tuning.json"
    path.write_text(json.dumps({"format": "octile-tuning", "version": 1, "entries": [entry]}))
    with octile.configure(tuning=path):
        for target in ("sm_90a", "sm_89"):
            with octile.configure(target=target), _program.recording() as calls:
                octile.matmul(*operands(10, 144, 256, "meta"))
                assert ("unroll 3" in schedule_of(calls[0])) == (target == (tuned_for or "sm_90a"))


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
@pytest.mark.parametrize("name", _library.kernels())
def test_the_library_assembles_with_no_spill(tmp_path, name):
    """Later GPUs get the same PTX, which their driver assembles."""

    def run(*words):
        result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stderr

    declared = json.loads(_compiler.start(_library.request(name)).signature())["sizes"]
    fixed = [size["name"] for size in declared if size["name"] in SIZES]
    options = [f"--size={size}={SIZES[size]}" for size in fixed]
    options += ["--kernel", name, "--target", "sm_89", "-o", "kernel.json"]
    command = library_dir().parent / "bin" / "octile"
    assert "spills" not in run(command, "compile", _library.FOLDER / "all.oct", *options)
    log = run("ptxas", "--verbose", "--gpu-name=sm_120", "kernel.ptx")
    assert set(re.findall(r"(\d+) bytes spill stores", log)) == {"0"}


def on_an_h200(request):
    return request._replace(gpu=("NVIDIA H200", 132, 4814), target="sm_89")


def assemble(request):
    """The diagnostics of the first variant, which include ptxas's spills."""
    compilation = _compiler.start(request, 0)
    assert compilation.kernel()
    return compilation.diagnostics()


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_a_cast_that_has_the_sm_to_itself_does_not_spill():
    request = _library.request("cast_scaled")._replace(
        kernel="cast_scaled | column_sums",
        sizes=(("K", 160),),
        parameters=(("q", "e5m2"), ("t", "e5m2")),
        sweep="M",
    )
    assert assemble(on_an_h200(request)) == ""


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_stream_k_has_registers_of_its_own():
    schedule = "tile m 192, n 96, k 128; swap off; consumers 3; stream on"
    options = {"sizes": (("K", 1152), ("N", 2112)), "hints": (("M", 1088),), "schedule": schedule}
    assert assemble(on_an_h200(_library.request("dense")._replace(**options))) == ""

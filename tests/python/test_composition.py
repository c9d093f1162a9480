"""Parameters, imports and pipelines through `octile.compile`, and the library as users see it."""

import io
import pickle
import subprocess
import sys

import pytest
import torch

import octile
from octile._core import _library
from octile._core._signature import signature
from reference import (
    BF16,
    E5M2,
    F16,
    ROOT,
    ROWS,
    assert_close,
    assert_quantized,
    operands,
    product,
    run_python,
)

AFFINE = """
fn twice(x) = 2 * x
kernel affine<offset = 0, then = abs>(x: f32[M]) -> (y: f32[M]) { y[m] = then(x[m]) + offset }
"""
IMPORTER = 'import "parts/outer.oct"\nkernel run(x: f32[M]) -> (y: f32[M]) { y[m] = outer(x[m]) }'


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "outer.oct").write_text('import "inner.oct"\nfn outer(x) = inner(x) + 1')
    (tmp_path / "parts" / "inner.oct").write_text("fn inner(x) = 2 * x")
    (tmp_path / "main.oct").write_text(IMPORTER)
    return tmp_path / "main.oct"


@pytest.mark.parametrize("path", sorted(_library.FOLDER.glob("*.oct")), ids=lambda path: path.name)
def test_each_file_of_the_library_passes_the_command_as_shipped(path):
    command = [sys.executable, "-m", "octile", "check", path]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (child.returncode, child.stderr) == (0, "")


def test_the_package_can_name_every_kernel_of_the_library():
    assert {"dense", "adamw", "quantize_both"} <= _library.kernels().keys()
    for name in _library.kernels():
        assert signature(_library.request(name)).tensors[-1].is_output


def test_files_in_the_working_folder_do_not_replace_the_librarys(tmp_path):
    (tmp_path / "quantize.oct").write_text("not a spec")
    code = """
        import os, sys, torch, octile
        os.chdir(sys.argv[1])
        print(octile.quantize(torch.full((1, 24), 896.0)).scale.item())
    """
    assert float(run_python(code, tmp_path)) == 2


def test_parameters_are_numbers_names_and_dtypes(device):
    x = torch.randn(9, device=device)
    assert torch.equal(octile.compile(AFFINE)(x), x.abs())
    parameters = {"offset": -1.5, "then": "twice", "x": F16, "y.accumulate": True}
    y = octile.compile(AFFINE, parameters=parameters)(x.half(), out=torch.ones_like(x))
    assert torch.equal(y, 2 * x.half().float() - 1.5 + 1)


def test_parameters_adapt_a_kernel_of_the_library(device):
    parameters = {"q_cols": "whole", "q": E5M2, "scale": "e5m2_scale"}
    source = 'import "quantize.oct"; import "functions.oct"'
    x = torch.randn(7, 200, dtype=BF16, device=device)
    q, s = octile.compile(source, "quantize", parameters=parameters)(x)
    assert_quantized(octile.Fp8Tensor(q, s, octile.PER_ROW), x)


@pytest.mark.parametrize(
    ("parameters", "kind", "message"),
    [
        ([("offset", 1)], TypeError, "parameters is of type list"),
        ({1: 1}, TypeError, "a key of parameters"),
        ({"offset": None}, TypeError, r"parameters\['offset'\] is of type NoneType"),
        ({"offset": float("nan")}, ValueError, "expected a finite number"),
        ({"x": torch.float64}, TypeError, r"parameters\['x'\] has dtype torch.float64"),
        ({"ofset": 1}, octile.CompileError, "(?s)'ofset'.*'offset'"),
    ],
)
def test_a_wrong_parameter_is_named(parameters, kind, message):
    with pytest.raises(kind, match=message):
        octile.compile(AFFINE, parameters=parameters)


def test_a_pipeline_compiles_and_takes_its_own_candidates(device):
    source = 'import "matmul.oct"\nimport "quantize.oct"'
    kernel = octile.compile(source, "dense<d = y> | quantize<x = y>", hints={"M": 16})
    assert (kernel.inputs, kernel.outputs) == (("a", "sa", "b", "sb"), ("q", "sq"))
    kernel = kernel.with_schedule(kernel.candidates(1, device)[0])
    a, b = operands(16, 144, 256, device)
    exact = product(a, b)
    rounded = exact._replace(slack=exact.slack + exact.value.abs() * 2**-8)  # y is BF16.
    assert_close(octile.Fp8Tensor(*kernel(*a, *b), ROWS), rounded)


def test_editing_an_import_changes_only_later_compilations(spec, device):
    x = torch.randn(9, device=device)
    before = octile.compile(spec)
    (spec.parent / "parts" / "inner.oct").write_text("fn inner(x) = 4 * x")
    assert torch.equal(octile.compile(spec)(x), 4 * x + 1)
    assert torch.equal(before(x), 2 * x + 1)


def test_imports_travel_with_a_pickle_and_an_exported_program(spec):
    class Module(torch.nn.Module):
        def forward(self, x):
            return kernel(x)

    kernel, file = octile.compile(spec), io.BytesIO()
    torch.export.save(torch.export.export(Module(), (torch.ones(3),)), file)
    stored = spec.with_name("stored")
    stored.write_bytes(pickle.dumps((kernel, file)))
    for path in spec.parent.rglob("*.oct"):
        path.unlink()
    code = """
        import pickle, sys, torch
        kernel, file = pickle.load(open(sys.argv[1], "rb"))
        file.seek(0)
        for run in (kernel, torch.export.load(file).module()):
            print(run(torch.ones(3)).sum().item())
    """
    output = run_python(code, stored, OCTILE_CACHE_DIR=spec.with_name("empty"))
    assert output.split() == ["9.0", "9.0"]


def test_a_missing_or_unreadable_import_is_named(spec):
    inner = spec.parent / "parts" / "inner.oct"
    inner.write_text("# \0\nfn inner(x) = x")
    with pytest.raises(octile.CompileError, match=r"inner\.oct"):
        octile.compile(spec)
    inner.unlink()
    with pytest.raises(octile.CompileError, match=r"outer\.oct:1:8: error: .*inner\.oct"):
        octile.compile(spec)


def test_the_plan_counts_launches_and_workspace():
    assert octile.examples_dir() == ROOT / "examples"
    path, sizes = octile.examples_dir() / "composition.oct", {"M": 4096, "N": 2048, "K": 7168}
    fused, mlp = (octile.compile(path, name, sizes=sizes).plan() for name in ("activated", "mlp"))
    assert (fused["launches"], mlp["launches"]) == (1, 2)
    assert mlp["workspace_bytes"] >= 4096 * 2048
    assert mlp["microseconds"] > fused["microseconds"] > 0

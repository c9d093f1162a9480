"""Packs the binaries under test into a wheel, and installs that into a clean environment."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

import octile
from octile._core import _native
from reference import ROOT

CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "OCTILE_LIBRARY"))}


def run(*command, cwd, **environment):
    child = subprocess.run(
        command, cwd=cwd, env=CLEAN | environment, capture_output=True, text=True, check=False
    )
    assert child.returncode == 0, child.stdout[-2000:] + child.stderr[-2000:]
    return child.stdout


def test_the_wheel_installs_and_runs_outside_the_checkout(tmp_path):
    pytest.importorskip("scikit_build_core")
    build = (sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path)
    run(*build, cwd=ROOT, OCTILE_PREBUILT=str(_native.library_dir().parent))
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.name.startswith(f"octile-{octile.__version__}-py3-none-")
    assert wheel.stat().st_size < 30e6
    with zipfile.ZipFile(wheel) as archive:
        assert "octile/library/matmul.oct" in archive.namelist()

    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel, cwd=home)

    # The command works while there is no PyTorch, and no ptxas.
    examples = Path(run(python, "-c", "import octile; print(octile.examples_dir())", cwd=home)[:-1])
    assert examples.is_relative_to(home)
    command = (home / "bin" / "octile", "compile", examples / "swiglu.oct", "--emit", "ptx")
    assert "wgmma" in run(*command, cwd=home, PATH=str(home / "bin"), OCTILE_PTXAS="")

    # The package then takes whichever PyTorch it finds.
    (site,) = home.glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("platlib"))
    code = (
        "import octile, torch; x = octile.quantize(torch.full((16, 128), 896.0));"
        "print(octile.matmul(x, x, out_dtype=torch.float32).unique().item(), octile.__file__)"
    )
    value, origin = run(python, "-c", code, cwd=home).split()
    assert float(value) == 128 * 896**2
    assert Path(origin).is_relative_to(site)

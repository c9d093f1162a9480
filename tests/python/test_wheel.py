"""Packs the binaries under test into a wheel, and installs that into a clean environment."""

import importlib.metadata
import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import torch

import octile
from octile._core import library_dir
from reference import ROOT

CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "OCTILE_LIBRARY"))}
# That of RHEL 9. Ubuntu 22.04 has 2.35.
OLDEST_GLIBC = (2, 34)


def run(*command, cwd, **environment):
    child = subprocess.run(
        command, cwd=cwd, env=CLEAN | environment, capture_output=True, text=True, check=False
    )
    assert child.returncode == 0, child.stdout[-2000:] + child.stderr[-2000:]
    return child.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    pytest.importorskip("auditwheel")
    folder = tmp_path_factory.mktemp("dist")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    run(ROOT / "tools" / "dev" / "wheel.sh", library_dir().parent, folder, cwd=folder, PATH=path)
    (packed,) = folder.glob("*.whl")
    return packed


def test_the_wheel_suits_an_old_glibc_and_python(wheel):
    shown = run(sys.executable, "-m", "auditwheel", "show", wheel, cwd=wheel.parent)
    tag, major, minor = re.search(r'tag:\s+"(manylinux_(\d+)_(\d+)_\w+)"', shown).groups()
    assert (int(major), int(minor)) <= OLDEST_GLIBC, shown
    assert wheel.name == f"octile-{octile.__version__}-cp310-abi3-{tag}.whl"
    run(sys.executable, "-m", "abi3audit", "--strict", wheel, cwd=wheel.parent)


def test_the_wheel_is_small_and_takes_no_library_from_the_build_machine(wheel):
    with zipfile.ZipFile(wheel) as archive:
        libraries = {Path(name).name for name in archive.namelist() if ".so" in name}
    assert libraries == {"_native.abi3.so", "liboctile.so", "liboctile_runtime.so"}
    assert wheel.stat().st_size < 30e6


def test_the_wheel_installs_and_runs_outside_the_checkout(wheel, tmp_path):
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    (site,) = home.glob("lib/python*/site-packages")
    # The one dependency is lent, so that the test needs no network.
    backend = importlib.metadata.distribution("nanobind-backend")
    for name in {file.parts[0] for file in backend.files}:
        (site / name).symlink_to(backend.locate_file(name))
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-index", wheel, cwd=home)
    assert "Requires: nanobind-backend\n" in run(*pip, "show", "octile", cwd=home)

    # The command works while there is no PyTorch, and no ptxas.
    examples = Path(run(python, "-c", "import octile; print(octile.examples_dir())", cwd=home)[:-1])
    assert examples.is_relative_to(site)
    command = (home / "bin" / "octile", "compile", examples / "swiglu.oct", "--emit", "ptx")
    assert "wgmma" in run(*command, cwd=home, PATH=str(home / "bin"), OCTILE_PTXAS="")

    # vLLM finds the plug-in, which imports nothing while it is off.
    plug_in = "import importlib.metadata as m; (p,) = m.entry_points(group='vllm.general_plugins')"
    assert run(python, "-c", f"{plug_in}; print(p.name, p.load()())", cwd=home) == "octile None\n"

    # The package then takes whichever PyTorch it finds.
    (site / "borrowed.pth").write_text(str(Path(torch.__file__).parents[1]))
    example = re.search(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text())[1]
    check = "print(float((y - x @ w.T).norm() / y.norm()), octile.__file__)"
    error, origin = run(python, "-c", example + check, cwd=home).split()
    assert float(error) < 0.05
    assert Path(origin).is_relative_to(site)

"""The disk cache and `octile.precompile`."""

import errno
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import octile
from octile._core import _cache, _compiler, _files, _program
from octile._core._compilation import Request
from octile.ops import _operation
from reference import (
    BF16,
    BLOCKS,
    ROWS,
    assert_close,
    int32,
    operands,
    product,
    random_fp8,
    run_python,
)

REQUEST = Request("kernel twice(x: f32[M]) -> (y: f32[M]) {\n  y[m] = 2 * x[m]\n}", "<spec>")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTILE_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


@pytest.fixture
def compiled(monkeypatch):
    """Each request that has reached the compiler."""
    requests, run = [], _compiler._run_child

    def spy(request, *arguments):
        requests.append(request)
        return run(request, *arguments)

    monkeypatch.setattr(_compiler, "_run_child", spy)
    return requests


def test_an_entry_is_found_again_and_is_private(folder, compiled):
    assert _compiler.build(REQUEST, "code") == _compiler.build(REQUEST, "code")
    assert len(compiled) == 1
    assert folder.stat().st_mode & 0o777 == 0o700


def test_whatever_changes_the_code_changes_the_key(monkeypatch):
    changes = {
        "source": REQUEST.source.replace("2", "3"),
        "sizes": (("M", 8),),
        "parameters": (("x", "f16"),),
        "files": (("other.oct", ""),),
        "hints": (("M", 8),),
        "schedule": "schedule twice {}",
        "batch_invariant": True,
        "sm_count": 114,
        "bandwidth": 4400,
    }
    requests = [REQUEST, *(REQUEST._replace(**{name: x}) for name, x in changes.items())]
    keys = {_compiler._key(request, "code", 0) for request in requests}
    monkeypatch.setenv("OCTILE_PTXAS", sys.executable)
    keys.add(_compiler._key(REQUEST, "code", 0))
    assert len(keys) == len(requests) + 1
    assert all(f'"{octile.__version__}+' in key for key in keys)


def test_the_key_follows_an_assembler_that_is_named_without_its_path(tmp_path, monkeypatch):
    def key(assembler):
        monkeypatch.setenv("OCTILE_PTXAS", assembler)
        return _compiler._key(REQUEST, "code", 0)

    monkeypatch.setenv("PATH", str(tmp_path))
    keys = {key(""), key("ptxas")}
    (tmp_path / "ptxas").touch(0o755)
    for release in ("old", "newer"):
        (tmp_path / "ptxas").write_text(release)
        keys.add(key("ptxas"))
    assert len(keys) == 4


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[: len(x) // 2], lambda x: x.replace(b"twice", b"twine")],
    ids=["empty", "truncated", "altered"],
)
def test_a_bad_entry_is_rebuilt(folder, compiled, damage):
    first = _compiler.build(REQUEST, "manifest")
    (entry,) = folder.iterdir()
    good = entry.read_bytes()
    entry.write_bytes(damage(good))
    assert _compiler.build(REQUEST, "manifest") == first
    assert len(compiled) == 2
    assert entry.read_bytes() == good


@pytest.mark.parametrize("number", [errno.EROFS, errno.ENOSPC], ids=errno.errorcode.get)
def test_a_folder_that_takes_no_entry_costs_only_a_warning(folder, monkeypatch, number):
    def refuse(*arguments, **options):
        raise OSError(number, os.strerror(number))

    failing = (_files.tempfile, "mkstemp") if number == errno.EROFS else (_cache.os, "replace")
    monkeypatch.setattr(*failing, refuse)
    with pytest.warns(RuntimeWarning, match=os.strerror(number)):
        assert _compiler.build(REQUEST, "manifest")["ok"]
    assert not list(folder.iterdir())


def test_sixteen_cold_processes_share_a_folder(folder):
    code = """
        import json, sys
        from octile._core import _compilation, _compiler
        print(_compiler.build(_compilation.Request(*json.loads(sys.argv[1])), "manifest"))
    """
    with ThreadPoolExecutor(16) as pool:
        outputs = set(pool.map(run_python, [code] * 16, [json.dumps(REQUEST)] * 16))
    assert len(outputs) == 1
    assert len(list(folder.iterdir())) == 1


def test_eight_kernels_serve_every_row_count():
    weight = random_fp8((576, 7168), BLOCKS, "meta")
    counts = {max(2**power + step, 1) for power in range(17) for step in (-1, 0, 1)}
    with _program.recording() as requests:
        for rows in counts:
            octile.matmul(
                octile.Fp8Tensor.empty((rows, 7168), (1, 128), weight.dtype, "meta"), weight
            )
    assert len(requests) == len(counts)
    assert len(set(requests)) <= 8


@pytest.mark.parametrize("rows", [8, 32, 64, 128])
def test_an_expert_somewhat_above_the_expected_rows_fits_one_tile(rows):
    a, b = random_fp8((16, 1024, 7168), ROWS, "meta"), random_fp8((16, 4096, 7168), BLOCKS, "meta")
    with _program.recording() as requests:
        octile.masked_matmul(a, b, int32([0] * 16, "meta"), expected_rows=rows)
    explanation = _compiler.build(requests[0], "manifest")["explain"]
    assert int(re.search(r"tile m (\d+)", explanation)[1]) >= 1.25 * rows


def test_nothing_compiles_after_precompile(device, compiled, capsys):
    def quantiser():
        octile.quantize(torch.empty(5, 160, dtype=BF16, device="meta"))

    assert octile.precompile([(80, 160), quantiser], device=device) == 9
    assert "9/9 kernels" in capsys.readouterr().err
    compiled.clear()
    _operation.forget_kernels()
    octile.quantize(torch.ones(9, 160, dtype=BF16, device=device))
    for rows in (1, 100):
        a, b = operands(rows, 80, 160, device)
        assert_close(octile.matmul(a, b), product(a, b))
    assert not compiled


def test_the_driver_assembles_where_there_is_no_ptxas(cuda, monkeypatch):
    monkeypatch.setenv("OCTILE_PTXAS", "")
    a, b = operands(40, 176, 640, cuda)
    assert_close(octile.matmul(a, b), product(a, b))


def test_import_touches_no_cuda_state_so_a_fork_can_run(device):
    code = """
        import os, sys, threading, torch
        import octile, octile.deep_gemm, octile.checkpoint
        assert not torch.cuda.is_initialized()
        assert "liboctile" not in open("/proc/self/maps").read()
        if os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
        x = torch.full((3, 128), 896.0, device=sys.argv[1])
        thread = threading.Thread(target=lambda: print(octile.quantize(x).scale.tolist()))
        thread.start()
    """
    assert run_python(code, device.type).strip() == "[[2.0], [2.0], [2.0]]"


def test_the_compilers_child_imports_no_pytorch():
    code = (
        "import sys, octile._core._compilation, octile.__main__; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

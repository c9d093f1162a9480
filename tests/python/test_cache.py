"""The disk cache and `octile.precompile`."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import octile
from octile._core import _compiler, _launch
from octile._core._compiler import Request
from reference import BF16, assert_close, operands, product, run_python

REQUEST = Request("kernel twice(x: f32[M]) -> (y: f32[M]) {\n  y[m] = 2 * x[m]\n}", "<spec>")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTILE_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def entries(folder):
    """Each is written under a new inode, so these change whenever something is compiled."""
    return {path: path.stat().st_ino for path in folder.glob("llvmcache-*")}


def test_an_entry_is_found_again_and_is_private(folder):
    manifest, written = _compiler.build(REQUEST, "kernel").manifest, entries(folder)
    assert _compiler.build(REQUEST, "kernel").manifest == manifest
    assert entries(folder) == written
    assert len(written) == 1
    assert folder.stat().st_mode & 0o777 == 0o700


def test_whatever_changes_the_code_changes_the_key(folder):
    changes = {
        "source": REQUEST.source.replace("2 *", "3 *"),
        "sizes": (("M", 8),),
        "parameters": (("x", "f16"),),
        "files": (("other.oct", ""),),
        "hints": (("M", 8),),
        "schedule": "schedule twice {}",
        "batch_invariant": True,
        "gpu": ("H100 PCIe", 114, 3350),
        "sweep": "M",
    }
    requests = [REQUEST, *(REQUEST._replace(**{name: x}) for name, x in changes.items())]
    for request in [*requests, REQUEST._replace(gpu=("H200", 132, 4800))]:
        before = entries(folder)
        _compiler.build(request, "manifest")
        assert len(entries(folder)) > len(before), request


def test_the_key_follows_an_assembler_that_is_named_without_its_path(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / "ptxas").touch(0o755)
    for assembler, release in (("", ""), ("ptxas", "old"), ("ptxas", "newer")):
        (tmp_path / "ptxas").write_text(f'#!/bin/sh\necho {release} > "$5"\n')
        monkeypatch.setenv("OCTILE_PTXAS", assembler)
        _compiler.build(REQUEST, "kernel")
    assert len(entries(folder)) == 3


def test_a_warning_comes_from_the_cache_too(folder):
    slow = "kernel f(x: f32[M, K], y: f32[N, K]) -> (d: f32[M, N]) {"
    slow += "d[m, n] = sum(abs(x[m, k] - y[n, k])) }"
    request = Request(slow, "<spec>", sizes=(("M", 4096), ("N", 4096), ("K", 512)))
    for _ in range(2):
        with pytest.warns(octile.CompileWarning, match="the plan takes about"):
            _compiler.build(request, "manifest")


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[: len(x) // 2], lambda x: x.replace(b"twice", b"twine")],
    ids=["empty", "truncated", "altered"],
)
def test_a_bad_entry_is_rebuilt(folder, damage):
    first = _compiler.build(REQUEST, "manifest")
    (entry,) = entries(folder)
    good = entry.read_bytes()
    entry.write_bytes(damage(good))
    assert _compiler.build(REQUEST, "manifest") == first
    assert entry.read_bytes() == good


def test_a_folder_that_takes_no_entry_costs_only_a_warning(folder):
    folder.touch()
    with pytest.warns(octile.CompileWarning, match="set OCTILE_CACHE_DIR.*Not a directory"):
        assert "twice" in _compiler.build(REQUEST, "manifest")


def test_over_its_limit_the_cache_drops_what_was_used_longest_ago(folder, monkeypatch):
    def use(rows):
        before = entries(folder)
        _compiler.build(REQUEST._replace(sizes=(("M", rows),)), "manifest")
        return entries(folder).keys() - before

    (first,), (second,), (third,) = use(101), use(102), use(103)
    for age, path in enumerate((third, second, first), start=1):
        os.utime(path, (path.stat().st_atime - 100 * age,) * 2)
    (folder / "notes.txt").write_text("x" * 10000)
    monkeypatch.setenv("OCTILE_CACHE_SIZE", str(3 * first.stat().st_size + 100))
    assert not use(101)
    (fourth,) = use(104)
    assert entries(folder).keys() == {first, third, fourth}
    assert (folder / "notes.txt").exists()


def test_a_limit_that_is_no_size_is_reported(folder, monkeypatch):
    monkeypatch.setenv("OCTILE_CACHE_SIZE", "lots")
    with pytest.warns(octile.CompileWarning, match="OCTILE_CACHE_SIZE is 'lots'"):
        _compiler.build(REQUEST, "manifest")


def test_sixteen_cold_processes_share_a_folder(folder):
    code = """
        import json, sys
        from octile._core import _compiler
        print(_compiler.build(_compiler.Request(*json.loads(sys.argv[1])), "manifest"))
    """
    with ThreadPoolExecutor(16) as pool:
        outputs = set(pool.map(run_python, [code] * 16, [json.dumps(REQUEST)] * 16))
    assert len(outputs) == len(entries(folder)) == 1
    assert not list(folder.glob(".*"))


def test_nothing_compiles_after_precompile(device, folder, capsys):
    def quantiser():
        octile.quantize(torch.empty(5, 160, dtype=BF16, device="meta"))

    _launch.forget_kernels()
    count = octile.precompile([(80, 160), quantiser], device=device)
    assert 2 < count <= 17
    assert f"{count}/{count} kernels" in capsys.readouterr().err
    written = entries(folder)
    _launch.forget_kernels()
    octile.quantize(torch.ones(5, 160, dtype=BF16, device=device))
    for rows in (1, 100, 700):
        a, b = operands(rows, 80, 160, device)
        assert_close(octile.matmul(a, b), product(a, b))
    assert entries(folder) == written


def test_the_driver_assembles_where_there_is_no_ptxas(cuda, monkeypatch):
    monkeypatch.setenv("OCTILE_PTXAS", "")
    a, b = operands(40, 176, 640, cuda)
    assert_close(octile.matmul(a, b), product(a, b))


def test_import_touches_no_cuda_state_so_a_fork_can_run(device):
    code = """
        import os, sys, threading, torch
        before = "libcuda.so" in open("/proc/self/maps").read()
        import octile, octile.deep_gemm, octile.checkpoint
        assert not torch.cuda.is_initialized()
        assert ("libcuda.so" in open("/proc/self/maps").read()) == before
        if os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
        x = torch.full((3, 128), 896.0, device=sys.argv[1])
        thread = threading.Thread(target=lambda: print(octile.quantize(x).scale.tolist()))
        thread.start()
    """
    assert run_python(code, device.type).strip() == "[[2.0], [2.0], [2.0]]"


def test_the_command_imports_no_pytorch():
    code = "import sys, octile.__main__; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

"""Fixtures for the tests of the Python package and for those that need a GPU."""

import os
import sys
import tempfile

import pytest
import torch

pytest.register_assert_rewrite("reference")

NO_GPU = "needs a GPU with FP8 tensor cores"
MOST_IDLE_BYTES = 2**30


def has_gpu():
    return torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 9)


def is_on_ada():
    forced = os.environ.get("OCTILE_TARGET")
    return (
        forced == "sm_89" if forced else has_gpu() and torch.cuda.get_device_capability() != (9, 0)
    )


def pytest_addoption(parser):
    parser.addoption(
        "--rehearse", action="store_true", help="run what the GPU tests can on small CPU tensors"
    )


def pytest_configure(config):
    """Workers inherit the folder, and so compile each kernel once between them."""
    if "OCTILE_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="octile-kernels-")
        config.add_cleanup(folder.cleanup)
        os.environ["OCTILE_CACHE_DIR"] = folder.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"cuda", "gpu"} & set(getattr(item, "fixturenames", ())):
            item.add_marker("gpu")


def pytest_runtest_setup(item):
    if (mark := item.get_closest_marker("hopper")) and is_on_ada():
        pytest.skip(f"needs {mark.args[0]}, which sm_89 lacks")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A fault on the GPU spoils its process. A worker then ends, and xdist starts another."""
    try:
        return (yield)
    finally:
        if torch.cuda.is_initialized() and "PYTEST_XDIST_WORKER" in os.environ:
            try:
                torch.cuda.synchronize()
            except RuntimeError as error:
                print(str(error).partition("\n")[0], file=sys.__stderr__, flush=True)
                os._exit(1)
            if torch.cuda.memory_reserved() > MOST_IDLE_BYTES:
                torch.cuda.empty_cache()


def pytest_runtest_logreport(report):
    """Shows each failure at once, as a hung GPU may keep a run from its summary."""
    if report.failed and "gpu" in report.keywords and "PYTEST_XDIST_WORKER" not in os.environ:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext[-3000:]}", flush=True)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test in the simulator, and again on the GPU."""
    if request.param == "cuda" and not has_gpu():
        pytest.skip(NO_GPU)
    return torch.device(request.param)


@pytest.fixture
def cuda():
    if not has_gpu():
        pytest.skip(NO_GPU)
    return torch.device("cuda")


@pytest.fixture
def gpu(request):
    """Like `cuda`, for a test that can be rehearsed."""
    if request.config.getoption("rehearse"):
        return torch.device("cpu")
    return request.getfixturevalue("cuda")


@pytest.fixture
def weight_casts(monkeypatch):
    """An entry for each launch that casts a weight. Nothing is replayed, as that would hide it."""
    from octile._core import _launch, _replay
    from octile.ops import _fusion

    casts, launch = [], _fusion.launch

    def counting(pipeline, *arguments):
        casts.extend([pipeline] if "cast_stack" in pipeline else [])
        launch(pipeline, *arguments)

    _launch.tapes.clear()
    monkeypatch.setattr(_fusion, "launch", counting)
    monkeypatch.setattr(_replay, "needs_dispatcher", lambda tensors: True)
    return casts

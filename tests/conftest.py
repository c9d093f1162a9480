"""Fixtures for the tests of the Python package and for those that need a GPU."""

import os

import pytest
import torch

pytest.register_assert_rewrite("reference")

NO_GPU = "needs a Hopper GPU"


def has_hopper():
    return torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)


def pytest_addoption(parser):
    parser.addoption(
        "--rehearse", action="store_true", help="run what the GPU tests can on small CPU tensors"
    )


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ.setdefault("OCTILE_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs a test in the simulator, and again on the GPU."""
    if request.param == "cuda" and not has_hopper():
        pytest.skip(NO_GPU)
    return torch.device(request.param)


@pytest.fixture
def cuda():
    if not has_hopper():
        pytest.skip(NO_GPU)
    return torch.device("cuda")


@pytest.fixture
def gpu(request):
    """Like `cuda`, for a test that can be rehearsed."""
    if request.config.getoption("rehearse"):
        return torch.device("cpu")
    return request.getfixturevalue("cuda")

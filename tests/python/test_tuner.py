"""`Kernel.bench` and `Kernel.tune`. With no GPU, the simulator runs and the clock is made up."""

import json

import pytest
import torch

import octile
from octile._core import _compiler, _devices, _program, _timing
from reference import ROOT, assert_close, bits, operands, product

SOURCE = """
import "matmul.oct"
kernel scaled(a: e4m3[M, K], sa: f32[M, K/128] major M, b: e4m3[N, K], sb: f32[N/128, K/128],
              gain: f32) -> (d: f32[M, N]) {
  y        = dense<d = f32>(a, sa, b, sb)
  d[m, n] += gain * y[m, n]
}
"""
SIZES = {"N": 144, "K": 384}

# A candidate may spill, which only makes it lose.
pytestmark = pytest.mark.filterwarnings("ignore::octile.CompileWarning")


@pytest.fixture
def second_wins(monkeypatch):
    def times(launchers, tensors, device):
        return [1.0 + abs(index - 1) for index in range(len(launchers))]

    monkeypatch.setattr(_timing, "require_gpu", lambda device: None)
    monkeypatch.setattr(_timing, "microseconds", times)


@pytest.fixture
def clock(device, request):
    if device.type == "cpu":
        request.getfixturevalue("second_wins")


def arguments(device, m=16):
    a, b = operands(m, 144, 384, device)
    return *a, *b, 2.0


@pytest.mark.usefixtures("clock")
def test_tuning_gives_a_right_kernel_and_leaves_the_tensors_alone(device):
    a, b = operands(16, 144, 384, device)
    d = torch.randn(16, 144, device=device)
    tensors = [*a, *b, d]
    before = [bits(tensor).clone() for tensor in tensors]
    kernel = octile.compile(SOURCE, sizes=SIZES)
    tuned = kernel.tune(*a, *b, gain=1.0, out=d, candidates=3)
    assert kernel.bench(*a, *b, gain=1.0, out=d) > 0
    assert all(map(torch.equal, map(bits, tensors), before))
    assert tuned.plan(device)["sizes"]["M"] == 16
    assert_close(tuned(*a, *b, 1.0), product(a, b))


@pytest.mark.usefixtures("second_wins")
def test_the_fastest_candidate_wins():
    kernel = octile.compile(SOURCE, sizes=SIZES, hints={"M": 16})
    tuned = kernel.tune(*arguments("cpu"), candidates=3)
    assert tuned.explain("cpu").startswith(kernel.candidates(3, "cpu")[1])


@pytest.mark.usefixtures("clock")
def test_a_saved_entry_joins_the_others_and_serves_later_calls(device, tmp_path):
    path = tmp_path / "tuning.json"
    path.write_bytes((ROOT / "tests/lit/cli/Inputs/tuning.json").read_bytes())
    (old,) = json.loads(path.read_text())["entries"]
    kernel = octile.compile(SOURCE, sizes=SIZES)
    for _ in range(2):
        tuned = kernel.tune(*arguments(device), candidates=2, save=path)
    first, entry = json.loads(path.read_text())["entries"]
    assert (first, entry.keys()) == (old, old.keys() | {"shapes", "hints", "target"})
    gpu = _devices.query(0)[0] if device.type == "cuda" else None
    assert (entry["sizes"], entry["device"]) == ({"M": 16, **SIZES}, gpu)
    assert tuned.explain(device).startswith(entry["schedule"])
    with pytest.warns(UserWarning, match="kernel 'dense'"), octile.configure(tuning=path):
        assert entry["schedule"].partition("{")[2] in kernel.explain(device)


@pytest.mark.usefixtures("second_wins")
def test_a_wrong_candidate_is_left_out(monkeypatch, tmp_path):
    kernel = octile.compile(SOURCE, sizes=SIZES, hints={"M": 16})
    schedules = kernel.candidates(2, "cpu")
    simulate = _program.Program._simulate

    def faulty(program, *arguments):
        if program.request.schedule not in broken:
            simulate(program, *arguments)

    monkeypatch.setattr(_program.Program, "_simulate", faulty)
    broken = schedules[1:]
    with pytest.warns(RuntimeWarning, match="a candidate is left out"):
        tuned = kernel.tune(*arguments("cpu"), candidates=2)
    assert tuned.explain("cpu").startswith(schedules[0])
    broken = schedules
    with pytest.warns(RuntimeWarning), pytest.raises(RuntimeError, match="no schedule of kernel"):
        kernel.tune(*arguments("cpu"), candidates=2, save=tmp_path / "tuning.json")
    assert not list(tmp_path.iterdir())


def test_a_bad_destination_is_refused_before_any_work(tmp_path, monkeypatch):
    kernel, notes = octile.compile(SOURCE, sizes=SIZES), tmp_path / "notes.json"
    notes.write_text("[]")
    monkeypatch.setattr(_compiler, "build", lambda *_: pytest.fail("a kernel was compiled"))
    with pytest.raises(ValueError, match=r"notes\.json: "):
        kernel.tune(*arguments("cpu"), save=notes)
    with pytest.raises(ValueError, match="cannot write"):
        kernel.tune(*arguments("cpu"), save=tmp_path / "missing" / "tuning.json")
    assert notes.read_text() == "[]"


@pytest.mark.parametrize("method", ["bench", "tune"])
def test_the_simulator_is_not_timed(method):
    with pytest.raises(ValueError, match="only a GPU can be timed"):
        getattr(octile.compile(SOURCE, sizes=SIZES), method)(*arguments("cpu"))


@pytest.mark.hopper("clusters")
def test_a_time_is_that_of_one_call(cuda):
    kernel = octile.compile(ROOT / "examples" / "dense.oct", sizes={"N": 4096, "K": 7168})
    a, b = operands(4096, 4096, 7168, cuda)
    plan = octile.compile(ROOT / "examples" / "dense.oct", sizes={"M": 4096, "N": 4096, "K": 7168})
    assert 0.5 < kernel.bench(*a, *b) / plan.plan(cuda)["microseconds"] < 4

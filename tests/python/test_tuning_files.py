"""Which entries of a tuning file a call takes, and what is said of the others."""

import json

import pytest

import octile
from octile._core import _compiler
from octile._core._program import recording
from reference import (
    E4M3,
    ROOT,
    ROWS,
    assert_close,
    int32,
    operands,
    product,
    random_fp8,
    run_python,
    schedule_of,
)

DENSE = ROOT / "examples" / "dense.oct"
# The compiler never picks this itself.
MARK = "unroll 3"


def entry(directives=MARK, **changes):
    return {
        "kernel": "dense",
        "formats": ["e4m3", "f32", "e4m3", "f32", "bf16"],
        "sizes": {"M": 10, "K": 256, "N": 144},
        "batch_invariant": False,
        "schedule": f"schedule {changes.get('kernel', 'dense')} {{\n  {directives}\n}}\n",
        **changes,
    }


@pytest.fixture
def write(tmp_path):
    def write(*entries, version=1):
        path = tmp_path / "tuning.json"
        root = {"format": "octile-tuning", "version": version, "entries": entries}
        path.write_text(json.dumps(root))
        return path

    return write


def call_of(m, n=144, k=256, *block):
    with recording() as calls:
        octile.matmul(*operands(m, n, k, "meta", *block))
    return calls[0]


def schedule_on(gpu, call):
    request = call.request._replace(gpu=(gpu, 132, 3350))
    _compiler.build(request, "outline")
    return _compiler.build(request, "manifest", variant=0)


@pytest.mark.hopper("clusters")
def test_an_entry_serves_its_own_rows_and_those_just_under(device, write):
    with octile.configure(tuning=write(entry())):
        tuned = [rows for rows in (1, 10, 16, 17, 4096) if MARK in schedule_of(call_of(rows))]
        assert tuned == [1, 10, 16]
        assert MARK not in schedule_of(call_of(16, 160))
        assert MARK in octile.compile(DENSE, sizes={"N": 144, "K": 256}).explain(device)
        assert MARK not in octile.compile(DENSE, sizes={"N": 160, "K": 256}).explain(device)
        a, b = operands(7, 144, 256, device)
        assert_close(octile.matmul(a, b), product(a, b))
    assert MARK not in schedule_of(call_of(16))


def test_entries_for_neighbouring_rows_each_keep_their_own(write):
    sizes = {"K": 256, "N": 144}
    entries = [entry(f"stages {m // 16 + 1}", sizes={"M": m, **sizes}) for m in (48, 16, 32)]
    with octile.configure(tuning=write(*entries)):
        for rows, stages in ((16, 2), (17, 3), (32, 3), (48, 4)):
            assert f"stages {stages}\n" in schedule_of(call_of(rows))


def test_entries_that_lie_close_together_each_keep_their_own(write):
    entries = [entry(f"stages {m - 60}", sizes={"M": m, "K": 256, "N": 144}) for m in (63, 64)]
    with octile.configure(tuning=write(*entries)):
        for rows in (63, 64):
            assert f"stages {rows - 60}\n" in schedule_of(call_of(rows))


def test_an_entry_is_judged_on_the_launches_at_its_own_rows(write):
    formats = ["e4m3", "f32"] * 4
    sizes = {"M": 16, "K": 2048, "N": 256}
    a, b = operands(16, 256, 2048, "meta")
    path = write(entry("tile m 64, n 24", kernel="swiglu", formats=formats, sizes=sizes))
    with octile.configure(tuning=path), recording() as calls:
        octile.swiglu(a, b, b)
        assert "tile m 64, n 24" in schedule_of(calls[0])


def test_an_entry_comes_before_the_specs_own_conditions(write):
    source = DENSE.read_text().partition("\nschedule")[0] + "schedule dense when M <= 64 {stages 5}"
    kernel = octile.compile(source, sizes={"N": 144, "K": 256})
    with octile.configure(tuning=write(entry())), recording() as calls:
        for rows in (10, 40):
            a, b = operands(rows, 144, 256, "meta")
            kernel(*a, *b)
        assert [MARK in schedule_of(call) for call in calls] == [True, False]
        assert "stages 5" in schedule_of(calls[1])


def test_a_file_that_is_named_again_keeps_its_kernels_until_it_changes(write):
    def request(directives):
        with octile.configure(tuning=write(entry(directives))):
            assert directives in schedule_of(call_of(10))
            return call_of(10).request

    assert request(MARK) == request(MARK) != request("stages 4")


def test_an_experts_entry_goes_by_its_expected_rows(write):
    formats = ["e4m3", "f32", "e4m3", "f32", "i32", "bf16"]
    sizes = {"E": 4, "M": 512, "K": 256, "N": 144}
    a, b = random_fp8((4, 512, 256), ROWS, "meta"), random_fp8((4, 144, 256), (128, 128), "meta")
    path = write(entry(kernel="masked", formats=formats, sizes=sizes, hints={"m": 20}))
    with octile.configure(tuning=path), recording() as calls:
        for rows in (20, 400):
            octile.masked_matmul(a, b, int32([0] * 4, "meta"), expected_rows=rows)
        masked = [call for call in calls if call.request.kernel == "masked"]
        assert [MARK in schedule_of(call) for call in masked] == [True, False]


def test_a_file_of_the_first_release_still_serves():
    with octile.configure(tuning=ROOT / "tests/lit/cli/Inputs/tuning.json"):
        assert "stages 9\n" in schedule_of(call_of(64, 4096, 7168))


def test_an_entry_of_the_first_release_for_an_example_serves_the_library(write):
    """examples/masked.oct takes its row counts before the weights, and the library after them."""
    formats = ["e4m3", "f32", "i32", "e4m3", "f32", "bf16"]
    sizes = {"E": 4, "M": 512, "K": 256, "N": 144}
    a, b = random_fp8((4, 512, 256), ROWS, "meta"), random_fp8((4, 144, 256), (128, 128), "meta")
    path = write(entry(kernel="masked", formats=formats, sizes=sizes))
    with octile.configure(tuning=path), recording() as calls:
        octile.masked_matmul(a, b, int32([0] * 4, "meta"))
        assert MARK in schedule_of(next(c for c in calls if c.request.kernel == "masked"))


def test_an_entry_does_not_serve_other_scale_blocks(write):
    shapes = [[10, 256], [10, 2], [144, 256], [2, 2], [10, 144]]
    with octile.configure(tuning=write(entry(shapes=shapes))):
        assert MARK in schedule_of(call_of(10))
        assert MARK not in schedule_of(call_of(10, 144, 256, ROWS))


def test_an_entry_serves_only_its_own_gpu(write):
    names = {2: "H100", 3: "H100", 4: "H200"}
    entries = [entry(f"stages {count}", device=name) for count, name in names.items()]
    with octile.configure(tuning=write(*entries)):
        call = call_of(16)
        assert "stages 3\\n" in schedule_on("H100", call)
        assert "stages 4\\n" in schedule_on("H200", call)
        with pytest.warns(octile.CompileWarning, match="on H200 is not used, as this GPU is H20"):
            assert "stages 4\\n" not in schedule_on("H20", call)
        with pytest.warns(octile.CompileWarning, match="entries for several GPUs"):
            assert "stages 4\n" not in schedule_of(call)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (entry("stages 1000"), "'stages' takes 2 to 64"),
        (entry(sizes={"m": 10, "K": 256, "N": 144}), "the kernel's sizes are M, K, N"),
        (entry(schedule="schedule dens {}"), "no kernel 'dens' to schedule"),
        (entry(schedule="schedule dense when M < 12 {stages 3}"), "its schedule has a 'when'"),
    ],
    ids=["schedule", "size", "other_kernel", "condition"],
)
def test_an_entry_that_cannot_be_used_is_reported_at_once(write, wrong, message):
    with octile.configure(tuning=write(wrong)), pytest.warns(UserWarning, match=message):
        assert MARK not in schedule_of(call_of(16))


def test_entries_that_match_nothing_are_reported_when_the_file_is_done_with(write):
    path = write(entry(), entry(kernel="matmul"), entry(sizes={"M": 1, "K": 256, "N": 145}))
    with pytest.warns(UserWarning, match="matched no") as caught, octile.configure(tuning=path):
        schedule_of(call_of(16))
    first, second = str(caught[0].message).splitlines()
    assert "kernel 'matmul'" in first
    assert "N=145" in second


def test_they_are_also_reported_at_the_end_of_the_process(write):
    code = "import sys; sys.stderr = sys.stdout; import octile; octile.configure()"
    assert "'dnese'" in run_python(code, OCTILE_TUNING=write(entry(kernel="dnese")))


@pytest.mark.parametrize("kernel", ["dense_fp8", "swiglu"])
def test_a_stored_schedule_names_a_fused_matmuls_indices_m_n_and_k(kernel):
    directives = "tile m 64, n 128, k 128"
    a, b = operands(64, 256, 512, "meta")
    with octile.configure(schedule=directives), recording() as calls:
        octile.swiglu(a, b, b) if kernel == "swiglu" else octile.matmul(a, b, out_dtype=E4M3)
    assert f"schedule {kernel} {{\n  {directives}" in schedule_of(calls[0])


def test_a_bad_file_is_refused(write, tmp_path):
    with pytest.raises(ValueError, match=r"formats\[0\].*fp32"):
        octile.configure(tuning=write(entry(formats=["fp32"])))
    with pytest.raises(ValueError, match="version 2, and this release of Octile reads up to"):
        octile.configure(tuning=write(version=2))
    with pytest.raises(FileNotFoundError):
        octile.configure(tuning=tmp_path / "missing.json")

"""The variants of a kernel, and the path that a call takes to one of them."""

import json
import math
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import octile
from octile._core import _compiler, _exchange, _launch, _program, library_dir
from octile.ops import _operation
from reference import (
    BLOCKS,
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


def dense_call(m, n, k):
    with _program.recording() as calls:
        octile.matmul(*operands(m, n, k, "meta"))
    return calls[0]


def microseconds(request, rows, schedule):
    planned = request._replace(sweep=None, hints=(("M", rows),), schedule=schedule)
    return json.loads(_compiler.build(planned, "plan"))["microseconds"]


@pytest.mark.parametrize(("n", "k"), [(3584, 14336), (6144, 4096), (576, 7168)])
def test_by_the_model_every_row_count_is_near_its_own_best(n, k):
    generator = random.Random(n)
    counts = [150, 560, *(round(2 ** generator.uniform(0, 13)) for _ in range(14))]
    calls = [dense_call(rows, n, k) for rows in counts]
    (request,) = {call.request for call in calls}
    assert _program.load(request, torch.device("cpu")).outline.variant_count <= 16
    losses = [
        microseconds(request, rows, schedule_of(call)) / microseconds(request, rows, None)
        for rows, call in zip(counts, calls, strict=True)
    ]
    assert max(losses) < 1.1
    assert math.prod(losses) ** (1 / len(losses)) < 1.02


@pytest.mark.parametrize("rows", [8, 32, 64])
def test_an_expert_well_above_the_expected_rows_fits_one_tile(rows):
    a, b = random_fp8((16, 1024, 7168), ROWS, "meta"), random_fp8((16, 4096, 7168), BLOCKS, "meta")
    with _program.recording() as calls:
        octile.masked_matmul(a, b, int32([0] * 16, "meta"), expected_rows=rows)
    assert int(re.search(r"tile m (\d+)", schedule_of(calls[0]))[1]) >= 2 * rows


def test_a_call_compiles_only_its_own_variant(device, monkeypatch):
    built, build = [], _compiler.build

    def spy(request, product, **options):
        built.append(options.get("variant"))
        return build(request, product, **options)

    monkeypatch.setattr(_compiler, "build", spy)
    for rows in (3, 2, 3):
        a, b = operands(rows, 112, 416, device)
        assert_close(octile.matmul(a, b), product(a, b))
    assert built == [None, 0]


def test_a_new_row_count_takes_the_path_of_a_known_one(device, monkeypatch):
    octile.matmul(*operands(5, 144, 256, device))
    monkeypatch.setattr(_operation, "Binding", lambda *_: pytest.fail("checked in Python"))
    for rows in (2, 17, 131):
        a, b = operands(rows, 144, 256, device)
        assert_close(octile.matmul(a, b), product(a, b))


def test_threads_may_meet_a_new_kernel_at_once(device):
    pairs = [operands(rows, 176, 288, device) for rows in (4, 4, 40, 40, 400, 400)]
    with ThreadPoolExecutor(len(pairs)) as pool:
        results = list(pool.map(lambda pair: octile.matmul(*pair), pairs))
    for result, pair in zip(results, pairs, strict=True):
        assert_close(result, product(*pair))


def test_a_users_kernel_sweeps_its_one_open_size(device):
    def count(**options):
        kernel = octile.compile(
            'import "matmul.oct"', "dense", sizes={"N": 4096, "K": 256}, **options
        )
        return kernel.explain(device).count("schedule dense")

    assert count(schedule="") == 1
    assert count(schedule="", sweep="M") > 3
    assert count(hints={"M": 64}) == 1 < count()
    with pytest.raises(ValueError, match=r"sweep is 'N'; expected one of \['M'\]"):
        count(sweep="N")


def test_the_printed_ladder_is_a_schedule(device):
    kernel = octile.compile(DENSE, sizes={"N": 144, "K": 256}, schedule="", sweep="M")
    pasted = octile.compile(DENSE, sizes={"N": 144, "K": 256}, schedule=kernel.explain(device))
    for rows in (5, 300):
        a, b = operands(rows, 144, 256, device)
        assert torch.equal(pasted(*a, *b), kernel(*a, *b))


def test_so_is_one_whose_variants_have_different_launches():
    kernel = octile.compile('import "swiglu.oct"', "swiglu", sizes={"N": 1024, "K": 4096})
    totals = [
        re.findall(r"total: (\d) launch", each.explain("cpu"))
        for each in (kernel, kernel.with_schedule(kernel.explain("cpu")))
    ]
    assert totals[0] == totals[1]
    assert set(totals[0]) == {"1", "2"}


def test_any_expectation_will_do(device):
    a, b = random_fp8((2, 8, 128), ROWS, device), random_fp8((2, 16, 128), BLOCKS, device)
    rows = int32([3, 8], device)
    usual, huge = (octile.masked_matmul(a, b, rows, expected_rows=n) for n in (8, 2**70))
    assert torch.equal(usual, huge)


@pytest.mark.parametrize("columns", [slice(None), slice(1, None, 2)], ids=["whole", "to_copy"])
def test_a_tensor_whose_storage_was_freed_is_refused(device, columns):
    x = torch.randn(20, 256, device=device)[:, columns]
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"null address|storage was freed"):
        octile.quantize(x)


def test_a_sign_change_that_pytorch_has_put_off_is_made(device):
    x = torch.randn(20, 256, device=device)
    assert torch.equal(*(octile.dequantize(octile.quantize(y)) for y in (-x, torch._neg_view(x))))


@pytest.mark.parametrize(
    "work",
    ["octile.compile(spec, sizes={'N': n, 'K': 256}, schedule='').explain('cpu')", "time.sleep(0)"],
    ids=["in_the_compiler", "in_python"],
)
def test_a_daemon_thread_may_be_compiling_at_exit(work):
    # PyTorch aborts the process if the exit finds a thread in one of its operations. So the thread
    # is held where a launch has called back for its kernel, which is past them all.
    code = f"""
        import itertools, os, pathlib, sys, threading, time, torch, octile
        from octile._core._program import Program

        spec, arrived = pathlib.Path(sys.argv[1]), threading.Event()

        def compile_forever(program, index):
            arrived.set()
            for n in itertools.count(128, 16):
                {work}

        class SlowExit:
            def __del__(self, sleep=time.sleep, write=os.write, is_finalizing=sys.is_finalizing):
                sleep(0.5)
                write(1, b"%d" % is_finalizing())

        Program.variant = compile_forever
        threading.Thread(target=octile.quantize, args=[torch.ones(4, 64)], daemon=True).start()
        assert arrived.wait(60)
        sys.modules["slow_exit"] = SlowExit()
    """
    assert run_python(code, DENSE) == "1"


def test_directives_need_suit_only_the_launches_that_a_call_has():
    # With few rows SwiGLU quantises in a launch of its own, so its tiles may be narrow.
    a, b = operands(16, 256, 2048, "cpu")
    with octile.configure(schedule="tile m 64, n 32"):
        assert octile.swiglu(a, b, b).shape == (16, 256)
        with pytest.raises(octile.CompileError, match="whole blocks of 128"):
            octile.swiglu(operands(4096, 256, 2048, "cpu")[0], b, b)


@pytest.fixture
def without_dlpack():
    """As with a PyTorch before 2.10."""
    assert not _exchange.connect(None)
    yield
    _exchange.connect()
    _launch.forget_kernels()


@pytest.mark.usefixtures("without_dlpack")
def test_tensors_can_be_read_without_dlpack(device):
    for rows in (9, 10):
        a, b = operands(rows, 144, 256, device)
        assert_close(octile.matmul(a, b), product(a, b))


@pytest.mark.skipif(torch.__version__ < "2.10", reason="needs DLPack's exchange API")
def test_pytorch_offers_dlpacks_exchange():
    assert _exchange.connect()


def test_a_launch_reaches_the_driver_with_its_workspace():
    mock = library_dir().parent / "tests" / "mock"
    if torch.cuda.is_available() or not (mock / "libcuda.so.1").exists():
        pytest.skip("needs the mock driver of a full build, and no real one")
    code = """
        import torch
        from octile._core import _exchange, _library, _native, _program, _settings
        from octile._core._launch import Launch

        request = _library.request("dense")._replace(schedule="stream on", sweep="M")
        gpu, asked = torch.device("cuda", 0), []
        program = _program.load(request._replace(sizes=(("K", 1024), ("N", 256))), gpu)
        _native.use_torch(
            (torch.Tensor,),
            None,
            _exchange._describe,
            lambda device: asked.append("stream") or 0,
            lambda size, device: asked.append("workspace") or torch.empty(size, dtype=torch.uint8),
        )
        a, b = (torch.empty(rows, 1024, dtype=torch.float8_e4m3fn) for rows in (64, 256))
        d = torch.empty(64, 256, dtype=torch.bfloat16)
        tensors, table = (a, torch.empty(8, 64).T, b, torch.empty(2, 8), d), _native.Table()
        table.add(tensors, [1, 1, 0, 0, 1], Launch(program, gpu, _settings.current).native)
        assert all(table.launch(tensors, (), None) for _ in range(3))  # The last takes a shortcut.
        print(*asked)
    """
    assert run_python(code, LD_LIBRARY_PATH=mock).split() == ["workspace", *["stream"] * 3]

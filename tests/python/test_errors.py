"""A wrong call raises an error with the argument's name, what came and what was expected."""

import re

import pytest
import torch

import octile
import octile.deep_gemm as deep_gemm
from octile import Fp8Tensor
from octile._core import library_dir
from reference import BF16, BLOCKS, F16, F32, ROOT, ROWS, int32, operands, random_fp8, run_python

DENSE = ROOT / "examples" / "dense.oct"
A, B = operands(7, 144, 256, "cpu")
EXPERTS = random_fp8((2, 144, 256), BLOCKS, "cpu")
D = torch.zeros(7, 144, dtype=BF16)

WRONG_VALUES = {
    "b has shape [144, 128]; expected [N, K], and K is 256 in a": lambda: octile.matmul(
        A, random_fp8((144, 128), BLOCKS, "cpu")
    ),
    "out has shape [7, 100]": lambda: octile.matmul(A, B, out=D[:, :100]),
    "bias has shape [5]": lambda: octile.matmul(A, B, torch.zeros(5)),
    "b is on meta; expected cpu, like a": lambda: octile.matmul(A, B.to("meta")),
    "expected an output whose elements do not overlap": lambda: octile.matmul(
        A, B, out=D[:1].expand(7, 144)
    ),
    "out is None; expected a tensor to add into": lambda: octile.matmul(A, B, accumulate=True),
    "scales that do not change along K": lambda: octile.matmul(A, B, fast_accumulation=True),
    "expected a multiple of 32": lambda: octile.matmul(random_fp8((7, 256), (1, 48), "cpu"), B),
    "scale has shape [7, 2]; expected [1, 2]": lambda: Fp8Tensor(A.data, A.scale, BLOCKS),
    "x has shape [5]; expected a matrix": lambda: octile.quantize(torch.zeros(5)),
    "block is (0, 128)": lambda: octile.quantize(D, (0, 128)),
    "offsets' begins has shape [1]": lambda: octile.grouped_matmul(
        A, EXPERTS, int32([0, 7], "cpu")
    ),
    "b's scale has shape [2, 2]; expected [144, 2]": lambda: deep_gemm.fp8_gemm_nt(
        A, B, D, recipe=(1, 1, 128)
    ),
    "c has shape [7, 100]": lambda: deep_gemm.fp8_gemm_nt(A, B, D, c=D[:, :100]),
    "max_sms is -1": lambda: octile.configure(max_sms=-1),
    "sizes['N'] is -4": lambda: octile.compile(DENSE, sizes={"N": -4}),
    "target holds (1, 2, 3)": lambda: octile.precompile([(1, 2, 3)]),
    "device is 'gpu'": lambda: octile.compile(DENSE).explain("gpu"),
    "device is mps": lambda: octile.compile(DENSE).prepare("mps"),
    "limit is -1": lambda: octile.compile(DENSE).candidates(-1),
    "<schedule>:1:8: error": lambda: octile.compile(DENSE, schedule="stages \udc80"),
    "gran_k is 0": lambda: deep_gemm.per_token_cast_to_fp8(D, False, gran_k=0),
    "recipe is (1, 1, -1)": lambda: deep_gemm.k_grouped_fp8_gemm_nt_contiguous(
        A, B, D[None], [256], recipe=(1, 1, -1)
    ),
}
WRONG_TYPES = {
    "a is of type Tensor; expected Fp8Tensor": lambda: octile.matmul(D, B),
    "out has dtype torch.float64": lambda: octile.matmul(A, B, out=D.double()),
    "out has dtype torch.bfloat16; expected out_dtype": lambda: octile.matmul(
        A, B, out=D, out_dtype=F32
    ),
    "x has dtype torch.int64": lambda: octile.quantize(D.long()),
    "dtype is torch.float16": lambda: octile.quantize(D, dtype=F16),
    "scale has dtype torch.float16": lambda: Fp8Tensor(A.data, A.scale.half(), ROWS),
    "has dtype torch.float32; expected torch.int32": lambda: octile.grouped_matmul(
        A, EXPERTS, torch.tensor([0.0, 3, 7])
    ),
    "a is of type Tensor; expected a (data, scale) pair": lambda: deep_gemm.fp8_gemm_nt(D, B, D),
    "d is of type NoneType": lambda: deep_gemm.fp8_gemm_nt(tuple(A), tuple(B), None),
    "there is no setting 'sms'": lambda: octile.configure(sms=4),
    "source is of type int": lambda: octile.compile(5),
    "schedule is of type int": lambda: octile.compile(DENSE).with_schedule(5),
    "limit is of type str": lambda: octile.compile(DENSE).candidates("3"),
    "kernel is of type PosixPath": lambda: octile.testing.check(DENSE),
    "sizes['M'] is of type str": lambda: octile.testing.check(octile.compile(DENSE), {"M": "3"}),
    "expected a, sa, b, sb": lambda: octile.compile(DENSE)(*A),
    "sb has dtype torch.bfloat16; expected torch.float32": lambda: octile.compile(DENSE)(
        *A, B.data, B.scale.bfloat16()
    ),
}


@pytest.mark.parametrize("message", [*WRONG_VALUES, *WRONG_TYPES])
def test_wrong_call(message):
    with pytest.raises(
        TypeError if message in WRONG_TYPES else ValueError, match=re.escape(message)
    ):
        (WRONG_VALUES | WRONG_TYPES)[message]()
    assert not D.any()


def test_a_users_kernel_names_the_mismatched_argument(device):
    b = random_fp8((144, 128), BLOCKS, device)
    with pytest.raises(ValueError, match=r"'b'.*128.*256"):
        octile.compile(DENSE, schedule="")(*A.to(device), *b)


def test_tensors_on_two_devices(cuda):
    with pytest.raises(ValueError, match="b is on cpu; expected cuda:0, like a"):
        octile.matmul(A.to(cuda), B)


def test_a_mistake_in_a_spec_is_located():
    with pytest.raises(octile.CompileError, match=r"(?s)<spec>:2:10: error: .*y\[m\] = z\[m\]"):
        octile.compile("kernel copy(x: f32[M]) -> (y: f32[M]) {\n  y[m] = z[m]\n}")


def test_a_schedule_that_cannot_fit_says_what_would():
    with pytest.raises(octile.CompileError, match=r"(?s)shared memory.*stages fit"):
        octile.compile(DENSE, schedule="tile m 128, n 128; stages 20")


def test_a_missing_file_is_named():
    with pytest.raises(FileNotFoundError, match=r"nowhere\.oct"):
        octile.compile("nowhere.oct")


def test_no_driver():
    if torch.cuda.is_available():
        pytest.skip("needs a machine with no GPU")
    with pytest.raises(RuntimeError, match=r"driver|GPU"):
        octile.compile(DENSE).prepare("cuda")


def test_a_gpu_that_is_not_hopper():
    mock = library_dir().parent / "tests" / "mock"
    if not (mock / "libcuda.so.1").exists():
        pytest.skip("needs the mock driver of a full build")
    code = """
        from octile._core import _native
        try:
            _native.query_device(0)
        except RuntimeError as error:
            print(error)
    """
    message = run_python(code, LD_LIBRARY_PATH=mock, OCTILE_MOCK_CAPABILITY=80)
    assert "sm_80" in message
    assert "Hopper" in message

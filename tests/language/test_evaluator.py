"""The second evaluator itself, against values that were worked out from the manual."""

import numpy as np
import pytest
import torch

from language import formats
from language.cases import CASES, OLD, PAST_THE_EDGE, Case
from language.compose import parse
from language.evaluator import evaluate
from language.syntax import SpecError

LOWEST = -formats.F32_MAX


def case(tensors, body, sizes, given, **expected):
    return Case(f"kernel f{tensors} {{ {body} }}", sizes, given, expected)


RULES = {
    "ragged-blocks": case(
        "(x: f32[K]) -> (s: f32[K/2], n: f32[K/2])",
        "s[k/2] = sum(x[k]); n[k/2] = sum(1)",
        {"K": 5},
        {"x": [1, 2, 3, 4, 5]},
        s=[3, 7, 5],
        n=[2, 2, 1],
    ),
    "a-part-shortens-only-its-own-index": case(
        "(x: f32[2 * K]) -> (y: f32[])",
        "y[] = sum(x[j] - sum(x[K + k]))",
        {"K": 1},
        {"x": [8, 1]},
        y=7,
    ),
    "the-inner-reduction-takes-its-indices": case(
        "(x: f32[T, K]) -> (y: f32[T])",
        "y[t] = sum(x[t, k] - max(x[t, k]))",
        {"T": 2, "K": 2},
        {"x": [[1, 4], [6, 5]]},
        y=[-3, -1],
    ),
    "empty-reductions-and-nan": case(
        "(x: f32[T], c: i32[E + 1]) -> (s: f32[E], top: f32[E])",
        "where c[e] <= t < c[e + 1]; s[e] = sum(x[t]); top[e] = max(x[t])",
        {"T": 3, "E": 3},
        {"x": [1, np.nan, 3], "c": [0, 0, 2, 3]},
        s=[0, np.nan, 3],
        top=[LOWEST, 1, 3],
    ),
    "a-count-combines-the-other-index-of-a-condition": case(
        "(to: i32[T]) -> (n: f32[E])",
        "where to[t] == e; n[e] = sum(1)",
        {"T": 4, "E": 3},
        {"to": [1, 1, 2, 3]},
        n=[0, 2, 1],
    ),
    "a-block-is-written-if-a-point-is-inside": case(
        "(x: f32[K], n: i32[]) -> (s: f32[K/2], y: f32[K])",
        "where k < n[]; s[k/2] += sum(x[k]); y[k] = x[k]",
        {"K": 6},
        {"x": [1, 2, 3, 4, 5, 6], "n": 3, "s": 10},
        s=[13, 13, 10],
        y=[1, 2, 3, OLD, OLD, OLD],
    ),
    "an-equality-limits-only-what-has-its-owner": case(
        "(to: i32[T], w: f32[E]) -> (a: f32[T], b: f32[T], c: f32[T])",
        "where e == to[t]; a[t] = w[e]; b[t] = t; c[t] = a[t] + 1",
        {"T": 3, "E": 2},
        {"to": [1, 2, 0], "w": [10, 20]},
        a=[20, OLD, 10],
        b=[0, 1, 2],
        c=[21, OLD, 11],
    ),
    "parts-of-an-axis": case(
        "(x: f32[2 * K]) -> (y: f32[2 * K])",
        "y[k] = x[2 * k + 1]; y[K + j] = x[2 * j]",
        {"K": 2},
        {"x": [1, 2, 3, 4]},
        y=[2, 4, 1, 3],
    ),
    "a-scatter-is-read-by-point": case(
        "(x: f32[T], i: i32[T]) -> (y: f32[N], z: f32[T])",
        "y[i[t]] = x[t]; z[u] = y[i[u]]",
        {"T": 3, "N": 3},
        {"x": [1, 2, 3], "i": [2, 5, 0]},
        y=[3, OLD, 1],
        z=[1, 2, 3],
    ),
    "an-output-is-read-after-its-rounding": case(
        "(x: f32[T]) -> (q: e4m3[T], y: f32[T])",
        "q[t] = x[t]; y[t] = x[t] - q[t]",
        {"T": 3},
        {"x": [17, 19, 500]},
        q=[16, 20, 448],
        y=[1, -1, 52],
    ),
    "the-place-decides-how-a-quotient-rounds": case(
        "() -> (a: i32[T], b: f32[T], c: f32[T])",
        "a[t] = (t - 1)/2; b[t] = t/2 == 0; c[t] = t/2 > 0.25",
        {"T": 3},
        {},
        a=[-1, 0, 0],
        b=[1, 1, 0],
        c=[0, 1, 1],
    ),
    "a-remainder-has-the-sign-of-its-divisor": case(
        "(i: i32[T], x: f32[T]) -> (a: i32[T], b: f32[T], c: f32[T])",
        "a[t] = i[t] % 3; b[t] = i[t] % T; c[t] = x[t] % -2",
        {"T": 2},
        {"i": [-1, 6], "x": [2.5, -0.5]},
        a=[2, 0],
        b=[1, 0],
        c=[-1.5, -0.5],
    ),
    "min-skips-nan-only-as-a-reduction": case(
        "(x: f32[T], n: i32) -> (a: f32[], b: f32[T], none: f32[])",
        "where u < n; a[] = min(x[t]); b[t] = min(x[t], 2); none[] = min(x[u])",
        {"T": 3},
        {"x": [3, np.nan, 1], "n": 0},
        a=1,
        b=[2, np.nan, 1],
        none=formats.F32_MAX,
    ),
    "the-exact-functions": case(
        "(x: f32[T], top: f32) -> (y: f32[5, T])",
        """y[0, t] = round(x[t]); y[1, t] = trunc(x[t]); y[2, t] = sign(x[t])
           y[3, t] = clamp(x[t], -1, top); y[4, t] = e5m2(relu(x[t]) + 2)""",
        {"T": 3},
        {"x": [-1.5, 0, 2.5], "top": 2},
        y=[[-2, 0, 2], [-1, 0, 2], [-1, 0, 1], [-1, 0, 2], [2, 2, 4]],
    ),
    "a-wide-position-saturates": case(
        "(x: f32[T], i: i64[T]) -> (y: f32[T], z: f32[T])",
        "y[t] = x[i[t]]; z[i[t]] = x[t]",
        {"T": 3},
        {"x": [1, 2, 3], "i": [2**32, 1 - 2**32, 1]},
        y=[3, 1, 2],
        z=[OLD, 3, OLD],
    ),
    "a-where-allows-unequal-axes": case(
        "(x: f32[K + 2]) -> (y: f32[K])",
        "where k < 2; y[k] = x[k]",
        {"K": 3},
        {"x": [1, 2, 3, 4, 5]},
        y=[1, 2, OLD],
    ),
    "a-read-crosses-the-parts-of-a-temporary": case(
        "(a: f32[T], b: f32[K]) -> (s: f32[(T + K)/2])",
        "z[t] = a[t]; z[T + k] = b[k]; s[j/2] = sum(z[j])",
        {"T": 3, "K": 2},
        {"a": [1, 2, 3], "b": [10, 20]},
        s=[3, 13, 20],
    ),
    "an-output-is-read-with-its-additions": case(
        "(x: f32[T], i: i32[T]) -> (y: e4m3[N], z: f32[N])",
        "y[i[t]] += x[t]; z[n] = 2 * y[n]",
        {"T": 2, "N": 2},
        {"x": [8, 5], "i": 1, "y": 4},
        y=[4, 16],
        z=[8, 32],
    ),
}
ALL = RULES | CASES | PAST_THE_EDGE


def expectations(case):
    return evaluate(case.kernel, case.sizes, case.data)


@pytest.mark.parametrize("name", ALL)
def test_takes_the_right_value_and_not_its_neighbour(name):
    for output, expected in expectations(ALL[name]).items():
        right = np.array(ALL[name].expected[output], np.float32)
        assert expected.mismatch(right) is None
        for position in range(right.size):
            wrong = right.copy()
            wrong.flat[position] = np.nextafter(
                np.nan_to_num(right.flat[position]), -np.inf if right.flat[position] > 0 else 1
            )
            assert expected.mismatch(wrong) is not None


def test_a_collision_leaves_any_one_of_its_values():
    scatter = case(
        "(x: f32[T], i: i32[T]) -> (y: f32[N])",
        "y[i[t]] = x[t]",
        {"T": 2, "N": 1},
        {"x": [1, 3], "i": 0},
    )
    expected = expectations(scatter)["y"]
    assert [x for x in (OLD, 1, 2, 3, 4) if expected.mismatch(np.array([x])) is None] == [1, 3]


def test_a_quotient_has_the_error_that_the_manual_allows():
    third = case("(x: f32[]) -> (y: f32[])", "y[] = x[] / 3", {}, {"x": 1})
    expected = expectations(third)["y"]
    assert expected.mismatch(np.array((1 + 8 * 2.0**-24) / 3)) is None
    assert expected.mismatch(np.array((1 + 12 * 2.0**-24) / 3)) is not None


@pytest.mark.parametrize(
    "name", ["log", "log1p", "expm1", "sigmoid", "softplus", "silu", "gelu", "sin", "cos"]
)
def test_a_function_takes_pytorchs_value_and_little_else(name):
    x = torch.tensor([0.03125, 0.5, 2.5, 7] + [-0.75] * (name != "log"), dtype=torch.float64)
    theirs = (getattr(torch, name, None) or getattr(torch.nn.functional, name))(x).numpy()
    one = case(
        "(x: f32[T]) -> (y: f32[T])", f"y[t] = {name}(x[t])", {"T": len(x)}, {"x": x.numpy()}
    )
    values = expectations(one)["y"].values
    assert values.holds(theirs).all()
    assert not values.holds(theirs * (1 + 1e-4)).any()


@pytest.mark.parametrize(
    "body", ["y[t] = x[t, k]", "y[t] = sum(x[t, t])", "y[t] = sum(x[k, t] * x[t, k])", "y[t] = $"]
)
def test_refuses_what_the_manual_forbids(body):
    with pytest.raises(SpecError):
        expectations(case("(x: f32[T, K]) -> (y: f32[T])", body, {"T": 2, "K": 3}, {}))


def test_fns_may_follow_their_callers_and_schedules_are_skipped():
    plain = "kernel f(x: f32[T]) -> (y: f32[T]) { y[t] = (t - x[t]) * 2 }"
    dressed = """\ufeff# A comment may hold anything: }
        kernel f(x: f32[T,],) -> (y: f32[T]) { y[t] = twice_less(x[t], t); }
        schedule f when T <= 64 { tile t 64 }
        fn twice_less(t, k) = (k - t) * 2"""
    assert parse(dressed) == parse(plain)


@pytest.mark.parametrize(
    ("format", "dtype", "largest"),
    [
        ("e4m3", torch.float8_e4m3fn, 448),
        ("e5m2", torch.float8_e5m2, 57344),
        ("bf16", torch.bfloat16, np.inf),
        ("f16", torch.float16, np.inf),
    ],
)
def test_formats_round_as_pytorch_does(format, dtype, largest):
    # Twelve bits give every tie of each format, and the exponents reach past both of its ends.
    values = (torch.arange(-4096, 4096) * 2.0 ** torch.arange(-36, 8)[:, None]).flatten()
    theirs = values.clamp(-largest, largest).to(dtype)
    rounded = formats.round_to(format, values.numpy())
    assert np.array_equal(rounded, theirs.double().numpy())
    bits = torch.from_numpy(formats.encode(format, rounded).view(np.uint8))
    assert torch.equal(bits.view(dtype).double(), theirs.double())
    assert np.array_equal(formats.decode(format, formats.encode(format, rounded)), rounded)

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
            wrong.flat[position] = np.nextafter(np.nan_to_num(right.flat[position]), np.inf)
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

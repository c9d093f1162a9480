"""Routing in the simulator and in the second evaluator, against values that neither gives."""

import numpy as np
import pytest
import torch

import octile
from language import simulator
from language.cases import OLD, Case
from language.evaluator import evaluate
from language.formats import F32_MAX, round_to
from language.program import told_sizes

BIG = 2**30

CASES = {
    "a-sum-wraps-only-as-a-whole-number": Case(
        """kernel f(x: i32[T]) -> (number: f32[], exact: i32[]) {
             total[]  = sum(x[t])
             number[] = total[]
             exact[]  = sum(x[t] / 4 + 1)
           }""",
        {"T": 4},
        {"x": BIG},
        {"number": 4 * BIG, "exact": BIG + 4},
    ),
    "empty-extremes-are-those-of-their-type": Case(
        """kernel f(x: i32[T], rows: i32[]) -> (low: i32[], high: i32[], number: f32[]) {
             where t < rows[]
             low[]    = max(x[t])
             high[]   = min(x[t])
             number[] = max(x[t])
           }""",
        {"T": 3},
        {"x": 5, "rows": 0},
        {"low": -(2**31), "high": 2**31 - 1, "number": -F32_MAX},
    ),
    "a-minimum-takes-the-lowest-whole-number": Case(
        "kernel f(x: i32[T]) -> (y: i32[]) { y[] = min(x[t]) }",
        {"T": 3},
        {"x": [3, -(2**31), 0]},
        {"y": -(2**31)},
    ),
    "a-comparison-of-sums-is-exact": Case(
        "kernel f(x: i32[T]) -> (y: f32[]) { y[] = sum(x[t]) > 1073741824 }",
        {"T": 2},
        {"x": [BIG, 1]},
        {"y": 1},
    ),
    "a-quotient-beside-a-reduction-stays-a-number": Case(
        """kernel f(x: i32[T]) -> (kept: f32[], floored: f32[], cast: f32[]) {
             share[]   = sum(x[t] > 0) / T
             kept[]    = share[] > 0
             floored[] = floor(sum(x[t] > 0) / T) > 0
             cast[]    = i32(share[]) > 0
           }""",
        {"T": 4},
        {"x": [1, 0, 0, 0]},
        {"kept": 1, "floored": 0, "cast": 0},
    ),
    "a-temporary-rounds-down-in-a-subscript-alone": Case(
        """kernel f(x: f32[T]) -> (y: f32[T]) {
             where t < T
             half[t] = t / 2
             y[t]    = x[half[t]] + half[t]
           }""",
        {"T": 4},
        {"x": [10, 20, 30, 40]},
        {"y": [10, 10.5, 21, 21.5]},
    ),
    "a-gather-finds-zero-outside-a-mask": Case(
        """kernel f(x: f32[E, 3], rows: i32[E], ids: i32[T], at: i32[T])
               -> (gathered: f32[T], plain: f32[E]) {
             where m < rows[e]
             d[e, m]     = x[e, m] + 1
             gathered[t] = d[ids[t], at[t]]
             plain[f]    = d[f, 0]
           }""",
        {"E": 2, "T": 5},
        {
            "x": [[1, 2, np.nan], [4, 5, 6]],
            "rows": [2, 0],
            "ids": [0, 0, 1, -1, 0],
            "at": [1, 2, 0, -5, 9],
        },
        {"gathered": [3, 0, 0, 2, 0], "plain": [2, 5]},
    ),
    "a-gather-finds-zero-where-an-output-is-masked": Case(
        """kernel f(x: i32[E, M], rows: i32[E], at: i32[E]) -> (kept: i32[E, M], y: i32[E]) {
             where m < rows[e]
             kept[e, m] = 2 * x[e, m]
             y[e]       = kept[e, at[e]]
           }""",
        {"E": 2, "M": 2},
        {"x": [[1, 2], [3, 4]], "rows": [2, 1], "at": [1, 1]},
        {"kept": [[2, 4], [6, OLD]], "y": [4, 0]},
    ),
    "a-scattered-temporary-is-zero-where-nothing-lands": Case(
        """kernel f(x: f32[T], to: i32[T], keep: i32[T]) -> (y: f32[N], count: i32[N]) {
             where keep[t] > 0
             moved[to[t]] = x[t]
             hits[to[t]] += 1
             y[n]         = moved[n]
             count[n]     = hits[n]
           }""",
        {"T": 5, "N": 4},
        {"x": [1, 2, 3, 4, 1], "to": [2, 9, 0, 1, 2], "keep": [1, 1, 1, 0, 1]},
        {"y": [3, 0, 1, 0], "count": [1, 0, 2, 0]},
    ),
    "a-scattered-output-is-read-as-the-caller-finds-it": Case(
        """kernel f(x: f32[T], to: i32[T]) -> (cache: f32[N], y: f32[N]) {
             cache[to[t]] = x[t]
             y[n]         = 2 * cache[n]
           }""",
        {"T": 2, "N": 3},
        {"x": [1, 2], "to": [2, 0]},
        {"cache": [2, OLD, 1], "y": [4, 2 * OLD, 2]},
    ),
    "scatters-write-over-a-whole-definition-in-turn": Case(
        """kernel f(x: f32[N], to: i32[T], i: i32) -> (y: bf16[N], early: f32[N], late: f32[N]) {
             y[n]     = x[n]
             early[n] = y[n]
             y[to[t]] = 256.5 + 2 * t
             y[i]     = 0
             late[n]  = y[n]
           }""",
        {"T": 2, "N": 4},
        {"x": [1, 2, 3, 4], "to": [3, 0], "i": 3},
        {"y": [258, 2, 3, 0], "early": [1, 2, 3, 4], "late": [258, 2, 3, 0]},
    ),
    **{
        f"a-scatter-writes-over-a-definition-that-is-switched-{name}": Case(
            """kernel f(x: f32[N], to: i32[T], on: i32[]) -> (y: f32[N]) {
                 where on[] != 0
                 y[n]     = x[n]
                 y[to[t]] = 7
               }""",
            {"T": 300, "N": 600},
            {"x": 1, "to": 599 - 2 * np.arange(300), "on": on},
            {"y": expected * 300},
        )
        for name, on, expected in [("on", 1, [1, 7]), ("off", 0, [OLD, OLD])]
    },
    "a-scatter-fills-what-a-where-leaves": Case(
        """kernel f(x: f32[N], to: i32[T], rows: i32[]) -> (y: f32[N]) {
             where n < rows[]
             y[n]     = x[n]
             y[to[t]] = 7
           }""",
        {"T": 1, "N": 4},
        {"x": 1, "to": 3, "rows": 2},
        {"y": [1, 1, OLD, 7]},
    ),
    "a-where-waits-for-what-it-reads": Case(
        """kernel f(x: f32[T]) -> (before: f32[T], after: f32[T]) {
             where t < count[]
             before[t] = x[t]
             count[]   = sum(x[t] > 0)
             after[t]  = x[t]
           }""",
        {"T": 3},
        {"x": [1, -2, 3]},
        {"before": [1, -2, 3], "after": [1, -2, OLD]},
    ),
    "a-gather-finds-zero-in-a-row-with-no-owner": Case(
        """kernel f(a: e4m3[M, K], b: e4m3[E, N, K], cuts: i32[E + 1], slot: i32[T])
               -> (y: f32[T, N]) {
             where cuts[e] <= m < cuts[e + 1]
             d[m, n] = sum(a[m, k] * b[e, n, k])
             y[t, n] = d[slot[t], n]
           }""",
        {"M": 4, "K": 16, "E": 2, "N": 1, "T": 4},
        {"a": 1, "b": [[[1]], [[2]]], "cuts": [1, 2, 3], "slot": [3, 2, 1, 0]},
        {"y": [[0], [32], [16], [0]]},
    ),
    "a-nan-stays-with-its-token": Case(
        """kernel f(d: f32[M], slot: i32[T, J], p: f32[T, J]) -> (y: f32[T]) {
             where slot[t, j] >= 0
             y[t] = sum(p[t, j] * d[slot[t, j]])
           }""",
        {"M": 2, "T": 2, "J": 2},
        {"d": [np.nan, 3], "slot": [[0, -1], [-1, 1]], "p": [[1, 1], [np.nan, 2]]},
        {"y": [np.nan, 6]},
    ),
}


def assert_gives(case):
    kernel, data = case.kernel, case.data
    fixed = {name: size for name, size in case.sizes.items() if name not in told_sizes(kernel)}
    compiled, buffers = simulator.Compiled(case.source, fixed), simulator.place(kernel, data)
    compiled.simulate(buffers, seed=0)
    results, second = simulator.results(kernel, buffers), evaluate(kernel, case.sizes, data)
    for name, values in case.expected.items():
        np.testing.assert_array_equal(results[name], values, name)
        assert second[name].mismatch(results[name]) is None, name
    compiled.check(simulator.place(kernel, data), buffers, simulated=True)


@pytest.mark.parametrize("name", CASES)
def test_right_value(name):
    assert_gives(CASES[name])


def test_the_reference_knows_the_ranks_of_inexact_scores():
    case = Case(
        """kernel f(z: f32[E]) -> (rank: i32[E]) {
             p[e]    = sigmoid(z[e])
             rank[e] = sum(p[f] > p[e] or (p[f] == p[e] and f < e))
           }""",
        {"E": 4},
        {"z": [0.3, -1, 2, 0.7]},
        {"rank": [2, 3, 0, 1]},
    )
    assert_gives(case)
    wrong = simulator.place(case.kernel, case.data | {"rank": [2, 3, 1, 1]})
    before = simulator.place(case.kernel, case.data)
    with pytest.raises(simulator.RunError, match="1 of 4 elements are wrong"):
        simulator.Compiled(case.source, {}).check(before, wrong, simulated=True)


def on_random_numbers(source, sizes, seed):
    """The output `y`, from inputs whose sums depend on their order."""
    case, random = Case(source, sizes, {}, {}), np.random.default_rng(seed)
    data = {
        name: round_to(tensor.format, random.standard_normal(case.data[name].shape))
        for name, tensor in case.kernel.tensors.items()
    }
    buffers = simulator.place(case.kernel, data)
    simulator.Compiled(source, {"K": sizes["K"]}).simulate(buffers, seed)
    return buffers["y"].values()


@pytest.mark.parametrize("seed", range(6))
def test_the_largest_sum_equals_the_maximum_in_a_launch_of_another_layout(seed):
    source = """kernel f(x: f32[T, K], u: e4m3[T, K]) -> (y: bf16[T, K]) {
                  z[t] = sum(x[t, k])
                  peak[] = max(z[t])
                  y[t, k] = select(z[t] == peak[], 1, 0 * u[t, k])
                }"""
    assert on_random_numbers(source, {"T": 48, "K": 700}, seed).sum() == 700


@pytest.mark.parametrize(
    "score",
    ["x[t, k] / (3 + abs(x[t, k]))", "sigmoid(x[t, k])", "x[t, k] * 1.37 + 0.3", "gelu(x[t, k])"],
)
def test_a_gathered_score_equals_the_maximum_of_its_row(device, score):
    # The output z gives the product and the erf a second use, but only where they run at every k.
    source = f"""kernel f(x: f32[T, K], label: i32[T]) -> (y: f32[T], z: f32[T, K]) {{
                   z[t, k] = x[t, k] * 1.37 + erf(0.70710678 * x[t, k])
                   p[t, k] = {score}
                   best[t] = max(p[t, k])
                   y[t] = p[t, label[t]] == best[t]
                 }}"""
    x = torch.randn(256, 8, device=device)
    x[:, 3] = x.amax(1).abs() + 0.1
    hits, _ = octile.compile(source, sizes={"K": 8})(x, x.argmax(1).int())
    assert hits.all()


@pytest.mark.parametrize("score", ["z[t, n]", "exp(z[t, n] / 64) / total[t]"])
@pytest.mark.parametrize("place", ["label[t]", "3"])
def test_one_logit_equals_the_maximum_of_its_row(device, score, place):
    source = f"""kernel f(x: bf16[T, K], w: bf16[16, K], label: i32[T]) -> (y: f32[T]) {{
                   z[t, n] = sum(x[t, k] * w[n, k])
                   total[t] = sum(exp(z[t, n] / 64))
                   p[t, n] = {score}
                   own[t] = p[t, {place}]
                   best[t] = max(p[t, n])
                   y[t] = own[t] == best[t]
                 }}"""
    w = torch.randn(16, 256, device=device).bfloat16()
    x = torch.randn(48, 256, device=device).bfloat16() + w[3]
    label = torch.full((48,), 3, dtype=torch.int32, device=device)
    assert octile.compile(source, sizes={"K": 256})(x, w, label).all()


def test_a_sum_equals_itself_in_a_comparison_that_no_reduction_counts():
    source = """kernel f(x: f32[K, K]) -> (y: f32[K, K]) {
                  z[e] = sum(x[e, k])
                  y[t, e] = z[e] == z[t]
                }"""
    assert np.diag(on_random_numbers(source, {"K": 200}, seed=0)).all()


@pytest.mark.parametrize("format", ["i32", "i64"])
@pytest.mark.parametrize(
    ("tokens", "choices", "experts", "low", "high"),
    [(1, 8, 128, 0, 128), (37, 3, 5, -2, 7), (150, 2, 4, 2, 3), (9, 2, 3, -1, 0), (0, 2, 3, 0, 3)],
    ids=["one token", "some absent", "one expert", "all absent", "no token"],
)
def test_route_is_a_stable_sort(format, tokens, choices, experts, low, high):
    ids = np.random.default_rng(0).integers(low, high, (tokens, choices))
    keys = np.where((ids >= 0) & (ids < experts), ids, experts).ravel()
    order = np.argsort(keys, kind="stable")
    expected = {
        "slot": np.where(keys < experts, np.argsort(order), -1).reshape(ids.shape),
        "token": order // choices,
        "cuts": np.searchsorted(keys[order], np.arange(experts + 1)),
    }
    source = f'import "routing.oct"\nkernel f = route<ids = {format}>'
    assert_gives(Case(source, {"T": tokens, "J": choices, "E": experts}, {"ids": ids}, expected))


def test_a_whole_result_warns_of_a_quotient_that_is_not_rounded():
    source = """kernel f(x: i32[T]) -> (y: i32[T]) {
                  half[t] = x[t] / 2
                  y[t]    = half[t] == 1
                }"""
    with pytest.warns(octile.CompileWarning, match="does not round its quotient down"):
        octile.compile(source)

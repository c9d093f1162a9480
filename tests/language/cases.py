"""Small kernels that once gave wrong numbers, with their right values written out."""

from typing import NamedTuple

import numpy as np

from language.compose import parse
from language.extents import shape_of

# What the outputs hold before the run, so also what an unwritten element is after it.
OLD = -7


class Case(NamedTuple):
    """`given` has the inputs, and what the outputs that are added into start from."""

    source: str
    sizes: dict
    given: dict
    expected: dict

    @property
    def kernel(self):
        (kernel,) = parse(self.source).values()
        return kernel

    @property
    def data(self):
        return {
            name: np.broadcast_to(self.given.get(name, OLD), shape_of(tensor, self.sizes)) * 1.0
            for name, tensor in self.kernel.tensors.items()
        }


CASES = {
    # A matmul with gathered rows reads no zeros past an edge.
    "repeated-rows-at-a-loaded-offset-are-clamped": Case(
        """kernel f(a: e4m3[M, K], b: e4m3[N, K], by: i32[]) -> (d: f32[M, N]) {
             d[m, n] = sum(a[by[] + m/3, k] * b[n, k])
           }""",
        {"M": 4, "N": 1, "K": 16},
        {"a": [[1], [2], [3], [4]], "b": 1, "by": 3},
        {"d": [[64]] * 4},
    ),
    "an-operand-beside-gathered-rows-is-clamped": Case(
        """kernel f(a: e4m3[M, K], b: e4m3[N, K], by: i32[]) -> (d: f32[M, N]) {
             d[m, n] = sum(a[m/3, k] * b[by[] + n, k])
           }""",
        {"M": 1, "N": 2, "K": 16},
        {"a": 1, "b": [[1], [2]], "by": 1},
        {"d": [[32, 32]]},
    ),
    # A condition leaks into a sum that lacks its indices.
    "an-equality-stays-out-of-a-sum-over-owners": Case(
        """kernel f(x: f32[T], to: i32[T], w: f32[E]) -> (n: f32[E], s: f32[]) {
             where to[t] == e
             n[e] = sum(x[t])
             s[] = sum(n[e] * w[e])
           }""",
        {"T": 4, "E": 2},
        {"x": 1, "to": [0, 0, 0, 1], "w": [10, 20]},
        {"n": [3, 1], "s": 50},
    ),
    "an-equality-stays-out-of-a-sum-for-each-column": Case(
        """kernel f(x: f32[T, K], to: i32[T], w: f32[E]) -> (n: f32[E, K], s: f32[K]) {
             where to[t] == e
             n[e, k] = sum(x[t, k])
             s[k] = sum(n[e, k] * w[e])
           }""",
        {"T": 4, "E": 2, "K": 2},
        {"x": [1, 2], "to": [0, 0, 1, 1], "w": [10, 20]},
        {"n": [[2, 4], [2, 4]], "s": [60, 120]},
    ),
    "an-owner-of-nothing-still-enters-a-max-over-owners": Case(
        """kernel f(x: f32[T], to: i32[T], w: f32[E]) -> (n: f32[E], top: f32[]) {
             where to[t] == e
             n[e] = sum(x[t])
             top[] = max(w[e])
           }""",
        {"T": 3, "E": 2},
        {"x": 1, "to": 0, "w": [10, 20]},
        {"n": [3, 0], "top": 20},
    ),
    "an-owner-inside-an-inner-reduction-stays-there": Case(
        """kernel f(x: f32[T], to: i32[T], w: f32[E]) -> (n: f32[E], s: f32[]) {
             where to[t] == e
             n[e] = sum(x[t])
             s[] = sum(x[t] * max(w[e]))
           }""",
        {"T": 3, "E": 2},
        {"x": 1, "to": [0, -1, 1], "w": [10, 20]},
        {"n": [1, 1], "s": 60},
    ),
    "a-temporary-in-blocks-brings-its-owner-as-an-output-does": Case(
        """kernel f(to: i32[T], w: f32[E]) -> (y: f32[T]) {
             where to[t] == e
             s[t/2] = max(w[e] + to[t])
             y[t] = s[t/2]
           }""",
        {"T": 4, "E": 2},
        {"to": [0, -1, 1, 0], "w": [10, 20]},
        {"y": [10, OLD, 21, 21]},
    ),
    "blocks-at-an-offset-have-a-fixed-owner": Case(
        """kernel f(x: f32[T], c: i32[E + 1] multiple 2, w: f32[E]) -> (y: f32[T/2 + 1]) {
             where c[e] <= t < c[e + 1]
             y[1 + t/2] = w[e] * max(x[t])
           }""",
        {"T": 4, "E": 2},
        {"x": [1, 2, 3, 4], "c": [0, 2, 4], "w": [10, 100]},
        {"y": [OLD, 20, 400]},
    ),
    "a-scatter-at-an-offset-writes-over-a-temporary": Case(
        """kernel f(x: f32[T], u: f32[N], at: i32[]) -> (y: f32[N]) {
             z[n] = u[n]
             z[at[] + t] = x[t]
             y[n] = z[n]
           }""",
        {"T": 2, "N": 4},
        {"x": [10, 20], "u": [1, 2, 3, 4], "at": 1},
        {"y": [1, 10, 20, 4]},
    ),
    "blocks-at-a-loaded-offset-are-written-before-they-are-read": Case(
        """kernel f(x: f32[T], at: i32[]) -> (s: f32[N/2], y: f32[N]) {
             s[(at[] + t)/2] = max(x[t])
             y[n] = s[n/2]
           }""",
        {"T": 3, "N": 4},
        {"x": [1, 2, 3], "at": 1},
        {"s": [1, 3], "y": [1, 1, 3, 3]},
    ),
    "the-offset-of-blocks-is-written-before-it-is-read": Case(
        """kernel f(x: f32[T], i: i32[T], p: i32[]) -> (at: i32[T], s: f32[T/2 + 1]) {
             at[i[t]] = t
             s[(at[p[]] + t)/2] = max(x[t])
           }""",
        {"T": 3},
        {"x": [1, 2, 3], "i": [2, 0, 1], "p": 0},
        {"at": [1, 2, 0], "s": [1, 3, OLD]},
    ),
    "the-offset-of-blocks-may-count-along-their-index": Case(
        """kernel f(x: f32[T]) -> (s: f32[T/2 + 1]) {
             at[] = sum(x[t] > 2)
             s[(at[] + t)/2] = max(x[t])
           }""",
        {"T": 3},
        {"x": [1, 2, 3]},
        {"s": [1, 3, OLD]},
    ),
    "a-sum-along-shifted-blocks-waits-for-their-offset": Case(
        """kernel f(x: f32[T, K], i: i32[E], p: i32[]) -> (total: f32[], s: f32[T/2 + 1]) {
             where g <= e
             total[] = sum(x[t, k])
             at[e] = sum(i[g])
             s[(at[p[]] + t)/2] = max(x[t, k] * total[])
           }""",
        {"T": 3, "K": 1, "E": 2},
        {"x": [[1], [2], [3]], "i": [1, 0], "p": 0},
        {"total": 6, "s": [6, 18, OLD]},
    ),
    "a-term-of-an-inner-reduction-is-no-key-of-the-outer": Case(
        """kernel f(a: f16[N, K], b: f16[N, K], p: i32[M]) -> (d: f32[N, N], y: f32[M]) {
             rank[m] = sum(u < m and p[u] == p[m])
             d[i, n] = sum(a[i, k] * b[n, k])
             y[m] = d[rank[m], p[m]]
           }""",
        {"M": 4, "N": 4, "K": 16},
        {"a": [[1], [2], [3], [4]], "b": 1, "p": [0, 3, 2, 0]},
        {"d": [[16] * 4, [32] * 4, [48] * 4, [64] * 4], "y": [16, 16, 16, 32]},
    ),
    "a-read-past-a-scatters-points-finds-what-the-caller-will": Case(
        """kernel f(x: f32[T], i: i32[T + 1]) -> (y: f32[T + 1], z: f32[T]) {
             y[i[t]] = x[t]
             z[u] = y[i[u + 1]]
           }""",
        {"T": 2},
        {"x": [1, 2], "i": [0, 1, 2]},
        {"y": [1, 2, OLD], "z": [2, OLD]},
    ),
    "a-scatter-at-an-offset-leaves-the-other-elements": Case(
        """kernel f(x: f32[T], at: i32[]) -> (y: f32[N], z: f32[N], padded: f32[N]) {
             y[at[] + t] = x[t]
             z[n] = y[n]
             v[at[] + t] = x[t]
             padded[n] = v[n]
           }""",
        {"T": 2, "N": 4},
        {"x": [1, 2], "at": 1},
        {"y": [OLD, 1, 2, OLD], "z": [OLD, 1, 2, OLD], "padded": [0, 1, 2, 0]},
    ),
    # The least e8m0 is subnormal as an f32, and is not 0.
    "the-least-e8m0-rounds-to-itself": Case(
        "kernel f(x: f32[T]) -> (y: f32[T]) { y[t] = e8m0(x[t]) }",
        {"T": 4},
        {"x": np.array([0, 1, 1.25, 1.5]) * 2.0**-127},
        {"y": np.array([1, 1, 1, 2]) * 2.0**-127},
    ),
    "a-cast-to-e8m0-with-no-owner-reads-as-zero": Case(
        """kernel f(x: f32[T], c: i32[E + 1], w: f32[E], p: i32[T]) -> (y: f32[T]) {
             where c[e] <= t < c[e + 1]
             z[t] = e8m0(x[t] * w[e])
             y[u] = z[p[u]]
           }""",
        {"T": 2, "E": 1},
        {"x": 1, "c": [0, 1], "w": 4, "p": [1, 0]},
        {"y": [0, 4]},
    ),
    "a-gather-at-a-fixed-owner-finds-zero-outside-a-mask": Case(
        """kernel f(x: f32[E, 2], rows: i32[E], to: i32[T]) -> (d: f32[E, 2], y: f32[T]) {
             where m < rows[e], g == to[t]
             d[e, m] = x[e, m]
             y[t] = d[g, 1]
           }""",
        {"T": 2, "E": 2},
        {"x": 5, "rows": [1, 2], "to": [0, 1]},
        {"d": [[5, OLD], [5, 5]], "y": [0, 5]},
    ),
    # A reader captures the indices of what it reads.
    "a-gather-takes-the-owner-of-what-it-reads": Case(
        """kernel f(x: f32[T], c: i32[E + 1], w: f32[E], p: i32[T]) -> (y: f32[T]) {
             where c[e] <= t < c[e + 1]
             z[t] = x[t] * w[e]
             y[t] = z[p[t]]
           }""",
        {"T": 4, "E": 2},
        {"x": 1, "c": [0, 2, 4], "w": [10, 20], "p": [3, 2, 1, 0]},
        {"y": [20, 20, 10, 10]},
    ),
    "a-reversal-takes-the-owner-of-what-it-reads": Case(
        """kernel f(x: f32[T], c: i32[E + 1], w: f32[E]) -> (y: f32[T]) {
             where c[e] <= t < c[e + 1]
             z[t] = x[t] * w[e]
             y[t] = z[T - 1 - t]
           }""",
        {"T": 3, "E": 2},
        {"x": [1, 2, 3], "c": [0, 2, 3], "w": [10, 200]},
        {"y": [600, 20, 10]},
    ),
    "an-element-with-no-owner-reads-as-zero": Case(
        """kernel f(x: f32[T], c: i32[E + 1], w: f32[E]) -> (z: f32[T], y: f32[T]) {
             where c[e] <= t < c[e + 1]
             z[t] = x[t] * w[e]
             y[u] = z[u] + 1
           }""",
        {"T": 4, "E": 2},
        {"x": 1, "c": [1, 2, 3], "w": [10, 20]},
        {"z": [OLD, 10, 20, OLD], "y": [1, 11, 21, 1]},
    ),
    # The same, as a hang or an internal error.
    "a-summed-index-names-a-later-column": Case(
        """kernel f(a: e4m3[T, K], b: e4m3[N, K], v: f32[N, K]) -> (y: f32[T, K]) {
             z[t, n] = sum(a[t, k] * b[n, k])
             y[t, k] = sum(z[t, n] * v[n, k])
           }""",
        {"T": 2, "N": 3, "K": 16},
        {"a": [[1], [2]], "b": [[1], [2], [-1]], "v": np.arange(16)},
        {"y": [32 * np.arange(16), 64 * np.arange(16)]},
    ),
    "a-summed-index-names-a-later-row": Case(
        """kernel f(a: e4m3[T, K], b: e4m3[N, K], v: f32[K, T]) -> (y: f32[K, N]) {
             z[t, n] = sum(a[t, k] * b[n, k])
             y[k, n] = sum(v[k, t] * z[t, n])
           }""",
        {"T": 2, "N": 3, "K": 16},
        {"a": [[1], [2]], "b": [[1], [2], [-1]], "v": 1},
        {"y": [[48, 96, -48]] * 16},
    ),
    # A gather from a temporary or an output is not clamped.
    "a-gather-from-blocks-is-clamped": Case(
        """kernel f(x: f32[N], i: i32[T]) -> (y: f32[T]) {
             s[n/4] = max(x[n])
             y[t] = s[i[t]]
           }""",
        {"N": 8, "T": 4},
        {"x": range(8), "i": [-1, 0, 1, 2]},
        {"y": [3, 3, 7, 7]},
    ),
    "a-gather-from-an-output-is-clamped": Case(
        """kernel f(x: f32[N], i: i32[T]) -> (z: f32[N], y: f32[T]) {
             z[n] = x[n] + n
             y[t] = z[i[t]]
           }""",
        {"N": 3, "T": 3},
        {"x": [10, 20, 30], "i": [-5, 1, 9]},
        {"z": [10, 21, 32], "y": [10, 21, 32]},
    ),
    "a-loaded-offset-into-a-temporary-is-clamped": Case(
        """kernel f(x: f32[N], by: i32[]) -> (y: f32[N]) {
             z[n] = x[n] * n
             y[n] = z[by[] + n]
           }""",
        {"N": 4},
        {"x": 2, "by": 2},
        {"y": [4, 6, 6, 6]},
    ),
    "a-first-part-runs-up-to-the-next": Case(
        "kernel f(x: f32[B], w: f32[A]) -> (y: f32[A + B]) { y[i] = 0; y[A + j] = x[j] }",
        {"A": 3, "B": 1},
        {"x": 5, "w": 0},
        {"y": [0, 0, 0, 5]},
    ),
    "a-first-part-may-be-longer-than-the-rest": Case(
        "kernel f(x: f32[6]) -> (y: f32[6]) { y[i] = 2 * x[i]; y[4 + i] = x[4 + i] }",
        {},
        {"x": 1},
        {"y": [2, 2, 2, 2, 1, 1]},
    ),
    "a-middle-part-runs-up-to-the-next": Case(
        """kernel f(x: f32[6]) -> (y: f32[6]) {
             y[i] = x[i]
             y[1 + i] = 2 * x[1 + i]
             y[4 + 2 * i] = 3 * x[4 + 2 * i]
             y[5 + 2 * i] = 4 * x[5 + 2 * i]
           }""",
        {},
        {"x": 1},
        {"y": [1, 2, 2, 2, 3, 4]},
    ),
    "a-product-of-a-huge-position-stays-out-of-range": Case(
        "kernel f(x: f32[T], p: i64[T]) -> (y: f32[N]) { y[2 * p[t] + 2] += x[t] }",
        {"T": 2, "N": 4},
        {"x": [1, 2], "p": [2**40, 0], "y": 0},
        {"y": [0, 0, 2, 0]},
    ),
    "a-sum-covers-a-row-that-is-also-sliced": Case(
        "kernel f(x: f32[8]) -> (y: f32[2]) { r[] = sum(x[i]); y[j] = x[6 + j] * r[] }",
        {},
        {"x": 1},
        {"y": [8, 8]},
    ),
    # A read of one part shortens an index that runs along all of them.
    "a-sum-covers-a-temporary-that-is-also-read-in-part": Case(
        """kernel f(x: f32[K]) -> (s: f32[], y: f32[K]) {
             z[k] = x[k]
             z[K + k] = 10 * x[k]
             s[] = sum(z[j])
             y[k] = z[K + k]
           }""",
        {"K": 2},
        {"x": 1},
        {"s": 22, "y": [10, 10]},
    ),
    # `+=` at a loaded position loses additions.
    "colliding-additions-all-count": Case(
        "kernel f(x: f32[T], i: i32[T]) -> (y: f32[N]) { y[i[t]] += x[t] }",
        {"T": 129, "N": 1},
        {"x": 1, "i": 0, "y": 0},
        {"y": [129]},
    ),
    # Rounding after each addition would stop at 256.
    "colliding-additions-round-once": Case(
        "kernel f(x: f32[T, K], i: i32[T]) -> (y: bf16[N, K]) { y[i[t], k] += x[t, k] }",
        {"T": 302, "N": 2, "K": 3},
        {"x": 1, "i": [-1, 2] + [1] * 300, "y": 4},
        {"y": [[4] * 3, [304] * 3]},
    ),
    "a-histogram-counts-every-point": Case(
        "kernel f(i: i32[T]) -> (y: i32[N]) { y[i[t]] += 1 }",
        {"T": 1000, "N": 3},
        {"i": np.arange(1000) % 4, "y": [1, 2, 3]},
        {"y": [251, 252, 253]},
    ),
}

# A matmul's operand past its tensor's edge. Here the reference was wrong, and not the kernel.
PAST_THE_EDGE = {
    "rows": Case(
        """kernel f(a: e4m3[M, K], b: e4m3[N, K], by: i32[]) -> (d: f32[M, N]) {
             d[m, n] = sum(a[by[] + m, k] * b[n, k])
           }""",
        {"M": 3, "N": 2, "K": 16},
        {"a": [[1], [2], [3]], "b": [[1], [2]], "by": 2},
        {"d": [[48, 96], [0, 0], [0, 0]]},
    ),
    "rows-before-the-first": Case(
        """kernel f(a: e4m3[M, K], b: e4m3[N, K], by: i32[]) -> (d: f32[M, N]) {
             d[m, n] = sum(a[m, k] * b[by[] + n, k])
           }""",
        {"M": 1, "N": 3, "K": 16},
        {"a": 1, "b": [[1], [2], [3]], "by": -1},
        {"d": [[0, 16, 32]]},
    ),
    "along-the-sum": Case(
        """kernel f(a: e4m3[M, K], b: e4m3[N, K], by: i32[] multiple 16) -> (d: f32[M, N]) {
             d[m, n] = sum(a[m, by[] + k] * b[n, k])
           }""",
        {"M": 2, "N": 1, "K": 48},
        {"a": [[1], [2]], "b": 1, "by": 32},
        {"d": [[16], [32]]},
    ),
    "rows-of-a-table-of-blocks": Case(
        """kernel f(a: e4m3[M, K], b: e4m3[N, K], start: i32[M/2]) -> (d: f32[M, N]) {
             d[m, n] = sum(a[start[m/2] + m % 2, k] * b[n, k])
           }""",
        {"M": 4, "N": 1, "K": 16},
        {"a": [[1], [2], [3], [4]], "b": 1, "start": [3, -1]},
        {"d": [[64], [0], [0], [16]]},
    ),
}

"""Each rule of the manual's section on composition, for the evaluator and for the compiler."""

import json
import re
from typing import NamedTuple

import numpy as np
import pytest

from language import simulator
from language.cases import OLD
from language.compose import parse_kernel
from language.evaluator import evaluate
from language.extents import shape_of
from language.syntax import SpecError

SIZES = {"T": 2, "K": 4, "H": 2}
X = [[1, -2, 3, 17], [5, 6, -7, 0]]

# Every rule's spec can use these.
KERNELS = """
fn double(x) = 2 * x
kernel peaks<block = 2, format = f32, scale = double>(x: f32[T, K]) -> (s: format[T, K/block]) {
  s[t, k/block] = scale(max(abs(x[t, k])))
}
kernel centre(x: f32[T, K], low: f32[T]) -> (mean: f32[T], y: f32[T, K]) {
  mean[t] = max(x[t, k]) + low[t]
  y[t, k] = x[t, k] - mean[t]
}
kernel narrow(x: f32[T, K]) -> (q: e4m3[T, K], lost: f32[T]) {
  q[t, k] = x[t, k]
  lost[t] = sum(x[t, k] - q[t, k])
}
kernel rows(x: f32[T, K]) -> (r: f32[T]) { r[t] = sum(x[t, k]) }
kernel copy(x: f32[T, K]) -> (y: e4m3[T, K]) { y[t, k] = x[t, k] }
kernel first(v: f32[K], n: i32) -> (w: f32[K]) { where k < n; z[k] = v[k] + 1; w[k] = z[k] }
kernel count(s: f32[K/2]) -> (n: f32[]) { n[] = sum(s[j]) + K }
"""


class Rule(NamedTuple):
    """`kernel` is named as for compiling. `given` and `expected` list the signature, in order."""

    kernel: str
    given: dict
    expected: dict
    text: str = ""
    files: tuple = ()


def caller(outputs, body, expected, files=(), top="", **given):
    shapes = {"x": "f32[T, K]", "v": "f32[K]", "n": "i32", "s": "f32[H]"}
    given = given or {"x": X}
    inputs = ", ".join(f"{name}: {shapes[name]}" for name in given)
    return Rule(
        "f", given, expected, f"{top}\nkernel f({inputs}) -> ({outputs}) {{ {body} }}", files
    )


def importer(top, value, expected, *files):
    return caller("y: f32[K]", f"y[k] = {value}", {"y": expected}, files, top, v=[1, 2, 3, 4])


RULES = {
    "a-where-on-a-number-keeps-its-indices": Rule(
        "f<keep = 0>",
        {"v": 1},
        {"y": [OLD] * 4, "z": [3] * 4},
        """kernel f(keep: f32[K], v: f32[K]) -> (y: f32[K], z: f32[K]) {
             where keep[k] > 0, j < K
             y[k] = v[k]
             z[j] = 3 * v[j]
           }""",
    ),
    "the-callees-where-reads-a-temporary": caller(
        "y: f32[K]",
        "z[k] = v[k] - 1; y = positive(z)",
        {"y": [OLD, 1, OLD, 2]},
        top="kernel positive(v: f32[K]) -> (y: f32[K]) { where v[k] > 0; y[k] = v[k] }",
        v=[1, 2, 0, 3],
    ),
    # Parameters
    "defaults": Rule("peaks", {"x": X}, {"s": [[4, 34], [12, 14]]}),
    "a-number": Rule("peaks<block = 3>", {"x": X}, {"s": [[6, 34], [14, 0]]}),
    "a-type": Rule("peaks<format = e4m3>", {"x": X}, {"s": [[4, 32], [12, 14]]}),
    "a-built-in": Rule("peaks<scale = sign>", {"x": [0, 0, 0, -3]}, {"s": [[0, 1]] * 2}),
    "a-type-as-a-function": Rule("peaks<scale = e4m3>", {"x": X}, {"s": [[2, 16], [6, 7]]}),
    "whole": Rule("peaks<block = whole>", {"x": X}, {"s": [34, 14]}),
    "a-default-uses-an-earlier-parameter": Rule(
        "f<a = 3>",
        {"v": 1},
        {"y": [3 + 4 * 6] * 4},
        "kernel f<a = 1, b = 2 * a>(v: f32[K]) -> (y: f32[K]) { y[k] = a * v[k] + K * b }",
    ),
    "a-fn-that-is-passed-keeps-its-own-sizes": caller(
        "y: f32[K]",
        "u[k, t] = x[t, k]; y = peaks<block = whole, scale = times_k>(u)",
        {"y": [20, 24, 28, 68]},
        top="fn times_k(v) = v * K",
    ),
    "a-bare-setting-passes-a-parameter-on": Rule(
        "f<block = 4>", {"x": X}, {"s": [[34], [14]]}, "kernel f<block = 3> = peaks<block>"
    ),
    "a-kernel": Rule(
        "f<step = copy>",
        {"x": X},
        {"r": [18, 4]},
        """kernel keep(x: f32[T, K]) -> (y: f32[T, K]) { y[t, k] = x[t, k] }
           kernel f<step = keep>(x: f32[T, K]) -> (r: f32[T]) { y = step(x); r = rows(y) }""",
    ),
    "a-size-in-a-setting-is-the-callers": caller(
        "y: f32[H]",
        "y = plus<c = K>(s)",
        {"y": [1 + 40 + 2] * 2},
        top="kernel plus<c = 0>(v: f32[K]) -> (y: f32[K]) { y[k] = v[k] + 10 * c + K }",
        s=1,
        v=0,
    ),
    # Settings
    "another-type": Rule("rows<x = bf16, r = e4m3>", {"x": X}, {"r": [20, 4]}),
    "another-major": Rule("rows<x.major = T>", {"x": X}, {"r": [19, 4]}),
    "accumulate": Rule("rows<r.accumulate = 1>", {"x": X}, {"r": [19 + OLD, 4 + OLD]}),
    "a-number-for-an-input": Rule(
        "centre<low = 1>", {"x": [1, 2, 3, 4]}, {"mean": [5, 5], "y": [[-4, -3, -2, -1]] * 2}
    ),
    "a-number-for-an-output-frees-an-input": Rule("centre<mean = 0>", {"x": X}, {"y": X}),
    "a-number-for-a-result-reaches-the-callee": Rule(
        "f<mean = 0>",
        {"x": X},
        {"y": X},
        "kernel f(x: f32[T, K]) -> (mean: f32[T], y: f32[T, K]) { mean, y = centre(x, 1) }",
    ),
    "a-dropped-output-keeps-its-rounding": Rule("narrow<q = none>", {"x": X}, {"lost": [1, 0]}),
    "a-dropped-output-frees-an-input-but-not-that-of-a-where": Rule(
        "f<z = none>",
        {"v": 1, "n": 0},
        {"y": [1] * 4},
        """kernel f(v: f32[K], u: f32[K], n: i32) -> (y: f32[K], z: f32[K]) {
             where j < n; y[k] = v[k]; z[j] = u[j]
           }""",
    ),
    "an-input-that-no-callee-needs-leaves-with-a-dropped-output": Rule(
        "f<z = none>",
        {"v": 1},
        {"y": [1] * 4},
        """kernel both(v: f32[K], u: f32[K]) -> (y: f32[K], z: f32[K]) { y[k] = v[k]; z[k] = u[k] }
           kernel one(v: f32[K], u: f32[K]) -> (y: f32[K]) { y, _ = both(v, u) }
           kernel f(v: f32[K], u: f32[K]) -> (y: f32[K], z: f32[K]) {
             y = one(v, u); z[k] = u[k]
           }""",
    ),
    "a-kernel-that-stands-for-another-passes-settings-on": Rule(
        "f<block = 4>", {"x": X}, {"s": [[32], [14]]}, "kernel f = peaks<format = e4m3>"
    ),
    "a-size-that-no-argument-tells": caller(
        "y: f32[]", "y = count<K = 2 * H>(s)", {"y": 3 + 4}, s=[1, 2]
    ),
    # Calls
    "an-argument-keeps-its-type": caller("r: f32[T]", "r = rows<x = e4m3>(x)", {"r": [19, 4]}),
    "a-number-as-an-argument": caller(
        "y: f32[T, K]", "_, y = centre(x, -1)", {"y": [[-2, -1, 0, 1]] * 2}, x=[1, 2, 3, 4]
    ),
    "a-number-is-summed-at-each-element": caller(
        "r: f32[T]", "r = rows<K = 5>(3)", {"r": [15, 15]}
    ),
    "a-result-takes-the-callers-type": caller("y: f32[T, K]", "y = copy(x)", {"y": X}),
    "a-call-adds": caller("r: f32[T]", "r += rows(x)", {"r": [19 + OLD, 4 + OLD]}),
    "a-call-adds-through-another": caller(
        "q: f32[T, K], r: f32[T]",
        "q, r += outer(x)",
        {"q": [[1 + OLD] * 4] * 2, "r": [4 + OLD] * 2},
        top="""kernel both(x: f32[T, K]) -> (q: f32[T, K], r: f32[T]) {
                 q[t, k] = x[t, k]; r = rows(x)
               }
               kernel outer(x: f32[T, K]) -> (q: f32[T, K], r: f32[T]) { q, r = both(x) }""",
        x=1,
    ),
    "a-temporary-takes-the-callees-type": caller(
        "r: f32[T]", "y = copy(x); r[t] = sum(y[t, k])", {"r": [18, 4]}
    ),
    "a-dropped-result": caller("r: f32[T]", "_, r = narrow(x)", {"r": [1, 0]}),
    "a-dropped-output-keeps-its-type-in-the-call-that-gives-it": Rule(
        "f<q = none>",
        {"x": X},
        {"lost": [0, 0]},
        "kernel f(x: f32[T, K]) -> (q: f32[T, K], lost: f32[T]) { q, lost = narrow(x) }",
    ),
    "sizes-follow-from-the-shapes": caller(
        "r: f32[K]", "z[k, t] = x[t, k]; r = rows(z)", {"r": [6, 4, -4, 17]}
    ),
    "the-callees-where-stays-inside": caller(
        "w: f32[K], y: f32[K]",
        "z[k] = 10 * v[k]; w = first(z, n); y[k] = w[k] + z[k]",
        {"w": [11, 21, OLD, OLD], "y": [21, 41, 61, 81]},
        v=[1, 2, 3, 4],
        n=2,
    ),
    "the-callers-where-stays-outside": caller(
        "r: f32[T], y: f32[T]",
        "where k < n; r = rows(x); y[t] = sum(x[t, k])",
        {"r": [19, 4], "y": [-1, 11]},
        x=X,
        n=2,
    ),
    "two-calls-keep-their-conditions-apart": caller(
        "a: f32[K], b: f32[K]",
        "a = first(v, n); b = first(v, 3)",
        {"a": [2, OLD, OLD, OLD], "b": [2, 2, 2, OLD]},
        v=1,
        n=1,
    ),
    # Pipelines
    "a-joined-tensor-is-a-rounded-temporary": Rule("copy | rows<x = y>", {"x": X}, {"r": [18, 4]}),
    "a-type-makes-a-joined-tensor-the-last-output": Rule(
        "f<y = f32>", {"x": X}, {"r": [19, 4], "y": X}, "kernel f = copy | rows<x = y>"
    ),
    "stages-share-an-input-in-order-of-appearance": Rule(
        "rows | centre<y = none>", {"x": X, "low": 1}, {"r": [19, 4], "mean": [18, 7]}
    ),
    "a-stage-takes-its-sizes-from-a-joined-tensor": Rule(
        "rows | first<v = r>", {"x": X, "n": 1}, {"w": [20, OLD]}
    ),
    # Imports
    "the-specs-own-names-hide-imported-ones": importer(
        'import "a.oct"',
        "double(v[k]) + g(v[k])",
        [5, 10, 15, 20],
        ("a.oct", "fn double(x) = 3 * x; fn g(x) = double(x)"),
    ),
    "an-import-is-found-beside-its-importer": importer(
        'import "sub/a.oct"',
        "g(v[k])",
        [2, 3, 4, 5],
        ("sub/a.oct", 'import "b.oct"; fn g(x) = h(x)'),
        ("sub/b.oct", "fn h(x) = x + 1"),
        ("b.oct", "fn h(x) = x + 100"),
    ),
    "a-file-beside-the-spec-comes-before-the-library": importer(
        'import "functions.oct"',
        "e4m3_scale(v[k])",
        [-1, -2, -3, -4],
        ("functions.oct", "fn e4m3_scale(x) = -x"),
    ),
    "the-library-can-be-named": importer(
        'import "library/functions.oct"',
        "e4m3_scale(0 * v[k])",
        [1] * 4,
        ("functions.oct", "fn e4m3_scale(x) = -x"),
    ),
    "a-clash-that-is-not-used-is-no-error": importer(
        'import "a.oct"; import "b.oct"',
        "g(v[k])",
        [1, 2, 3, 4],
        ("a.oct", "fn h(x) = 1; fn g(x) = x"),
        ("b.oct", "fn h(x) = 2"),
    ),
    "a-fn-hides-a-built-in": importer("fn relu(x) = -x", "relu(v[k])", [-1, -2, -3, -4]),
}

REFUSED = {
    "a-kernel-calls-itself": caller("y: f32[T, K]", "y = f(x)", {}),
    "two-kernels-call-each-other": caller("y: f32[T, K]", "y = g(x)", {}, top="kernel g = f"),
    "the-shapes-differ": caller("r: f32[K]", "r = rows(x)", {}),
    "a-size-is-not-told": caller("y: f32[]", "y = count(s)", {}, s=1),
    "a-setting-names-nothing": caller("r: f32[T]", "r = rows<block = 4>(x)", {}),
    "a-callee-adds-into-a-temporary": caller(
        "y: f32[T]", "r = rows<r.accumulate = 1>(x); y[t] = r[t]", {}
    ),
    "a-result-is-missing": caller("r: f32[T]", "r = narrow(x)", {}),
    "the-callees-temporary-is-read": caller("y: f32[K]", "w = first(v, 1); y[k] = z[k]", {}, v=1),
    "an-imports-import-is-used": importer(
        'import "a.oct"', "h(v[k])", 0, ("a.oct", 'import "b.oct"'), ("b.oct", "fn h(x) = x")
    ),
    "a-clash-is-used": importer(
        'import "a.oct"; import "b.oct"',
        "h(v[k])",
        0,
        ("a.oct", "fn h(x) = 1"),
        ("b.oct", "fn h(x) = 2"),
    ),
    "imports-form-a-cycle": importer(
        'import "a.oct"', "v[k]", 0, ("a.oct", 'import "b.oct"'), ("b.oct", 'import "a.oct"')
    ),
    "an-import-is-missing": importer('import "absent.oct"', "v[k]", 0),
}


def kernel_and_data(rule):
    kernel = parse_kernel(KERNELS + rule.text, rule.kernel, dict(rule.files))
    return kernel, {
        name: np.broadcast_to(rule.given.get(name, OLD), shape_of(tensor, SIZES)) * 1.0
        for name, tensor in kernel.tensors.items()
    }


def expectations(rule):
    kernel, data = kernel_and_data(rule)
    return evaluate(kernel, SIZES, data)


def compile_rule(rule):
    with simulator.written(dict(rule.files)) as folder:
        return simulator.Compiled(KERNELS + rule.text, {}, rule.kernel, folder / "spec.oct")


@pytest.mark.parametrize("name", RULES)
def test_the_evaluator_keeps_the_rule(name):
    rule = RULES[name]
    assert list(kernel_and_data(rule)[0].tensors) == [*rule.given, *rule.expected]
    for output, expected in expectations(rule).items():
        right = np.array(rule.expected[output], np.float32)
        assert expected.mismatch(right) is None
        assert expected.mismatch(right + 0.25) is not None


@pytest.mark.parametrize("name", RULES)
def test_the_compiler_keeps_the_rule(name):
    rule = RULES[name]
    compiled, (kernel, data) = compile_rule(rule), kernel_and_data(rule)
    assert compiled.tensor_names == [*rule.given, *rule.expected]
    buffers = simulator.place(kernel, data)
    compiled.simulate(buffers, seed=0)
    results = simulator.results(kernel, buffers)
    assert {name: values.tolist() for name, values in results.items()} == rule.expected


@pytest.mark.parametrize("name", REFUSED)
def test_both_refuse(name):
    with pytest.raises(SpecError):
        expectations(REFUSED[name])
    with pytest.raises(simulator.CompilerError, match=r"\.oct:\d+:\d+: error: "):
        compile_rule(REFUSED[name])


def test_settings_come_from_the_command_line(tmp_path):
    (tmp_path / "spec.oct").write_text(KERNELS)
    settings = ["--set", "block=whole", "--set", "x=f16", "--set", "format=bf16"]
    result = simulator.command(
        "compile", tmp_path / "spec.oct", "--kernel", "peaks", *settings, "-o", tmp_path / "k.json"
    )
    assert result.returncode == 0, result.stderr
    tensors = json.loads((tmp_path / "k.json").read_text())["tensors"]
    assert [(each["format"], len(each["shape"])) for each in tensors] == [("f16", 2), ("bf16", 1)]


@pytest.mark.parametrize(
    ("text", "kernel", "rows"),
    [
        ("", "doubled", 8),
        ("schedule doubled { tile t 16 }", "doubled", 16),
        (
            "kernel f(x: f32[T, K]) -> (y: f32[T, K]) { y = doubled(x) } schedule f { tile t 32 }",
            "f",
            32,
        ),
    ],
    ids=["an-import-keeps-its-own", "the-spec-replaces-it", "the-callers-names-the-callees-index"],
)
def test_whose_schedule_applies(tmp_path, text, kernel, rows):
    (tmp_path / "a.oct").write_text(
        """kernel doubled(x: f32[T, K]) -> (y: f32[T, K]) { y[t, k] = 2 * x[t, k] }
           schedule doubled { tile t 8 }"""
    )
    (tmp_path / "spec.oct").write_text(f'import "a.oct"\n{text}')
    result = simulator.command("explain", tmp_path / "spec.oct", "--kernel", kernel)
    assert re.search(rf"^\s*tile .*\bt {rows}\b", result.stdout, re.MULTILINE), result

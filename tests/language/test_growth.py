"""A definition is computed once however often it is read, so a kernel grows as its text does."""

import json

import pytest
import torch

import octile
from octile._core import _compiler

ALG, TILE = range(2)


def chain(count):
    """Matmuls that each read the FP8 output of the last, all with the indices m, n and k."""
    steps = range(1, count + 1)
    weights = ", ".join(f"w{i}: e4m3[K, K]" for i in steps)
    outputs = ", ".join(f"y{i}: e4m3[M, K]" for i in steps)
    body = "\n".join(f"y{i}[m, n] = sum(y{i - 1}[m, k] * w{i}[n, k])" for i in steps)
    return f"kernel f(y0: e4m3[M, K], {weights}) -> ({outputs}) {{\n{body}\n}}"


def normalisations(rounds, reduction="sum", operator="/", own_names=False):
    """Each round normalises the rows and then the columns."""
    lines = []
    for i in range(1, 2 * rounds + 1):
        t, k = (f"t{i}", f"k{i}") if own_names else ("t", "k")
        kept, last = t if i % 2 else k, f"x{i - 1}[{t}, {k}]"
        lines.append(f"s{i}[{kept}] = {reduction}({last})")
        lines.append(f"x{i}[{t}, {k}] = {last} {operator} s{i}[{kept}]")
    body = "\n".join(lines)
    return f"kernel f(x0: f32[T, K]) -> (x{2 * rounds}: f32[T, K]) {{\n{body}\n}}"


def measure(source):
    compilation = _compiler.start(_compiler.Request(source, "growth.oct"))
    (variant,) = json.loads(compilation.manifest())["variants"]
    tiles = compilation.emit(TILE)
    return {
        "launches": len(variant["launches"]),
        "workspaces": len(variant["workspace"]),
        # A schedule may issue a matmul in chunks, of which one is the first.
        "matmuls": sum(
            "tile.issue" in line and "at [0, 0, 0]" in line for line in tiles.split("\n")
        ),
        "lines of alg": compilation.emit(ALG).count("\n"),
        "lines of tile": tiles.count("\n"),
    }


@pytest.mark.parametrize("count", [2, 3, 6])
def test_chained_matmuls_are_each_computed_once(count):
    size = measure(chain(count))
    assert size["matmuls"] == count
    assert size["launches"] == count


def test_chained_matmuls_give_the_right_values(device):
    def fp8(values):
        return values.to(torch.float8_e4m3fn).to(device)

    first = (torch.arange(16.0) % 4).repeat(3, 1)
    # Each weight doubles its input, and moves it one column to the right.
    weight = fp8(2 * torch.eye(16).roll(1, 0))
    outputs = octile.compile(chain(3))(fp8(first), weight, weight, weight)
    expected = [[6, 0, 2, 4], [8, 12, 0, 4], [8, 16, 24, 0]]
    assert [each.float().tolist() for each in outputs] == [[row * 4] * 3 for row in expected]


@pytest.mark.timeout(120)
@pytest.mark.parametrize("own_names", [False, True])
def test_normalisations_grow_linearly(own_names):
    small, middle, large = (measure(normalisations(n, own_names=own_names)) for n in (3, 6, 12))
    # The second step is twice the first if growth is linear, and four times if it is quadratic.
    too_fast = {
        name: (small[name], middle[name], large[name])
        for name in small
        if large[name] - middle[name] > 2.5 * (middle[name] - small[name])
    }
    assert not too_fast


@pytest.mark.timeout(300)
def test_fourteen_rounds_give_the_right_values(device):
    x = torch.tensor([[1.0, 5, 2], [7, 8, 3]], device=device)
    # The first round leaves a zero at the top of every row and column, so the rest change nothing.
    result = octile.compile(normalisations(14, "max", "-"))(x)
    assert result.tolist() == [[-3, 0, 0], [0, 0, -2]]

"""Compiles specs past each limit, under a cap of 1 GB and 5 s of CPU time, and prints the errors.

Then compiles specs that are large but legal, and checks that ten times the text costs about ten
times the time at most.
"""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path


def kernel(body: str, name: str = "f", inputs: str = "x: f32[N]") -> str:
    return f"kernel {name}({inputs}) -> (y: f32[N]) {{\n{body}\n}}\n"


def value(expression: str) -> str:
    return kernel(f"y[n] = {expression}")


def repeat(count: int, line: Callable[[int], str], separator: str = "\n") -> str:
    return separator.join(line(i) for i in range(1, count + 1))


def doubling(levels: int) -> str:
    """Defines fns up to f<levels>, each twice the size of the last."""
    return (
        "fn f0(x) = x\n"
        + repeat(levels, lambda i: f"fn f{i}(x) = f{i - 1}(x + {i}.0) + f{i - 1}(x * {i}.0)")
        + "\n"
    )


def temporaries(count: int) -> str:
    chain = repeat(count, lambda i: f"t{i}[n] = t{i - 1}[n] + {i}")
    return kernel(f"t0[n] = x[n]\n{chain}\ny[n] = t{count}[n]")


def kernels(count: int, expression: str = "x[n]") -> str:
    body = f"y[n] = {expression}"
    return repeat(count, lambda i: kernel(body, f"k{i}")) + kernel(body)


def schedules(count: int) -> str:
    return repeat(count, lambda i: f"schedule f when N < {i} {{ warps 4 }}")


def callers(levels: int, body: Callable[[str], str]) -> str:
    """Defines kernels that each call the last, up to f."""
    names = [*(f"k{i}" for i in range(levels)), "f"]
    chain = repeat(levels, lambda i: kernel(body(names[i - 1]), names[i]))
    return kernel("y[n] = x[n]", names[0]) + chain


COPY = value("x[n]")
# A few dozen expressions that share their parts, and a billion if they are written out.
HALVE = "fn h(a) = (a + a)/2\nfn s(a) = select(N > 1, 1, a)\n"
HALVED, SELECTED = (f"{name}(" * 30 + "N" + ")" * 30 for name in "hs")

REFUSED = {
    "bytes": COPY + "#" * 20_000_000,
    "brackets": value("(" * 100_000 + "x[n]" + ")" * 100_000),
    "signs": value("-" * 500_000 + "x[n]"),
    "subscripts": value("x[" * 100_000),
    "operators": value("x[n]" + " + 1" * 200_000),
    "temporaries": temporaries(20_000),
    "calls": repeat(30_000, lambda i: f"fn f{i}(x) = f{i + 1}(x)") + "\n" + COPY,
    "doubling": doubling(60) + value("f60(x[n])"),
    "kernels": doubling(9) + kernels(1000, "f9(x[n])"),
    "conditions": kernel(
        repeat(2000, lambda i: f"where n != {i}\nt{i}[n] = x[n]") + "\ny[n] = x[n]"
    ),
    "indices": value("sum(" + repeat(40, lambda i: f"x[i{i}]", " * ") + ")"),
    "parameters": "fn g(" + repeat(100_000, lambda i: f"p{i}", ",") + ") = 1\n" + COPY,
    "tensors": kernel("y[n] = 1", inputs=repeat(50_000, lambda i: f"x{i}: f32[N]", ",")),
    "sizes": kernel("y[n] = 1", inputs="x: f32[" + repeat(50_000, lambda i: f"N{i}", "+") + "]"),
    "schedules": COPY + schedules(20_000),
    "extent": HALVE + kernel("y[n] = 1", inputs=f"x: f32[{HALVED}]"),
    "selects": HALVE + kernel("y[n] = 1", inputs=f"x: f32[{SELECTED}]"),
    "blocks": HALVE + value(f"sum(x[k/{HALVED}])"),
    "when": HALVE + COPY + f"schedule f when {HALVED} > 1 {{ }}",
    "nested": callers(100, lambda callee: f"y = {callee}(x)"),
    "fan": callers(30, lambda callee: f"t = {callee}(x)\ny = {callee}(t)"),
    "settings": kernel("y[n] = p", "k0<p = 1>")
    + repeat(30, lambda i: f"kernel k{i}<p = 1> = k{i - 1}<p = p + p>")
    + "\nkernel f = k30",
}

SCALED: dict[str, Callable[[int], str]] = {
    "temporaries": lambda scale: temporaries(90 * scale),
    "kernels": lambda scale: kernels(1000 * scale),
    "fns": lambda scale: repeat(3000 * scale, lambda i: f"fn f{i}(x) = x + {i}") + "\n" + COPY,
    "schedules": lambda scale: doubling(10) + value("f10(x[n])") + schedules(6 * scale),
    "comments": lambda scale: "# 注释\n" * 10_000 * scale + COPY,
}


def cap() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


def compile_text(name: str, text: str, status: int) -> tuple[str, float]:
    """Gives what the compiler reported, and the CPU time that it took."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text, encoding="utf-8")
        command = ["octile", "compile", name, "--kernel", "f", "--emit", "alg"]
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        run = subprocess.run(command, cwd=folder, capture_output=True, preexec_fn=cap, check=False)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
    if run.returncode != status or len(run.stderr) > 1000:
        sys.exit(f"{name}: exit {run.returncode}: {run.stderr[:2000].decode()}")
    return run.stderr.decode(), seconds


def main() -> None:
    for name, text in REFUSED.items():
        message, seconds = compile_text(name, text, 1)
        print(f"{message}refused in {seconds:.2f} s")
    for name, make in SCALED.items():
        small, large = (compile_text(name, make(scale), 0)[1] for scale in (1, 10))
        # Quadratic time would give 100. The slack is for caches and the clock.
        growth = "linear" if large < 20 * small + 0.1 else "faster than linear"
        print(f"{name} grow: {growth} ({small:.2f} s, then {large:.2f} s)")


if __name__ == "__main__":
    main()

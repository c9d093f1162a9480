"""Kernels that once gave wrong numbers or none, through the Python API."""

import numpy as np
import pytest
import torch

import octile
from language import simulator
from language.cases import CASES, PAST_THE_EDGE
from octile._core._layout import DTYPES

# Some cases spell an index unlike their `where` on purpose.
ignore_warnings = pytest.mark.filterwarnings("ignore::octile.CompileWarning")
SCATTER = "kernel f(x: f32[T], i: i32[T]) -> (y: f32[N]) { y[i[t]] += x[t] }"


def run_and_compare(case, device):
    kernel, data, tensors = octile.compile(case.source), case.data, case.kernel.tensors
    given = {
        name: torch.tensor(np.array(data[name])).to(DTYPES[tensor.format]).to(device)
        for name, tensor in tensors.items()
    }
    kernel(*(given[name] for name in kernel.inputs), out=[given[name] for name in kernel.outputs])
    results = {name: given[name].cpu().double().tolist() for name in kernel.outputs}
    assert results == {name: np.array(values).tolist() for name, values in case.expected.items()}


@ignore_warnings
@pytest.mark.timeout(60)
@pytest.mark.parametrize("name", CASES)
def test_right_value(device, name):
    run_and_compare(CASES[name], device)


@pytest.mark.parametrize("name", PAST_THE_EDGE)
def test_an_operand_past_its_edge_is_zero_for_kernel_and_reference(device, name):
    case = PAST_THE_EDGE[name]
    run_and_compare(case, device)
    before = simulator.place(case.kernel, case.data)
    after = simulator.place(case.kernel, case.data | case.expected)
    simulator.Compiled(case.source, {}).check(before, after, simulated=True)


def test_drawn_positions_collide_and_leave_the_axis():
    case = CASES["colliding-additions-all-count"]._replace(sizes={"T": 200, "N": 5000})
    buffers = simulator.place(case.kernel, case.data)
    simulator.Compiled(case.source, {}).fill(buffers, seed=0)
    positions = buffers["i"].values()
    inside = positions[(positions >= 0) & (positions < 5000)]
    assert len(set(inside)) < len(inside) < len(positions)


def test_batch_invariant_mode_refuses_additions_that_can_collide(device):
    x, i = torch.ones(5, device=device), torch.zeros(5, dtype=torch.int32, device=device)
    with octile.configure(batch_invariant=True), pytest.raises(octile.CompileError):
        octile.compile(SCATTER)(x, i, out=torch.zeros(2, device=device))


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ("(i: i32[T]) -> (y: i32[N])", "y[i[t]] += 1"),
        ("(i: i32[T]) -> (y: f32[N])", "where i[t] == n; y[n] += sum(1)"),
    ],
)
def test_batch_invariant_mode_takes_additions_whose_order_cannot_show(device, signature, body):
    i = torch.tensor([1, 1, 0, 1, 7], dtype=torch.int32, device=device)
    with octile.configure(batch_invariant=True):
        assert octile.compile(f"kernel f{signature} {{ {body} }}")(i, N=2).tolist() == [1, 3]


@pytest.mark.parametrize("second", ["z[u] = 2 * x[u]", "s[] = sum(x[u]); z[t] = x[t] + s[]"])
def test_a_misspelt_index_gets_a_warning(second):
    source = f"""kernel f(x: f32[T], rows: i32[]) -> (y: f32[T], z: f32[T]) {{
                   where t < rows[]
                   y[t] = x[t]
                   {second}
                 }}"""
    with pytest.warns(octile.CompileWarning, match="is not limited by"):
        octile.compile(source)


@pytest.mark.filterwarnings("error::octile.CompileWarning")
def test_an_index_of_another_extent_gets_no_warning():
    source = """kernel f(x: f32[T], w: f32[K], rows: i32[]) -> (y: f32[T], z: f32[K]) {
                  where t < rows[]
                  y[t] = x[t]
                  z[k] = 2 * w[k]
                }"""
    _, z = octile.compile(source)(torch.ones(2), torch.ones(3), torch.tensor(1, dtype=torch.int32))
    assert z.tolist() == [2, 2, 2]

"""The whole expert layer, against a plain model of it."""

import functools
import json
import math
import shutil

import pytest
import torch

import octile
from octile._core import _compiler, _program
from octile.ops import _moe
from plain_experts import GATED, UNGATED, assert_right, layer, plain_moe, stack
from reference import BF16, F16, F32, Guarded, assert_repeatable, bits, fit


@pytest.fixture(params=["sorted", "unsorted"])
def kernel(request, monkeypatch):
    """Sends any number of tokens through each of the two kernels."""
    choose_kernel(monkeypatch, request.param)
    return request.param


def choose_kernel(monkeypatch, name):
    most = 0 if name == "sorted" else math.inf
    monkeypatch.setattr(_moe, "most_unsorted_tokens", lambda *layer: most)


def check(arguments, **options):
    y = octile.moe(*arguments, **options)
    assert (y.shape, y.dtype) == (arguments[0].shape, arguments[0].dtype)
    assert_right(y, plain_moe(*arguments, **options))
    return y


@pytest.mark.parametrize("tokens", [0, 1, 3, 37])
def test_any_number_of_tokens(device, kernel, tokens):
    check(layer(tokens, device))


def test_experts_of_several_tiles(device):
    check(layer(fit(device, 4099, 301), device, experts=3))


@pytest.mark.parametrize(("experts", "max_choices"), [(40, None), (40, 4000), (5, None)])
def test_a_sort_of_several_launches(device, experts, max_choices):
    """Most choices are for other GPUs, which keeps the simulator's matmuls short."""
    x, ids, *rest = layer(2501, device, experts, top_k=8, hidden=128)
    arguments = [x, torch.randint_like(ids, 10 * experts), *rest]
    assert_right(octile.moe(*arguments, max_choices=max_choices), plain_moe(*arguments))


def test_empty_experts(device, kernel):
    x, ids, *rest = layer(9, device, top_k=2)
    check([x, 1 + ids % 2 * 2, *rest])


def test_every_token_on_one_expert(device, kernel):
    x, ids, *rest = layer(fit(device, 300, 70) if kernel == "sorted" else 9, device)
    check([x, torch.full_like(ids, 2), *rest])


def test_every_id_absent(device, kernel):
    x, ids, *rest = layer(9, device)
    assert not octile.moe(x, torch.where(ids % 2 == 0, -1, 4), *rest).any()


@pytest.mark.parametrize("experts", [2, 4])
def test_repeated_ids_each_add_their_share(device, kernel, experts):
    x, ids, *rest = layer(9, device, experts, top_k=4)
    check([x, torch.randint_like(ids, -1, 2), *rest])


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_an_absent_id_adds_nothing_whatever_its_weight(device, kernel, dtype):
    x, ids, weights, *rest = layer(9, device)
    limits = torch.iinfo(dtype)
    # The last would be expert 1, if it were cut to 32 bits.
    absent = [-1, 4, limits.min, limits.max, 2**32 + 1 if dtype is torch.int64 else 260]
    ids = ids.to(dtype)
    ids[:5, 0], weights[:5, 0] = torch.tensor(absent), math.nan
    check([x, ids, weights, *rest])


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_bad_token_reaches_no_other(device, kernel, poison):
    x, ids, weights, *rest = layer(9, device)
    ids[7, 1] = ids[8] = -1
    clean = octile.moe(x, ids, weights, *rest)
    x[0, 5] = x[8, 200] = weights[3, 1] = poison
    y = octile.moe(x, ids, weights, *rest)
    others = [1, 2, 4, 5, 6, 7, 8]
    assert torch.equal(y[others], clean[others])
    assert not y[[0, 3]].isfinite().any()


def test_an_expert_that_nobody_chose_may_hold_anything(device, kernel):
    x, ids, weights, *stacks = layer(9, device)
    for weight in stacks:
        weight.data.view(torch.uint8)[[0, 3]], weight.scale[[0, 3]] = 0x7F, math.nan
    check([x, torch.tensor([-1, 1, 2, 4], device=device)[ids], weights, *stacks])


def test_512_experts(device, kernel):
    tokens = fit(device, 1000, 5) if kernel == "sorted" else 5
    x, ids, *rest = layer(tokens, device, experts=512, top_k=10, hidden=128)
    ids[0, :2] = torch.tensor([511, 0])
    check([x, ids, *rest])


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_a_long_sort_of_ten_choices_does_not_spill():
    """The layer is Qwen3-Next's."""
    with _program.recording() as calls:
        octile.moe(*hollow(12288, 512, 10, 2048, 512))
    request = calls[0].request._replace(gpu=("NVIDIA H100 80GB HBM3", 132, 3352))
    compilation = _compiler.start(request, _program.Program(request).outline.choose({"T": 12288}))
    assert compilation.kernel()
    assert compilation.diagnostics() == ""


def test_total_experts_steers_only_the_schedule(device):
    x, ids, *rest = layer(40, device)
    arguments = [x, torch.randint_like(ids, 16), *rest]
    assert_right(octile.moe(*arguments, total_experts=16), plain_moe(*arguments))


@pytest.mark.parametrize("activation", [*GATED, *UNGATED])
def test_each_ready_activation(device, kernel, activation):
    x, *rest = layer(5, device, parts=2 if activation in GATED else 1)
    check([x * 4, *rest], activation=activation)


def test_a_limit_clamps_gate_and_up(device, kernel):
    check(layer(5, device), limit=0.5)


@pytest.mark.parametrize("interleaved", [False, True])
def test_gpt_oss_with_sizes_that_end_inside_a_block(device, kernel, interleaved):
    x, *rest = layer(11, device, hidden=320, inner=192)
    biases = {"gate_up_bias": 384, "down_bias": 320}
    biases = {name: torch.randn(4, n, dtype=BF16, device=device) for name, n in biases.items()}
    check([x * 4, *rest], activation="clamped_swiglu", interleaved=interleaved, **biases)


def test_sizes_that_tma_cannot_use_as_they_lie(device, kernel):
    check(layer(5, device, hidden=200, inner=72))


@pytest.mark.parametrize(
    ("block", "options"),
    [
        (octile.PER_ROW, {}),
        (octile.PER_ROW, {"per_token": True}),
        (octile.PER_TENSOR, {}),
        ((256, -1), {"per_token": True}),  # One scale for the gate, and one for up.
        ((64, 64), {}),
    ],
    ids=str,
)
def test_each_kind_of_scale(device, kernel, block, options):
    check(layer(11, device, inner=256, block=block), **options)


@pytest.mark.parametrize("tokens", [1, 11])
def test_mxfp8(device, tokens):
    check(layer(tokens, device, block=(1, 32)), power_of_two=True)


@pytest.mark.parametrize(
    ("tokens", "total_experts", "name"),
    [(1, 128, "moe_unsorted"), (16, 128, "moe"), (1, 256, "moe_unsorted")],
)
def test_only_a_few_tokens_skip_the_sort(tokens, total_experts, name):
    with _program.recording() as calls:
        octile.moe(*hollow(tokens, 128, 8, 2048, 768), total_experts=total_experts)
    assert [call.request.kernel for call in calls] == [name]


@pytest.mark.parametrize("scale_dtype", [BF16, torch.float8_e8m0fnu], ids=str)
@pytest.mark.parametrize("order", ["rows", "columns"])
def test_a_checkpoints_types_and_layouts_need_no_conversion(device, kernel, scale_dtype, order):
    x, ids, weights, *stacks = layer(11, device, inner=256)
    for weight in stacks:
        scale = weight.scale.to(scale_dtype)
        weight.scale = scale if order == "rows" else scale.mT.contiguous().mT
    arguments = [x, ids.long(), weights.to(BF16), *stacks]
    check(arguments)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True
    ) as profile:
        octile.moe(*arguments)
    assert {event.name for event in profile.events() if event.name.startswith("aten::")} <= {
        "aten::empty",
        "aten::new_empty",
    }


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
def test_other_types_of_token(device, kernel, dtype):
    x, *rest = layer(5, device)
    check([x.to(dtype), *rest])
    assert octile.moe(x.to(dtype), *rest, out_dtype=BF16).dtype is BF16


def test_strided_arguments(device, kernel):
    x, ids, weights, *rest = layer(10, device, top_k=3)
    check([x[::2], ids.T.contiguous().T[:5, 1:], weights[5:, ::2], *rest])


OWN = """
fn soft(x) = 3 * tanh(x / 3)
fn activation(gate, up) = soft(gate) * (up - 0.5)
"""


def test_a_users_own_activation(device, kernel):
    arguments = layer(5, device)
    expected = plain_moe(*arguments, activation=lambda g, u: 3 * (g / 3).tanh() * (u - 0.5))
    assert_right(octile.moe(*arguments, activation=OWN), expected)


def test_a_users_own_ungated_activation_may_import_the_library(device):
    arguments = layer(5, device, parts=1)
    text = 'import "functions.oct"\nfn activation(x, same) = gelu_tanh(x)'
    assert_right(
        octile.moe(*arguments, activation=text), plain_moe(*arguments, activation="gelu_tanh")
    )


def test_out_is_written_and_nothing_around_it(device, kernel):
    arguments = layer(9, device)
    arguments[1][4] = -1
    out = Guarded((9, 256), BF16, device)
    assert octile.moe(*arguments, out=out.tensor) is out.tensor
    assert_right(out.tensor, plain_moe(*arguments))
    out.assert_intact()


def test_results_repeat_bit_for_bit(device, kernel):
    arguments = layer(fit(device, 777, 9) if kernel == "sorted" else 8, device, experts=8, top_k=4)
    assert_repeatable(lambda: octile.moe(*arguments), device, repeats=200)


def test_batch_invariance_holds_down_to_one_token(device):
    """In FP32, where no rounding to BF16 hides another order of the sum."""
    tokens = fit(device, 3000, 70)
    x, ids, weights, *stacks = layer(tokens, device, top_k=4, experts=6, hidden=fit(device, 2048))
    ids[::3, 1] = -1
    with octile.configure(batch_invariant=True):
        whole = octile.moe(x, ids, weights, *stacks, out_dtype=F32)
        for some in (slice(0, 1), slice(5, 8), slice(40, 57)):
            part = octile.moe(x[some], ids[some], weights[some], *stacks, out_dtype=F32)
            assert torch.equal(bits(part), bits(whole[some])), some


def test_choices_beyond_a_stated_bound_spoil_their_own_tokens_loudly(device, monkeypatch):
    choose_kernel(monkeypatch, "sorted")
    x, ids, weights, *stacks = layer(40, device)
    ids[16:] = -1
    expected = plain_moe(x, ids, weights, *stacks)
    assert_right(octile.moe(x, ids, weights, *stacks, max_choices=32), expected)

    ids[[20, 30], 0] = 0
    y = octile.moe(x, ids, weights, *stacks, max_choices=32)
    lost = y.isnan().all(1)
    assert 1 <= lost.sum() <= 2
    assert_right(y[~lost], plain_moe(x, ids, weights, *stacks).at(~lost))


def documented_bytes(tokens, experts, top_k, hidden, inner, max_choices):
    tokens = min(tokens, 2**18 // top_k)
    rows = min(tokens * min(top_k, experts), 2 ** math.ceil(math.log2(max_choices or 2**31)))
    routing = tokens * top_k * (experts / 8 + 32)
    return 9 / 8 * tokens * hidden + rows * (2 * hidden + 9 / 8 * inner + 16) + routing + 2**26


@pytest.mark.parametrize(
    "sizes",
    [
        (8192, 32, 8, 7168, 256, None),
        (8192, 32, 8, 7168, 256, 9000),
        (8192, 2, 8, 7168, 256, None),
        (100_000, 512, 8, 1024, 128, None),
        (300, 8, 2, 1024, 14336, None),
    ],
    ids=str,
)
def test_working_memory_is_within_the_documented_bound(device, sizes):
    *shape, max_choices = sizes
    with _program.recording() as calls:
        octile.moe(*hollow(*shape), max_choices=max_choices)
    request, values = calls[0]
    alone = request._replace(sweep=None, hints=(*request.hints, ("T", values["T"])))
    needed = json.loads(_compiler.build(alone, "plan"))["workspace_bytes"]
    if device.type == "cuda":
        arguments = layer(shape[0], device, *shape[1:])
        out = torch.empty_like(arguments[0])
        torch.cuda.reset_peak_memory_stats()
        octile.moe(*arguments, max_choices=max_choices, out=out)
        needed = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert 0 < needed <= documented_bytes(*sizes)


def test_fewer_experts_than_choices(device, kernel, monkeypatch):
    """Among a few rows, the tensor cores' 14 bits can tip enough of h to move the whole by 3%."""
    if kernel == "unsorted":  # It is for a few tokens at a time, and warns of a slow plan for more.
        monkeypatch.setattr(_moe, "MOST_CHOICES", 5 * 8)
    tokens = fit(device, 500, 21 if kernel == "sorted" else 10)
    x, ids, *rest = layer(tokens, device, experts=3, top_k=8)
    check([x, torch.randint_like(ids, -2, 4), *rest])


def test_many_tokens_go_in_chunks(device, monkeypatch):
    monkeypatch.setattr(_moe, "MOST_CHOICES", 32)
    check(layer(16 * 2 + 3, device))


def test_a_chunk_does_not_write_over_the_tokens_of_the_next(device, monkeypatch):
    monkeypatch.setattr(_moe, "MOST_CHOICES", 6)
    x, *rest = layer(6, device)
    memory = torch.cat([x, x[:3]])
    with pytest.raises(ValueError, match="out overlaps an input"):
        octile.moe(memory[:6], *rest, out=memory[3:])
    assert torch.equal(octile.moe(memory[:6], *rest, out=memory[:6]), octile.moe(x, *rest))


def test_a_graph_follows_new_routings_over_a_dirty_workspace(cuda, kernel):
    x, ids, weights, *stacks = arguments = layer(
        300 if kernel == "sorted" else 8, cuda, experts=16, top_k=4
    )
    octile.moe(*arguments)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        # The workspace then gets memory that every replay fills with NaN and with -1.
        torch.full((2**20 - 512,), 0xFF, dtype=torch.uint8, device=cuda)
        torch.full((2**24,), 0xFF, dtype=torch.uint8, device=cuda)
        y = octile.moe(*arguments)
    for low, high in [(0, 16), (3, 4), (-20, 40), (16, 17), (0, 16)]:
        x.normal_(), ids.random_(low, high), weights.uniform_()
        graph.replay()
        assert_right(y, plain_moe(x, ids, weights, *stacks))


def test_the_host_never_waits(cuda, kernel):
    arguments = layer(37, cuda)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = [octile.moe(*arguments) for _ in range(2)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(*results)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_compiled_graph_serves_every_number_of_tokens(device, backend):
    *_, gate_up, down = layer(1, device)
    bias = torch.randn(4, 256, device=device)

    def block(x, ids, weights):
        options = {"total_experts": 8, "limit": 3.0, "down_bias": bias}
        return octile.moe(x, ids, weights, gate_up, down, **options)

    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend=backend)
    for stance, tokens in [("default", 3), ("fail_on_recompile", 41), ("fail_on_recompile", 7)]:
        routed = layer(tokens, device)[:3]
        with torch.compiler.set_stance(stance):
            assert torch.equal(compiled(*routed), block(*routed))


def test_a_traced_call_writes_into_out(device):
    arguments = layer(3, device)
    out = torch.zeros_like(arguments[0])
    call = functools.partial(octile.moe, *arguments)
    torch.compiler.reset()
    torch.compile(lambda out: call(out=out), fullgraph=True, backend="aot_eager")(out)
    assert torch.equal(out, call())


def test_precompile_builds_what_the_calls_need(device, monkeypatch):
    counts, options = (1, 50), {"activation": "geglu", "limit": 5.0}
    calls = [functools.partial(octile.moe, *hollow(tokens), **options) for tokens in counts]
    assert octile.precompile(calls, device=device, progress=False) == 2
    arguments = [layer(tokens, device) for tokens in counts]
    monkeypatch.setattr(_compiler, "build", None)
    assert all(octile.moe(*each, **options).isfinite().all() for each in arguments)


def hollow(tokens, experts=4, top_k=2, hidden=256, inner=128):
    def empty(*shape, dtype):
        return torch.empty(shape, dtype=dtype, device="meta")

    x, ids = empty(tokens, hidden, dtype=BF16), empty(tokens, top_k, dtype=torch.int32)
    stacks = [
        stack(shape, "meta") for shape in [(experts, 2 * inner, hidden), (experts, hidden, inner)]
    ]
    return [x, ids, empty(tokens, top_k, dtype=F32), *stacks]


@pytest.mark.parametrize("place", [0, 2])
def test_an_input_that_needs_a_gradient_is_refused(place):
    arguments = layer(3, "cpu")
    expected = octile.moe(*arguments)
    arguments[place].requires_grad_()
    with pytest.raises(RuntimeError, match="requires a gradient"):
        octile.moe(*arguments)
    with torch.no_grad():
        assert torch.equal(octile.moe(*arguments), expected)


NAMES = ("x", "ids", "weights", "gate_up", "down")
MISTAKES = [
    ("x", lambda x: x[None], r"x has shape \[1, 3, 256\]; expected \[T, H\]"),
    ("x", lambda x: x[:, :128], r"down has shape .*; expected \[E, H, I\], which is \[4, 128, 128"),
    ("x", lambda x: x.double(), "x has dtype torch.float64"),
    ("x", lambda x: x.to("meta"), "meta"),
    ("x", lambda x: None, "x is of type NoneType"),
    ("ids", lambda ids: ids.float(), "ids has dtype torch.float32; expected torch.int32 or"),
    ("ids", lambda ids: ids[:2], r"ids has shape \[2, 2\]; expected \[T, top_k\]"),
    ("ids", lambda ids: ids[:, 0], r"ids has shape \[3\]"),
    ("ids", lambda ids: ids[:, :0], "expected at least one choice"),
    ("ids", lambda ids: ids.tolist(), "ids is of type list"),
    ("weights", lambda p: p[:, :1], r"weights has shape \[3, 1\]; expected .* \[3, 2\]"),
    ("weights", lambda p: None, "weights is of type NoneType"),
    ("gate_up", lambda w: w.data, "gate_up is of type Tensor; expected Fp8Tensor"),
    ("gate_up", lambda w: stack((4, 128, 256), "cpu"), r"expected \[E, 2 \* I, H\]"),
    ("gate_up", lambda w: stack((3, 256, 256), "cpu"), r"which is \[4, 256, 256\]"),
    ("down", lambda w: w.mT, "down has shape"),
    ("down", lambda w: stack((4, 256, 128), "cpu", (16, 16)), "expected a multiple of 32"),
    ("total_experts", lambda _: 3, "total_experts is 3; expected at least the 4"),
    ("total_experts", lambda _: 8.0, "total_experts is of type float"),
    ("activation", lambda _: "swish", "activation is 'swish'; expected one of swiglu"),
    ("activation", lambda _: torch.relu, "activation is of type builtin"),
    ("activation", lambda _: "relu2", r"expected \[E, I, H\]"),
    ("activation", lambda _: "fn activation(g, u) = g * v", r"activation.oct:1:27: error"),
    ("activation", lambda _: "fn other(g, u) = g * u", "activation"),
    ("limit", lambda _: -1.0, "limit is -1.0"),
    ("limit", lambda _: 0, "limit is 0"),
    ("limit", lambda _: True, "limit is True"),
    ("down_bias", lambda _: torch.zeros(256), r"down_bias has shape \[256\]; expected \[E, H\]"),
    ("max_choices", lambda _: -1, "max_choices is -1"),
    ("out", lambda _: torch.zeros(2, 256), r"out has shape \[2, 256\]"),
    ("out_dtype", lambda _: torch.int32, "out_dtype is torch.int32"),
    ("out_dtype", lambda _: [BF16], r"out_dtype is \[torch.bfloat16\]; expected torch.bfloat16"),
    ("limit", lambda _: [7.0], "limit is of type list"),
    ("per_token", lambda _: [True], "per_token is of type list"),
]


@pytest.mark.parametrize(("name", "spoil", "message"), MISTAKES, ids=[x[2][:30] for x in MISTAKES])
def test_a_mistake_is_named_even_after_a_right_call(name, spoil, message):
    arguments = dict(zip(NAMES, layer(3, "cpu"), strict=True))
    octile.moe(**arguments)
    with pytest.raises((TypeError, ValueError), match=message):
        octile.moe(**arguments | {name: spoil(arguments.get(name))})

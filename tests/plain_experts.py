"""An expert layer in plain PyTorch, one expert at a time, and inputs for it."""

import torch
import torch.nn.functional as F

import octile
from reference import BF16, BLOCKS, E4M3, Expected, block_amax, spread, wide

# Leaving out the activation's rounding would give 2.7%.
MOST_ERROR = 0.02


def gelu_tanh(x):
    return F.gelu(x, approximate="tanh")


GATED = {
    "swiglu": lambda gate, up: F.silu(gate) * up,
    "geglu": lambda gate, up: F.gelu(gate) * up,
    "geglu_tanh": lambda gate, up: gelu_tanh(gate) * up,
    "clamped_swiglu": lambda gate, up: gate * torch.sigmoid(1.702 * gate) * (up + 1),
}
UNGATED = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": gelu_tanh,
    "relu": F.relu,
    "relu2": lambda x: F.relu(x).square(),
}


def stack(shape, device, block=BLOCKS, scale_dtype=torch.float32):
    """Weights that keep the size of what they multiply. Scales differ by up to a factor of four."""
    q = octile.Fp8Tensor.empty(shape, block, E4M3, torch.device(device), scale_dtype)
    if not q.data.is_meta:
        for some in q.data.split(max(2**27 // max(q.data[0].numel(), 1), 1)):
            some.copy_(torch.empty_like(some, dtype=BF16).normal_(std=128).clamp_(-448, 448))
        octaves = torch.empty(q.scale.shape, device=device).uniform_(-1, 1)
        q.scale.copy_(octaves.exp2() / (128 * shape[-1] ** 0.5))
    return q


def draw_routing(tokens, top_k, popularity):
    """Distinct experts for each token, and weights that add up to 1."""
    ids = torch.multinomial(popularity.expand(tokens, -1), top_k).int()
    return ids, torch.randn(tokens, top_k, device=popularity.device).softmax(1)


def layer(tokens, device, experts=4, top_k=2, hidden=256, inner=128, parts=2, block=BLOCKS):
    """The positional arguments of `octile.moe`."""
    x = torch.randn(tokens, hidden, dtype=BF16, device=device)
    ids, weights = draw_routing(tokens, top_k, torch.ones(max(experts, top_k), device=device))
    gate_up = stack((experts, parts * inner, hidden), device, block)
    return [x, ids, weights, gate_up, stack((experts, hidden, inner), device, block)]


def plain_moe(
    x,
    ids,
    weights,
    gate_up,
    down,
    *,
    activation="swiglu",
    limit=None,
    interleaved=False,
    gate_up_bias=None,
    down_bias=None,
    per_token=False,
    power_of_two=False,
):
    """Takes the arguments of `octile.moe`, but a user's own activation as a Python function.

    The slack is how far another rounding of the activation may move each element.
    """

    def block_for(weight):
        return 1, 128 if weight.block[1] == -1 and not per_token else weight.block[1]

    def project(rows, weight, bias, e):
        matrix = wide(octile.Fp8Tensor(weight.data[e], weight.scale[e], weight.block))
        return rows @ matrix.T + (0 if bias is None else bias[e].double()), matrix

    # BF16 tokens often land on a tie, which the last bit of a division then decides.
    a = wide(octile.quantize(x, block_for(gate_up), power_of_two=power_of_two))
    value, variance = torch.zeros_like(a), torch.zeros_like(a)
    for e in ids[(ids >= 0) & (ids < len(down.data))].unique().tolist():
        tokens, places = (ids == e).nonzero(as_tuple=True)
        z, _ = project(a[tokens], gate_up, gate_up_bias, e)
        h = through_fp8(activate(z, activation, limit, interleaved), block_for(down), power_of_two)
        d, matrix = project(h, down, down_bias, e)
        p = weights[tokens, places, None].double()
        value.index_add_(0, tokens, p * d)
        # A step of E4M3 is at most an eighth of the value, and few elements move by one.
        moves = (h / 8).square() @ matrix.T.square() + (d * 2**-8).square()
        variance.index_add_(0, tokens, p.square() * moves)
    return Expected(value, 2 * variance.sqrt() + value.abs() * 2**-8)


def activate(z, activation, limit=None, interleaved=False):
    if activation in UNGATED:
        return UNGATED[activation](z)
    gate, up = (z[:, ::2], z[:, 1::2]) if interleaved else z.chunk(2, 1)
    if bound := limit or (activation == "clamped_swiglu" and 7):
        gate, up = gate.clamp(max=bound), up.clamp(-bound, bound)
    return GATED.get(activation, activation)(gate, up)


def through_fp8(x, block, power_of_two):
    amax = block_amax(x, block)
    scale = torch.where(amax > 1e-30, amax / 448, 1)
    scale = spread(scale.log2().ceil().exp2() if power_of_two else scale, block, x.shape)
    return (x / scale).float().to(E4M3).double() * scale


def assert_right(y, expected):
    error = y.double() - expected.value
    wrong = ~(error.abs() <= expected.slack)
    assert not wrong.any(), f"{int(wrong.sum())} are wrong, the first at {wrong.nonzero()[0]}"
    assert error.norm() <= MOST_ERROR * expected.value.norm()

"""Outputs and gradients of each layer and recipe, against the same in plain PyTorch."""

import copy

import pytest
import torch

from octile import nn
from octile.recipe import BlockScaling, CurrentScaling, DelayedScaling, RowwiseScaling
from plain_recipes import PlainLayer, compare, error, uneven

BF16, CPU = torch.bfloat16, torch.device("cpu")
RECIPES = {
    "block": BlockScaling(),
    "power_of_two": BlockScaling(power_of_two=True),
    "e5m6": BlockScaling(saved_format="e5m6"),
    "square": BlockScaling(wgrad_input_block=(128, 128)),
    "rowwise": RowwiseScaling(),
    "rowwise_exact": RowwiseScaling(power_of_two=False),
    "current": CurrentScaling(),
    "current_e4m3": CurrentScaling(gradient_dtype=torch.float8_e4m3fn),
    "delayed": DelayedScaling(amax_history_len=2, margin=1),
    "most_recent": DelayedScaling(amax_compute_algo="most_recent"),
}
# Most tests share their sizes, and so their kernels.
ROWS, FEATURES, OUTPUTS = 150, 160, 256


def steps_for(name):
    return 4 if isinstance(RECIPES[name], DelayedScaling) else 1


@pytest.mark.parametrize("recipe", RECIPES)
def test_linear(device, recipe):
    layer = nn.Linear(FEATURES, OUTPUTS, True, device, BF16, recipe=RECIPES[recipe])
    compare(layer, ROWS, device, steps=steps_for(recipe))


@pytest.mark.parametrize("rows", [0, 1, 7])
def test_any_token_count(device, rows):
    compare(nn.Linear(FEATURES, OUTPUTS, True, device, BF16), rows, device)


def test_fp32_layer_with_odd_sizes(device):
    compare(nn.Linear(50, 21, False, device), 9, device)


def test_small_gradients_survive(device):
    compare(nn.Linear(FEATURES, OUTPUTS, True, device, BF16), ROWS, device, gradient_size=1e-12)


@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
@pytest.mark.parametrize("recipe", ["block", "rowwise", "current", "delayed"])
def test_a_bad_value_in_a_gradient_stays_visible(device, recipe, bad):
    layer = nn.Linear(FEATURES, OUTPUTS, True, device, BF16, recipe=RECIPES[recipe])
    x, d = uneven(ROWS, FEATURES, device).requires_grad_(), uneven(ROWS, OUTPUTS, device)
    d[3, 4] = bad
    layer(x).backward(d)
    assert x.grad.isnan().any(1).nonzero().tolist() == [[3]]
    assert layer.weight.grad.isnan().any(1).nonzero().tolist() == [[4]]


def with_random_norm(layer):
    for parameter in layer.parts().norm.parameters():
        torch.nn.init.normal_(parameter, 1, 0.5)
    return layer


@pytest.mark.parametrize(
    ("norm", "recipe"), [("layernorm", "block"), ("rmsnorm", "block"), ("rmsnorm", "current")]
)
def test_norm_linear(device, norm, recipe):
    layer = nn.NormLinear(FEATURES, OUTPUTS, True, device, BF16, norm=norm, recipe=RECIPES[recipe])
    compare(with_random_norm(layer), ROWS, device)


@pytest.mark.parametrize(
    ("activation", "inner", "recipe"),
    [
        ("swiglu", 128, "block"),
        ("swiglu", 48, "block"),
        ("swiglu", 128, "square"),
        ("swiglu", 128, "rowwise"),
        ("swiglu", 128, "delayed"),
        ("gelu", 256, "block"),
        ("gelu_tanh", 256, "block"),
    ],
)
def test_mlp(device, activation, inner, recipe):
    options = {"activation": activation, "norm": "rmsnorm", "recipe": RECIPES[recipe]}
    layer = nn.MLP(FEATURES, inner, True, device, BF16, **options)
    compare(with_random_norm(layer), ROWS, device, steps=min(steps_for(recipe), 2))


@pytest.mark.parametrize(
    ("counts", "recipe"),
    [
        ([0, 133, 0, 17], "block"),
        ([5, 1, 130, 0], "block"),
        ([0, 0, 0, 0], "block"),
        ([5, 0, 130, 2], "square"),
        ([5, 0, 130, 2], "rowwise_exact"),
        ([5, 0, 130, 2], "current"),
        ([5, 0, 130, 2], "delayed"),
    ],
)
def test_grouped_linear(device, counts, recipe):
    layer = nn.GroupedLinear(4, FEATURES, OUTPUTS, True, device, BF16, recipe=RECIPES[recipe])
    compare(layer, ROWS, device, counts, steps=min(steps_for(recipe), 2))


def test_grouped_mlp(device):
    layer = nn.GroupedMLP(4, FEATURES, 128, False, device, BF16)
    compare(layer, ROWS, device, [3, 0, 131, 10], with_probs=True)


@pytest.mark.parametrize("recipe", ["block", "e5m6", "rowwise", "current", "delayed"])
@pytest.mark.parametrize(("activation", "rows"), [("swiglu", 40), ("gelu", 40), ("swiglu", 0)])
def test_grouped_mlp_with_a_bias_and_odd_sizes(recipe, activation, rows):
    layer = nn.GroupedMLP(3, 52, 44, True, CPU, BF16, activation=activation, recipe=RECIPES[recipe])
    counts = [rows // 4, 0, rows // 2]
    compare(layer, rows, CPU, counts, with_probs=True, steps=min(steps_for(recipe), 2))


def test_bad_counts_are_clamped(device):
    layer = nn.GroupedLinear(4, FEATURES, OUTPUTS, True, device, BF16)
    x = uneven(ROWS, FEATURES, device)
    bad, good = torch.tensor([[-5, 100, 2**40, 9], [0, 100, 50, 0]], device=device)
    assert torch.equal(layer(x, bad), layer(x, good))


@pytest.mark.parametrize("counts", [None, [0, 133, 0, 17]])
def test_gradients_add_into_main_grad(device, counts):
    kind, experts = (nn.Linear, ()) if counts is None else (nn.GroupedLinear, (4,))
    layer = kind(*experts, FEATURES, OUTPUTS, True, device, BF16)
    before = torch.randn(layer.weight.shape, device=device)
    layer.weight.main_grad = before.clone()
    plain = PlainLayer(layer)
    x, d = uneven(ROWS, FEATURES, device), uneven(ROWS, OUTPUTS, device)
    for _ in range(2):
        layer(x, *(() if counts is None else [torch.tensor(counts, device=device)])).backward(d)
        plain(x.float(), BF16, counts).backward(d.float())
    assert layer.weight.grad is None
    # Far closer than BF16 could be.
    assert error(layer.weight.main_grad, before + plain.parameters["weight"].grad) < 2**-11
    if counts:
        assert torch.equal(layer.weight.main_grad[::2], before[::2])


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="needs PyTorch 2.10")
def test_grad_dtype_keeps_the_gradient_in_fp32(device):
    layer = nn.Linear(FEATURES, OUTPUTS, True, device, BF16)
    layer.weight.grad_dtype = torch.float32
    plain = PlainLayer(layer)
    x, d = uneven(ROWS, FEATURES, device), uneven(ROWS, OUTPUTS, device)
    layer(x).backward(d)
    plain(x.float(), BF16).backward(d.float())
    assert error(layer.weight.grad, plain.parameters["weight"].grad) < 2**-11


def test_linear_is_a_drop_in(device):
    theirs = torch.nn.Linear(FEATURES, OUTPUTS, True, device, BF16)
    ours = nn.Linear(FEATURES, OUTPUTS, True, device, BF16)
    ours.load_state_dict(theirs.state_dict())
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for x in (uneven(ROWS, FEATURES, device).view(3, 50, -1), uneven(1, FEATURES, device)[0]):
        assert error(ours(x).relu_(), theirs(x).relu_()) < 0.06


def test_autocast_gives_bf16_outputs_and_fp32_gradients(device):
    layer = nn.Linear(50, 21, False, device)
    with torch.autocast(device.type, BF16):
        y = layer(torch.ones(9, 50, device=device))
    y.sum().backward()
    assert y.dtype == BF16
    torch.testing.assert_close(
        layer.weight.grad, torch.full_like(layer.weight, 9), rtol=1e-3, atol=0
    )


def test_frozen_weight_gives_the_same_input_gradient(device):
    layer = nn.MLP(FEATURES, 128, True, device, BF16, activation="swiglu", norm="rmsnorm")
    x, d = uneven(ROWS, FEATURES, device).requires_grad_(), uneven(ROWS, FEATURES, device)
    (trained,) = torch.autograd.grad(layer(x), x, d)
    (frozen,) = torch.autograd.grad(layer.requires_grad_(False)(x), x, d)
    assert error(frozen, trained) < 2**-8


def test_a_parameter_gets_the_same_gradient_when_all_others_are_frozen():
    whole = nn.MLP(52, 128, True, CPU, BF16, activation="swiglu", norm="layernorm")
    x, d = uneven(40, 52, CPU), uneven(40, 52, CPU)
    whole(x).backward(d)
    for name, trained in whole.named_parameters():
        layer = copy.deepcopy(whole).requires_grad_(False)
        parameter = layer.get_parameter(name).requires_grad_()
        (alone,) = torch.autograd.grad(layer(x), parameter, d)
        assert error(alone, trained.grad) < 2**-8, name


def saved_bytes(function, x):
    """What a backward pass keeps for each token, which leaves out the weights."""
    sizes = []
    for rows in (x, x[: len(x) // 2].clone()):
        storages = {}

        def pack(tensor, storages=storages):
            storages[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            function(rows)
        sizes.append(sum(storage.nbytes() for storage in storages.values()))
    return sizes[0] - sizes[1]


def test_saved_activations_take_at_most_55_percent_of_the_memory():
    options = {"device": "meta", "dtype": BF16}
    x = torch.empty(8192, 2048, requires_grad=True, **options)
    up, down = torch.nn.Linear(2048, 8192, **options), torch.nn.Linear(8192, 2048, **options)
    norm = torch.nn.LayerNorm(2048, **options)
    pairs = [
        (nn.Linear(2048, 8192, **options), up),
        (nn.NormLinear(2048, 8192, **options), torch.nn.Sequential(norm, up)),
        (nn.MLP(2048, 8192, **options), torch.nn.Sequential(up, torch.nn.GELU(), down)),
    ]
    for ours, theirs in pairs:
        assert 0 < saved_bytes(ours, x) / saved_bytes(theirs, x) <= 0.55


def test_wrong_calls_name_their_argument():
    x, grouped = torch.zeros(4, 32), nn.GroupedMLP(2, 32, 16)
    counts, normed = torch.tensor([2, 2]), nn.NormLinear(32, 8)
    normed.norm.double()
    cases = [
        (lambda: nn.Linear(16, 8)(x), ValueError, r"input has shape \[4, 32\]; expected \[..., 16"),
        (lambda: nn.Linear(32, 8)(x.double()), TypeError, "input has dtype torch.float64"),
        (lambda: nn.Linear(32, 8)(x.to("meta")), ValueError, "input is on meta; expected cpu"),
        (lambda: nn.Linear(32, 8, recipe="block"), TypeError, "recipe is of type str"),
        (lambda: nn.Linear(0, 8), ValueError, "in_features is 0"),
        (lambda: nn.MLP(32, 8, activation="relu"), ValueError, "activation is 'relu'"),
        (lambda: nn.NormLinear(32, 8, norm="batch"), ValueError, "norm is 'batch'"),
        (lambda: normed(x), TypeError, "gain has dtype torch.float64"),
        (lambda: nn.precompile(grouped, 4, expert_tokens=-1), ValueError, "expert_tokens is -1"),
        (lambda: grouped(x, [2, 2]), TypeError, "counts is of type list"),
        (lambda: grouped(x, counts[:1]), ValueError, r"counts has shape \[1\]; expected \[2\]"),
        (lambda: grouped(x, counts.float()), TypeError, "counts has dtype torch.float32"),
        (lambda: grouped(x, counts, torch.ones(3)), ValueError, r"probs has shape \[3\]"),
        (lambda: BlockScaling(saved_format="bf16"), ValueError, "saved_format is 'bf16'"),
        (lambda: BlockScaling(wgrad_input_block=(1, 128)), ValueError, r"block is \(1, 128\)"),
        (lambda: RowwiseScaling(power_of_two=1), TypeError, "power_of_two is of type int"),
        (lambda: CurrentScaling(gradient_dtype=BF16), TypeError, "gradient_dtype is torch.bf"),
        (lambda: DelayedScaling(amax_history_len=0), ValueError, "amax_history_len is 0"),
    ]
    for call, kind, message in cases:
        with pytest.raises(kind, match=message):
            call()

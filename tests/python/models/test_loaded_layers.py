"""A loaded layer is an ordinary one to the code around it."""

import copy
import io
import math

import accelerate
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import octile
import tiny
from families import FAMILIES
from octile._core import _launch, _program
from reference import BF16, E4M3, F16, F32, bits
from tiny import assert_within_fp8_error, distance, logits


def load(family, folder, device="cpu", **options):
    reference = tiny.publish(tiny.build(family, **FAMILIES[family]), folder / "fp8")
    return octile.load_fp8(folder / "fp8", device=device, **options), reference


@pytest.fixture
def layers(tmp_path, device):
    return [x.model.layers[0].self_attn.q_proj for x in load("qwen2", tmp_path, device)]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_repeated_call_finds_its_launcher(layers, device, is_compiled, monkeypatch):
    torch.compiler.reset()
    layer = torch.compile(layers[0], backend="aot_eager") if is_compiled else layers[0]
    x = torch.randn(3, 128, dtype=BF16, device=device)
    first = layer(x)
    monkeypatch.setattr(_program, "load", None)
    assert torch.equal(layer(x), first)


def test_it_is_a_linear_with_a_byte_for_each_weight(layers):
    layer, reference = layers
    assert isinstance(layer, torch.nn.Linear)
    assert (layer.in_features, layer.out_features) == (128, 128)
    assert layer.state_dict()["weight"].dtype == E4M3
    assert sum(x.nbytes for x in layer.state_dict().values()) == 128 * 128 + 4 + 128 * 2
    assert isinstance(layer.weight, torch.nn.Parameter)
    assert layer.weight.dtype == BF16
    assert torch.equal(layer.weight.clone().cpu(), reference.weight.bfloat16())


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_reading_the_weight_gives_its_values(layers, device, mode):
    weight, exact = layers[0].weight, layers[1].weight.detach().to(device, BF16)
    x = torch.randn(3, 128, dtype=BF16, device=device)
    uses = [
        lambda w: torch.nn.functional.linear(x, w),
        lambda w: x @ w.T,
        lambda w: w[5:9, ::2].float(),
        lambda w: torch.cat(w.chunk(4)[::-1]),
        lambda w: w.view(2, -1).to("cpu", F32),
        lambda w: w.cpu().norm(),
        copy.deepcopy,
    ]
    with mode():
        for use in uses:
            assert distance(use(weight), use(exact)) < 2**-8


def test_writing_the_weight_keeps_it_in_fp8_and_keeps_small_changes(layers, device):
    layer, before = layers[0], layers[1].weight.detach().to(device)
    layer.weight.data += torch.zeros_like(before)
    assert distance(layer.weight.float(), before) < 2**-8
    change = 0.005 * before.std() * torch.randn_like(before)
    layer.weight.data += change
    kept = ((layer.weight.float() - before) * change).sum() / change.square().sum()
    assert 0.8 < kept < 1.2
    layer.weight.data[:3] = 0
    assert not layer.weight[:3].any()
    layer.load_state_dict({"weight": 100 * before}, strict=False)
    assert distance(layer.weight.float(), 100 * before) < 0.04
    assert dict(layer.named_parameters())["weight"].dtype == E4M3


@pytest.mark.parametrize("keep", [lambda w: w.data, torch.Tensor.detach], ids=["data", "detach"])
def test_a_weight_is_swapped_out_and_back(keep, layers, device):
    layer, x = layers[0], torch.randn(3, 128, dtype=BF16, device=device)
    expected, old = layer(x), keep(layer.weight)
    layer.weight.data = torch.zeros(128, 128, device=device)
    assert torch.equal(layer(x), layer.bias.expand(3, -1))
    layer.weight.data = old
    assert torch.equal(layer(x), expected)
    with pytest.raises(ValueError, match="assigned to a view of an FP8 weight"):
        layer.weight.T.data = old


def test_two_layers_exchange_their_weights(device, tmp_path):
    mlp = load("llama", tmp_path, device)[0].model.layers[0].mlp
    a, b, x = mlp.up_proj, mlp.gate_proj, torch.randn(3, 128, dtype=BF16, device=device)
    expected = b(x), a(x)
    a.weight.data, b.weight.data = b.weight.data, a.weight.data
    torch.testing.assert_close((a(x), b(x)), expected, rtol=0, atol=0)


@pytest.mark.parametrize("folder", ["fp8", "fp8-wide"])
def test_values_are_not_written_over_the_fp8_data(folder, device, tmp_path):
    reference = tiny.publish(tiny.build("llama"), tmp_path / "fp8")
    model = octile.load_fp8(tmp_path / folder, device="cpu", dtype=F16).to(device)
    key, expected = "model.layers.0.mlp.up_proj.weight", logits(model)
    values = reference.get_parameter(key).detach()
    for each in (model, copy.deepcopy(model)):
        data = dict(each.named_parameters())[key]
        for target in (data, data.data, data.detach(), data[:], each.state_dict()[key]):
            with pytest.raises(TypeError, match=r"write values with layer.weight.copy_\(\)"):
                target.copy_(values)
            with pytest.raises(TypeError, match="without its scales"):
                target[0] = values[0]
    torch.save(model.state_dict(), tmp_path / "state.pt")
    for assign in (False, True):
        model.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True), assign=assign)
        assert torch.equal(logits(model), expected)


def test_a_wide_weight_in_its_place_makes_it_a_plain_layer(layers, device):
    layer, x = layers[0], torch.randn(3, 128, dtype=BF16, device=device)
    layer.weight = torch.nn.Parameter(torch.eye(128, dtype=BF16, device=device))
    assert torch.equal(layer(x), x + layer.bias)


def test_its_input_and_its_bias_get_gradients(layers, device):
    x, d = torch.randn(2, 3, 128), torch.randn(2, 3, 128)
    gradients = []
    for layer, place in zip(layers, (device, "cpu"), strict=True):
        inputs = x.to(place, layer.bias.dtype).requires_grad_(), layer.bias.requires_grad_()
        y = layer(inputs[0])
        gradients.append(torch.autograd.grad(y, inputs, d.to(y)))
    assert all(distance(*pair) < 2**-7 for pair in zip(*gradients, strict=True))


def test_make_fx_records_a_layer(layers, device):
    layer, (x, y) = layers[0], torch.randn(2, 3, 128, dtype=BF16, device=device)
    assert torch.equal(make_fx(layer)(x)(y), layer(y))


def test_odd_calls(layers, device):
    layer = layers[0]
    assert layer(torch.empty(0, 2, 128, dtype=BF16, device=device)).shape == (0, 2, 128)
    with torch.autocast(device.type, F16):
        assert layer(torch.ones(128, dtype=BF16, device=device)).dtype == F16
    with pytest.raises(ValueError, match=r"input has shape \[2, 64\]; expected \[..., 128\]"):
        layer(torch.ones(2, 64, dtype=BF16, device=device))
    with pytest.warns(UserWarning, match="an FP8 weight gets no gradient"):
        layer.requires_grad_()(torch.ones(128, dtype=BF16, device=device))


def test_jamba_reads_a_weight_itself(tmp_path):
    model, reference = load("jamba", tmp_path)
    # Jamba calls the layer after all if it knows that it is quantised, and Mamba never does.
    vars(model.config).pop("_is_quantized", None)
    assert_within_fp8_error(model, reference)


@pytest.mark.parametrize("family", ["llama", "mixtral", "gpt_oss", "llama4_text", "gpt2", "jetmoe"])
def test_the_gradient_reaches_a_prompt(family, device, tmp_path):
    gradients = [tiny.input_gradient(model) for model in load(family, tmp_path, device)]
    assert distance(*gradients) < tiny.GRADIENT_ERROR


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
@pytest.mark.parametrize("way", ["loaded", "converted"])
def test_a_choice_of_no_expert_adds_nothing(way, family, device, tmp_path):
    model, reference = load(family, tmp_path, device, dtype=F32)
    if way == "converted":
        model = octile.convert(copy.deepcopy(reference).to(device))
    choices = torch.tensor([[-1, 0], [1, -1], [-1, -1], [0, 1], [2, 1], [0, -7]])
    # Each valid choice gives its weight's gradient one number, and a few would be mostly chance.
    choices = choices.repeat(16, 1)
    is_valid = (choices >= 0) & (choices < 2)
    x, weights, d = torch.randn(96, 128), torch.rand(96, 2), torch.randn(96, 128)

    def run(model, place, choices, weights):
        inputs = x.to(place).requires_grad_(), weights.to(place).requires_grad_()
        y = model.model.layers[0].mlp.experts(inputs[0], choices.to(place), inputs[1])
        dx, dweights = torch.autograd.grad(y, inputs, d.to(place))
        return y, dx, dweights.cpu() * is_valid

    ours = run(model, device, choices, weights.where(is_valid, math.nan))
    exact = run(reference, "cpu", choices.clamp(0, 1), weights * is_valid)
    assert all(distance(*pair) < 0.1 for pair in zip(ours, exact, strict=True))
    assert not ours[0][2::6].any()
    assert not ours[1][2::6].any()


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt2"])
def test_copies_casts_and_moves_keep_the_model(family, device, tmp_path):
    model, _ = load(family, tmp_path, device)
    expected = logits(model)
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    for other in (copy.deepcopy(model), torch.load(file, weights_only=False)):
        assert torch.equal(logits(other), expected)
        after = other.float().cpu().to(device, F16).state_dict()
        for name, before in model.state_dict().items():
            if before.dtype == E4M3 or name.endswith("_scale_inv"):
                assert torch.equal(bits(after[name]), bits(before))
        assert logits(other).isfinite().all()
    assert torch.equal(logits(accelerate.cpu_offload(model, device)), expected)
    assert torch.equal(logits(model), expected)


@pytest.mark.parametrize("family", ["qwen3_moe", "mamba"])
def test_torch_compile_takes_the_layers_whole(family, device, tmp_path):
    torch.compiler.reset()
    model, _ = load(family, tmp_path, device)
    x = torch.randn(1, 5, 128, dtype=BF16, device=device, requires_grad=True)
    if family == "mamba":
        mixer = model.backbone.layers[0].mixer

        def block(x):
            return mixer.in_proj(x)[..., :32] @ mixer.dt_proj.weight.T
    else:
        layer = model.model.layers[0]

        def block(x):
            return layer.mlp(layer.self_attn.o_proj(x))

    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    results = [(y := call(x), torch.autograd.grad(y.sum(), x)) for call in (block, compiled)]
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("family", ["gpt_oss", "llama4_text"])
def test_precompile_finds_the_kernels_of_other_experts(family, tmp_path, monkeypatch):
    model, _ = load(family, tmp_path)
    prepared, used, load_kernel = [], [], _program.load
    with monkeypatch.context() as patch:
        patch.setattr(_program, "prepare", lambda needed, *_: prepared.extend(needed))
        octile.precompile(model, progress=False)
    _launch.forget_kernels()
    monkeypatch.setattr(_program, "load", lambda *call: used.append(call[0]) or load_kernel(*call))
    logits(model)
    assert used
    assert set(used) <= {program.request._replace(target=None) for program, _, _ in prepared}

"""What `convert` swaps in other people's models, what it leaves, and what it says."""

import copy
import io

import accelerate
import pytest
import torch
import transformers
from accelerate import hooks
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from transformers.integrations.moe import use_experts_implementation

import octile
import tiny
from families import FAMILIES
from octile._core import _compiler
from octile.recipe import DelayedScaling
from reference import BF16, F32
from tiny import TOKENS, distance, logits


@pytest.mark.parametrize(
    ("family", "layer"),
    [
        ("gpt2", "transformer.h.0.mlp.c_fc"),
        ("falcon", "transformer.h.0.mlp.dense_h_to_4h"),
        ("gpt_oss", "model.layers.0.mlp.experts"),
        ("llama4_text", "model.layers.0.feed_forward.experts"),
        ("nemotron_h", "model.layers.2.mixer.experts"),
    ],
)
def test_other_kinds_of_layer_train_in_fp8_and_are_reported(family, layer, device, capsys):
    plain = tiny.build(family, F32, **FAMILIES[family]).to(device)
    model = copy.deepcopy(plain)
    others = [name for name, x in model.named_modules() if not any(x.children()) or name == layer]
    skip = [name for name in others if not name.startswith(layer)]
    kind, keys = type(model.get_submodule(layer)), list(model.state_dict())
    octile.convert(model, skip=skip)
    assert f"converted: {layer}\n" in capsys.readouterr().err
    assert model.fp8_report.converted == [layer]
    assert isinstance(model.get_submodule(layer), kind)
    assert list(model.state_dict()) == keys

    for each in (plain, model):
        each(TOKENS.to(device), labels=TOKENS.to(device), use_cache=False).loss.backward()
    pairs = zip(*(each.get_submodule(layer).parameters() for each in (model, plain)), strict=True)
    # FP32 alone would be far below the first of these.
    assert all(1e-3 < distance(a.grad, b.grad) < tiny.GRADIENT_ERROR for a, b in pairs)
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    assert torch.equal(logits(torch.load(file, weights_only=False)), logits(model))


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss", "nemotron_h"])
def test_compiled_experts_are_one_op(family):
    torch.compiler.reset()
    model = octile.convert(tiny.build(family, **FAMILIES[family]), verbose=False)
    layer = next(module for name, module in model.named_modules() if name.endswith(".experts"))
    ops = []

    def note_ops(graph, _):
        ops.extend(str(node.target) for node in graph.graph.nodes if node.op == "call_function")
        return make_boxed_func(graph)

    x = torch.randn(8, model.config.hidden_size, dtype=BF16, requires_grad=True)
    inputs = x, torch.randint(2, (8, 2)), torch.rand(8, 2, dtype=BF16)
    backend = aot_autograd(fw_compiler=note_ops)
    assert torch.equal(
        torch.compile(layer, fullgraph=True, backend=backend)(*inputs), layer(*inputs)
    )
    assert [op for op in ops if "getitem" not in op] == ["octile.layer.default"]


def test_the_report_gives_a_reason_for_every_matrix_that_is_left(capsys):
    model = tiny.build("jamba", **FAMILIES["jamba"])
    report = octile.convert(model, skip="*.o_proj").fp8_report
    assert report.left == {
        "model.embed_tokens": "an embedding",
        "model.layers.0.mamba": "Octile does not know what JambaMambaMixer computes",
        "model.layers.0.mamba.conv1d": "Octile does not know what Conv1d computes",
        "model.layers.0.mamba.dt_proj": "its parent uses its weight itself",
        "model.layers.1.self_attn.o_proj": "skip has '*.o_proj'",
        "model.layers.1.feed_forward.router": "a router",
        "lm_head": "the head",
    }
    assert "left (a router): model.layers.1.feed_forward.router" in capsys.readouterr().err
    again = octile.convert(model, verbose=False).fp8_report
    assert again.converted == ["model.layers.1.self_attn.o_proj"]
    assert not capsys.readouterr().err


@use_experts_implementation
class Experts(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.gate_up_proj = torch.nn.Parameter(torch.randn(2, 256, 128) / 11)
        self.down_proj = torch.nn.Parameter(torch.randn(2, 128, 128) / 11)
        self.act_fn = torch.nn.SiLU()

    def forward(self, x, choices, weights):
        gate, up = torch.einsum("th,tcih->tci", x, self.gate_up_proj[choices]).chunk(2, dim=-1)
        y = torch.einsum("tci,tchi->tch", self.act_fn(gate) * up, self.down_proj[choices])
        return (self._apply_post_expert_norm(y, choices) * weights[..., None]).sum(1)

    def _apply_post_expert_norm(self, y, experts):
        return self.norm(y) * (experts[..., None] + 1) if hasattr(self, "norm") else y


def experts(cls=Experts, **attributes):
    module = cls(transformers.PreTrainedConfig(experts_implementation="eager"))
    for name, value in attributes.items():
        setattr(module, name, value)
    return torch.nn.ModuleDict({"experts": module})


def test_a_norm_after_each_expert_is_honoured():
    plain = experts(has_post_expert_norm=True, norm=torch.nn.RMSNorm(128))
    model = octile.convert(copy.deepcopy(plain))
    inputs = torch.randn(6, 128), torch.randint(2, (6, 2)), torch.rand(6, 2)
    assert 1e-3 < distance(model["experts"](*inputs), plain["experts"](*inputs)) < 0.1
    assert model.state_dict().keys() == plain.state_dict().keys()


class Doubled(Experts):
    def forward(self, *inputs):
        return 2 * super().forward(*inputs)


def patched():
    layer = torch.nn.Linear(8, 8)
    layer.forward = torch.relu
    return torch.nn.Sequential(layer)


UNKNOWN = {
    "what its norm does": lambda: experts(norm=torch.nn.RMSNorm(128)),
    "what its gain does": lambda: experts(gain=torch.nn.Parameter(torch.ones(2))),
    "what has_residual means": lambda: experts(has_residual=True),
    "what Doubled computes": lambda: experts(Doubled),
    "its forward has been replaced": patched,
    "its weight is torch.float64": lambda: torch.nn.Sequential(torch.nn.Linear(8, 8).double()),
    "what LazyLinear computes": lambda: torch.nn.Sequential(torch.nn.LazyLinear(8)),
}


@pytest.mark.parametrize("reason", UNKNOWN)
def test_a_layer_that_is_not_fully_understood_stays_as_it_is(reason):
    model = UNKNOWN[reason]()
    before = [(module, type(module)) for module in model.modules()]
    octile.convert(model)
    assert [(module, type(module)) for module in model.modules()] == before
    (given,) = model.fp8_report.left.values()
    assert given.endswith(reason)


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt2"])
def test_a_model_on_the_meta_device_is_converted_and_then_initialised(family):
    config, models = tiny.build(family).config, []
    for is_converted in (False, True):
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(config)
        model = octile.convert(model, DelayedScaling()) if is_converted else model
        # This fills new memory with NaN.
        torch.use_deterministic_algorithms(True)
        try:
            model.to_empty(device="cpu")
        finally:
            torch.use_deterministic_algorithms(False)
        torch.manual_seed(0)
        model.init_weights()
        models.append(model.eval())
    plain, state = models[0], models[1].state_dict()
    assert all(torch.equal(state[name], tensor) for name, tensor in plain.state_dict().items())
    assert all(tensor.isfinite().all() for tensor in state.values())
    assert distance(logits(models[1]), logits(plain)) < 0.1


@pytest.mark.parametrize("way", ["hooked", "unhooked", "offloaded"])
@pytest.mark.parametrize("recipe", [None, DelayedScaling()], ids=["blocks", "delayed"])
def test_a_layer_that_accelerate_has_hooked_runs_in_fp8(way, recipe, device, tmp_path):
    plain = tiny.build("qwen3_moe").to(device)
    model = copy.deepcopy(plain)
    if way == "offloaded":
        accelerate.cpu_offload(model, device)
    else:
        hooks.attach_align_device_hook(model, device)
    if way == "unhooked":
        hooks.remove_hook_from_module(model, recurse=True)
    assert torch.equal(logits(octile.convert(model, recipe)), logits(octile.convert(plain, recipe)))
    for name, each in (("plain", plain), ("hooked", model)):
        octile.export_fp8(each, tmp_path / name)
    files = [(tmp_path / name / "model.safetensors").read_bytes() for name in ("plain", "hooked")]
    assert files[0] == files[1]


def test_a_save_with_delayed_scales_is_quantised_as_it_loads(tmp_path):
    model = tiny.build("mixtral")
    model.save_pretrained(tmp_path / "plain")
    octile.convert(model, DelayedScaling()).save_pretrained(tmp_path / "delayed")
    assert any(key.endswith("amax_history") for key in tiny.read_tensors(tmp_path / "delayed"))
    loaded = (octile.load_fp8(tmp_path / name, device="cpu") for name in ("plain", "delayed"))
    assert torch.equal(*map(logits, loaded))


def test_heads_are_known_through_wrappers():
    layers = {"body": torch.nn.Linear(8, 8), "head": torch.nn.Linear(8, 8)}
    model = torch.compile(torch.nn.ModuleDict(layers | {"spared": torch.nn.Linear(8, 8)}))
    assert octile.convert(model, skip="spared").fp8_report.converted == ["_orig_mod.body"]


def test_a_fast_path_that_reads_weights_does_not_keep_layers_out():
    layer = octile.convert(torch.nn.TransformerEncoderLayer(32, 2, 32))
    assert layer.fp8_report.converted == ["linear1", "linear2"]


def test_nothing_compiles_after_precompile(monkeypatch):
    model = octile.convert(tiny.build("gpt_oss").model.layers[0].mlp)
    octile.nn.precompile(model, 8, expert_tokens=16, progress=False)
    monkeypatch.setattr(_compiler, "build", lambda *_: pytest.fail("a kernel was compiled"))
    x = torch.randn(1, 8, 128, dtype=BF16, requires_grad=True)
    model(x)[0].backward(torch.ones_like(x))
    assert x.grad.any()

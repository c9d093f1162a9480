"""The vLLM plug-in, on vLLM's own layers. `test_vllm.py` runs these in a process of their own."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import pickle
import shutil

import vllm_host as host  # It sets the environment that vLLM must find.

# isort: split
import pytest
import tomllib
import torch
import torch.nn.functional as F
from vllm import distributed, envs, plugins
from vllm.compilation.caching import aot_compile_hash_factors
from vllm.compilation.decorators import support_torch_compile
from vllm.config import LoRAConfig
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers import quantization
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.fused_moe import FusedMoEFactory
from vllm.model_executor.layers.fused_moe.config import FusedMoEParallelConfig
from vllm.model_executor.layers.fusion.quant_activation import get_input_quant_key
from vllm.model_executor.layers.linear import MergedColumnParallelLinear
from vllm.model_executor.layers.quantization.fp8 import Fp8Config
from vllm.model_executor.layers.quantization.utils.quant_utils import get_and_maybe_dequant_weights
from vllm.preload.utils import build_weight_cache_key

import octile
import tiny
from octile._core import _program
from octile.integrations.vllm import _startup
from octile.integrations.vllm._experts import OctileExperts
from octile.integrations.vllm._fusion import FuseProjections
from octile.integrations.vllm._ops import PROJECT
from plain_experts import MOST_ERROR
from reference import BF16, BLOCKS, ROOT, bits, random_fp8, wide

HIDDEN, EXPERTS = 128, 4
SIZES = {"head_dim": 128, "intermediate_size": 256, "moe_intermediate_size": 256}
SETTINGS = tiny.NATIVE | {
    "activation_scheme": "dynamic",
    "modules_to_not_convert": ["model.layers.1.mlp.gate"],
}
DENSE, SPARSE, ATTENTION = "model.layers.0", "model.layers.1", "model.layers.0.self_attn"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A checkpoint of a dense layer and a layer of experts, in which no two scales are alike."""
    folder = tmp_path_factory.mktemp("vllm") / "model"
    layers = {"num_hidden_layers": 2, "mlp_only_layers": [0], "num_experts": EXPERTS}
    model = tiny.build("qwen3_moe", attention_bias=True, **layers, **SIZES)
    with torch.no_grad():
        for name, gain in model.named_parameters():
            if "layernorm" in name:
                gain.uniform_(0.5, 1.5)
        for layer in model.model.layers:
            layer.self_attn.o_proj.bias = None  # vLLM's has none.
    tiny.publish(model, folder, SETTINGS)
    return folder


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Has vLLM load its plug-ins, with the entry points of pyproject.toml installed."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = []
    for group, points in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (info := tmp_path / "octile-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: octile\nVersion: 0\n")
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(quantization, "_CUSTOMIZED_METHOD_TO_QUANT_CONFIG", {})
    monkeypatch.setattr(envs, "environment_variables", dict(envs.environment_variables))

    def start(switch="1"):
        monkeypatch.setenv("OCTILE_VLLM", switch)
        monkeypatch.setattr(plugins, "plugins_loaded", False)
        plugins.load_general_plugins()

    return start


@pytest.fixture
def on_ranks(start, folder, monkeypatch):
    """With the plug-in on. A call fails if its kernel was not among those prepared ahead."""
    start()
    prepared, variant = set(), _program.Program.variant

    def prepared_variant(program, index):
        assert (program, index) in prepared, f"a request would wait for {program.request.kernel}"
        return variant(program, index)

    # Building the variants that no check runs would take minutes.
    monkeypatch.setattr(_program.Program, "prepare", lambda *key: prepared.add(key[:2]))
    monkeypatch.setattr(_program.Program, "variant", prepared_variant)
    return functools.partial(host.on_ranks, folder=folder)


@contextlib.contextmanager
def logged():
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    _startup.logger.addHandler(handler)
    _startup.logger.setLevel(logging.INFO)
    yield lines


class Plain:
    """The checkpoint's layers in FP64 and unsharded, with each matmul's input rounded to FP8."""

    def __init__(self, folder, power_of_two=False):
        self.tensors, self.power_of_two = tiny.read_tensors(folder), power_of_two

    def weight(self, name):
        parts = self.tensors[f"{name}.weight"], self.tensors[f"{name}.weight_scale_inv"]
        return octile.Fp8Tensor(*parts, BLOCKS)

    def linear(self, x, name):
        a = tiny.rounded(x.double(), power_of_two=self.power_of_two)
        return a @ wide(self.weight(name)).T + self.tensors.get(f"{name}.bias", 0)

    def qkv(self, x):
        """This rank's heads."""
        return torch.cat([share(self.linear(x, f"{ATTENTION}.{n}_proj"), 1) for n in "qkv"], 1)

    def mlp(self, x, name=f"{DENSE}.mlp", inner_dtype=torch.float64):
        gate, up = (self.linear(x, f"{name}.{n}_proj").to(inner_dtype) for n in ("gate", "up"))
        return self.linear(F.silu(gate) * up, f"{name}.down_proj")

    def experts(self, x):
        logits = F.linear(x, self.tensors[f"{SPARSE}.mlp.gate.weight"]).double()
        shares, ids = logits.softmax(1).topk(2)
        results = torch.stack([self.mlp(x, f"{SPARSE}.mlp.experts.{e}") for e in range(EXPERTS)], 1)
        return (results.take_along_dim(ids[..., None], 1) * shares[..., None]).sum(1)

    def norm(self, x, name):
        gain = self.tensors[f"{DENSE}.{name}.weight"].double()
        return F.rms_norm(x.double(), gain.shape, gain, 1e-6)


def share(tensor, axis):
    group = distributed.get_tp_group()
    return tensor.chunk(group.world_size, axis)[group.rank_in_group]


def tokens(count, width=HIDDEN):
    return torch.randn(count, width, generator=torch.Generator().manual_seed(count)).to(BF16)


def assert_agrees(actual, expected):
    assert actual.dtype == BF16
    assert tiny.distance(actual, expected) < MOST_ERROR


def variant_of(folder, copy, **settings):
    tiny.edit_config(shutil.copytree(folder, copy), quantization_config=SETTINGS | settings)
    return copy


def test_only_the_switch_turns_it_on(start, folder):
    keys, weight_keys = [], []
    for switch in ("", "0", "1"):
        start(switch)
        config = host.configure(folder)
        assert (type(config.quant_config) is Fp8Config) == (switch != "1")
        keys.append(aot_compile_hash_factors(config))
        weight_keys.append(build_weight_cache_key(config, config.model_config))
    assert keys[0] == keys[1] != keys[2]
    assert weight_keys[0] == weight_keys[1] != weight_keys[2]
    # That is how a worker gets it.
    assert type(pickle.loads(pickle.dumps(config.quant_config))) is type(config.quant_config)


def test_a_wrong_switch_or_an_unknown_vllm_is_refused(start, monkeypatch):
    with pytest.raises(ValueError, match="OCTILE_VLLM is 'false'; expected 1 or 0"):
        start("false")
    monkeypatch.setattr("vllm.__version__", "0.360.1")
    with pytest.raises(RuntimeError, match=r"vLLM is 0.360.1; Octile .* expects vLLM 0.36\. Inst"):
        start()
    start("0")


@pytest.mark.parametrize(("ranks", "expert_parallel"), [(1, False), (2, False), (2, True)])
def test_layers_agree_with_a_plain_model(on_ranks, folder, ranks, expert_parallel):
    def check(config):
        plain = Plain(folder)
        with logged() as lines:
            dense, sparse = host.load(config)
        if distributed.get_tp_group().is_first_rank:
            assert lines == [
                "Octile runs 6 Linears and 1 expert layer. vLLM's kernels run 1 Linear such as "
                "model.layers.1.mlp.gate (not in FP8)."
            ]
        assert len(sparse.mlp.experts.routed_experts.w2_weight) == EXPERTS >> expert_parallel
        for x in (tokens(1), tokens(20)):
            with set_forward_context(None, config):
                assert_agrees(sparse.mlp(x), plain.experts(x))
        if expert_parallel:
            return

        stored, loaded = plain.weight(f"{ATTENTION}.o_proj"), dense.self_attn.o_proj
        assert torch.equal(bits(loaded.weight), bits(share(stored.data, 1)))
        assert torch.equal(loaded.weight_scale_inv, share(stored.scale, 1))
        assert get_input_quant_key(loaded) is None
        # Latent attention reads a weight in this way.
        values = get_and_maybe_dequant_weights(dense.self_attn.qkv_proj, torch.float32)
        parts = [share(wide(plain.weight(f"{ATTENTION}.{n}_proj")), 0) for n in "qkv"]
        torch.testing.assert_close(values, torch.cat(parts).float())

        assert_agrees(dense.self_attn.qkv_proj(x)[0], plain.qkv(x))
        # Uncompiled, the activation is vLLM's own, which works in BF16.
        assert_agrees(dense.mlp(x), plain.mlp(x, inner_dtype=BF16))
        heads = tokens(20, 256)
        assert_agrees(loaded(share(heads, 1))[0], plain.linear(heads, f"{ATTENTION}.o_proj"))
        assert dense.mlp(x[:0]).shape == (0, HIDDEN)

    on_ranks(check, ranks=ranks, expert_parallel=expert_parallel)


def test_a_ue8m0_checkpoint_gets_powers_of_two(on_ranks, folder, tmp_path):
    def check(config):
        (dense, sparse), plain, x = host.load(config), Plain(folder, power_of_two=True), tokens(1)
        assert_agrees(dense.self_attn.qkv_proj(x)[0], plain.qkv(x))
        with set_forward_context(None, config):
            assert_agrees(sparse.mlp(x), plain.experts(x))

    on_ranks(check, folder=variant_of(folder, tmp_path / "powers", scale_fmt="ue8m0"))


@support_torch_compile(dynamic_arg_dims={"x": 0, "residual": 0})
class Stretch(torch.nn.Module):
    """A decoder layer's parts, but for attention itself."""

    def __init__(self, *, vllm_config, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, residual):
        layer = self.layer
        first, _ = layer.self_attn.qkv_proj(layer.input_layernorm(x))
        normalized, total = layer.post_attention_layernorm(x, residual)
        return first, layer.mlp(normalized), total


def test_vllms_compiler_fuses_norms_and_mlps(on_ranks, folder):
    def check(config):
        plain = Plain(folder)
        stretch = Stretch(vllm_config=config, layer=host.load(config)[0])
        # The first call is vLLM's warm-up, which traces the graph for every number of tokens.
        for count in (20, 1):
            x, residual = tokens(count), tokens(count + 1)[1:].clone()
            with set_forward_context(None, config), torch.profiler.profile() as profile:
                first, mlp, total = stretch(x.clone(), residual.clone())
            assert torch.equal(total, x + residual)
            assert_agrees(first, plain.qkv(plain.norm(x, "input_layernorm")))
            normalized = plain.norm(total, "post_attention_layernorm")
            assert_agrees(mlp, plain.mlp(normalized))
        calls = [event.name for event in profile.events() if "octile" in event.name]
        assert calls == ["vllm::octile_norm_project"] * 2

    on_ranks(check, ranks=2, compiles=True)


def test_the_pass_leaves_what_something_else_reads(folder):
    fuse, norms = FuseProjections(host.configure(folder), None), torch.ops.vllm_ir
    first, second = (random_fp8(shape, BLOCKS, "cpu") for shape in ((512, 128), (128, 256)))
    inputs = tokens(3), tokens(1)[0], [*first], [*second]

    def ops_left(before=lambda x, gain: (x,), between=SiluAndMul.forward_native, biased=False):
        def model(x, gain, gate_up, down):
            x, *others = before(x, gain)
            hidden = between(PROJECT(x, gate_up, None, False))
            return PROJECT(hidden, down, gain if biased else None, False), others

        graph = host.traced(model, *inputs)
        fuse(graph)
        graph.lint()
        targets = (str(node.target).split(".") for node in graph.nodes)
        return [parts[1] for parts in targets if parts[0].startswith("vllm")]

    def norm(x, gain):
        return (norms.rms_norm(x, gain, 1e-6),)

    def with_sum_read_first(x, gain):
        normalized, total = norms.fused_add_rms_norm(x, x, gain, 1e-6)
        return normalized, total * 2

    def with_one_residual_for_all(x, gain):
        return norms.fused_add_rms_norm(x, gain[None], gain, 1e-6)[:1]

    one, two = ["octile_project"], ["octile_project"] * 2
    assert ops_left(norm, biased=True) == ["octile_norm_project"]
    assert ops_left(lambda *arguments: norm(*arguments) * 2) == ["rms_norm", *one]
    assert ops_left(lambda x, gain: (norms.rms_norm(x, gain, 1e-6, 64),)) == ["rms_norm", *one]
    assert ops_left(with_sum_read_first) == ["fused_add_rms_norm", *one]
    assert ops_left(with_one_residual_for_all) == ["fused_add_rms_norm", *one]
    assert ops_left(between=lambda both: SiluAndMul.forward_native(both + 1)) == two
    assert ops_left(between=lambda both: F.silu(both[..., 256:]) * both[..., :256]) == two


def test_what_is_not_covered_stays_on_vllms_kernels(on_ranks):
    def check(config):
        torch.set_default_dtype(BF16)
        fp8, parallel = config.quant_config, FusedMoEParallelConfig.make_no_parallel()
        names = (f"layer{n}" for n in itertools.count())

        def linear(widths, depth=128, quant_config=fp8):
            layer = MergedColumnParallelLinear(depth, widths, quant_config=quant_config, prefix="l")
            return isinstance(layer.quant_method.fp8_linear, host.StockKernel)

        def experts(inner=128, **options):
            runner = FusedMoEFactory(
                EXPERTS, 2, HIDDEN, inner, quant_config=fp8, prefix=next(names), **options
            )
            return runner.routed_experts.quant_method.experts_cls is None

        def experts_in(**changes):
            layout = dataclasses.replace(parallel, use_ep=True, dp_size=2, ep_size=2, **changes)
            return not OctileExperts._supports_parallel_config(layout)

        assert not any([linear([128, 64]), experts(), experts_in()])
        assert linear([64, 128])
        assert linear([128], depth=136)
        assert linear([128], quant_config=type(fp8)(weight_block_size=[64, 64]))
        assert experts(inner=192)
        assert experts(activation="swiglustep")
        assert experts(has_bias=True)
        assert experts(swiglu_alpha=1.702)
        assert experts(swiglu_limit=float("inf"))
        assert experts_in(all2all_backend="deepep_high_throughput")
        config.lora_config = LoRAConfig()
        assert experts()
        config.kernel_config.linear_backend = "triton"
        assert linear([128])

        with logged() as lines:
            _startup.finish(torch.device("cpu"))
        (line,) = lines
        assert line.startswith("Octile runs 1 Linear and 1 expert layer. vLLM's kernels run 1 Lin")
        reasons = ("inside a block", "multiple of 16", "128x128", "SWIGLUSTEP", "bias", "LoRA")
        assert all(reason in line for reason in (*reasons, "constants", "backend is triton"))

    on_ranks(check)

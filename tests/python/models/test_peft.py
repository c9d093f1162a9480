"""The peft package on loaded and on converted models."""

import copy

import pytest
import torch

import octile
import tiny
from reference import BF16, F32
from tiny import TOKENS, distance, fp8_share, logits

peft = pytest.importorskip("peft")

ATTENTION = ["q_proj", "v_proj", "o_proj"]
EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
ADAPTERS = {
    "lora": ("llama", {"target_modules": "all-linear"}),
    "lora-around-experts": ("qwen3_moe", {"target_modules": ATTENTION}),
    "lora-in-experts": ("qwen3_moe", {"target_modules": [], "target_parameters": EXPERTS}),
    "dora": ("llama", {"target_modules": ATTENTION, "use_dora": True}),
    "conv1d": ("gpt2", {"target_modules": ["c_attn"], "fan_in_fan_out": True}),
}


def adapt(model, config):
    torch.manual_seed(1)
    return peft.get_peft_model(model, copy.deepcopy(config))


def loss_of(model):
    tokens = TOKENS.to(model.device)
    return model(input_ids=tokens, labels=tokens).loss


def trained(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def gradient(model):
    return torch.cat([x.flatten() for x in torch.autograd.grad(loss_of(model), trained(model))])


def train(model, steps=8):
    optimizer, losses = torch.optim.AdamW(trained(model), lr=5e-3), []
    for _ in range(steps):
        losses.append(loss_of(model))
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return [loss.item() for loss in losses]


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_lora_trains_on_a_loaded_model_and_merges(adapter, device, tmp_path):
    family, options = ADAPTERS[adapter]
    config = peft.LoraConfig(r=8, lora_alpha=16, task_type="CAUSAL_LM", **options)
    reference = adapt(tiny.publish(tiny.build(family), tmp_path / "fp8"), config).eval()
    model = adapt(octile.load_fp8(tmp_path / "fp8", device=device), config).eval()
    assert distance(gradient(model), gradient(reference)) < tiny.GRADIENT_ERROR

    before = logits(model)
    ours, theirs = (losses[0] - losses[-1] for losses in (train(model), train(reference)))
    assert ours > 0.8 * theirs > 0
    with model.disable_adapter():
        assert distance(logits(model), before) < 0.1
    reference.load_state_dict(
        {name: x for name, x in model.state_dict().items() if "lora_" in name}, strict=False
    )
    merged, reference = model.merge_and_unload(), reference.merge_and_unload()
    assert fp8_share(merged) == 1
    assert distance(before, logits(reference)) > 0.35
    tiny.assert_within_fp8_error(merged, reference)
    merged.save_pretrained(tmp_path / "merged")
    assert torch.equal(logits(octile.load_fp8(tmp_path / "merged", device=device)), logits(merged))


def test_a_safe_merge_and_an_unmerge(tmp_path):
    reference = tiny.publish(tiny.build("llama"), tmp_path / "fp8")
    config = peft.LoraConfig(target_modules=ATTENTION, init_lora_weights=False)
    model = adapt(octile.load_fp8(tmp_path / "fp8", device="cpu"), config)
    layer = model.base_model.model.model.layers[0].self_attn.q_proj
    before, change = (
        reference.model.layers[0].self_attn.q_proj.weight,
        layer.get_delta_weight("default"),
    )
    model.merge_adapter(safe_merge=True)
    assert distance(layer.weight.float(), before + change) < 0.04
    model.unmerge_adapter()
    assert torch.equal(layer.weight.clone(), before.bfloat16())


def snapshot(model):
    return {name: x.clone() for name, x in model.state_dict().items()}


@pytest.mark.parametrize("safe_merge", [False, True])
@pytest.mark.parametrize("adapter", [*ADAPTERS, "ia3"])
def test_unmerging_gives_back_the_base_exactly(adapter, safe_merge, device, tmp_path):
    if adapter == "ia3":
        family, config = "llama", peft.IA3Config(init_ia3_weights=False)
    else:
        family, options = ADAPTERS[adapter]
        config = peft.LoraConfig(init_lora_weights=False, **options)
    tiny.publish(tiny.build(family), tmp_path / "fp8")
    model = copy.deepcopy(adapt(octile.load_fp8(tmp_path / "fp8", device=device), config))
    before = snapshot(model)
    for _ in range(3):
        model.merge_adapter(safe_merge=safe_merge)
        assert any(
            not torch.equal(x.float(), before[k].float()) for k, x in snapshot(model).items()
        )
        model.unmerge_adapter()
        torch.testing.assert_close(snapshot(model), before, rtol=0, atol=0)
    assert not any(getattr(module, "_fp8_base", None) for module in model.modules())


@pytest.mark.parametrize("use_dora", [False, True])
def test_unmerging_two_adapters_and_a_write_between(use_dora, tmp_path):
    tiny.publish(tiny.build("llama"), tmp_path / "fp8")
    config = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False, use_dora=use_dora)
    model = adapt(octile.load_fp8(tmp_path / "fp8", device="cpu"), config)
    model.add_adapter("other", config)
    before = snapshot(model)
    for name in ("default", "other"):
        model.merge_adapter([name])
    model.unmerge_adapter()
    torch.testing.assert_close(snapshot(model), before, rtol=0, atol=0)
    model.merge_adapter()
    model.base_model.model.model.layers[0].self_attn.q_proj.weight.mul_(2)
    with pytest.raises(RuntimeError, match="written while an adapter was merged"):
        model.unmerge_adapter()


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_prompt_tuning_gets_its_gradient(family, device, tmp_path):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4)
    reference = adapt(tiny.publish(tiny.build(family), tmp_path / "fp8"), config)
    model = adapt(octile.load_fp8(tmp_path / "fp8", device=device), config)
    for each in (model, reference):
        trained(each)[0].data *= 0.02  # As small as the embeddings, so that the layers matter.
    assert distance(gradient(model), gradient(reference)) < tiny.GRADIENT_ERROR


def test_the_usual_recipe_with_checkpointing_and_a_saved_adapter(tmp_path):
    tiny.publish(tiny.build("qwen3_moe"), tmp_path / "fp8")
    base = peft.prepare_model_for_kbit_training(octile.load_fp8(tmp_path / "fp8", device="cpu"))
    base.gradient_checkpointing_enable({"use_reentrant": False})
    model = adapt(base, peft.LoraConfig(target_modules=ATTENTION)).train()
    losses = train(model, 4)
    assert losses[-1] < losses[0]
    model.save_pretrained(tmp_path / "adapter")
    base = octile.load_fp8(tmp_path / "fp8", device="cpu", dtype=F32)
    again = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    assert torch.equal(logits(again), logits(model.eval()))
    # transformers finds the base model from the adapter's own settings.
    direct = octile.load_fp8(tmp_path / "adapter", device="cpu", dtype=F32)
    assert torch.equal(logits(direct), logits(model))


@pytest.mark.parametrize("adapter", ["lora", "lora-in-experts"])
@pytest.mark.parametrize("order", ["before", "after"])
def test_convert_before_or_after_peft(order, adapter, tmp_path):
    family, options = ADAPTERS[adapter]
    config = peft.LoraConfig(r=8, modules_to_save=["lm_head"], init_lora_weights=False, **options)
    plain = tiny.build(family, F32)
    model = copy.deepcopy(plain).to(BF16)
    model = (
        adapt(octile.convert(model), config)
        if order == "before"
        else octile.convert(adapt(model, config))
    )
    in_fp8 = [name for name, x in model.named_modules() if isinstance(x, octile.nn.Linear)]
    assert len(in_fp8) == {"llama": 7, "qwen3_moe": 4}[family]
    assert not [name for name in in_fp8 if "lora_" in name or "lm_head" in name]
    reference = adapt(plain, config)
    assert distance(gradient(model), gradient(reference)) < tiny.GRADIENT_ERROR

    with pytest.raises(ValueError, match="has an adapter; expected the result of merge_and_unload"):
        octile.export_fp8(model, tmp_path / "fp8")
    octile.export_fp8(model.merge_and_unload(), tmp_path / "fp8")
    reference = reference.merge_and_unload()
    reference.set_experts_implementation("eager")
    tiny.assert_within_fp8_error(octile.load_fp8(tmp_path / "fp8", device="cpu"), reference)

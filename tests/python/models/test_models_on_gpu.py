"""What only a GPU can show of loaded models: their memory, and CUDA graphs."""

import gc
import sys

import pytest
import torch
import transformers

import octile
import tiny
from reference import BF16

QWEN3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}


def peak_of_lora_training(load, device, tokens, recompute):
    """The most bytes allocated over two steps, and the second step's loss."""
    peft = pytest.importorskip("peft")
    is_measured = device.type == "cuda"
    gc.collect()
    before = torch.cuda.memory_allocated() if is_measured else 0
    base = load()
    if recompute:
        base.gradient_checkpointing_enable({"use_reentrant": False})
    torch.manual_seed(0)
    config = peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(base, config).train()
    optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], lr=1e-4)
    if is_measured:
        torch.cuda.reset_peak_memory_stats()
    for _ in range(2):
        loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    if not is_measured:
        return sum(x.nbytes for x in model.parameters()), loss.item()
    return torch.cuda.max_memory_allocated() - before, loss.item()


def test_lora_on_qwen3_8b_layers_takes_less_memory_than_on_bf16_weights(gpu, tmp_path, capsys):
    """Four of its 36 layers, with random weights and a small vocabulary."""
    sizes = QWEN3_8B | {"num_hidden_layers": 4} if gpu.type == "cuda" else tiny.COMMON
    config = transformers.Qwen3Config(**tiny.settings_for(transformers.Qwen3Config, sizes))
    with gpu:
        transformers.AutoModelForCausalLM.from_config(config, dtype=BF16).save_pretrained(tmp_path)
    tokens = torch.randint(tiny.VOCABULARY, (1, 2048 if gpu.type == "cuda" else 8), device=gpu)
    loaders = (
        lambda: tiny.plain_load(tmp_path, BF16, device_map=gpu),
        lambda: octile.load_fp8(tmp_path, device=gpu),
    )
    for recompute in (False, True):
        (wide, exact), (ours, loss) = (
            peak_of_lora_training(load, gpu, tokens, recompute) for load in loaders
        )
        figures = f"{ours / 2**20:.0f} MiB in FP8, {wide / 2**20:.0f} MiB in BF16"
        # Only standard error reaches the terminal from one of xdist's workers.
        with capsys.disabled():
            print(f"\nLoRA's peak memory, recompute={recompute}: {figures}", file=sys.stderr)
        assert ours < wide
        assert loss == pytest.approx(exact, rel=0.05)


def test_a_graph_of_loaded_experts_follows_new_routes(cuda, tmp_path):
    tiny.publish(tiny.build("qwen3_moe", num_experts=4), tmp_path / "fp8")
    experts = octile.load_fp8(tmp_path / "fp8", device=cuda).model.layers[0].mlp.experts
    x, weights = (torch.randn(9, n, dtype=BF16, device=cuda) for n in (128, 2))
    choices = torch.randint(4, (9, 2), device=cuda)
    experts(x, choices, weights)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = experts(x, choices, weights)
    choices.random_(-1, 4)
    graph.replay()
    assert torch.equal(y, experts(x, choices, weights))


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_generation_with_a_static_cache(family, gpu, tmp_path):
    """On a GPU, transformers compiles the model for this."""
    torch.compiler.reset()
    tiny.publish(tiny.build(family), tmp_path / "fp8")
    model = octile.load_fp8(tmp_path / "fp8", device=gpu)
    options = {"min_new_tokens": 3, "max_new_tokens": 3, "cache_implementation": "static"}
    result = model.generate(
        tiny.TOKENS.to(gpu), output_logits=True, return_dict_in_generate=True, **options
    )
    expected = tiny.logits(model, result.sequences[:, :-1])[0, -3:]
    assert tiny.distance(torch.cat(result.logits), expected) < 0.15

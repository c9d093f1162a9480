"""Starts vLLM on a Qwen3 model with random FP8 weights, and measures it. `serving.py` drives this.

The environment must be set before this is imported, since vLLM reads it then.
"""

import collections
import itertools
import json
import random
import statistics
import time

import torch
import vllm
from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader
from vllm.model_executor.models.qwen3 import Qwen3ForCausalLM
from vllm.model_executor.models.qwen3_moe import Qwen3MoeForCausalLM
from vllm.v1.sample.ops import topk_topp_triton

from serving import BATCHES, MODELS, PREFILL_TOKENS, PREFILLS

E4M3 = torch.float8_e4m3fn
KV_TOKENS = 28000
# How many prompts of each length are scored. Run one at a time, they reach the timed kernels.
SCORED = {PREFILL_TOKENS: 1, 128: 2, 16: 8, 1: 64}
ATTENTION_OUT = ("o_proj.weight_scale_inv",)
MLP_OUT = ("down_proj.weight_scale_inv", "w2_weight_scale_inv")

request_ids = map(str, itertools.count())


@torch.no_grad()
def draw_weights(loader, model, model_config):
    """vLLM's dummy weights would send every token to the same experts.

    Here the embedding dominates the residual stream, so each token chooses its own.
    """
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.dtype == E4M3:
            values = torch.empty(weight.shape, dtype=torch.bfloat16, device=weight.device)
            weight.copy_(values.normal_(std=110).clamp_(-448, 448))
        elif name.endswith("scale_inv"):
            weight.fill_(2.0**-14)  # vLLM's DeepGEMM path would round any but a power of two.
        elif "norm" in name:
            weight.fill_(1)
        elif weight.dim() == 2:
            weight.normal_(std=4 if "embed" in name else 0.02)


def start(name, layers, overrides, folder):
    config = MODELS[name].config(layers)
    DummyModelLoader.load_weights = draw_weights
    # Only vLLM's warm-up would call this, and compile it for most of a minute.
    topk_topp_triton.apply_top_k_top_p_triton = lambda logits, *arguments, **options: logits
    # vLLM would otherwise inspect the class in a process of its own.
    for architecture in (Qwen3ForCausalLM, Qwen3MoeForCausalLM):
        vllm.ModelRegistry.register_model(architecture.__name__, architecture)

    kv_heads = config["num_hidden_layers"] * config["num_key_value_heads"]
    options = {
        "load_format": "dummy",
        "skip_tokenizer_init": True,
        "max_model_len": PREFILL_TOKENS + 256,
        "max_num_seqs": max(BATCHES),
        "max_num_batched_tokens": PREFILL_TOKENS,
        "enable_prefix_caching": False,
        # With the cache's size given, the share only has to be free at the start.
        "gpu_memory_utilization": 0.05,
        "kv_cache_memory_bytes": KV_TOKENS * kv_heads * 2 * config["head_dim"] * 2,
        "kernel_config": {"enable_jit_warmup": False},
        "compilation_config": {
            "decode_cudagraph_capture_request_sizes": BATCHES,
            "prefill_cudagraph_capture_token_sizes": BATCHES[-1:],
        },
    }
    for key, value in overrides.items():
        options[key] = options.get(key, {}) | value if isinstance(value, dict) else value
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    return vllm.LLM(str(folder), **options)


def describe(llm):
    def kernels(model):
        methods = [getattr(module, "quant_method", None) for module in model.modules()]
        names = {type(m.fp8_linear).__name__ for m in methods if hasattr(m, "fp8_linear")}
        return sorted(
            names | {m.experts_cls.__name__ for m in methods if hasattr(m, "experts_cls")}
        )

    compilation = llm.llm_engine.vllm_config.compilation_config
    return {
        "device": torch.cuda.get_device_name(),
        "versions": f"vLLM {vllm.__version__}, PyTorch {torch.__version__}",
        "compilation": f"{compilation.mode.name}, {compilation.cudagraph_mode.name}",
        "kernels": llm.apply_model(kernels)[0],
    }


def prompt(llm, length):
    vocabulary = llm.llm_engine.vllm_config.model_config.get_vocab_size()
    return {"prompt_token_ids": random.choices(range(vocabulary), k=length)}


def submit(llm, count, length, new_tokens):
    """They are sampled at temperature 1, so that the sequences stay distinct."""
    for _ in range(count):
        sampling = vllm.SamplingParams(max_tokens=new_tokens, ignore_eos=True, detokenize=False)
        llm.llm_engine.add_request(f"timed{next(request_ids)}", prompt(llm, length), sampling)


def drain(llm):
    while llm.llm_engine.has_unfinished_requests():
        llm.llm_engine.step()


def prefill(llm, count):
    submit(llm, count, PREFILL_TOKENS // count, 1)
    drain(llm)


def milliseconds(work, repeats):
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) * 1e3 / repeats


def times(llm):
    """The wall time of a decoding step, and of a whole prefill."""
    random.seed(0)
    rounds, step = {}, llm.llm_engine.step
    for batch in BATCHES:
        submit(llm, batch, 64, 136)
        milliseconds(step, 10)
        rounds[f"decode {batch}"] = [milliseconds(step, 40) for _ in range(3)]
        drain(llm)
    for name, count in PREFILLS.items():
        samples = [milliseconds(lambda count=count: prefill(llm, count), 1) for _ in range(7)]
        rounds[name] = samples[2:]
    return {"ms": {name: statistics.median(x) for name, x in rounds.items()}, "rounds": rounds}


def busiest_kernels(work, repeats):
    """Under dependent launch kernels overlap, so each gets the time after all earlier ones end."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        milliseconds(work, repeats)
    launches = [e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    microseconds, calls, horizon = collections.Counter(), collections.Counter(), 0
    for launch in sorted(launches, key=lambda launch: launch.time_range.start):
        span, name = launch.time_range, launch.name[:100]
        microseconds[name] += max(span.end - max(span.start, horizon), 0) / repeats
        calls[name] += 1 / repeats
        horizon = max(horizon, span.end)
    return [
        f"{us:9.1f} us {calls[name]:5.0f} x {name}" for name, us in microseconds.most_common(16)
    ]


def profiles(llm):
    found = {}
    for batch in BATCHES:
        submit(llm, batch, 64, 76)
        milliseconds(llm.llm_engine.step, 68)
        found[f"decode {batch}"] = busiest_kernels(llm.llm_engine.step, 3)
        drain(llm)
    for name, count in PREFILLS.items():
        found[name] = busiest_kernels(lambda count=count: prefill(llm, count), 1)
    return found


def score(llm, length):
    """The log-probability of each of a prompt's own tokens, and of the likeliest one after it."""
    request = prompt(llm, length)
    asked = {"prompt_logprobs": 0} if length > 1 else {}
    sampling = vllm.SamplingParams(
        temperature=0, max_tokens=1, logprobs=1, detokenize=False, **asked
    )
    (result,) = llm.generate(request, sampling, use_tqdm=False)
    tokens = request["prompt_token_ids"]
    own = [result.prompt_logprobs[place][tokens[place]].logprob for place in range(1, length)]
    return [*own, max(entry.logprob for entry in result.outputs[0].logprobs[0].values())]


def log_probabilities(llm):
    random.seed(1)
    return {
        str(length): [round(value, 4) for _ in range(count) for value in score(llm, length)]
        for length, count in SCORED.items()
    }


def scores(llm, name, with_controls):
    """Log-probabilities, and what they become if the model is changed. It spoils the weights."""

    def edit(endings, change):
        @torch.inference_mode()
        def apply(model):
            for key, weight in model.named_parameters():
                if key.endswith(endings):
                    weight.data.copy_(change(weight.data))

        llm.apply_model(apply)

    # Beside the embedding, the layers add so little that a wrong one would not show.
    edit(ATTENTION_OUT, lambda scale: scale * 4)
    edit(MLP_OUT, lambda scale: scale * MODELS[name].mlp_gain)
    found = {"plain": log_probabilities(llm)}
    if with_controls:
        edit(("embed_tokens.weight",), lambda weight: weight.to(E4M3))
        found["rounded"] = log_probabilities(llm)
        for control, endings in (("no attention", ATTENTION_OUT), ("no MLPs", MLP_OUT)):
            edit(endings, lambda scale: scale * 2.0**-20)
            found[control] = log_probabilities(llm)
            edit(endings, lambda scale: scale * 2.0**20)
    return found

"""Whole training steps of transformers' decoder layers, in BF16, with Octile and with torchao.

Each model and precision has a process. They all compile at once, and are then timed in turn.
"""

import collections
import contextlib
import copy
import functools
import gc
import importlib.metadata
import importlib.util
import os
import time
import traceback
from typing import NamedTuple

import torch

import octile
import shapes
import timing
from supervisor import Failure, Worker, describe

MICROBATCHES, SEQUENCE = 4, 4096
COMPILE_SECONDS = 400
# The input's gradient is this close to BF16's, or the time means nothing. FP8 changes some routes.
AGREEMENT = 0.25
MOST_KERNELS = 24


class Model(NamedTuple):
    family: str
    layers: int
    tokens: int
    sizes: dict


def sizes(hidden, heads, key_heads, **others):
    attention = {"num_attention_heads": heads, "num_key_value_heads": key_heads, "head_dim": 128}
    return {"hidden_size": hidden, **attention, **others}


def experts(count, top_k, inner):
    chosen = {"num_experts_per_tok": top_k, "norm_topk_prob": True}
    return {"num_experts": count, "moe_intermediate_size": inner, **chosen}


MODELS = {
    "Qwen3-8B": Model("qwen3", 3, 4096, sizes(4096, 32, 8, intermediate_size=12288)),
    "Qwen3-1.7B": Model("qwen3", 4, 4096, sizes(2048, 16, 8, intermediate_size=6144)),
    "Qwen3-30B-A3B": Model("qwen3_moe", 1, 8192, sizes(2048, 32, 4, **experts(128, 8, 768))),
}
STAND_INS = {
    "qwen3": Model("qwen3", 2, 16, sizes(128, 1, 1, intermediate_size=128)),
    "qwen3_moe": Model("qwen3_moe", 1, 16, sizes(128, 1, 1, **experts(2, 2, 128))),
}
RECIPE_OPTIONS = {"octile": {}, "octile square": {"wgrad_input_block": (128, 128)}}


class Mode(NamedTuple):
    is_compiled: bool
    reuses: bool


def modes_of(name, precision, options):
    """By the contender's name, those of a precision that the options select."""
    modes = {}
    for is_compiled in (False, True):
        for reuses in (False, True) if precision in RECIPE_OPTIONS else (False,):
            contender = precision + (" compiled" if is_compiled else " eager") + " reuse" * reuses
            if shapes.matches(options.match, f"{name}, {contender}"):
                modes[contender] = Mode(is_compiled, reuses)
    return modes


class Trainer:
    """Some layers with their optimiser and a microbatch."""

    def __init__(self, model, layers, device):
        import transformers

        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(
            model.family, num_hidden_layers=layers, vocab_size=8, **model.sizes
        )
        length = min(model.tokens, SEQUENCE)
        with device:
            self.model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16)
            shape = (2, model.tokens // length, length, config.hidden_size)
            self.x, self.d = torch.randn(shape, dtype=torch.bfloat16)
            self.angles = self.model.rotary_emb(self.x, torch.arange(length)[None])
        self.device, self.compiled = device, []
        self.optimizer = torch.optim.AdamW(self.model.layers.parameters(), lr=1e-6, fused=True)

    def convert(self, precision):
        on_gpu = self.device.type == "cuda"
        if precision in RECIPE_OPTIONS:
            recipe = octile.recipe.BlockScaling(**RECIPE_OPTIONS[precision])
            octile.convert(self.model, recipe, verbose=False)
        elif precision == "torchao":
            from torchao import float8

            config = float8.Float8LinearConfig(emulate=not on_gpu)
            float8.convert_to_float8_training(self.model.layers, config=config)
        # A shallow copy has the same children, so one optimiser serves both.
        self.compiled = [copy.copy(layer) for layer in self.model.layers]
        for layer in self.compiled:
            layer.compile(backend="inductor" if on_gpu else "aot_eager", dynamic=False)

    def microbatches(self, mode, count):
        """Gives the gradient of the last one's input."""
        with octile.nn.reuse_casts() if mode.reuses else contextlib.nullcontext():
            for _ in range(count):
                y = x = self.x.detach().requires_grad_()
                for layer in self.compiled if mode.is_compiled else self.model.layers:
                    y = layer(y, position_embeddings=self.angles)
                y.backward(self.d)
        return x.grad

    def step(self, mode):
        self.microbatches(mode, MICROBATCHES)
        self.optimizer.step()
        self.optimizer.zero_grad()


def busy_times(call):
    """The GPU's microseconds in each kernel. Where two overlap, the earlier one gets the time."""
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        call()
        torch.cuda.synchronize()
    kernels = [x for x in profile.events() if x.device_type == torch.autograd.DeviceType.CUDA]
    totals, busy_until = collections.Counter(), float("-inf")
    for event in sorted(kernels, key=lambda event: event.time_range.start):
        if not event.is_user_annotation:
            start, end = max(event.time_range.start, busy_until), event.time_range.end
            totals[event.name] += max(end - start, 0)
            busy_until = max(busy_until, end)
    return totals


# What a worker keeps between its calls.
_trainers = []


def rehearse(announce, model, precision, modes, device, threads):
    """Compiles and checks each mode. One layer is enough, and leaves memory for the others."""
    announce(None, COMPILE_SECONDS)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(threads)
    trainer = Trainer(model, 1, device)
    expected = trainer.microbatches(Mode(False, False), 1).float()
    trainer.convert(precision)
    if precision in RECIPE_OPTIONS:
        choices = model.tokens * model.sizes.get("num_experts_per_tok", 1)
        octile.nn.precompile(trainer.model, model.tokens, expert_tokens=choices, progress=False)
    trials = {}
    for name, mode in modes.items():
        announce(name, COMPILE_SECONDS)
        try:
            difference = trainer.microbatches(mode, 1 + mode.reuses) - expected
        except Exception as failure:
            traceback.print_exc()
            trials[name] = {"error": describe(failure)}
            continue
        error = float(difference.norm() / expected.norm())
        trials[name] = {"relative_error": error}
        if not error <= AGREEMENT:
            trials[name]["wrong"] = f"the input's gradient differs from BF16's by {error:.2g}"
    if device.type == "cuda":
        busy_times(trainer.x.sum)  # The profiler takes seconds to start.
    trainer = expected = difference = None
    release()
    return trials


def release():
    gc.collect()  # Layers and autograd's nodes have cycles.
    torch.cuda.empty_cache()


def time_steps(announce, model, precision, modes, device, samples, is_last):
    """For each mode, the seconds of some steps; the last time, also its kernels and its memory."""
    if not _trainers:
        _trainers.append(Trainer(model, model.layers, device))
        _trainers[0].convert(precision)
    results = {}
    for name, mode in modes.items():
        announce(name, COMPILE_SECONDS)
        step = functools.partial(_trainers[0].step, mode)
        timing.seconds(device, step)
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        results[name] = {"samples": [1e6 * timing.seconds(device, step) for _ in range(samples)]}
        if is_last and device.type == "cuda":
            results[name]["peak_bytes"] = torch.cuda.max_memory_allocated()
            kernels = busy_times(step)
            results[name] |= {
                "gpu_us": kernels.total(),
                "kernels": kernels.most_common(MOST_KERNELS),
            }
    del step
    if is_last:
        _trainers.clear()
    release()
    return results


class Entry:
    """One model in one precision, with its worker and what that has found so far."""

    def __init__(self, model, precision, modes, device):
        self.model, self.precision, self.modes, self.device = model, precision, modes, device
        self.worker, self.trials = Worker(), {name: {"samples": []} for name in modes}

    def submit(self, function, *arguments):
        if self.modes:
            self.worker.submit(
                function, self.model, self.precision, self.modes, self.device, *arguments
            )

    def collect(self):
        """A mode that has failed does not run again."""
        try:
            results = self.worker.result() if self.modes else {}
        except Failure as failure:
            reason = f"{failure.culprit or 'the set-up'}: {failure}"
            results = {name: {"error": reason} for name in self.modes}
        for name, found in results.items():
            samples = self.trials[name]["samples"] + found.get("samples", [])
            self.trials[name] |= found | {"samples": samples}
            if "error" in found:
                del self.modes[name]

    def finish(self):
        self.worker.stop()
        for trial in self.trials.values():
            if samples := trial.pop("samples"):
                trial |= timing.summarize(samples)
        return self.trials


def has_torchao(options):
    return not options.no_peers and importlib.util.find_spec("torchao") is not None


def versions(options):
    names = ["transformers", *["torchao"] * has_torchao(options)]
    return {name: importlib.metadata.version(name) for name in names}


def entries_of(name, model, options, device):
    precisions = ["bf16", *RECIPE_OPTIONS]
    # torchao's conversion would leave the experts in BF16.
    if has_torchao(options) and model.family == "qwen3":
        precisions.append("torchao")
    model = STAND_INS[model.family] if options.dry_run else model
    chosen = {precision: modes_of(name, precision, options) for precision in precisions}
    return [Entry(model, precision, modes, device) for precision, modes in chosen.items() if modes]


def run(options, device, deadline, cores):
    """Yields a row for each model."""
    models = {name: entries_of(name, model, options, device) for name, model in MODELS.items()}
    everyone = [entry for entries in models.values() for entry in entries]
    try:
        for entry in everyone:
            entry.submit(rehearse, max(cores // len(everyone), 1))
        for entry in everyone:
            entry.collect()
        for name, entries in filter(lambda item: item[1], models.items()):
            row = {"section": "steps", "group": "steps", "name": name}
            if time.monotonic() > deadline:
                yield row | {"error": "skipped, as the time ran out"}
                continue
            # In one order and then in its mirror image, so that a drift of the clocks cancels.
            for order, is_last in ((entries, False), (entries[::-1], True)):
                for entry in order:
                    entry.submit(time_steps, (options.samples + 1) // 2, is_last)
                    entry.collect()
            trials = {k: v for entry in entries for k, v in entry.finish().items()}
            for trial in () if options.launches else trials.values():
                trial.pop("kernels", None)
            yield row | {"trials": trials}
    finally:
        for entry in everyone:
            entry.worker.stop()

"""Times Qwen3 in vLLM with and without the plug-in, and compares the log-probabilities.

The weights are random. Each engine has a process of its own, and they take turns on the GPU.
"""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

VERSION = 1
ENGINES = ("stock", "octile")
BATCHES = (1, 16, 128)
PREFILL_TOKENS = 8192
PREFILLS = {f"prefill {count}x{PREFILL_TOKENS // count}": count for count in (1, 8)}
# The engines may differ by this multiple of what rounding the embeddings to FP8 does to stock vLLM.
AGREEMENT = 2


class Model(NamedTuple):
    settings: dict
    # Makes the MLPs' results, taken together, nearly half as large as the embedding.
    mlp_gain: int

    def config(self, layers=None):
        layers = layers or self.settings["num_hidden_layers"]
        fp8 = {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": [128, 128],
            "modules_to_not_convert": [f"model.layers.{n}.mlp.gate" for n in range(layers)],
        }
        return self.settings | {"num_hidden_layers": layers, "quantization_config": fp8}


QWEN3 = {
    "vocab_size": 151936,
    "num_attention_heads": 32,
    "head_dim": 128,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "max_position_embeddings": 40960,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
}
DENSE = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "num_hidden_layers": 36,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_key_value_heads": 8,
}
SPARSE = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_hidden_layers": 48,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
}
MODELS = {"qwen3-8b": Model(QWEN3 | DENSE, 4), "qwen3-30b-a3b": Model(QWEN3 | SPARSE, 64)}


class Compiling:
    """Turns the plug-in on, and watches what it compiles."""

    def __init__(self):
        from octile._core import _compiler
        from octile.integrations.vllm import _startup, register

        register()  # A checkout has no entry point.
        self.batches, self.seconds, self.kernels = [], 0.0, 0
        self._compile_now, build = _startup.compile_now, _compiler.build

        def timed(calls, device):
            self.batches.append((dict(calls), device))
            began = time.perf_counter()
            self._compile_now(calls, device)
            self.seconds += time.perf_counter() - began

        def counted(request, product, *arguments, **options):
            self.kernels += product == "kernel"
            return build(request, product, *arguments, **options)

        _startup.compile_now, _compiler.build = timed, counted

    def warm_seconds(self):
        """The same again from the disk cache. It unloads what the engine's CUDA graphs run."""
        from octile._core._launch import forget_kernels

        forget_kernels()
        began = time.perf_counter()
        for batch in self.batches:
            self._compile_now(*batch)
        return time.perf_counter() - began


def serve(parent, model, engine, options, scratch):
    """An engine's process. It sends each result as it comes, so that a later fault loses none."""
    began = time.perf_counter()
    from vllm_layers import DEFAULTS, OFFLINE

    del DEFAULTS["VLLM_USE_DEEP_GEMM_E8M0"]  # Stock vLLM is timed with its own choice of scales.
    os.environ.update(DEFAULTS | os.environ | OFFLINE)
    os.environ.update(OCTILE_VLLM=str(int(engine == "octile")), OCTILE_CACHE_DIR=f"{scratch}/cache")
    import serving_engine

    compiling = Compiling() if engine == "octile" else None
    llm = serving_engine.start(model, options.layers, options.options, Path(scratch, engine))
    parent.send({"start_s": time.perf_counter() - began, **serving_engine.describe(llm)})
    if compiling:
        at_start = compiling.kernels
        compiled = {"compiled": at_start, "cold_s": compiling.seconds}

    parent.recv()
    parent.send(serving_engine.times(llm))
    if options.profile:  # After the times, since the profiler can leave launches slower.
        parent.send({"profiles": serving_engine.profiles(llm)})
    parent.send({"scores": serving_engine.scores(llm, model, with_controls=not compiling)})
    if compiling:
        parent.send(compiled | {"compiled_late": compiling.kernels - at_start})
        parent.send({"warm_s": compiling.warm_seconds()})
    parent.send({"finished": True})
    sys.stdout.flush()
    os._exit(0)  # An orderly end takes vLLM many seconds.


def measure(model, options, results):
    """Fills `results` with a dictionary for each engine, which has `finished` unless it failed."""
    context = multiprocessing.get_context("spawn")

    def receive(engine, pipe, until):
        try:
            while until not in results[engine]:
                if not pipe.poll(options.timeout):
                    return False
                results[engine] |= pipe.recv()
        except EOFError:
            return False
        return True

    for group in [options.engines] if options.together else [[x] for x in options.engines]:
        with tempfile.TemporaryDirectory() as scratch:
            running = []
            for engine in group:
                results[engine] = {}
                ours, theirs = context.Pipe()
                child = context.Process(
                    target=serve, args=(theirs, model, engine, options, scratch)
                )
                child.start()
                theirs.close()
                running.append((engine, ours, child))
            started = [receive(engine, pipe, "start_s") for engine, pipe, _ in running]
            for is_up, (engine, pipe, child) in zip(started, running, strict=True):
                if is_up:
                    pipe.send("your turn")
                    receive(engine, pipe, "finished")
                child.kill()
                child.join()


def rms(first, second):
    return math.dist(first, second) / math.sqrt(len(first))


def compare(stock, octile):
    """Lines of the report, and whether the engines agree."""
    lines, gains = [], {name: stock["ms"][name] / ms for name, ms in octile["ms"].items()}
    for phase in ("decode", "prefill"):
        chosen = {name: gain for name, gain in gains.items() if name.startswith(phase)}
        each = ", ".join(f"{name.split()[1]}: {gain:.3f}" for name, gain in chosen.items())
        lines.append(f"{phase}: {statistics.geometric_mean(chosen.values()):.3f}x ({each})")
    if "scores" not in stock or "scores" not in octile:
        return lines, False
    verdicts = []
    for length, ours in octile["scores"]["plain"].items():
        theirs = {name: values[length] for name, values in stock["scores"].items()}
        plain, rounded = theirs.pop("plain"), theirs.pop("rounded")
        error, unit = rms(ours, plain), rms(rounded, plain)
        verdicts.append(error <= AGREEMENT * unit)
        controls = (f"{rms(values, rounded):.4f} with {name}" for name, values in theirs.items())
        lines.append(
            f"{len(ours)} log-probabilities in prompts of {length} "
            f"{'agree' if verdicts[-1] else 'DIFFER'}: RMS {error:.4f}. Stock moves by {unit:.4f} "
            f"with FP8 embeddings, {', '.join(controls)}"
        )
    return lines, all(verdicts)


def report(model, engines):
    """Prints one model's results, and tells whether all went well."""
    print(f"\n{model}")
    is_good = all(row.get("finished") and not row.get("compiled_late") for row in engines.values())
    for engine, row in engines.items():
        if not row.get("finished"):
            print(f"  {engine} FAILED")
        if "start_s" in row:
            print(f"  {engine}: {row['device']}, {row['versions']}, {row['compilation']}")
            print(f"    {', '.join(row['kernels'])}; started in {row['start_s']:.0f} s")
        if "ms" in row:
            print("    ms:", ", ".join(f"{name}: {ms:.3f}" for name, ms in row["ms"].items()))
        if "warm_s" in row:
            print(
                f"    {row['compiled']} kernels: {row['cold_s']:.1f} s cold, {row['warm_s']:.1f} s "
                f"warm; {row['compiled_late']} more compiled after start-up"
            )
    if all("ms" in engines.get(engine, ()) for engine in ENGINES):
        lines, agrees = compare(engines["stock"], engines["octile"])
        print(*(f"  {line}" for line in lines), sep="\n", flush=True)
        is_good = is_good and agrees
    return is_good


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=[*MODELS])
    add("--engines", nargs="+", choices=ENGINES, default=[*ENGINES])
    add("--layers", type=int, help="fewer layers than the model has, for a quick trial")
    add("--options", type=json.loads, default={}, help="further arguments of vllm.LLM, as JSON")
    add("--together", action="store_true", help="start the engines at once, which slows each")
    add("--profile", action="store_true", help="also write each case's busiest kernels to --json")
    add("--timeout", type=float, default=400, help="the seconds that an engine may stay silent")
    add("--json", type=Path, help="all the results, rewritten after each model")
    add("--load", type=Path, help="report on this JSON file, and measure nothing")
    options = parser.parse_args()

    setup = {"layers": options.layers, "options": options.options, "together": options.together}
    results = {"version": VERSION, "setup": setup, "models": {}}
    if options.load:
        results = json.loads(options.load.read_text())
        if results["version"] > VERSION:
            parser.error(f"{options.load} has version {results['version']}; expected {VERSION}")
    verdicts = []
    for model in [*results["models"]] if options.load else options.models:
        if not options.load:
            measure(model, options, results["models"].setdefault(model, {}))
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))
        verdicts.append(report(model, results["models"][model]))
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())

"""Trains a dense and a mixture-of-experts transformer in BF16 and in FP8, and plots the losses.

BF16 runs first, and FP8 only if BF16's seeds agree well enough for a difference to show. The text
is PyTorch's own Python source, unless --text names a file.
"""

import argparse
import itertools
import json
import math
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from model import CHOICES, HEAD_WIDTH, Transformer

import octile
from octile.recipe import BlockScaling, RowwiseScaling

# Each one's width and depth. At these, BF16's seeds agree.
MODELS = {"dense": (384, 4), "experts": (512, 2)}
RECIPES = {
    "fp8": BlockScaling(),
    "fp8-square": BlockScaling(wgrad_input_block=(128, 128)),
    "fp8-rowwise": RowwiseScaling(),
}
SET_UP = ("steps", "batch", "context", "rate")
EAGER_STEPS = 3

Runs = dict[str, list[list[float]]]
"""For each precision and seed, the loss of each step."""


def positive(text: str) -> int:
    if (count := int(text)) < 1:
        raise ValueError(text)
    return count


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, help="the folder for losses.json and losses.png")
    add("--text", type=Path)
    add("--models", nargs="+", choices=MODELS, default=[*MODELS])
    add("--recipes", nargs="+", choices=RECIPES, default=["fp8", "fp8-square"])
    add("--bf16-only", action="store_true", help="stop at the range of BF16's seeds")
    add("--spread", type=float, default=0.5, help="the widest such range, in %%, that lets FP8 run")
    add("--resume", action="store_true", help="keep the runs in --out, which have the same set-up")
    add("--seeds", type=positive, default=3)
    add("--steps", type=positive, default=1500)
    add("--batch", type=positive, default=32)
    add("--context", type=positive, default=512)
    add("--width", type=positive, help=f"a multiple of {HEAD_WIDTH}")
    add("--depth", type=positive)
    add("--rate", type=float, default=2e-3, help="the learning rate at its peak")
    add("--device", default="cuda", help="'cpu' runs in the simulator, for tiny sizes only")
    add("--eager", action="store_true", help="use no CUDA graph")
    options = parser.parse_args()
    if options.width and options.width % HEAD_WIDTH:
        parser.error(f"--width is {options.width}; expected a multiple of {HEAD_WIDTH}")
    if options.text and not (
        options.text.is_file() and options.text.stat().st_size > options.context
    ):
        parser.error(f"--text is {options.text}; expected a file that is longer than the context")
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.error("there is no GPU; try --device cpu with tiny sizes")
    return options


def width_and_depth(kind: str, options: argparse.Namespace) -> list[int]:
    width, depth = MODELS[kind]
    return [options.width or width, options.depth or depth]


def read_text(path: Path | None) -> torch.Tensor:
    files = [path] if path else sorted(Path(torch.__file__).parent.rglob("*.py"))
    text = b"".join(file.read_bytes() for file in files)
    return torch.frombuffer(bytearray(text), dtype=torch.uint8)


def schedule(options: argparse.Namespace) -> torch.Tensor:
    """A linear warm-up over a tenth of the run, and then a cosine down to nothing."""
    progress = torch.arange(1, options.steps + 1) / options.steps
    decay = (1 + torch.cos(math.pi * (progress - 0.1).clamp(min=0) / 0.9)) / 2
    return options.rate * (10 * progress).clamp(max=1) * decay


def train(
    text: torch.Tensor, kind: str, precision: str, seed: int, options: argparse.Namespace
) -> list[float]:
    """Gives the loss of each step. A step reads nothing from the host, so it can be a graph."""
    device = text.device
    width, depth = width_and_depth(kind, options)
    recipe = RECIPES.get(precision)
    model = Transformer(width, depth, options.context, kind == "experts", recipe, seed)
    model.to(device, torch.bfloat16)
    if precision in RECIPES:
        tokens = options.batch * options.context
        octile.nn.precompile(model, tokens, expert_tokens=CHOICES * tokens, progress=False)
    rate = torch.zeros((), device=device)
    matrices = [p for p in model.parameters() if p.dim() > 1]
    gains = [p for p in model.parameters() if p.dim() == 1]
    groups = [{"params": matrices}, {"params": gains, "weight_decay": 0.0}]
    optimizer = octile.optim.AdamW(groups, lr=rate)

    # A seed changes the first weights. Every run sees the same batches.
    generator = torch.Generator().manual_seed(0)
    last_start = len(text) - options.context
    starts = torch.randint(last_start, (options.steps, options.batch), generator=generator)
    starts, rates = starts.to(device), schedule(options).to(device)
    window = torch.arange(options.context + 1, device=device)
    losses = torch.zeros(options.steps, device=device)
    number = torch.zeros(1, dtype=torch.int64, device=device)

    def step() -> None:
        rate.copy_(rates.index_select(0, number)[0])
        loss, imbalance = model(text[starts.index_select(0, number).T + window].long())
        (loss + 0.01 * imbalance).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.index_copy_(0, number, loss.detach()[None])
        number.add_(1)

    advance = step
    for index in range(options.steps):
        if index == EAGER_STEPS and device.type == "cuda" and not options.eager:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                step()
            advance = graph.replay
        advance()
    return losses.tolist()


def final_loss(losses: list[float]) -> float:
    """The mean of the last tenth of the run."""
    return statistics.fmean(losses[-max(len(losses) // 10, 1) :])


def spread(runs: Runs) -> float:
    """The range of BF16's final losses, as a share of their mean."""
    losses = [final_loss(losses) for losses in runs["bf16"]]
    return (max(losses) - min(losses)) / statistics.fmean(losses)


def summarise(runs: Runs) -> str:
    bf16 = [final_loss(losses) for losses in runs["bf16"]]
    mean, seeds = statistics.fmean(bf16), len(bf16)
    lines = [f"bf16: {mean:.4f}, with a range of {spread(runs):.2%} over {seeds} seeds"]
    for name in filter(runs.get, RECIPES):
        gaps = [
            final_loss(ours) / theirs - 1 for ours, theirs in zip(runs[name], bf16, strict=False)
        ]
        by_seed = ", ".join(f"{gap:+.2%}" for gap in gaps)
        lines.append(f"{name} against bf16: {statistics.fmean(gaps):+.2%} ({by_seed})")
    return "\n".join(lines)


def plot(results: dict[str, Runs], path: Path) -> None:
    figure = Figure((5.5 * len(results), 6), layout="constrained")
    panels = figure.subplots(2, len(results), sharex=True, squeeze=False).T
    for (kind, runs), (top, bottom) in zip(results.items(), panels, strict=True):
        span = max(len(runs["bf16"][0]) // 20, 1)
        curves = {name: torch.tensor(x).unfold(1, span, 1).mean(2) for name, x in runs.items()}
        bf16 = curves.pop("bf16")
        steps = torch.arange(span, span + bf16.shape[1])
        band = {"color": "0.82", "label": "bf16, range over seeds"}
        top.fill_between(steps, bf16.amin(0), bf16.amax(0), **band)
        top.plot(steps, bf16[0], color="black", label="bf16, seed 0")
        top.set(ylabel=f"nats per byte, mean of {span} steps")
        top.set_title(f"{kind}\n{summarise(runs)}", fontsize=10)
        around = 100 * (bf16 / bf16.mean(0) - 1)
        bottom.fill_between(steps, around.amin(0), around.amax(0), **band)
        for index, (name, fp8) in enumerate(curves.items()):
            top.plot(steps, fp8[0], "--", color=f"C{index}", label=f"{name}, seed 0")
            gaps = 100 * (fp8 / bf16[: len(fp8)] - 1)
            first, *_ = bottom.plot(steps, gaps.T, color=f"C{index}", linewidth=1)
            first.set_label(f"{name} against bf16 of the same seed")
        bottom.axhline(0, color="black", linewidth=0.5)
        bottom.set(xlabel="step", ylabel="difference, %")
        top.legend()
        bottom.legend()
    figure.savefig(path, dpi=110)


def start_record(text: torch.Tensor, options: argparse.Namespace) -> dict[str, Any]:
    """What losses.json holds. Runs can be compared only if all but their losses is the same."""
    hardware = torch.cuda.get_device_name() if text.is_cuda else "the simulator"
    record = {"version": 2, "hardware": hardware, "bytes": len(text)}
    record |= {name: getattr(options, name) for name in SET_UP}
    record["shapes"] = {kind: width_and_depth(kind, options) for kind in MODELS}
    path = options.out / "losses.json"
    if not (options.resume and path.exists()):
        return record | {"losses": {}}
    earlier = json.loads(path.read_text())
    for name, value in record.items():
        if earlier.get(name) != value:
            sys.exit(f"--resume: {path} has {name} {earlier.get(name)}; expected {value}")
    return earlier


def add_runs(
    record: dict[str, Any],
    kinds: list[str],
    precisions: list[str],
    text: torch.Tensor,
    options: argparse.Namespace,
) -> None:
    """Trains what the record lacks, and saves it after each run."""
    results: dict[str, Runs] = record["losses"]
    for kind in kinds:
        for seed, precision in itertools.product(range(options.seeds), precisions):
            runs = results.setdefault(kind, {}).setdefault(precision, [])
            if seed == len(runs):
                start = time.perf_counter()
                runs.append(train(text, kind, precision, seed, options))
                loss, seconds = final_loss(runs[-1]), time.perf_counter() - start
                print(f"{kind} {precision} seed {seed}: {loss:.4f} ({seconds:.1f} s)", flush=True)
                draft = options.out / "losses.draft"
                draft.write_text(json.dumps(record))
                draft.replace(options.out / "losses.json")
        print(summarise(results[kind]), flush=True)
        plot(results, options.out / "losses.png")


def main() -> None:
    options = parse_arguments()
    options.out.mkdir(parents=True, exist_ok=True)
    text = read_text(options.text).to(options.device)
    if text.is_cuda:
        torch.cuda.synchronize()
        torch.cuda.set_stream(torch.cuda.Stream())  # The default one cannot be captured.
    record = start_record(text, options)
    print(f"{len(text) / 1e6:.1f} MB of text, on {record['hardware']}")

    add_runs(record, options.models, ["bf16"], text, options)
    steady = [x for x in options.models if 100 * spread(record["losses"][x]) <= options.spread]
    if not options.bf16_only:
        add_runs(record, steady, options.recipes, text, options)
    if others := " and ".join(x for x in options.models if x not in steady):
        sys.exit(
            f"{others}: BF16's seeds differ by more than --spread, which would hide FP8's effect"
        )


if __name__ == "__main__":
    main()

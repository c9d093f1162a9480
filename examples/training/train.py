"""Trains a dense and a mixture-of-experts transformer in BF16 and in FP8, and plots the losses.

The text is the source of Python's standard library, unless --text names a file.
"""

import argparse
import itertools
import json
import math
import statistics
import sysconfig
import time
from pathlib import Path

import torch
from matplotlib.figure import Figure
from model import CHOICES, HEAD_WIDTH, Transformer

import octile

MODELS = ("dense", "experts")
PRECISIONS = ("bf16", "fp8")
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
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--seeds", type=positive, default=3)
    add("--steps", type=positive, default=1000)
    add("--batch", type=positive, default=256)
    # With a long context, a model learns to copy at a step that chance decides, and seeds differ
    # by several per cent from then on. That would hide the effect of the precision.
    add("--context", type=positive, default=32)
    add("--width", type=positive, default=384, help=f"a multiple of {HEAD_WIDTH}")
    add("--depth", type=positive, default=4)
    add("--rate", type=float, default=1e-3, help="the learning rate at its peak")
    add("--device", default="cuda", help="'cpu' runs in the simulator, for tiny sizes only")
    add("--eager", action="store_true", help="use no CUDA graph")
    options = parser.parse_args()
    if options.width % HEAD_WIDTH:
        parser.error(f"--width is {options.width}; expected a multiple of {HEAD_WIDTH}")
    if options.text and not (
        options.text.is_file() and options.text.stat().st_size > options.context
    ):
        parser.error(f"--text is {options.text}; expected a file that is longer than the context")
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.error("there is no GPU; try --device cpu with tiny sizes")
    return options


def read_text(path: Path | None) -> torch.Tensor:
    library = Path(sysconfig.get_path("stdlib"))
    sources = sorted([*library.glob("*.py"), *library.glob("*/*.py")])
    own = [file for file in sources if file.parent.name not in ("test", "site-packages")]
    text = b"".join(file.read_bytes() for file in ([path] if path else own))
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
    shape = options.width, options.depth, options.context
    model = Transformer(*shape, kind == "experts", precision == "fp8", seed)
    model.to(device, torch.bfloat16)
    if precision == "fp8":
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


def summarise(runs: Runs) -> str:
    bf16, fp8 = ([final_loss(losses) for losses in runs[name]] for name in PRECISIONS)
    gaps = ", ".join(f"{ours / theirs - 1:+.2%}" for ours, theirs in zip(fp8, bf16, strict=True))
    spread = (max(bf16) - min(bf16)) / statistics.fmean(bf16)
    mean = statistics.fmean(fp8) / statistics.fmean(bf16) - 1
    return (
        f"FP8 against BF16: {mean:+.2%} ({gaps})\nBF16's range over {len(bf16)} seeds: {spread:.2%}"
    )


def plot(results: dict[str, Runs], path: Path) -> None:
    figure = Figure((5.5 * len(results), 6), layout="constrained")
    panels = figure.subplots(2, len(results), sharex=True, squeeze=False).T
    for (kind, runs), (top, bottom) in zip(results.items(), panels, strict=True):
        span = max(len(runs["bf16"][0]) // 20, 1)
        bf16, fp8 = (torch.tensor(runs[name]).unfold(1, span, 1).mean(2) for name in PRECISIONS)
        steps = torch.arange(span, span + bf16.shape[1])
        band = {"color": "0.82", "label": "BF16, range over seeds"}
        top.fill_between(steps, bf16.amin(0), bf16.amax(0), **band)
        top.plot(steps, bf16[0], color="black", label="BF16, seed 0")
        top.plot(steps, fp8[0], "--", color="tab:orange", label="FP8, seed 0")
        top.set(ylabel=f"nats per byte, mean of {span} steps")
        top.set_title(f"{kind}\n{summarise(runs)}", fontsize=10)
        around = 100 * (bf16 / bf16.mean(0) - 1)
        bottom.fill_between(steps, around.amin(0), around.amax(0), **band)
        for seed, gap in enumerate(100 * (fp8 / bf16 - 1)):
            label = None if seed else "FP8 against BF16 of the same seed"
            bottom.plot(steps, gap, color="tab:orange", linewidth=1, label=label)
        bottom.axhline(0, color="black", linewidth=0.5)
        bottom.set(xlabel="step", ylabel="difference, %")
        top.legend()
        bottom.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    options = parse_arguments()
    options.out.mkdir(parents=True, exist_ok=True)
    text = read_text(options.text).to(options.device)
    hardware = "the simulator"
    if text.is_cuda:
        hardware = torch.cuda.get_device_name()
        torch.cuda.synchronize()
        torch.cuda.set_stream(torch.cuda.Stream())  # The default one cannot be captured.
    print(f"{len(text) / 1e6:.1f} MB of text, on {hardware}")

    results: dict[str, Runs] = {}
    for kind in options.models:
        runs = results[kind] = {name: [] for name in PRECISIONS}
        for seed, precision in itertools.product(range(options.seeds), PRECISIONS):
            start = time.perf_counter()
            runs[precision].append(train(text, kind, precision, seed, options))
            loss, seconds = final_loss(runs[precision][-1]), time.perf_counter() - start
            print(f"{kind} {precision} seed {seed}: {loss:.4f} ({seconds:.1f} s)", flush=True)
            record = {"version": 1, "hardware": hardware, "bytes": len(text), "losses": results}
            (options.out / "losses.json").write_text(json.dumps(record))
        print(summarise(runs), flush=True)
        plot(results, options.out / "losses.png")


if __name__ == "__main__":
    main()

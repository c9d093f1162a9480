"""Times a layer's forward and backward pass, with every cast, beside BF16 and DeepGEMM.

`octile` and `bf16` write a BF16 weight gradient. `octile_main_grad` and `deepgemm` add into an FP32
one. The FP8 candidates cast the weight in every pass, as if each microbatch were a whole step.
"""

import argparse
import copy
import functools
import importlib.util
import json
import statistics
from pathlib import Path

import torch
from torch.nn import functional

import octile
import timing

LINEARS = ((4096, 7168), (7168, 2048))
MLP = (2048, 7168)
BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
# A candidate's input gradient is this close to BF16's, or its time means nothing.
AGREEMENT = 0.1


def cast_rows(x):
    """1x128 blocks, with the scales in the order that DeepGEMM reads without a copy."""
    blocks = x.float().unflatten(1, (-1, 128))
    scale = blocks.abs().amax(2, keepdim=True).clamp(min=1e-4) / 448
    return (blocks / scale).to(E4M3).flatten(1).contiguous(), scale.squeeze(2).T.contiguous().T


def cast_both(x):
    return cast_rows(x), cast_rows(x.T)


def cast_weight(w):
    blocks = w.float().view(len(w) // 128, 128, -1, 128)
    scale = blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-4) / 448
    q, scale = (blocks / scale).to(E4M3).view(w.shape), scale.squeeze((1, 3))
    return (q, scale), (q.T.contiguous(), scale.T.contiguous())


def deep_gemm_pass(weight, casts, main_grad, dg, arguments):
    x, d = arguments["x"], arguments["d"]
    y, dx = torch.empty_like(d), torch.empty_like(x)
    (xq, xt), (wq, wt) = casts[0](x), casts[1](weight)
    dg.fp8_gemm_nt(xq, wq, y)
    dq, dt = casts[0](d)
    dg.fp8_gemm_nt(dq, wt, dx)
    dg.fp8_gemm_nt(dt, xt, main_grad, c=main_grad, recipe=(1, 1, 128))
    arguments["dx"] = dx


def autograd_pass(function, parameters, arguments):
    x = arguments["x"].detach().requires_grad_()
    function(x).backward(arguments["d"])
    arguments["dx"] = x.grad
    for parameter in parameters:
        parameter.grad = None


def plain_mlp(layer, x):
    gate, up = functional.linear(layer.fc1.norm(x), layer.fc1.weight).chunk(2, dim=1)
    return functional.linear(functional.silu(gate) * up, layer.fc2.weight)


def with_main_grads(layer):
    layer = copy.deepcopy(layer)
    for parameter in layer.parameters():
        if parameter.dim() > 1:
            parameter.main_grad = torch.zeros_like(parameter, dtype=torch.float32)
    return layer


def deep_gemm_peers(layer, options):
    if options.no_peers or not isinstance(layer, octile.nn.Linear):
        return {}
    casts = [cast_both, cast_weight]
    main_grad = torch.zeros_like(layer.weight, dtype=torch.float32)
    call = functools.partial(deep_gemm_pass, layer.weight.detach(), casts, main_grad)
    if options.dry_run:
        return {"deepgemm": functools.partial(call, octile.deep_gemm)}
    if importlib.util.find_spec("deep_gemm") is None:
        return {}
    casts[:] = [torch.compile(cast, dynamic=False) for cast in casts]
    module = importlib.import_module("deep_gemm")

    def run(pdl, arguments):
        module.set_pdl(pdl)
        call(module, arguments)

    names = {"deepgemm": False, "deepgemm_pdl": True}
    return {name: functools.partial(run, pdl) for name, pdl in names.items()}


def saved_bytes(function, x):
    """What autograd keeps that grows with the tokens: twice the growth from half of them."""
    totals = []
    for rows in (len(x), len(x) // 2):
        storages = {}

        def pack(tensor, storages=storages):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            function(x[:rows].clone().requires_grad_())
        totals.append(sum(storage.nbytes() for storage in storages.values()))
    return 2 * (totals[0] - totals[1])


def kernel_times(call, arguments):
    """The microseconds of each kernel in one pass, with no overlap between them."""
    with octile.configure(dependent_launch=False):
        timing.seconds(arguments["x"].device, call, arguments)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            timing.seconds(arguments["x"].device, call, arguments)
    kernels = [event for event in profile.events() if event.device_type.name == "CUDA"]
    kernels.sort(key=lambda event: event.time_range.start)
    return [(event.name[:48], round(event.time_range.elapsed_us(), 1)) for event in kernels]


def measure(layer, plain, tokens, options):
    parts, accumulating = layer.parts(), with_main_grads(layer)
    weight = parts.first.weight
    widths = {"x": weight.shape[1], "d": len((parts.second or parts.first).weight)}
    arguments = {name: weight.new_empty(tokens, width).normal_() for name, width in widths.items()}
    calls = {
        name: functools.partial(autograd_pass, function, list(owner.parameters()))
        for name, function, owner in (
            ("bf16", plain, layer),
            ("octile", layer, layer),
            ("octile_main_grad", accumulating, accumulating),
        )
    }
    calls |= deep_gemm_peers(layer, options)
    expected = None
    for name, call in calls.items():
        call(arguments)
        dx = arguments.pop("dx").float()
        expected = dx if expected is None else expected
        if not (difference := float((dx - expected).norm() / expected.norm())) <= AGREEMENT:
            raise RuntimeError(f"{name} differs from BF16 by {difference:.2g}")

    ours, theirs = (saved_bytes(f, arguments["x"]) for f in (layer, plain))
    forgetful = {name: lambda x, call=call: call(dict(x)) for name, call in calls.items()}
    inputs = timing.rotation(arguments) if weight.is_cuda else [arguments]
    samples = timing.compare(forgetful, inputs, options, weight.device, lambda *_: None)
    row = {
        "us": {name: statistics.median(x) for name, x in samples.items()},
        "saved": ours / theirs,
    }
    if options.profile:
        row["kernels"] = kernel_times(forgetful["octile_main_grad"], arguments)
    return row


def speed_ups(times):
    ratios = {"bf16": times["bf16"] / times["octile"]}
    if peers := [us for name, us in times.items() if name.startswith("deepgemm")]:
        ratios["deepgemm"] = min(peers) / times["octile_main_grad"]
    return ratios


def layers(options, device):
    """Each by its name, with the same function in plain PyTorch."""
    for n, k in [(256, 128)] if options.dry_run else LINEARS:
        layer = octile.nn.Linear(k, n, False, device, BF16)
        yield f"Linear {n}x{k}", layer, functools.partial(functional.linear, weight=layer.weight)
    n, k = (128, 128) if options.dry_run else MLP
    layer = octile.nn.MLP(k, n, False, device, BF16, activation="swiglu", norm="rmsnorm")
    yield f"MLP {n}x{k}", layer, functools.partial(plain_mlp, layer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, help="the folder for training.json")
    add("--tokens", type=int, default=8192)
    add("--samples", type=int, default=11, help="the median is taken over this many")
    add("--rested", action="store_true", help="time single passes, each after a rest of 1.5 s")
    add("--no-peers", action="store_true", help="leave out DeepGEMM")
    add("--profile", action="store_true", help="also list the time of each of Octile's kernels")
    add("--dry-run", action="store_true", help="rehearse on tiny CPU tensors; times mean nothing")
    options = parser.parse_args()
    device, tokens, hardware = "cpu", 256, "CPU (dry run)"
    if not options.dry_run:
        if not torch.cuda.is_available():
            parser.error("there is no GPU; --dry-run needs none")
        device, tokens, hardware = "cuda", options.tokens, torch.cuda.get_device_name()
        torch.cuda.set_stream(torch.cuda.Stream())  # The default one cannot be captured.

    cases = list(layers(options, device))
    models = [model for _, layer, _ in cases for model in (layer, with_main_grads(layer))]
    octile.nn.precompile(torch.nn.ModuleList(models), tokens, progress=False)
    results = {"version": 1, "device": hardware, "tokens": tokens, "rows": {}}
    ratios = {}
    for name, layer, plain in cases:
        row = results["rows"][name] = measure(layer, plain, tokens, options)
        times = "  ".join(f"{candidate} {us:.0f}" for candidate, us in row["us"].items())
        gains = "  ".join(f"{x:.2f}x {peer}" for peer, x in speed_ups(row["us"]).items())
        print(f"{name}: {times} us | {gains} | saves {row['saved']:.1%} of BF16's bytes")
        print(*(f"  {us:8} {kernel}\n" for kernel, us in row.get("kernels", [])), sep="", end="")
        if isinstance(layer, octile.nn.Linear):
            for peer, ratio in speed_ups(row["us"]).items():
                ratios.setdefault(peer, []).append(ratio)
        if options.out:
            options.out.mkdir(parents=True, exist_ok=True)
            (options.out / "training.json").write_text(json.dumps(results, indent=1))
    for peer, values in ratios.items():
        print(f"Linear, geometric mean: {statistics.geometric_mean(values):.2f}x {peer}")


if __name__ == "__main__":
    main()

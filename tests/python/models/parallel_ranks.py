"""Run by two processes: a model split between them, against the same model whole."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from transformers.distributed import DistributedConfig

import octile
import tiny
from reference import E4M3, F32


def check(folder, name, **layout):
    whole = octile.load_fp8(folder / name, device="cpu", dtype=F32)
    split = octile.load_fp8(
        folder / name, distributed_config=DistributedConfig(**layout), dtype=F32
    )
    shards = [x for x in split.parameters() if x.dtype == E4M3 and hasattr(x, "to_local")]
    assert shards
    assert all(2 * x.to_local().numel() == x.numel() for x in shards)

    reference = tiny.plain_load(
        folder / f"{name.partition('-')[0]}-wide", experts_implementation="eager"
    )
    tiny.assert_within_fp8_error(split, reference)
    gradients = [tiny.input_gradient(model) for model in (split, reference)]
    assert tiny.distance(*gradients) < tiny.GRADIENT_ERROR

    split.save_pretrained(folder / f"{name}-saved")
    saved = octile.load_fp8(folder / f"{name}-saved", device="cpu", dtype=F32)
    if name.endswith("wide"):
        tiny.assert_within_fp8_error(saved, reference)
    else:
        assert torch.equal(tiny.logits(saved), tiny.logits(whole))


def check_data_parallel(folder):
    """Each rank has its own batch, and both get the mean gradient."""
    model = octile.load_fp8(folder / "blocks", device="cpu", dtype=F32)
    gain = model.model.layers[0].input_layernorm.weight.requires_grad_()
    batches = tiny.TOKENS.chunk(2, dim=1)
    mean = sum(torch.autograd.grad(model(x, labels=x).loss, gain)[0] for x in batches) / 2
    tokens, parallel = batches[dist.get_rank()], torch.nn.parallel.DistributedDataParallel(model)
    parallel(tokens, labels=tokens).loss.backward()
    torch.testing.assert_close(gain.grad, mean)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for name in ("blocks", "channels", "blocks-wide", "experts", "experts-wide"):
        check(Path(sys.argv[1]), name, tp_size=2)
    check_data_parallel(Path(sys.argv[1]))
    dist.destroy_process_group()

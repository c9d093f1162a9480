"""Models and blocks for `convert` to fuse, and ways to compare them."""

import copy

import torch

import octile
import tiny
from families import FAMILIES
from reference import BF16
from tiny import GRADIENT_ERROR, TOKENS, distance


def build(family="qwen3", dtype=BF16, *, is_sharp=False, **changes):
    """No two gains are alike, so that one in the wrong place shows."""
    model = tiny.build(family, dtype, **FAMILIES[family] | changes).train()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # Nemotron's gains start at 1 + 1, which makes softmax amplify any rounding fourfold.
            if family == "nemotron" and name.endswith("norm.weight") and not is_sharp:
                parameter.zero_()
            if parameter.dim() == 1:
                parameter.add_(torch.randn_like(parameter) / 4)
    return model


def pair(family="qwen3", device="cpu", **changes):
    """A converted model in BF16, and the same in plain FP32."""
    model = build(family, **changes).to(device)
    return octile.convert(copy.deepcopy(model), verbose=False), model.float()


def step(model, **options):
    """The logits and every gradient, by name."""
    logits = model(TOKENS.to(model.device), use_cache=False, **options).logits
    d = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)).to(logits)
    model.zero_grad()
    logits.backward(d)
    gradients = {name: x.grad for name, x in model.named_parameters() if x.grad is not None}
    return {"logits": logits.detach()} | gradients


def assert_close(actual, expected, bound=GRADIENT_ERROR):
    assert actual.keys() == expected.keys()
    errors = {name: distance(actual[name], expected[name]) for name in expected}
    assert max(errors.values()) < bound, errors


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def freeze(module):
    module.weight.requires_grad_(False)


class Attention(torch.nn.Module):
    """Its `twist` comes after `convert` has looked at it."""

    def __init__(self):
        super().__init__()
        self.q, self.k = (torch.nn.Linear(128, 128, False) for _ in range(2))
        self.twist = None

    def forward(self, x, mask=None):
        q = self.q(x)
        if self.twist == "unused":
            return q
        if self.twist == "written":
            x.neg_()
        with torch.set_grad_enabled(self.twist != "no_grad"):
            k = self.k(2 * x if self.twist == "another" else x)
        return q.mul_(2) + k + (self.q(x) if self.twist == "twice" else x)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attention = torch.nn.RMSNorm(128, 1e-6), Attention()

    def forward(self, x):
        y = self.norm(x)
        return self.attention(y.mul_(3) if self.attention.twist == "scaled" else y) + y


def gradients(module, x):
    y = module(x)
    return dict(enumerate([y, *torch.autograd.grad(y, [*module.parameters()], x)]))


def assert_fusion_changes_little(module, compiled=False):
    """Gives the names of what was fused."""
    fused, unfused = (octile.convert(copy.deepcopy(module).to(BF16), fuse=x) for x in (True, False))
    if compiled:
        fused.compile(fullgraph=True, backend="aot_eager")
    x = torch.randn(8, 128, dtype=BF16)
    assert_close(gradients(fused, x), gradients(unfused, x), 0.08)
    return {*fused.fp8_report.fused}

"""A small byte-level transformer, dense or with experts, in BF16 or on Octile's FP8 layers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

import octile
from octile.recipe import Recipe

VOCABULARY = 256
HEAD_WIDTH, ROTATED = 32, 16
# A position's embedding has a part for each of this many bytes, up to its own.
RECENT = 4
EXPERTS, CHOICES = 8, 2
EPS = 1e-5


class PlainNormLinear(nn.Linear):
    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs, bias=False)
        self.norm = nn.RMSNorm(width, EPS)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self.norm(x))


class PlainMLP(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.fc1 = PlainNormLinear(width, 2 * inner)
        self.fc2 = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.fc1(x).chunk(2, dim=-1)
        return self.fc2(functional.silu(gate) * up)


class Mixture(nn.Module):
    """Sends each token to two experts. The router stays in high precision."""

    def __init__(self, width: int, inner: int, recipe: Recipe | None) -> None:
        super().__init__()
        self.fp8 = recipe is not None
        self.norm = nn.RMSNorm(width, EPS)
        self.router = nn.Linear(width, EXPERTS, bias=False)
        self.experts = octile.nn.MoE(EXPERTS, width, inner, recipe=recipe)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the result, and a loss that balances the experts' loads."""
        tokens = self.norm(x).flatten(0, 1)
        scores = functional.linear(tokens.float(), self.router.weight.float()).softmax(-1)
        probs, chosen = scores.topk(CHOICES)
        probs = probs / probs.sum(-1, keepdim=True)
        counts = (chosen.view(-1, 1) == torch.arange(EXPERTS, device=x.device)).sum(0)
        imbalance = EXPERTS * (scores.mean(0) * counts / chosen.numel()).sum()
        mix = self.experts if self.fp8 else self.mix_in_bf16
        return mix(tokens, chosen, probs).view_as(x), imbalance

    def mix_in_bf16(self, tokens: Tensor, chosen: Tensor, probs: Tensor) -> Tensor:
        """The same sum from the same weights: every expert runs, and most count for nothing."""
        shares = probs.new_zeros(len(tokens), EXPERTS).scatter(1, chosen, probs).to(tokens.dtype)
        hidden = functional.linear(tokens, self.experts.fc1.weight.flatten(0, 1))
        gate, up = hidden.unflatten(1, (EXPERTS, -1)).chunk(2, dim=-1)
        inner = functional.silu(gate) * up * shares[..., None]
        return inner.flatten(1) @ self.experts.fc2.weight.mT.flatten(0, 1)


def place(heads: Tensor, cos: Tensor, sin: Tensor, delay: int) -> Tensor:
    """Rotates half of each head by its position, and takes the rest from `delay` bytes before.

    With delayed keys, one head can find what followed a byte earlier in the text. Otherwise two
    must learn that together, at a step that chance decides, and the seeds' losses drift apart.
    """
    turning, still = functional.rms_norm(heads, [HEAD_WIDTH], eps=EPS).split(ROTATED, dim=-1)
    turned = turning * cos + turning.roll(ROTATED // 2, -1) * sin
    return torch.cat([turned, functional.pad(still, (0, 0, delay, -delay))], dim=-1)


class Block(nn.Module):
    def __init__(self, width: int, with_experts: bool, recipe: Recipe | None) -> None:
        super().__init__()
        options = {"norm": "rmsnorm", "eps": EPS, "recipe": recipe}
        if recipe is not None:
            self.qkv = octile.nn.NormLinear(width, 3 * width, False, **options)
            self.out = octile.nn.Linear(width, width, False, recipe=recipe)
        else:
            self.qkv = PlainNormLinear(width, 3 * width)
            self.out = nn.Linear(width, width, False)
        if with_experts:
            self.mlp = Mixture(width, width, recipe)
        elif recipe is not None:
            self.mlp = octile.nn.MLP(width, 3 * width, False, activation="swiglu", **options)
        else:
            self.mlp = PlainMLP(width, 3 * width)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor | float]:
        heads = self.qkv(x).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        queries, keys, values = heads.unbind()
        queries, keys = place(queries, cos, sin, delay=0), place(keys, cos, sin, delay=1)
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        result, imbalance = self.mlp(x) if isinstance(self.mlp, Mixture) else (self.mlp(x), 0)
        return x + result, imbalance


class Transformer(nn.Module):
    """With no recipe, its layers are PyTorch's own."""

    def __init__(
        self,
        width: int,
        depth: int,
        context: int,
        with_experts: bool,
        recipe: Recipe | None,
        seed: int,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(RECENT * VOCABULARY, width // RECENT)
        self.blocks = nn.ModuleList(Block(width, with_experts, recipe) for _ in range(depth))
        self.head = PlainNormLinear(width, VOCABULARY)

        rates = 10_000 ** -torch.arange(0, 1, 2 / ROTATED)
        angles = torch.arange(context)[:, None] * rates
        self.register_buffer("cos", torch.cat([angles.cos(), angles.cos()], dim=1))
        self.register_buffer("sin", torch.cat([-angles.sin(), angles.sin()], dim=1))
        # All precisions have the same parameters, so a seed gives them the same start.
        generator = torch.Generator().manual_seed(seed)
        for name, parameter in sorted(self.named_parameters()):
            if parameter.dim() > 1:
                ends_branch = name.endswith(("out.weight", "fc2.weight"))
                nn.init.normal_(parameter, std=0.002 if ends_branch else 0.02, generator=generator)

    def forward(self, text: Tensor) -> tuple[Tensor, Tensor | float]:
        """Gives the loss on each next byte, and the routers' own loss."""
        recent = functional.pad(text[:, :-1], (RECENT - 1, 0)).unfold(1, RECENT, 1)
        places = VOCABULARY * torch.arange(RECENT, device=text.device)
        x, imbalances = self.embedding(recent + places).flatten(2), 0
        for block in self.blocks:
            x, imbalance = block(x, self.cos, self.sin)
            imbalances = imbalances + imbalance
        logits = self.head(x).flatten(0, 1).float()
        loss = functional.cross_entropy(logits, text[:, 1:].flatten())
        return loss, imbalances / len(self.blocks)

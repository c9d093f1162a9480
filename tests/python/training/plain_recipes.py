"""Each recipe and layer in plain PyTorch, on FP32 tensors, with every rounding written out."""

import torch
from torch.nn import functional

import octile
from octile.recipe import BlockScaling, CurrentScaling, RowwiseScaling

E4M3 = torch.float8_e4m3fn
ACTIVATIONS = {
    "gelu": functional.gelu,
    "gelu_tanh": lambda h: functional.gelu(h, approximate="tanh"),
    "swiglu": lambda h: functional.silu(h.chunk(2, dim=1)[0]) * h.chunk(2, dim=1)[1],
}

# Leaving out any one cast would change a result by about 0.026. The limit is BF16's rounding.
_LIMIT = 2**-8
# An MLP casts values that were cast before, and many of those are ties, which FP32's last bit
# decides. On a GPU, the tensor cores' shorter sums move some hidden values across a boundary too.
_MLP_LIMITS = {"cpu": 2**-6, "cuda": 2**-5}


def rounded(x, dtype):
    return x.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max).to(dtype).float()


def rounded_to_e5m6(x):
    x = x.half().float()
    step = torch.exp2(x.abs().clamp(min=2**-14).log2().floor() - 6)
    return (x / step).round() * step


def in_blocks(x, block, power_of_two=False, largest=448, cast=lambda x: rounded(x, E4M3)):
    """What a matrix becomes when it is cast with a scale for each block, and scaled back."""
    (rows, columns), (tall, wide) = x.shape, block
    padded = functional.pad(x, (0, -columns % wide, 0, -rows % tall))
    blocks = padded.reshape(len(padded) // tall, tall, padded.shape[1] // wide, wide)
    peak = blocks.abs().amax((1, 3), keepdim=True)
    scale = torch.where(peak > 1e-30, peak / torch.full_like(peak, largest), 1)
    if power_of_two:
        scale = scale.double().log2().ceil().exp2().float()
    return (cast(blocks / scale) * scale).reshape(padded.shape)[:rows, :columns]


class Blocks:
    def __init__(self, recipe):
        self.recipe = recipe

    def observe(self, role, tensor):
        pass

    def cast(self, role, x):
        """For a matmul that sums along x's rows."""
        return in_blocks(x, (128 if role == "weight" else 1, 128), self.recipe.power_of_two)

    def transposes(self, role, x, counts):
        """Each expert's operand of the weight gradient."""
        tall = self.recipe.wgrad_input_block[1] if role == "input" else 1
        return [
            in_blocks(rows.T, (tall, 128), self.recipe.power_of_two) for rows in x.split(counts)
        ]

    def saved(self, x, is_activation):
        if self.recipe.saved_format == "e5m6":
            return in_blocks(x, (1, 128), True, 57344, rounded_to_e5m6)
        return self.cast("input", x) if is_activation else x

    def end_step(self):
        pass


class Rows(Blocks):
    def cast(self, role, x):
        return in_blocks(x, (1, max(x.shape[1], 1)), self.recipe.power_of_two)

    def transposes(self, role, x, counts):
        return self.cast(role, x.T).split(counts, dim=1)

    def saved(self, x, is_activation):
        return x


class WholeTensors:
    def __init__(self, recipe):
        self.recipe = recipe
        self.dtypes = {"input": E4M3, "weight": E4M3, "gradient": recipe.gradient_dtype}
        self.history = {role: [] for role in self.dtypes}
        self.multipliers = dict.fromkeys(self.dtypes, 1.0)

    def choose(self, role, peak):
        if peak > 0:
            largest = torch.full_like(peak, torch.finfo(self.dtypes[role]).max)
            self.multipliers[role] = largest / peak / 2 ** getattr(self.recipe, "margin", 0)

    def observe(self, role, tensor):
        self.history[role].append(functional.pad(tensor.flatten(), (0, 1)).abs().max())
        if isinstance(self.recipe, CurrentScaling) or not any(self.history[role][:-1]):
            self.choose(role, self.history[role][-1])

    def cast(self, role, x):
        multiplier = self.multipliers[role]
        return rounded(x * multiplier, self.dtypes[role]) * (1 / multiplier)

    def transposes(self, role, x, counts):
        return self.cast(role, x.T).split(counts, dim=1)

    def saved(self, x, is_activation):
        return x

    def end_step(self):
        if not isinstance(self.recipe, CurrentScaling):
            window = self.recipe.amax_history_len if self.recipe.amax_compute_algo == "max" else 1
            for role, peaks in self.history.items():
                self.choose(role, max(peaks[-window:]))


def scaling_for(recipe):
    return {BlockScaling: Blocks, RowwiseScaling: Rows}.get(type(recipe), WholeTensors)(recipe)


def product(a, b):
    return (a.double() @ b.double().T).float()


class Matmul(torch.autograd.Function):
    """Each expert's rows of x by its weight. The weight's gradient sees `saved` in x's place."""

    @staticmethod
    def forward(ctx, x, saved, weight, bias, counts, scaling, dtype):
        ctx.saved = saved, weight, counts, scaling, dtype
        scaling.observe("input", x)
        scaling.observe("weight", weight)
        results = [
            product(scaling.cast("input", rows), scaling.cast("weight", w)) + b
            for rows, w, b in zip(x.split(counts), weight, bias, strict=True)
        ]
        return torch.cat(results).to(dtype).float()

    @staticmethod
    def backward(ctx, d):
        saved, weight, counts, scaling, dtype = ctx.saved
        scaling.observe("gradient", d)
        operands = [
            scaling.transposes(*pair, counts) for pair in (("gradient", d), ("input", saved))
        ]
        dx, dweight, dbias = [], list(map(product, *operands)), []
        for g, w in zip(d.split(counts), weight, strict=True):
            dx.append(product(scaling.cast("gradient", g), scaling.cast("weight", w.T)))
            dbias.append(g.sum(0))
        scaling.end_step()
        dx = torch.cat(dx).to(dtype).float()
        return dx, None, torch.stack(dweight), torch.stack(dbias), None, None, None


def with_value(x, value):
    """Has the value of one and the derivative of the other."""
    return value.detach() + (x - x.detach())


class PlainLayer:
    """A model of one of Octile's layers, on FP32 copies of its parameters."""

    def __init__(self, layer):
        self.layer = layer
        self.parameters = {
            name: p.detach().float().clone().requires_grad_()
            for name, p in layer.named_parameters()
        }
        self.scalings = {
            f"{name}." if name else "": scaling_for(inner.fp8.recipe)
            for name, inner in layer.named_modules()
            if isinstance(inner, octile.nn.Linear | octile.nn.GroupedLinear)
        }

    def __call__(self, x, dtype, counts=None, probs=None):
        counts = [len(x)] if counts is None else counts
        spare, x = len(x) - sum(counts), x[: sum(counts)]
        first, *rest = self.scalings
        if norm := getattr(self.layer.get_submodule(first[:-1]), "norm", None):
            own = {name: self.parameters[f"{first}norm.{name}"] for name in norm.state_dict()}
            x = saved = torch.func.functional_call(norm, own, x)
        else:
            saved = self.scalings[first].saved(x.detach(), False)
        y = self.multiply(first, x, saved, counts, dtype)
        for second in rest:
            share = 1 if probs is None else probs[: len(x), None]
            activation = ACTIVATIONS[self.layer.activation]
            halves = y.detach().chunk(2 if self.layer.activation == "swiglu" else 1, dim=1)
            kept = torch.cat([self.scalings[second].saved(half, True) for half in halves], dim=1)
            saved = activation(with_value(y, kept)) * share
            y = self.multiply(
                second, with_value(saved, activation(y) * share), saved, counts, dtype
            )
        return functional.pad(y, (0, 0, 0, spare))

    def multiply(self, prefix, x, saved, counts, dtype):
        weight = self.parameters[f"{prefix}weight"]
        weight = weight.view(len(counts), *weight.shape[-2:])
        bias = self.parameters.get(f"{prefix}bias", weight.new_zeros(weight.shape[:2]))
        bias = bias.view(weight.shape[:2]).requires_grad_()
        return Matmul.apply(x, saved.detach(), weight, bias, counts, self.scalings[prefix], dtype)


def error(actual, expected):
    """The distance between two tensors, relative to the second."""
    assert actual.shape == expected.shape
    expected = expected.detach().double()
    return float((actual.detach() - expected).norm() / expected.norm().clamp(min=1e-300))


def uneven(rows, columns, device, dtype=torch.bfloat16):
    """Rows and columns of many sizes, so that a scale from the wrong block shows."""
    sizes = torch.rand(rows, 1).mul(4).exp2() * torch.rand(columns).mul(4).exp2() / 16
    return (torch.randn(rows, columns) * sizes).to(device, dtype)


def compare(layer, rows, device, counts=None, with_probs=False, steps=1, gradient_size=1.0):
    """Checks a layer's output and every gradient against its model's, over some steps."""
    plain = PlainLayer(layer)
    weight = layer.parts().first.weight
    limit = _MLP_LIMITS[device.type] if layer.parts().second else _LIMIT
    for step in range(steps):
        inputs = {"input": uneven(rows, weight.shape[-1], device, weight.dtype) / 3**step}
        if with_probs:
            inputs["probs"] = torch.rand(rows, device=device)
        copies = {name: x.float().clone().requires_grad_() for name, x in inputs.items()}
        if counts is not None:
            inputs["input"][sum(counts) :] = float("nan")
        extra = {} if counts is None else {"counts": torch.tensor(counts, device=device)}
        y = layer(**{name: x.requires_grad_() for name, x in inputs.items()}, **extra)
        expected = plain(copies["input"], weight.dtype, counts, copies.get("probs"))
        d = uneven(*y.shape, device, weight.dtype) * gradient_size
        errors = all_errors(plain, (y, inputs), (expected, copies), d)
        assert all(value <= limit for value in errors.values()), f"step {step}: {errors}"


def all_errors(plain, actual, modelled, d):
    """Of the output and of each gradient. Both sides are an output and its inputs, by name."""
    (y, inputs), (expected, copies) = actual, modelled
    assert y.dtype == d.dtype
    ours, theirs = dict(plain.layer.named_parameters()) | inputs, plain.parameters | copies
    found = torch.autograd.grad(y, list(ours.values()), d)
    wanted = torch.autograd.grad(expected, list(theirs.values()), d.float())
    errors = {name: error(*pair) for name, *pair in zip(ours, found, wanted, strict=True)}
    return {"output": error(y, expected), **errors}

"""A routed layer's outputs and gradients in plain PyTorch, with every rounding written out."""

import torch

from plain_experts import UNGATED, activate
from plain_recipes import Matmul, PlainLayer, all_errors, uneven, with_value

# As for an MLP: values that were cast before are often ties, which FP32's last bit decides.
LIMITS = {"cpu": 2**-6, "cuda": 2**-5}


class PlainMoE(PlainLayer):
    def __call__(self, x, ids, weights, dtype):
        layer, scaling, w2 = self.layer, self.scalings["fc2."], self.parameters["fc2.weight"]
        choices = [(ids == expert).nonzero() for expert in range(len(w2))]
        counts, (tokens, places) = [len(each) for each in choices], torch.cat(choices).T
        p = weights[tokens, places, None]

        z = self.multiply("fc1.", x[tokens], x[tokens], counts, dtype)
        kept = torch.empty_like(z)
        for half in self.halves(z.shape[1]):
            kept[:, half] = scaling.saved(z.detach()[:, half], True)
        options = layer.activation, layer.limit, layer.interleaved
        saved = activate(with_value(z, kept), *options) * p
        h = with_value(saved, activate(z, *options) * p)
        no_bias = w2.new_zeros(w2.shape[:2]).requires_grad_()
        d = Matmul.apply(h, saved.detach(), w2, no_bias, counts, scaling, dtype)
        if "fc2.bias" in self.parameters:
            d = d + p * self.parameters["fc2.bias"][ids[tokens, places]]
        return torch.zeros_like(x).index_add(0, tokens, d)

    def halves(self, width):
        if self.layer.activation in UNGATED:
            return [slice(None)]
        if self.layer.interleaved:
            return [slice(0, None, 2), slice(1, None, 2)]
        return [slice(width // 2), slice(width // 2, None)]


def compare_routed(layer, ids, steps=1):
    """Checks the output and every gradient against the model's, over some steps."""
    plain, weight, device = PlainMoE(layer), layer.fc1.weight, ids.device
    for step in range(steps):
        x = uneven(len(ids), weight.shape[-1], device, weight.dtype) * 4 / 3**step
        inputs = {"input": x, "weights": torch.rand(ids.shape, device=device)}
        copies = {name: tensor.float().clone().requires_grad_() for name, tensor in inputs.items()}
        inputs["weights"][(ids < 0) | (ids >= len(weight))] = torch.nan
        y = layer(ids=ids, **{name: tensor.requires_grad_() for name, tensor in inputs.items()})
        expected = plain(copies["input"], ids, copies["weights"], weight.dtype)
        d = uneven(*y.shape, device, weight.dtype)
        errors = all_errors(plain, (y, inputs), (expected, copies), d)
        assert all(value <= LIMITS[device.type] for value in errors.values()), (step, errors)

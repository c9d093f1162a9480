"""The optimiser against the same update in FP64."""

import pytest
import torch

from octile.optim import AdamW

BF16 = torch.bfloat16


def expected_step(state, gradient, step, rate, betas=(0.9, 0.95), eps=1e-8, decay=0.1):
    master, first, second = (x.double() for x in state)
    first = betas[0] * first + (1 - betas[0]) * gradient.double()
    second = betas[1] * second + (1 - betas[1]) * gradient.double() ** 2
    update = first / (1 - betas[0] ** step) / ((second / (1 - betas[1] ** step)).sqrt() + eps)
    return master * (1 - rate * decay) - rate * update, first, second


@pytest.mark.parametrize("dtype", [BF16, torch.float32])
def test_update(device, dtype):
    # Transposed, so that the kernel cannot use it as it lies.
    weight = torch.nn.Parameter(torch.randn(37, 101, device=device, dtype=dtype).T)
    optimizer = AdamW([weight])
    state = [weight.detach().clone(), torch.zeros_like(weight), torch.zeros_like(weight)]
    for step, rate in enumerate([1e-4, 0.1, 0.01], start=1):
        optimizer.param_groups[0]["lr"] = rate
        weight.grad = torch.randn_like(weight) * 1e-3
        optimizer.step()
        master, *moments = expected_step(state, weight.grad, step, rate)
        own = optimizer.state[weight]
        state = [
            x.detach().clone()
            for x in (own.get("master", weight), own["exp_avg"], own["exp_avg_sq"])
        ]
        assert [x.dtype for x in state] == [torch.float32, BF16, BF16]
        assert torch.equal(weight, state[0].to(dtype))
        torch.testing.assert_close(state[0].double(), master, rtol=1e-6, atol=2e-5 * rate)
        for found, wanted in zip(state[1:], moments, strict=True):
            torch.testing.assert_close(found.double(), wanted, rtol=2**-8 + 1e-6, atol=1e-10)


def test_main_grad_counts_and_is_cleared(device):
    weight = torch.nn.Parameter(torch.ones(40, device=device, dtype=BF16))
    weight.main_grad = torch.full((40,), 3.0, device=device)
    weight.grad = -torch.ones_like(weight)
    optimizer = AdamW([weight], betas=(0.5, 0.5))
    optimizer.step()
    optimizer.zero_grad()
    assert optimizer.state[weight]["exp_avg"].tolist() == [1] * 40
    assert weight.grad is None
    assert not weight.main_grad.any()


def test_a_write_to_the_parameter_overrules_its_master(device):
    weight = torch.nn.Parameter(torch.ones(40, device=device, dtype=BF16))
    weight.grad = torch.ones_like(weight)
    optimizer = AdamW([weight], lr=2**-12, weight_decay=0)
    optimizer.step()
    with torch.no_grad():
        weight[0] = 5
    optimizer.step()
    master = optimizer.state[weight]["master"]
    assert master[:2].tolist() == pytest.approx([5 - 2**-12, 1 - 2**-11], abs=1e-5)


def test_new_data_overrules_the_master(device):
    weight = torch.nn.Parameter(torch.ones(40, device=device, dtype=BF16))
    weight.grad = torch.ones_like(weight)
    optimizer = AdamW([weight], lr=2**-12, weight_decay=0)
    optimizer.step()
    weight.data = torch.full_like(weight, 5)
    optimizer.step()
    assert weight.tolist() == [5] * 40


def test_a_bad_gradient_stops_the_step_before_anything_changes():
    good, bad = (torch.nn.Parameter(torch.ones(40)) for _ in range(2))
    good.grad, bad.main_grad = torch.ones(40), torch.ones(40, device="meta")
    optimizer = AdamW([good, bad])
    with pytest.raises(ValueError, match="a gradient is on meta; expected cpu"):
        optimizer.step()
    assert good.tolist() == [1] * 40
    assert not optimizer.state


def test_bad_options_are_refused():
    weights = [torch.nn.Parameter(torch.ones(4))]
    with pytest.raises(ValueError, match="lr is -1"):
        AdamW(weights, lr=-1)
    with pytest.raises(ValueError, match="betas is"):
        AdamW(weights, betas=(0.9, 1))
    with pytest.raises(TypeError, match="betas is of type float"):
        AdamW(weights, betas=0.9)
    with pytest.warns(UserWarning, match="stops decaying"):
        AdamW(weights, betas=(0.9, 0.999))

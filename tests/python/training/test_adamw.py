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


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_write_to_the_parameter_overrules_its_master(device, is_hidden):
    weight = torch.nn.Parameter(torch.ones(40, device=device, dtype=BF16))
    weight.grad = torch.ones_like(weight)
    optimizer = AdamW([weight], lr=2**-12, weight_decay=0)
    optimizer.step()
    (weight.data if is_hidden else weight.detach())[0] = 5
    optimizer.step()
    master = optimizer.state[weight]["master"]
    assert master[:2].tolist() == pytest.approx([5 - 2**-12, 1 - 2**-11], abs=1e-5)


@pytest.mark.parametrize("dtype", [BF16, torch.float16], ids=str)
def test_a_master_lasts_just_while_it_rounds_to_its_weight(device, dtype):
    """Down to a write of one unit in the last place, at powers of two and among subnormals."""
    powers = torch.randint(-27, 14, (3000,)).float().exp2()
    masters = torch.cat([powers * torch.randn(3000), powers * (1 + torch.randn(3000) * 2**-9)])
    masters = masters.clamp(-6e4, 6e4).to(device)
    weight = torch.nn.Parameter(masters.to(dtype))
    weight.grad = torch.zeros_like(weight)
    optimizer = AdamW([weight], lr=0)
    optimizer.step()
    optimizer.state[weight]["master"].copy_(masters)
    is_written = torch.rand(6000, device=device) < 0.5
    ends = torch.randn_like(weight).sign() * torch.finfo(dtype).max
    neighbours = torch.nextafter(weight.detach(), ends)
    weight.data.copy_(torch.where(is_written, neighbours, weight))
    # A master halfway between two values is as near to the new one as to the old.
    is_tie = (masters - neighbours).abs() == (masters - masters.to(dtype)).abs()
    expected = torch.where(is_written & ~is_tie, neighbours.float(), masters)
    optimizer.step()
    assert torch.equal(optimizer.state[weight]["master"], expected)


def both_optimisers(device, **options):
    weights = [torch.nn.Parameter(torch.zeros(40, device=device)) for _ in range(2)]
    options = {"betas": (0.9, 0.95), "weight_decay": 0} | options
    theirs = torch.optim.AdamW([{"params": weights[1:], **options}])
    return weights, AdamW([{"params": weights[:1], **options}]), theirs


@pytest.mark.parametrize("source", ["given", "loaded", "scheduled"])
@pytest.mark.parametrize("betas", [(0.9, 0.999), (0.99, 0.99)], ids=str)
def test_large_betas_follow_fp32_moments(device, betas, source):
    weights, ours, theirs = both_optimisers(device, **{"betas": betas} if source == "given" else {})
    for step in range(600):
        if step == 1 and source != "given":
            theirs.param_groups[0]["betas"] = betas
            if source == "loaded":
                ours.load_state_dict(theirs.state_dict())
            else:
                ours.param_groups[0]["betas"] = betas
        before = [weight.detach().clone() for weight in weights]
        gradient = torch.randn(40, device=device) * 0.1 + (1 if step < 300 else 0.3)
        for weight, optimizer in zip(weights, (ours, theirs), strict=True):
            weight.grad = gradient
            optimizer.step()
    moves = [weight - start for weight, start in zip(weights, before, strict=True)]
    torch.testing.assert_close(*moves, rtol=2e-3, atol=0)


def test_maximize_is_honoured(device):
    weights, ours, theirs = both_optimisers(device, maximize=True)
    gradient = torch.randn(40, device=device)
    for weight, optimizer in zip(weights, (ours, theirs), strict=True):
        weight.grad = gradient
        optimizer.step()
    torch.testing.assert_close(*weights, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (torch.optim.AdamW, {"amsgrad": True}, "amsgrad is set"),
        (torch.optim.RAdam, {"weight_decay": 0.1}, "decoupled_weight_decay is off"),
        (torch.optim.NAdam, {}, "state has mu_product"),
    ],
)
def test_the_state_of_another_update_is_refused(kind, options, message):
    weight = torch.nn.Parameter(torch.ones(4))
    weight.grad = torch.ones(4)
    other = kind([weight], **options)
    other.step()
    with pytest.raises(ValueError, match=message):
        AdamW([weight]).load_state_dict(other.state_dict())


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
    with pytest.raises(ValueError, match="amsgrad is set"):
        AdamW([{"params": weights, "amsgrad": True}])

"""Checkpoints of a training run."""

import copy
from fractions import Fraction
from pathlib import Path

import pytest
import torch
from torch.utils.serialization import config as serialization_config

import octile
from octile import nn
from octile.recipe import BlockScaling, DelayedScaling
from plain_recipes import error, uneven

BF16 = torch.bfloat16


def start(device, recipe=None):
    model = nn.Linear(160, 256, True, device, BF16, recipe=recipe)
    return model, octile.optim.AdamW(model.parameters())


def train(model, optimizer, steps):
    for _ in range(steps):
        x = uneven(150, 160, model.weight.device).requires_grad_()
        torch.nn.functional.dropout(model(x)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("recipe", [BlockScaling(), DelayedScaling()], ids=["block", "delayed"])
def test_training_resumes_to_the_same_bits(device, recipe, tmp_path):
    model, optimizer = start(device, recipe)
    train(model, optimizer, 2)
    octile.save_checkpoint(tmp_path / "run.pt", model, optimizer, {"step": 2})
    train(model, optimizer, 2)

    resumed, resumed_optimizer = start(device, recipe)
    train(resumed, resumed_optimizer, 1)
    assert octile.load_checkpoint(tmp_path / "run.pt", resumed, resumed_optimizer) == {"step": 2}
    train(resumed, resumed_optimizer, 2)
    assert_same(resumed.state_dict(), model.state_dict())
    assert_same(resumed_optimizer.state_dict()["state"], optimizer.state_dict()["state"])


def test_a_checkpoint_of_version_1_opens():
    model = nn.Linear(4, 2, dtype=BF16, recipe=DelayedScaling(amax_history_len=2))
    optimizer = octile.optim.AdamW(model.parameters())
    extra = octile.load_checkpoint(Path(__file__).with_name("version1.pt"), model, optimizer)
    state = optimizer.state[model.weight]
    assert extra == {"step": 1}
    assert state["step"] == 1
    assert torch.equal(state["master"].to(BF16), model.weight)
    assert model.fp8.multipliers[0] == 448


def test_a_converted_model_resumes_from_a_release_that_did_not_fuse_blocks():
    transformers = pytest.importorskip("transformers")
    path = Path(__file__).with_name("version1_converted.pt")
    extra = torch.load(path)["extra"]
    config = transformers.AutoConfig.for_model("qwen3_moe", **extra["config"])
    changes = []
    for convert in (octile.convert, lambda model: model):
        model = convert(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32))
        optimizer = torch.optim.AdamW(model.parameters())
        octile.load_checkpoint(path, model, optimizer)
        before = torch.nn.utils.parameters_to_vector(model.parameters())
        loss = model(extra["tokens"], labels=extra["tokens"]).loss
        assert loss.item() == pytest.approx(extra["next_loss"], rel=0.02)
        loss.backward()
        optimizer.step()
        assert all(state["step"] == extra["step"] + 1 for state in optimizer.state.values())
        changes.append(torch.nn.utils.parameters_to_vector(model.parameters()) - before)
    assert 0 < error(*changes) < 0.08


def test_a_failed_save_keeps_the_old_file(tmp_path):
    model, path = torch.nn.Linear(2, 2), tmp_path / "run.pt"
    octile.save_checkpoint(path, model, extra="old")
    with pytest.raises(TypeError, match=r"would hold fractions\.Fraction"):
        octile.save_checkpoint(path, model, extra=Fraction(1, 3))
    assert list(tmp_path.iterdir()) == [path]
    assert octile.load_checkpoint(path, model) == "old"


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    path = tmp_path / "run.pt"
    octile.save_checkpoint(path, torch.nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)))
    model = torch.nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 8))
    before = model[0].weight.clone()
    with pytest.raises(ValueError, match=r"1.weight has shape \[4, 4\] in .*; expected \[8, 4\]"):
        octile.load_checkpoint(path, model)
    assert torch.equal(model[0].weight, before)


def test_the_state_of_another_kind_of_optimiser_changes_nothing(tmp_path):
    path, other = tmp_path / "run.pt", torch.nn.Linear(2, 2)
    octile.save_checkpoint(path, other, torch.optim.SGD(other.parameters()))
    model = torch.nn.Linear(2, 2)
    optimizer = octile.optim.AdamW(model.parameters())
    before = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    with pytest.raises(ValueError, match="lacks betas"):
        octile.load_checkpoint(path, model, optimizer)
    assert_same((model.state_dict(), optimizer.state_dict()), before)


def test_a_changed_bit_is_noticed(tmp_path):
    model, path = torch.nn.Linear(8, 8), tmp_path / "run.pt"
    octile.save_checkpoint(path, model)
    contents = bytearray(path.read_bytes())
    contents[contents.index(model.weight.detach().numpy().tobytes())] ^= 1
    path.write_bytes(contents)
    with pytest.raises(ValueError, match="is damaged"):
        octile.load_checkpoint(path, model)


def test_a_file_with_no_checksums_opens(tmp_path):
    model, path = torch.nn.Linear(8, 8), tmp_path / "run.pt"
    with serialization_config.patch("save.compute_crc32", False):
        octile.save_checkpoint(path, model, extra="whole")
    assert octile.load_checkpoint(path, model) == "whole"


def test_newer_and_damaged_files_are_refused(tmp_path):
    model, path = torch.nn.Linear(2, 2), tmp_path / "run.pt"
    octile.save_checkpoint(path, model)
    torch.save(torch.load(path) | {"version": 2}, path)
    with pytest.raises(ValueError, match="has version 2; this Octile reads version 1"):
        octile.load_checkpoint(path, model)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match="is damaged"):
        octile.load_checkpoint(path, model)

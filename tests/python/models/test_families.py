"""Load, save, convert, export and load again, for tiny models of many families."""

import copy

import pytest

import octile
import tiny
from families import FAMILIES
from reference import BF16
from tiny import assert_within_fp8_error, distance, fp8_share, logits

# The matrices that `convert` leaves, since the code around them multiplies by them itself.
LEFT = {
    "falcon_mamba": {"dt_proj"},
    "gemma3": {"multi_modal_projector"},
    "jamba": {"dt_proj"},
    "jetmoe": {"input_linear", "output_linear"},
    "mamba": {"dt_proj"},
}


def left_wide(model):
    return {
        name.rpartition(".")[2]
        for name in model.fp8_report.left
        if any(map(tiny.is_matrix, model.get_submodule(name).parameters(recurse=False)))
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_agrees_with_its_dequantised_self(family, device, tmp_path):
    original = tiny.build(family, **FAMILIES[family])
    reference = tiny.publish(original, tmp_path / "fp8")

    loaded = octile.load_fp8(tmp_path / "fp8", device=device)
    assert fp8_share(loaded) == 1
    assert_within_fp8_error(loaded, reference)

    loaded.save_pretrained(tmp_path / "saved")
    assert distance(logits(tiny.plain_load(tmp_path / "saved")), logits(reference)) < 0.02
    again = octile.load_fp8(tmp_path / "saved", device=device)
    assert distance(logits(again), logits(loaded)) == 0

    converted = octile.convert(copy.deepcopy(reference).to(device, BF16))
    assert_within_fp8_error(converted, reference)
    assert left_wide(converted) == LEFT.get(family, set())

    octile.export_fp8(converted, tmp_path / "export", progress=False)
    assert_within_fp8_error(tiny.plain_load(tmp_path / "export"), reference)
    assert (
        tiny.read_tensors(tmp_path / "export").keys()
        >= tiny.read_tensors(tmp_path / "fp8-wide").keys()
    )
    exported = octile.load_fp8(tmp_path / "export", device=device)
    assert_within_fp8_error(exported, reference)
    assert exported.fp8_report.converted == converted.fp8_report.converted

    quantised = octile.load_fp8(tmp_path / "fp8-wide", device=device)
    assert_within_fp8_error(quantised, reference)
    assert quantised.fp8_report.converted == converted.fp8_report.converted

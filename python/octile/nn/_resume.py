"""Checkpoints from which training goes on to the same bits."""

from __future__ import annotations

import os
import uuid
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import torch

from octile._core._checks import expect

_FORMAT = "octile-checkpoint"
_VERSION = 1
_CHUNK_BYTES = 2**24


def save_checkpoint(
    path: str | os.PathLike[str],
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    extra: Any = None,
) -> None:
    """Writes the weights, the recipes' state, the optimiser's and the random generators'.

    The file is replaced whole or not at all. `extra`, such as a step number and a scheduler's state
    dict, may be made of tensors, numbers, strings and containers.
    """
    expect("optimizer", optimizer, (torch.optim.Optimizer, type(None)))
    contents = {
        "format": _FORMAT,
        "version": _VERSION,
        "model": _state_of(model),
        "optimizer": optimizer and optimizer.state_dict(),
        "random": {
            "cpu": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        },
        "extra": extra,
    }
    path = Path(path)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            torch.save(contents, file)
            file.flush()
            os.fsync(file.fileno())
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(draft):
            raise TypeError(
                f"the checkpoint would hold {', '.join(unsafe)}; expected tensors, numbers, "
                "strings and containers, which load without running code"
            )
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load_checkpoint(
    path: str | os.PathLike[str],
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
) -> Any:
    """Restores what `save_checkpoint` wrote, and returns its `extra`.

    The random generators are restored along with an optimiser. If the checkpoint does not fit,
    nothing changes.
    """
    expect("optimizer", optimizer, (torch.optim.Optimizer, type(None)))
    contents = _read(Path(path))
    _check_fit(path, contents["model"], _state_of(model))
    if optimizer is not None:
        if contents["optimizer"] is None:
            raise ValueError(f"{path} has no optimiser's state; expected no optimizer argument")
        optimizer.load_state_dict(contents["optimizer"])
        torch.set_rng_state(contents["random"]["cpu"])
        if contents["random"]["cuda"] is not None and torch.cuda.is_available():
            torch.cuda.set_rng_state(contents["random"]["cuda"])
    model.load_state_dict(contents["model"])
    return contents["extra"]


def _state_of(model: torch.nn.Module) -> dict[str, Any]:
    expect("model", model, (torch.nn.Module,))
    state = model.state_dict()
    if any(hasattr(tensor, "to_local") for tensor in state.values()):
        raise ValueError("model is sharded; save and load it with torch.distributed.checkpoint")
    return state


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            _verify_checksums(file)
            file.seek(0)
            contents = torch.load(file, map_location="cpu", weights_only=True)
        except MemoryError:
            raise
        except Exception as error:  # Neither reader says which errors damage can cause.
            raise ValueError(f"{path} is damaged, or is not a checkpoint") from error
    if not isinstance(contents, dict) or contents.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a checkpoint that save_checkpoint wrote")
    if contents.get("version") != _VERSION:
        raise ValueError(
            f"{path} has version {contents.get('version')}; this Octile reads version {_VERSION}"
        )
    return contents


def _verify_checksums(file: BinaryIO) -> None:
    """`torch.load` ignores its zip archive's checksums. Reading a member through checks one."""
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if member.CRC:  # A setting of PyTorch's leaves them out.
                with archive.open(member) as contents:
                    while contents.read(_CHUNK_BYTES):
                        pass


def _check_fit(path: object, saved: dict[str, Any], wanted: dict[str, Any]) -> None:
    for key, slot in wanted.items():
        if key not in saved:
            raise ValueError(f"{path} lacks {key}; expected the same model and recipe")
        if isinstance(slot, torch.Tensor) and saved[key].shape != slot.shape:
            raise ValueError(
                f"{key} has shape {list(saved[key].shape)} in {path}; expected {list(slot.shape)}"
            )
    if unknown := [key for key in saved if key not in wanted]:
        raise ValueError(f"{path} has {unknown[0]}; expected the same model and recipe")

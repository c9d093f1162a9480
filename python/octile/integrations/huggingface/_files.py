"""The files that lie beside a model's weights, such as its tokenizer's and its processor's."""

from __future__ import annotations

import shutil
import warnings
from pathlib import Path
from typing import Any

import huggingface_hub

_PATTERNS = [
    "tokenizer*",
    "tokenization_*.py",
    "*.model",
    "*.tiktoken",
    "*.spm",
    "vocab*",
    "merges.txt",
    "tekken.json",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template*",
    "additional_chat_templates/*",
    "*processor_config.json",
    "*processing_*.py",
]


def source_folder(name: str, weights: Path | None, patterns: list[str]) -> Path:
    """Where a model came from, with whichever of these files its repository on the Hub has.

    Args:
        name: The model's `name_or_path`.
        weights: The folder that its weights were read from, if that is known.
    """
    home = weights or Path(name)
    # The Hub's cache has a folder for each commit, at REPOSITORY/snapshots/COMMIT.
    snapshot = next((x for x in (home, *home.parents) if x.parent.name == "snapshots"), None)
    if home.is_dir() and (snapshot is None or Path(name).is_dir()):
        return home
    options: dict[str, Any] = {"allow_patterns": patterns}
    if snapshot is not None:
        inside = home.relative_to(snapshot)
        options = {"revision": snapshot.name, "cache_dir": snapshot.parents[2]}
        options["allow_patterns"] = [str(inside / pattern) for pattern in patterns]
    try:
        downloaded = Path(huggingface_hub.snapshot_download(str(name), **options))
    except (OSError, ValueError) as error:
        warnings.warn(f"{name} could not be searched for {patterns[0]}: {error}", stacklevel=4)
        return home
    return weights or downloaded


def copy_tokenizer(model: Any, folder: Path) -> None:
    """A tokenizer that the folder has already may differ on purpose, and is left alone."""
    if not model.name_or_path or (folder / "tokenizer_config.json").exists():
        return
    weights = getattr(getattr(model, "hf_quantizer", None), "folder", None)
    home = source_folder(model.name_or_path, weights, _PATTERNS)
    for file in (file for pattern in _PATTERNS for file in home.glob(pattern) if file.is_file()):
        target = folder / file.relative_to(home)
        if not target.exists():
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, target)

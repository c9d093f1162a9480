"""`load_fp8`: transformers' `from_pretrained`, with Octile's quantiser."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import torch

from octile._core import _devices, _layout
from octile._core._checks import expect
from octile._core._devices import Device

_PLACEMENTS = ("device_map", "distributed_config", "tp_plan", "tp_size")
_HUB_OPTIONS = ("cache_dir", "local_files_only", "proxies", "revision", "subfolder", "token")


def load_fp8(
    checkpoint: str | os.PathLike[str],
    *,
    device: Device = None,
    dtype: torch.dtype = torch.bfloat16,
    skip: Iterable[str] = (),
    strict: bool = True,
    fuse: bool = True,
    **options: Any,
) -> Any:
    """Gives a frozen transformers model whose FP8 weights stay at one byte each.

    A checkpoint that is not in FP8 is quantised as it loads.

    Args:
        checkpoint: A folder, or a model's name on the Hub.
        device: Where the whole model goes, unless an option places it: by default the current GPU,
            or the CPU if there is none.
        dtype: The type of activations, and of the weights that are not in FP8.
        skip, strict, fuse: As for `OctileConfig`.
        options: For `from_pretrained`, such as `revision`, `device_map` or `attn_implementation`.
    """
    from octile.integrations.huggingface._quantizer import OctileConfig

    expect("checkpoint", checkpoint, (str, os.PathLike))
    is_path = not isinstance(checkpoint, str) or checkpoint.startswith(("/", "."))
    if is_path and not os.path.isdir(checkpoint):
        raise ValueError(f"checkpoint is {str(checkpoint)!r}; expected a folder with config.json")
    _layout.check_dtype("dtype", dtype, _layout.WIDE_FORMATS)
    if "torch_dtype" in options:
        raise TypeError("torch_dtype is given; expected dtype, which would overrule it")
    placements = [name for name in _PLACEMENTS if options.get(name) is not None]
    if not placements:
        options["device_map"] = _devices.resolve(device)
    elif device is not None:
        raise ValueError(f"device and {placements[0]} are both given; expected one of them")
    config = OctileConfig(skip=skip, strict=strict, fuse=fuse)
    loaded = _model_class(checkpoint, options).from_pretrained(
        checkpoint, dtype=dtype, quantization_config=config, **options
    )
    (loaded[0] if options.get("output_loading_info") else loaded).requires_grad_(False)
    return loaded


def _model_class(checkpoint: str | os.PathLike[str], options: dict[str, Any]) -> Any:
    """The class that wrote the checkpoint has a place for all of it, a vision tower included."""
    import transformers

    hub = {name: options[name] for name in _HUB_OPTIONS if name in options}
    settings, _ = transformers.PreTrainedConfig.get_config_dict(checkpoint, **hub)
    writer = getattr(transformers, next(iter(settings.get("architectures") or ()), ""), None)
    # Some families borrow another's class, and only the auto class knows their configuration.
    is_own = writer is not None and writer.config_class.model_type == settings.get("model_type")
    is_remote = options.get("trust_remote_code") and "auto_map" in settings
    if is_own and not is_remote and not _has_tied_head(writer, settings):
        return writer
    return transformers.AutoModelForCausalLM


def _has_tied_head(writer: Any, settings: dict[str, Any]) -> bool:
    """Whether this is the body of a causal model whose head needs no tensor of its own."""
    import transformers

    causal = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(writer.config_class, None)
    if causal is None or transformers.MODEL_MAPPING.get(writer.config_class, None) is not writer:
        return False
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            writer.config_class.from_dict(settings)
        )
    head = {key for key in model.state_dict() if not key.startswith(f"{model.base_model_prefix}.")}
    return type(model.base_model) is writer and head <= model.all_tied_weights_keys.keys()

"""Octile as one of transformers' quantisers, and as one of its implementations of experts."""

from __future__ import annotations

import copy
import functools
import inspect
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from transformers import modeling_utils
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from octile._core._checks import expect
from octile.integrations._description import TO_QUANTIZE, WIDE_SCALES
from octile.integrations._frozen import Fp8Experts, Fp8Module
from octile.integrations._frozen_blocks import fuse_frozen
from octile.integrations._kinds import Kind
from octile.integrations._stored import FP8_DTYPES
from octile.integrations.huggingface._checkpoint import checkpoint_of, write_wide_scales
from octile.integrations.huggingface._files import copy_tokenizer, source_folder
from octile.integrations.huggingface._formats import read_schemes
from octile.integrations.huggingface._inventory import Inventory, Tensors, read_headers
from octile.integrations.huggingface._layers import Layers
from octile.integrations.huggingface._names import converters_for_separate_experts
from octile.integrations.huggingface._scales import UNUSED, ScaleConverter, Step

_NAME = "octile"
_MODELOPT_FILE = "hf_quant_config.json"


@register_quantization_config(_NAME)
class OctileConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """As `quantization_config`, makes `from_pretrained` run a model on Octile's kernels.

    An FP8 checkpoint keeps its weights and scales. Any other is quantised as it loads.

    Args:
        skip: For a checkpoint that is not in FP8, modules to leave alone, as for `octile.convert`.
        strict: Refuses a checkpoint that lacks a tensor, or has one that the model cannot place.
        fuse: Also fuses the norms, gated MLPs and attention projections that are found to compute
            what Octile's kernels do.

    Attributes:
        stored: The checkpoint's own settings. They stand for this object in config.json.
    """

    def __init__(self, *, skip: Iterable[str] = (), strict: bool = True, fuse: bool = True) -> None:
        expect("skip", skip, (Iterable,))
        expect("strict", strict, (bool,))
        expect("fuse", fuse, (bool,))
        self.quant_method = _NAME
        self.skip = [skip] if isinstance(skip, str) else list(skip)
        self.strict, self.fuse = strict, fuse
        self.stored: dict[str, Any] | None = None

    @classmethod
    def from_dict(cls, settings: dict[str, Any]) -> OctileConfig:
        return cls(**{name: value for name, value in settings.items() if name != "quant_method"})

    def to_dict(self) -> dict[str, Any]:
        own = {"quant_method": _NAME, "skip": self.skip, "strict": self.strict, "fuse": self.fuse}
        return copy.deepcopy(self.stored or own)


@register_quantizer(_NAME)
class OctileQuantizer(HfQuantizer):  # type: ignore[misc]
    """Lets transformers place every tensor, after a rehearsal has shown which are in FP8."""

    is_trainable = True
    is_compileable = True

    def __init__(self, quantization_config: OctileConfig, **options: Any) -> None:
        super().__init__(quantization_config, **options)
        self.chooses_experts = True
        self.is_portable = True
        self.folder = Path()
        self.wide_scales: Tensors = {}
        self._pending: tuple[Any, list[str]] | None = None
        self._layers: Layers | None = None

    def is_serializable(self) -> bool:
        return True

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: Any
    ) -> None:
        if not checkpoint_files:
            raise ValueError("state_dict is given; expected a folder, or a name on the Hub")
        self._pending = model, checkpoint_files
        self.folder = Path(checkpoint_files[0]).parent

    def update_weight_conversions(self, conversions: list[Any], *_: Any) -> list[Any]:
        """The first moment at which all renamings are known, and the last before sharding."""
        if self._pending is None:
            return conversions
        (model, files), self._pending = self._pending, None
        config, headers = self.quantization_config, read_headers(files)
        has_fp8 = any(header.dtype in FP8_DTYPES for header in headers.values())
        if has_fp8 and config.stored is None:
            config.stored = self._modelopt_settings(model)
        conversions = [*conversions, *converters_for_separate_experts(model)]
        inventory = Inventory(model, headers, conversions)
        inventory.check(config.strict)
        self._layers = layers = Layers(inventory)
        if not (has_fp8 or TO_QUANTIZE in (config.stored or ())):
            layers.prepare_to_quantize(config.skip)
        elif config.skip:
            raise ValueError("skip is given; expected none for a checkpoint that is in FP8 already")
        else:
            layers.prepare_stored(config.stored, self._read_wide_scales(model))
        self.pre_quantized = not layers.to_quantize

        for module in model.modules():
            if (
                self.chooses_experts
                and isinstance(module, Fp8Experts)
                and module.kind is Kind.EXPERTS
            ):
                module.config._experts_implementation_internal = _NAME
        ignored = model._keys_to_ignore_on_load_unexpected or ()
        model._keys_to_ignore_on_load_unexpected = {*ignored, UNUSED}
        return [ScaleConverter(inventory, layers.routes), *conversions]

    def _read_wide_scales(self, model: Any) -> Tensors:
        if not self.quantization_config.stored.get(TO_QUANTIZE):
            return {}
        path = source_folder(model.name_or_path, self.folder, [WIDE_SCALES]) / WIDE_SCALES
        return safetensors.torch.load(path.read_bytes()) if path.exists() else {}

    def _modelopt_settings(self, model: Any) -> dict[str, Any] | None:
        """ModelOpt used to write its settings to a file of their own."""
        home = source_folder(model.name_or_path, self.folder, [_MODELOPT_FILE])
        path = home / _MODELOPT_FILE
        if not path.exists():
            raise ValueError("the checkpoint has FP8 weights, and has no quantization_config")
        return {"quant_method": "modelopt", **json.loads(path.read_bytes())}

    def get_new_dtype(self, converter: Any, param: Any, dtype: Any) -> Any:
        if isinstance(converter, ScaleConverter):
            return None
        return super().get_new_dtype(converter, param, dtype)

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        return self._layers is not None and param_name in self._layers.triggers

    def param_element_size(self, model: Any, param_name: str, param: torch.Tensor) -> float:
        is_quantized = self._layers is not None and param_name in self._layers.to_quantize
        return 1 if is_quantized else param.element_size()

    def get_quantize_ops(self) -> Step:
        assert self._layers is not None
        return Step(self._layers.quantize)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        layers, self._layers = self._layers, None
        assert layers is not None
        if layers.to_quantize and "disk" in getattr(model, "hf_device_map", {}).values():
            name = next(iter(layers.to_quantize))
            raise ValueError(
                f"device_map has 'disk'; expected none, as {name} is not stored in FP8"
            )
        if (getattr(model, "_fsdp_size", None) or 1) > 1:
            raise ValueError("distributed_config has fsdp_size; FP8 weights cannot be loaded so")
        layers.finish()
        if self.quantization_config.fuse:
            model.fp8_report.fused = fuse_frozen(model)
        model._weight_conversions = []  # What `get_state_dict_and_metadata` gives is final.
        for name, part in model.named_modules():
            is_model = isinstance(part, modeling_utils.PreTrainedModel)
            if is_model and any(isinstance(module, Fp8Module) for module in part.modules()):
                part.save_pretrained = functools.partial(_refuse_to_save_part, name)
        model.save_pretrained = functools.partial(_save_pretrained, model)
        # transformers refuses these for quantised models, since they would spoil most.
        model.half = functools.partial(torch.nn.Module.half, model)
        model.float = functools.partial(torch.nn.Module.float, model)
        return model

    def _dequantize(self, model: Any, *_: Any, **__: Any) -> None:
        raise NotImplementedError(
            "a model that Octile loaded stays in FP8; for one in high precision, save it and call "
            "from_pretrained with quantization_config=FineGrainedFP8Config(dequantize=True)"
        )

    def get_state_dict_and_metadata(self, model: Any) -> tuple[Tensors | None, dict[str, str]]:
        if getattr(model, "_hf_peft_config_loaded", False):
            return None, {}  # Only the adapter is saved.
        tensors, settings, self.wide_scales = checkpoint_of(model, self.is_portable)
        self.quantization_config.stored = settings
        return tensors, {}


def _save_pretrained(
    model: Any, save_directory: Any, *arguments: Any, portable: bool = True, **options: Any
) -> None:
    """transformers' method, and then the tokenizer. `portable` is as for `octile.export_fp8`."""
    method = type(model).save_pretrained
    given = inspect.signature(method).bind(model, save_directory, *arguments, **options).arguments
    if given.get("state_dict") is not None:
        _check_is_own(model, given["state_dict"])
    if not given.get("save_original_format", True):
        raise ValueError(
            "save_original_format is False; FP8 weights are saved under the Hub's names"
        )
    model.hf_quantizer.is_portable = portable
    method(model, save_directory, *arguments, **options)
    if model.should_save_on_this_rank(given.get("is_main_process", True)):
        if not getattr(model, "_hf_peft_config_loaded", False):
            write_wide_scales(model.hf_quantizer.wide_scales, Path(save_directory))
        copy_tokenizer(model, Path(save_directory))


def _check_is_own(model: Any, state: Tensors) -> None:
    """transformers saves what the quantiser gives, which is the model's own state."""
    own = model.state_dict()
    for key in own | state:
        if key not in own or key not in state or not _is_same(own[key], state[key]):
            raise ValueError(
                f"state_dict differs from the model's own at {key}; an FP8 model saves only "
                "itself, so call load_state_dict() first"
            )


def _is_same(own: Any, other: Any) -> bool:
    own, other = (x.to_local() if hasattr(x, "to_local") else x for x in (own, other))
    if (own.shape, own.dtype, own.is_meta) != (other.shape, other.dtype, other.is_meta):
        return False
    if own.is_meta or own.data_ptr() == other.data_ptr():
        return True
    return torch.equal(*(x.cpu().flatten().view(torch.uint8) for x in (own, other)))


def _refuse_to_save_part(name: str, *_: Any, **__: Any) -> None:
    """A part has no quantiser, so transformers would write FP8 data that opens unscaled."""
    raise ValueError(f"{name} is part of an FP8 model; save it with octile.export_fp8")


def _experts(module: Any, *arguments: Any, **keywords: Any) -> Any:
    """A model has one implementation for all its experts, though only some may be in FP8."""
    if isinstance(module, Fp8Experts):
        return module.run(*arguments, **keywords)
    return ALL_EXPERTS_FUNCTIONS["grouped_mm"](module, *arguments, **keywords)


def _choose_quantizer(config: Any, chosen: Any, *arguments: Any, **keywords: Any) -> Any:
    """Lets an `OctileConfig` overrule a checkpoint's method, which no hook of transformers can."""
    if not isinstance(chosen, OctileConfig):
        return _get_hf_quantizer(config, chosen, *arguments, **keywords)
    chosen = OctileConfig(skip=chosen.skip, strict=chosen.strict, fuse=chosen.fuse)
    for holder in (config.get_text_config(decoder=True), config):
        if settings := vars(holder).pop("quantization_config", None):
            chosen.stored = settings.to_dict() if hasattr(settings, "to_dict") else settings
    if chosen.stored is not None:
        expect("quantization_config", chosen.stored, (dict,))
        chosen.stored = None if chosen.stored.get("quant_method") == _NAME else chosen.stored
    if chosen.stored is not None:
        read_schemes(chosen.stored)  # Refuses a setting before any weight is downloaded.
    result = _get_hf_quantizer(config, chosen, *arguments, **keywords)
    result[0].chooses_experts = config._experts_implementation is None
    return result


ALL_EXPERTS_FUNCTIONS.register(_NAME, _experts)
_get_hf_quantizer = modeling_utils.get_hf_quantizer
modeling_utils.get_hf_quantizer = _choose_quantizer

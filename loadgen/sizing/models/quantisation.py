"""How many bits each part of a model is stored in, from `quantization_config` or hf_quant_config.json."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

BF16_BITS = 16.0
FP8_BITS = 8.0
FP4_BITS = 4.25  # with a scale for every 32 values
# By a word in the name of the method. The first that fits counts, and each holds its scales.
_BITS = {"nvfp4": 4.5, "mxfp8": 8.25, "fp4": FP4_BITS, "int4": FP4_BITS, "w4": FP4_BITS, "fp8": FP8_BITS, "int8": 8.0}
_EXCLUDING_KEYS = ("exclude_modules", "ignore", "ignored_layers", "modules_to_not_convert")
_LAYER = re.compile(r"layers\.(\d+)")
_WHOLE_LAYER = re.compile(r"layers\.\d+\.?\*?$")
_NOT_COUNTED = re.compile(r"norm|bias|index|conv|router|gate\$?$|mtp|vis|projector|in_proj_[ab]+$")


class Part(Enum):
    MIXER = auto()
    MLP = auto()
    SHARED_EXPERTS = auto()
    EXPERTS = auto()
    HEAD = auto()


# The first that a module's name fits.
_PARTS = {
    Part.HEAD: re.compile(r"(^|lm_)head"),
    Part.SHARED_EXPERTS: re.compile(r"shared?_expert"),
    Part.EXPERTS: re.compile(r"experts"),
    Part.MIXER: re.compile(r"attn|attention|mixer\.(in|out|[qkvo])_proj"),
    Part.MLP: re.compile(r"mlp|feed_forward|mixer\.(up|down)_proj"),
}


class _Modules(NamedTuple):
    layer: int | None  # None for every layer
    part: Part | None  # None for all of a layer


@dataclass(frozen=True)
class Quantisation:
    usual_bits: float
    exceptions: dict[_Modules, float]
    has_fp8_kv: bool = False

    def bits(self, layer: int | None, part: Part) -> float:
        for modules in (_Modules(layer, part), _Modules(layer, None), _Modules(None, part)):
            if modules in self.exceptions:
                return self.exceptions[modules]
        return BF16_BITS if part is Part.HEAD else self.usual_bits


def _modules(name: str) -> _Modules | None:
    """None for those that are too small to count. Any one projection stands for its whole part."""
    if _NOT_COUNTED.search(name):
        return None
    numbered = _LAYER.search(name)
    layer = int(numbered[1]) if numbered else None
    if _WHOLE_LAYER.search(name):
        return _Modules(layer, None)
    return next((_Modules(layer, part) for part, pattern in _PARTS.items() if pattern.search(name)), None)


def _named_bits(method: object) -> float | None:
    return next((bits for word, bits in _BITS.items() if word in str(method).lower()), None)


def _usual_bits(config: dict[str, Any]) -> float | None:
    if config.get("quant_algo") == "MIXED_PRECISION":
        return BF16_BITS if config.get("quantized_layers") else None
    if named := _named_bits([config.get(key) for key in ("quant_algo", "quant_method", "format")]):
        return named
    group = next((group.get("weights") or {} for group in (config.get("config_groups") or {}).values()), config)
    bits = 4 if config.get("load_in_4bit") else group.get("num_bits") or config.get("bits")
    if bits != 4:
        return float(bits) if bits else None
    scale_bits = FP8_BITS if group.get("type") == "float" else BF16_BITS
    group_size = group.get("group_size") or 0
    return float(bits + scale_bits / group_size) if group_size > 0 else FP4_BITS


def read_quantisation(config: dict[str, Any] | None) -> Quantisation | None:
    """None if the weights are quantised, and we cannot tell how."""
    if not config:
        return Quantisation(BF16_BITS, {})
    config = config | (config.get("quantization") or {})
    kv_scheme = config.get("kv_cache_scheme") or {}
    has_fp8_kv = config.get("kv_cache_quant_algo") == "FP8" or kv_scheme.get("num_bits") == 8
    usual_bits = _usual_bits(config)
    if usual_bits is None:
        return None
    bits_by_name = {name: BF16_BITS for key in _EXCLUDING_KEYS for name in config.get(key) or []}
    for name, layer in (config.get("quantized_layers") or {}).items():
        bits_by_name[name] = _named_bits(layer.get("quant_algo")) or BF16_BITS
    exceptions = {modules: bits for name, bits in bits_by_name.items() if (modules := _modules(name))}
    return Quantisation(usual_bits, exceptions, has_fp8_kv)

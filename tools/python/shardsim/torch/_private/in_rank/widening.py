"""Notices a script's use of bfloat16 and float16, and runs it with float32 in their place."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch

from .factories import wrap_factories
from .patching import is_torch, map_argument, wrap
from .stored_tensors import map_stored_tensors

_HALVES = (torch.bfloat16, torch.float16)
_WIDE_NAMES = {
    "bfloat16": "float32",
    "float16": "float32",
    "half": "float32",
    "BFloat16Tensor": "FloatTensor",
    "HalfTensor": "FloatTensor",
}
_CASTS = ("to", "type", "half", "bfloat16")


def watch_half_types(on_half: Callable[[], None]) -> None:
    """Calls `on_half`, once, when a tensor is made in a half type or cast to one, or autocast is entered."""
    seen = False

    def see() -> None:
        nonlocal seen
        if not seen:
            seen = True
            on_half()

    def watched(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if not seen and isinstance(result, torch.Tensor) and result.dtype in _HALVES:
            see()
        return result

    def enter(original: Callable[..., Any], autocast: Any) -> Any:
        if autocast._enabled and autocast.fast_dtype in _HALVES:
            see()
        return original(autocast)

    wrap_factories(watched)
    for name in _CASTS:
        wrap(torch.Tensor, name, watched)
    wrap(torch.autocast, "__enter__", enter)


def widen_half_types() -> None:
    _widen_names()
    _widen_casts()
    map_stored_tensors(_widened)


def _wide(dtype: Any) -> Any:
    return torch.float32 if isinstance(dtype, torch.dtype) and dtype in _HALVES else dtype


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) and value.dtype in _HALVES else value


def _widen_names() -> None:
    """`torch.bfloat16` is float32 to the script, so its own checks of dtypes hold.

    It stays itself to PyTorch and to the readers of files, which keep tables of dtypes and their sizes.
    """
    true = {name: vars(torch).pop(name) for name in _WIDE_NAMES}
    others = torch.__getattr__

    def look_up(name: str) -> Any:
        if name not in true:
            return others(name)
        asker = sys._getframe(1)
        if is_torch(asker) or asker.f_globals.get("__name__", "").partition(".")[0] in ("safetensors", "shardsim"):
            return true[name]
        return getattr(torch, _WIDE_NAMES[name])

    torch.__getattr__ = look_up


def _widen_casts() -> None:
    """For the half types that PyTorch names itself, as in DDP's compression hooks and autocast's default."""

    def cast(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return original(*map(_wide, args), **{name: _wide(value) for name, value in kwargs.items()})

    def to_float(_: object, tensor: torch.Tensor, **kwargs: Any) -> torch.Tensor:
        return tensor.float(**kwargs)

    def without_autocast(init: Callable[..., None], autocast: Any, /, *args: Any, **kwargs: Any) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "In CPU autocast, but the target dtype is not supported")
            init(autocast, *args, **kwargs)
        autocast._enabled = False
        autocast.fast_dtype = torch.float32

    wrap(torch.Tensor, "to", cast)
    wrap(torch.Tensor, "type", cast)
    wrap(torch.Tensor, "half", to_float)
    wrap(torch.Tensor, "bfloat16", to_float)
    wrap(torch.autocast, "__init__", without_autocast)
    map_argument(torch, "set_default_dtype", 0, "d", _wide)

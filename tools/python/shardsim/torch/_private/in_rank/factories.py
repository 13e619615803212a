"""The functions that make a tensor, and take `device=` and `dtype=`."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._device import _device_constructors

from .patching import wrap

# `with torch.device(...)` knows these by identity, from a cache that this call fills before any is wrapped.
_CONSTRUCTORS = {function.__name__.removeprefix("fft_") for function in _device_constructors()}
_LIKE = {f"{kind}_like" for kind in ("empty", "zeros", "ones", "full", "rand", "randn", "randint")}
_METHODS = ("new", "new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full", "new_tensor")
_FACTORIES = [
    *((owner, name) for owner in (torch, torch.fft, torch.nested) for name in _CONSTRUCTORS if name in vars(owner)),
    *((torch, name) for name in (*_LIKE, "normal")),
    *((torch.Tensor, name) for name in _METHODS),
]


def wrap_factories(around: Callable[..., Any]) -> None:
    for owner, name in _FACTORIES:
        wrap(owner, name, around)

"""Tensors that fit the description of a rule's input, for looking at what a callable does."""

from collections.abc import Mapping
from typing import Any

import torch

#: What `example_of` raises for a description that it cannot read.
BAD_DESCRIPTION = (AttributeError, IndexError, KeyError, TypeError, RuntimeError)
_MOST_ELEMENTS = 1 << 20


def _listed(value: Any) -> Any:
    """A scenario may give a list of one as its item alone."""
    return [value] if isinstance(value, str | int) else value


def example_of(described: Any, size: int, *, as_declared: bool = False) -> torch.Tensor | None:
    """Each named size is `size`. Floats are float64, as in a trial, unless `as_declared`. None if it is too large."""
    details = described if isinstance(described, Mapping) else {"shape": described}
    shape = torch.Size([size if isinstance(one, str) else one for one in _listed(details["shape"])])
    dtype = getattr(torch, details.get("dtype", "float32"))
    low = details.get("range", [1])[0]
    if shape.numel() > _MOST_ELEMENTS:
        return None
    return torch.full(shape, size if isinstance(low, str) else low).to(
        torch.float64 if dtype.is_floating_point and not as_declared else dtype
    )

"""Formulas for ops whose shapes depend on data. A capture reads those sizes from PyTorch, and writes them down."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
NextSize = Callable[[], int]


def _flat_positions(next_size: NextSize, x: Tensor) -> Tensor:
    is_zero = (x == 0).flatten().to(torch.int32)
    return aten.sort.stable(is_zero, stable=True)[1].narrow(0, 0, next_size())


def _coordinates(next_size: NextSize, x: Tensor) -> list[Tensor]:
    rest = _flat_positions(next_size, x)
    coordinates: list[Tensor] = []
    for size in reversed(x.shape[1:]):
        coordinates.insert(0, rest.remainder(max(size, 1)))
        rest = rest.div(max(size, 1), rounding_mode="floor")
    return [rest, *coordinates]


def _nonzero(next_size: NextSize, x: Tensor) -> Tensor:
    return torch.stack(_coordinates(next_size, x), 1).narrow(1, 0, x.ndim)


def _masked_select(next_size: NextSize, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten().index_select(0, _flat_positions(next_size, mask))


def _without_masks(next_size: NextSize, indices: list[Tensor | None]) -> list[Tensor | None]:
    plain: list[Tensor | None] = []
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        plain += _coordinates(next_size, index) if index is not None and is_mask else [index]
    return plain


def _index(next_size: NextSize, x: Tensor, indices: list[Any]) -> Tensor:
    return aten.index(x, _without_masks(next_size, indices))


def fills_by_mask(indices: list[Any], values: Tensor, accumulate: bool = False, unsafe: bool = False) -> bool:
    """Whether an `index_put` is `x[mask] = number`, which needs no size."""
    return len(indices) == 1 and indices[0].dtype == torch.bool and values.ndim == 0 and not accumulate


def _index_put(next_size: NextSize, x: Tensor, indices: list[Any], values: Tensor, *flags: bool) -> Tensor:
    if not fills_by_mask(indices, values, *flags):
        return aten.index_put(x, _without_masks(next_size, indices), values, *flags[:1])
    mask = indices[0]
    while mask.ndim < x.ndim:
        mask = mask.unsqueeze(-1)
    return x.masked_fill(mask, values)


def _bincount(next_size: NextSize, x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    dtype = torch.int64 if weights is None else torch.float32 if weights.dtype == torch.float32 else torch.float64
    terms = torch.ones_like(x, dtype=dtype) if weights is None else weights.to(dtype)
    return terms.new_zeros(next_size()).index_add(0, x.long(), terms)


def _repeated_positions(next_size: NextSize, repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    """Each place of the result belongs to the first element whose run has not ended by then."""
    places = torch.arange(next_size(), device=repeats.device)
    return (repeats.cumsum(0) <= places.unsqueeze(1)).sum(1).to(repeats.dtype)


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "nonzero": _nonzero,
    "masked_select": _masked_select,
    "index": _index,
    **dict.fromkeys(("index_put", "index_put_", "_index_put_impl_"), _index_put),
    "bincount": _bincount,
    "repeat_interleave": _repeated_positions,
}


def sized_formula(func: Any, next_size: NextSize) -> Callable[..., Tensor] | None:
    formula = _FORMULAS.get(func._opname) if func.namespace == "aten" else None
    return None if formula is None else partial(formula, next_size)

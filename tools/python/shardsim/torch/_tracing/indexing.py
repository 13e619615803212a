"""`x[...]` as ops that mean the same at every size."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch


def _is_basic(item: Any) -> bool:
    if isinstance(item, slice):
        return all(bound is None or type(bound) is int for bound in (item.start, item.stop, item.step))
    return item is None or item is Ellipsis or type(item) is int


def indexed(tensor: torch.Tensor, index: Any, give_up: Callable[[str], NoReturn]) -> torch.Tensor:
    items = index if isinstance(index, tuple) else (index,)
    if not all(map(_is_basic, items)) or sum(item is Ellipsis for item in items) > 1:
        give_up("the callable indexes with something other than numbers, slices, None and one ellipsis")
    result, dim = tensor, 0
    for item in items:
        if item is Ellipsis:
            dim += tensor.ndim - sum(one is not None and one is not Ellipsis for one in items)
        elif isinstance(item, int):
            result = result.select(dim, item)
        else:
            if item is None:
                result = result.unsqueeze(dim)
            elif item.start or item.stop is not None or item.step not in (None, 1):
                result = torch.ops.aten.slice(result, dim, item.start, item.stop, item.step or 1)
            dim += 1
    return torch.ops.aten.alias(tensor) if result is tensor else result

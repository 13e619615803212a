"""The sizes that a call's data decide, which a scenario must state."""

from typing import Any

import torch
from torch.distributed.tensor import DTensor

from . import dtensors
from .fragments import CaptureError, tensors_in
from .schemas import op_name
from .sized_formulas import fills_by_mask

_SIZED_BY_RESULT = ("nonzero", "bincount", "repeat_interleave", "masked_select")


def _trues_by_rank(mask: torch.Tensor, func: Any) -> list[int]:
    if isinstance(mask, DTensor) and not all(one.is_replicate() for one in mask.placements):
        raise CaptureError(f"cannot capture {func} with a sharded mask, as no rank knows how many elements it takes")
    parts = dtensors.plain_parts(mask)
    with dtensors.outside_all_modes():
        return [int(part.sum()) for part in parts]


def sizes_by_rank(func: Any, args: Any, outputs: list[torch.Tensor]) -> list[list[int]]:
    """One list for all ranks, or one for each. A formula needs them in this order."""
    name = op_name(func)
    if name in _SIZED_BY_RESULT:
        parts = outputs[:1] if isinstance(outputs[0], DTensor) else dtensors.plain_parts(outputs[0])
        return [[part.shape[0]] for part in parts]
    if name != "index" and ("index_put" not in name or fills_by_mask(*args[1:])):
        return [[]]
    counts = [_trues_by_rank(one, func) for one in tensors_in(args[1]) if one.dtype in (torch.bool, torch.uint8)]
    return [[own[rank % len(own)] for own in counts] for rank in range(max(map(len, counts), default=1))]

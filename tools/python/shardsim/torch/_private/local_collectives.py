"""Mends the two collectives to which LocalTensorMode gives other results than a real backend does.

Its `broadcast` takes the source's place in the group for a rank of the world, and its `all_gather` into a list gives
every group the data of the last.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.distributed._local_tensor import enabled_local_tensor_mode

from . import dtensors
from .collectives import group_of, named_arguments
from .fragments import tensors_in

_MENDED = ("c10d::allgather_", "c10d::broadcast_", "_c10d_functional::broadcast", "_c10d_functional::broadcast_")


def as_on_a_real_backend(run: Callable[[], Any], func: Any, args: Any, kwargs: Any) -> Any:
    """`run` makes the call, which may be of any op."""
    if func._schema.name not in _MENDED or enabled_local_tensor_mode() is None:
        return run()
    arguments = named_arguments(func, args, kwargs)
    sent = dtensors.copies_of(dtensors.plain_parts(tensors_in(arguments)[-1]))
    groups = dtensors.members_by_rank(group_of(arguments))
    result = run()
    first = arguments.get("root_rank", arguments.get("src", 0))
    with dtensors.outside_all_modes(), torch.no_grad():
        for place, buffer in enumerate(tensors_in(result), first):
            for part, members in zip(dtensors.plain_parts(buffer), groups, strict=True):
                part.copy_(sent[members[place] % len(sent)])
    return result

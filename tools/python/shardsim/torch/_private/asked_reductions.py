"""Learns a collective's reduction from its caller. PyTorch 2.9 hands it to an op in a box that cannot be read."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch.distributed as dist

from .collectives import name_of_reduction

_METHODS = (
    "allreduce",
    "allreduce_coalesced",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor_coalesced",
    "_reduce_scatter_base",
)
_asked = threading.local()


def asked_reduction() -> str:
    """A call that comes from C++, as those of DDP's buckets do, is a sum."""
    return getattr(_asked, "name", "sum")


@contextmanager
def asking_for(name: str) -> Iterator[None]:
    before, _asked.name = asked_reduction(), name
    try:
        yield
    finally:
        _asked.name = before


def _noting(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        given = (getattr(one, "reduceOp", one) for one in (*args, *kwargs.values()))
        # The metaclass of ReduceOp counts its members as instances too.
        reduction = next((one for one in given if isinstance(one, dist.ReduceOp)), dist.ReduceOp.SUM)
        with asking_for(name_of_reduction(getattr(reduction, "op", reduction).name)):
            return method(*args, **kwargs)

    return call


def noting_methods() -> list[tuple[type, str, Callable[..., Any]]]:
    """Replacements for the methods of a process group that reduce."""
    return [(dist.ProcessGroup, name, _noting(getattr(dist.ProcessGroup, name))) for name in _METHODS]

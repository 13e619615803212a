"""Imports, before the ranks are forked, what each of them would otherwise import for itself."""

import importlib
from pathlib import Path

from .._private.in_rank.gpus import hide_real_gpus

_ALWAYS = ("torch._dynamo", "torch.distributed.tensor", "torch.distributed.fsdp", "numpy.random")


def preload(script: Path | None, module: str | None) -> None:
    hide_real_gpus()
    for name in _ALWAYS[:-1]:
        importlib.import_module(name)

"""Lets the ranks share what DTensor finds out about the shapes of an op's results.

It runs each new op on fake tensors for that, which is much of a short run, and every rank gets the same answer.
"""

import contextlib
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._sharding_prop import ShardingPropagator

from .patching import wrap

_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.layout, torch.memory_format)


def _spelt_out(value: Any) -> str:
    """Raises TypeError for what its text may not tell from other values."""
    if isinstance(value, DTensorSpec):
        return f"{value.mesh.device_type} {value.tensor_meta}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spelt_out, value))}]"
    if isinstance(value, _PLAIN):
        return repr(value)
    raise TypeError


def share_shapes(folder: Path) -> None:
    """All processes of all runs may be given the same `folder`."""

    def propagate(original: Callable[..., Any], propagator: ShardingPropagator, call: Any) -> Any:
        # A custom op's shapes may depend on the rank, or on anything else.
        if call.op.namespace != "aten" or detect_fake_mode():
            return original(propagator, call)
        try:
            key = _spelt_out([str(call.op), call.args_schema, [*call.kwargs_schema.items()], torch.get_default_dtype()])
        except TypeError:
            return original(propagator, call)
        file = folder / hashlib.sha256(key.encode()).hexdigest()
        # Another rank may be writing it.
        with contextlib.suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):
            return pickle.loads(file.read_bytes())
        shapes = original(propagator, call)
        with contextlib.suppress(FileExistsError), file.open("xb") as stream:
            stream.write(pickle.dumps(shapes))
        return shapes

    wrap(ShardingPropagator, "_propagate_tensor_meta_non_cached", propagate)

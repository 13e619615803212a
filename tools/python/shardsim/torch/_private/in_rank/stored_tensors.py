"""Sees the tensors that a process reads from PyTorch's files and from safetensors."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .local_values import local_of, unseen
from .patching import when_imported, wrap, wrap_class

_Change = Callable[[Any], Any]


def map_stored_tensors(change: _Change) -> None:
    def open_with(module: ModuleType) -> None:
        wrap_class(module, "safe_open", lambda original, /, *args, **kwargs: _Reader(original(*args, **kwargs), change))

    def load(original: Callable[..., Any], data: bytes) -> dict[str, Any]:
        return {name: change(tensor) for name, tensor in original(data).items()}

    wrap(torch._utils, "_rebuild_tensor", lambda rebuild, *args: change(rebuild(*args)))
    when_imported("safetensors", open_with)
    when_imported("safetensors.torch", lambda module: wrap(module, "load", load))


class _Reader:
    """A safetensors file, or a slice of one. Its native code looks dtypes up as if it were its caller: this module."""

    def __init__(self, reader: Any, change: _Change) -> None:
        self._reader = reader
        self._change = change

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def __enter__(self) -> "_Reader":
        self._reader.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.__exit__(*exception)

    def __getitem__(self, index: object) -> Any:
        return self._change(self._reader[index])

    def get_tensor(self, name: str) -> Any:
        return self._change(self._reader.get_tensor(name))

    def get_tensors(self) -> dict[str, Any]:
        return {name: self._change(tensor) for name, tensor in self._reader.get_tensors().items()}

    def get_slice(self, name: str) -> "_Reader":
        return _Reader(self._reader.get_slice(name), self._change)


def _fingerprint(tensor: Any) -> tuple[float, ...] | None:
    """It outlasts a cast. None for a tensor that could as well have come from elsewhere, such as a constant."""
    with unseen():
        local = local_of(tensor) if isinstance(tensor, torch.Tensor) else None
        if local is None or not local.is_floating_point():
            return None
        # Tensor.to would take this for the script's use of a half type.
        values = torch.ops.aten._to_copy(local.flatten()[:8], dtype=torch.bfloat16).tolist()
    return tuple(values) if len(set(values)) > 2 else None


class Checkpoints:
    """Knows the tensors that this process has read and did not save itself, and so owe nothing to its own seeds."""

    def __init__(self) -> None:
        self._read: set[tuple[float, ...] | None] = set()
        self._saved: set[tuple[float, ...] | None] = {None}

    def install(self) -> None:
        map_stored_tensors(self._on_read)
        wrap(torch.Tensor, "__reduce_ex__", self._save)
        for name in ("save_file", "save"):
            when_imported("safetensors.torch", functools.partial(wrap, name=name, around=self._save))

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return bool(self._read) and _fingerprint(tensor) in self._read

    def _on_read(self, tensor: Any) -> Any:
        if (fingerprint := _fingerprint(tensor)) not in self._saved:
            self._read.add(fingerprint)
        return tensor

    def _save(self, save: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._saved.update(map(_fingerprint, tree_leaves((args, kwargs))))
        return save(*args, **kwargs)

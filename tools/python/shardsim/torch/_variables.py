"""Finds tensors among the variables of the user's program."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from ._source import user_frames

_DEEPEST = 3
_MOST_ITEMS = 256


def _tensors_under(name: str, value: Any, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
        if value.is_leaf and value.grad is not None:
            yield f"{name}.grad", value.grad
    elif isinstance(value, torch.nn.Module):
        for path, tensor in (*value.named_parameters(), *value.named_buffers()):
            yield from _tensors_under(f"{name}.{path}", tensor, depth)
    elif depth < _DEEPEST and isinstance(value, dict | list | tuple) and len(value) <= _MOST_ITEMS:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _tensors_under(f"{name}[{key!r}]", item, depth + 1)


def named_tensors(variables: Mapping[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    """Those in the variables, and in the modules and small containers among them, the shortest names first."""
    found = [pair for name, value in list(variables.items()) for pair in _tensors_under(name, value, 0)]
    return iter(sorted(found, key=lambda pair: len(pair[0])))


def variables_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The outer variables that a function refers to."""
    try:
        found = inspect.getclosurevars(function)
    except (TypeError, ValueError):
        return {}
    return {**found.globals, **found.nonlocals}


def name_among(variables: dict[str, Any], tensor: torch.Tensor) -> str | None:
    return next((name for name, other in named_tensors(variables) if other is tensor), None)


def name_in_program(tensor: torch.Tensor) -> str | None:
    """In the innermost of the user's running functions."""
    return name_among(next(user_frames()).f_locals, tensor)

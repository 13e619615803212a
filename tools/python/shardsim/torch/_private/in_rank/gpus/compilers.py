"""Runs eagerly what the script would compile. Compiled code needs a tool chain, and passes by every wrapper here."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..patching import Note, called_by_torch, map_argument, wrap


def run_eagerly(note: Note) -> None:
    def eager(model: Any) -> Any:
        if isinstance(model, torch.nn.Module):
            note("torch.compile")
            # This wraps it as torch.compile does, so `_orig_mod` and the names in its state are as the script expects.
            return torch.compiler.disable(model)
        if isinstance(model, type):
            return model
        return _noting(model, note)

    def compile_(original: Callable[..., Any], /, model: Any = None, **options: Any) -> Any:
        # torch.cond and its kin work only by tracing.
        if called_by_torch():
            return original(model, **options)
        return eager if model is None else eager(model)

    wrap(torch, "compile", compile_)
    wrap(torch.nn.Module, "compile", lambda *args, **kwargs: note("torch.compile"))
    torch.jit._state.disable()
    map_argument(torch.optim.Optimizer, "__init__", 2, "defaults", _not_capturable)


def _not_capturable(defaults: dict[str, Any]) -> dict[str, Any]:
    """The option prepares an optimiser for CUDA graphs, and is refused on CPUs."""
    return {**defaults, "capturable": False} if defaults.get("capturable") else defaults


def _noting(function: Callable[..., Any], note: Note) -> Callable[..., Any]:
    """Libraries compile functions at import that the script may never call."""

    @functools.wraps(function)
    def noted(*args: Any, **kwargs: Any) -> Any:
        note("torch.compile")
        return function(*args, **kwargs)

    return noted

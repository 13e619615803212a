"""Notices that a callable changes a list, dict or set that it was given, or draws from a generator of NumPy's."""

from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

_CONTAINERS = (list, dict, set)


def _named_in(frame: FrameType) -> Iterator[tuple[str, Any]]:
    """Its arguments, the variables around it, and what its code can reach from those by naming attributes."""
    names = frame.f_code.co_names
    waiting = [*frame.f_locals.items(), *((name, frame.f_globals[name]) for name in names if name in frame.f_globals)]
    seen = set()
    while waiting:
        name, value = waiting.pop()
        if id(value) in seen or value is torch or isinstance(value, torch.Tensor):
            continue
        seen.add(id(value))
        yield name, value
        attributes = getattr(value, "__dict__", {})
        waiting += [(one, attributes[one]) for one in names if one in attributes]


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _is_numpys_random(value: Any) -> bool:
    """Python reports no call of these, which are compiled with Cython."""
    return type(getattr(value, "__self__", value)).__module__.startswith("numpy.random")


class OuterState:
    def __init__(self) -> None:
        self._containers: dict[int, tuple[str, Any, list[Any]]] = {}
        self._generator = ""

    def remember(self, frame: FrameType) -> None:
        """Takes a frame that is about to run."""
        for name, value in _named_in(frame):
            if isinstance(value, _CONTAINERS):
                self._containers.setdefault(id(value), (name, value, _contents(value)))
            elif _is_numpys_random(value):
                self._generator = name

    def obstacle(self) -> str:
        for name, container, before in self._containers.values():
            if list(map(id, _contents(container))) != list(map(id, before)):
                return f"the callable keeps state between calls ({name})"
        return f"the callable draws random numbers ({self._generator})" if self._generator else ""

"""Ways to change a library from outside: wrap a function, stand in for a class, wait for an import."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

import torch

Note = Callable[[str], None]

_TORCH = os.path.dirname(torch.__file__) + os.sep
_PRELOADED = ("transformers", "accelerate", "safetensors")
_WRAPPERS = os.path.dirname(__file__) + os.sep


def is_torch(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_TORCH)


def caller() -> FrameType:
    """The innermost frame that is not a wrapper's."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_WRAPPERS):
        frame = frame.f_back
    return frame


def called_by_torch() -> bool:
    return is_torch(caller())


def once_each(note: Note) -> Note:
    return functools.cache(note)


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Sends calls of `owner.name` to `around`, with the original as the first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, wrapper)
    # Lazy modules' parameters know the methods that they allow by identity.
    allowed = torch.nn.parameter.UninitializedTensorMixin._allowed_methods
    if owner is torch.Tensor and original in allowed:
        allowed.append(wrapper)


def modules_holding(function: Callable[..., Any]) -> list[ModuleType]:
    """Those that have it under its own name. A test's module may have imported it so before the fork."""
    return [
        one for one in list(sys.modules.values()) if getattr(one, "__dict__", {}).get(function.__name__) is function
    ]


def map_argument(owner: Any, name: str, position: int, keyword: str, change: Callable[[Any], Any]) -> None:
    """Passes one argument of `owner.name` through `change`, whichever way it is given."""

    def mapped(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if keyword in kwargs:
            kwargs[keyword] = change(kwargs[keyword])
        elif position < len(args):
            args = (*args[:position], change(args[position]), *args[position + 1 :])
        return original(*args, **kwargs)

    wrap(owner, name, mapped)


def wrap_class(owner: Any, name: str, construct: Callable[..., Any]) -> None:
    """`wrap` for a native class, which must stay usable in `isinstance`, in annotations and as a base."""
    original = getattr(owner, name)

    class StandIn(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return construct(original, *args, **kwargs)

        def __new__(mcs, title: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
            if not bases:
                return super().__new__(mcs, title, bases, body)
            return type(title, tuple(original if isinstance(base, mcs) else base for base in bases), body)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, original)

        def __subclasscheck__(cls, other: type) -> bool:
            return other is cls or issubclass(other, original)

        def __getattr__(cls, attribute: str) -> Any:
            return getattr(original, attribute)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is original

        def __hash__(cls) -> int:
            return hash(original)

    setattr(owner, name, StandIn(name, (), {"__module__": owner.__name__}))


def when_imported(name: str, patch: Callable[[ModuleType], None]) -> None:
    """Patches a module now, or else as soon as it has been imported, before its importer sees it."""
    if name not in sys.modules:
        sys.meta_path.insert(0, _ImportWatch(name, patch))
        return
    module = sys.modules[name]
    before = dict(vars(module))
    patch(module)
    changed = {id(old): vars(module)[key] for key, old in before.items() if vars(module)[key] is not old}
    if changed and any(library in sys.modules for library in _PRELOADED):
        _rebind_in_preloaded_libraries(changed)


def _rebind_in_preloaded_libraries(changed: dict[int, Any]) -> None:
    """They were imported before the fork, and may have taken the originals by `from ... import`."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _PRELOADED:
            names = vars(module)
            names.update({key: changed[id(value)] for key, value in names.items() if id(value) in changed})


class _ImportWatch:
    def __init__(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._patch = patch
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            wrap(spec.loader, "exec_module", self._execute)
        return spec

    def _execute(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        execute(module)
        if module.__name__ == self._name:
            self._patch(module)

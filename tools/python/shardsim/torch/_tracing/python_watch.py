"""Watches the callable's own Python for what no tensor shows: a rank, a random number, state, a caught refusal."""

import dis
import gc
import sys
from collections import Counter
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import torch

from .._private.plumbing import FIRST_STEP_OF_DISPATCH, is_plumbing
from .._private.stand_ins import IN_COMPILED_CODE
from .outer_state import OuterState

_PURE_MODULES = ("builtins", "math", "_abc", "_operator", "_functools", "_warnings")
_IMPURE_BUILTINS = ("eval", "exec", "hash", "id", "input", "next", "open", "setattr")
_PLAIN_DATA = (dict, float, frozenset, int, list, set, str, tuple)


def is_from_pytorch(module: str | None) -> bool:
    return (module or "").partition(".")[0] == "torch"


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _is_callables_own(frame: FrameType) -> bool:
    # PyTorch reaches a function mode through a context manager.
    while _module_of(frame) == "contextlib" and frame.f_back is not None:
        frame = frame.f_back
        if _module_of(frame) != "contextlib":
            return _module_of(frame) != "torch.overrides"
    return _module_of(frame).partition(".")[0] not in ("torch", "shardsim")


def _next_instruction(frame: FrameType) -> str:
    instructions = list(dis.get_instructions(frame.f_code))
    done = sum(one.offset <= frame.f_lasti for one in instructions)
    # Python 3.11 may make a call from the instruction before CALL.
    return instructions[done + (instructions[done - 1].opname == "PRECALL")].opname


def _obstacle_in(code: CodeType) -> str:
    instructions = list(dis.get_instructions(code))
    counts = Counter(one.opname for one in instructions)
    # The first is Python 3.10's `try`. Later versions have a handler for each `try`, and one for each `with`.
    has_try = counts["SETUP_FINALLY"] or counts["PUSH_EXC_INFO"] > counts["WITH_EXCEPT_START"]
    if has_try or code.co_name == "__exit__":
        return f"the callable may catch an exception (in {code.co_name}), and so act on what an op refuses"
    for one in instructions:
        is_outer = one.opname == "STORE_DEREF" and one.argval in code.co_freevars
        if is_outer or one.opname in ("STORE_GLOBAL", "STORE_ATTR"):
            return f"the callable keeps state between calls ({one.argval})"
    return ""


def _is_pure(function: Any) -> bool:
    if function.__module__ in _PURE_MODULES:
        return function.__name__ not in _IMPURE_BUILTINS
    owner = function.__self__
    # An autograd function's `apply` only calls its `forward`, which is watched.
    return isinstance(owner, _PLAIN_DATA) or (isinstance(owner, type) and issubclass(owner, torch.autograd.Function))


class PythonWatch:
    def __init__(self, note_obstacle: Callable[[str], None]) -> None:
        self._note_obstacle = note_obstacle
        self._is_in_pytorch = False
        #: A compiled function of PyTorch's that the callable has called, until the call is seen to be an op.
        self._unseen = ""
        self._outer_state = OuterState()
        self._outermost: FrameType | None = None

    def __enter__(self) -> None:
        self._outermost = sys._getframe(1)
        # A collection would run other objects' finalisers, as if the callable had called them.
        self._collects = gc.isenabled()
        self._profiler: Any = sys.getprofile()
        gc.disable()
        sys.setprofile(self._on_event)

    def __exit__(self, *exception: object) -> None:
        sys.setprofile(self._profiler if callable(self._profiler) else None)
        # Before Python 3.12, cProfile stands there as an object that only it can put back.
        if not callable(self._profiler) and hasattr(self._profiler, "enable"):
            self._profiler.enable()
        if self._collects:
            gc.enable()
        if obstacle := self._outer_state.obstacle():
            self._note_obstacle(obstacle)

    def enter_pytorch(self) -> None:
        self._is_in_pytorch, self._unseen = True, ""

    def leave_pytorch(self) -> None:
        self._is_in_pytorch = False

    def result_is_unpacked(self) -> bool:
        """Whether the call that the callable is making goes straight to `a, b = ...`, which takes only one length."""
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame is not self._outermost:
            if _is_callables_own(frame):
                return _next_instruction(frame) == "UNPACK_SEQUENCE"
            frame = frame.f_back
        return False

    def _on_event(self, frame: FrameType, event: str, function: Any) -> None:
        if self._is_in_pytorch:
            return
        if event == "call":
            self._on_python_call(frame)
        elif event == "c_call" and _is_callables_own(frame) and not _is_pure(function):
            self._unseen = function.__qualname__
            if not is_from_pytorch(function.__module__) and not isinstance(function.__self__, torch.Tensor):
                self._note_outside_call(self._unseen)
        elif event == "c_return" and self._unseen:
            self._note_outside_call(self._unseen)

    def _on_python_call(self, frame: FrameType) -> None:
        module = _module_of(frame)
        if module == FIRST_STEP_OF_DISPATCH:
            self._note_obstacle(IN_COMPILED_CODE)
        elif module == "os" or (is_from_pytorch(module) and not is_plumbing(module)):
            self._note_outside_call(f"{module}.{frame.f_code.co_name}")
        elif _is_callables_own(frame):
            self._outer_state.remember(frame)
            if obstacle := _obstacle_in(frame.f_code):
                self._note_obstacle(obstacle)

    def _note_outside_call(self, name: str) -> None:
        self._note_obstacle(f"the callable calls {name}, which may depend on more than its inputs")

"""Watches what a script does to the buffers of its own asynchronous calls."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass_type

from ..._variables import name_among
from ..fragments import tensors_in
from ..in_flight import BuffersInFlight, Clash
from ..schemas import mutated_operands, reads_values
from . import link
from .patching import wrap
from .source import user_frames
from .wire import Fault

_watched: BuffersInFlight[Any] = BuffersInFlight()
_thread = threading.local()


@contextmanager
def unwatched() -> Iterator[None]:
    """Within it, this thread's uses of tensors are no race."""
    before, _thread.is_unwatched = getattr(_thread, "is_unwatched", False), True
    try:
        yield
    finally:
        _thread.is_unwatched = before


def report(clash: Clash[Any], advice: str = "") -> NoReturn:
    """Ends the rank, since all that it would compute from here on is undefined."""
    with unwatched():
        named = (name_among(frame.f_locals, clash.tensor) for frame in user_frames()[:1])
        name, place = next(named, None) or "a buffer", link.here(clash.flight.transfer.kind)
    headline = clash.describe(name, "{ranks}", clash.flight.place.where)
    details = f"{advice or 'it is used'} {place.where}"
    link.end("failed", Fault("collective_mismatch", place.at, headline, details, place.file, place.line))


def _touch(read: list[torch.Tensor], written: list[torch.Tensor]) -> None:
    if not getattr(_thread, "is_unwatched", False) and link.is_connected():
        with unwatched():
            for clash in _watched.clashes(read, written):
                report(clash)


class _Watch(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(map(is_traceable_wrapper_subclass_type, types)):
            # A DTensor goes first. What it does to its local tensor then comes back here.
            return NotImplemented
        if _watched and func.namespace == "aten" and reads_values(func):
            _touch(tensors_in((args, kwargs)), mutated_operands(func, args, kwargs))
        return func(*args, **kwargs)


_watch = _Watch()


def _update_mode() -> None:
    """The watch slows every op, so it is on only while needed. It lies beneath other modes, which pop their own."""
    if torch.is_inference_mode_enabled():
        # Its end restores the dispatch keys and not the stack, which would then disagree.
        return
    stack = [torch._C._pop_torch_dispatch_stack(None) for _ in range(torch._C._len_torch_dispatch_stack())]
    for mode in [_watch] * bool(_watched) + [mode for mode in reversed(stack) if mode is not _watch]:
        torch._C._push_on_torch_dispatch_stack(mode)


def watch(flight: Any) -> None:
    _watched.add(flight)
    _update_mode()


def release(flight: Any) -> None:
    _watched.remove(flight)
    _update_mode()


def _look(method: Callable[..., Any], tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
    if _watched and not is_traceable_wrapper_subclass_type(type(tensor)):
        _touch([tensor], [])
    return method(tensor, *args, **kwargs)


def _run_backward(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Autograd puts the stack of modes back after each node, and so undoes what a gradient's hook has set."""
    try:
        return run(*args, **kwargs)
    finally:
        _update_mode()


def install() -> None:
    wrap(torch.autograd, "_engine_run_backward", _run_backward)
    # These hand values to Python without an op.
    wrap(torch.Tensor, "tolist", _look)
    wrap(torch.Tensor, "numpy", _look)

"""One rank's connection to the launcher. Any of its threads may use it."""

import contextlib
import gc
import io
import itertools
import os
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from ..collectives import Transfer
from . import wire
from .source import describe_lines, line_of, user_frames


@dataclass
class Observer:
    #: Gives the qualified name of the module that is running, or "".
    place: Callable[[], str] = str
    on_call: Callable[[Transfer], None] = lambda transfer: None


observer = Observer()


class _Link:
    def __init__(self, connection: socket.socket, rank: int) -> None:
        self.rank = rank
        self.connection = connection
        self._inbox = wire.Inbox(connection)
        self._tickets = itertools.count()
        self._answers: dict[int, Any] = {}
        self._sending = threading.Lock()
        self._arrival = threading.Condition()
        self._has_reader = False

    def tell(self, message: tuple[Any, ...]) -> None:
        with self._sending:
            wire.send(self.connection, message)

    def ask(self, question: str, arguments: tuple[Any, ...], place: wire.Place) -> Any:
        ticket = next(self._tickets)
        is_main = threading.current_thread() is threading.main_thread()
        has_workers = sum(not thread.daemon for thread in threading.enumerate()) > 1
        self.tell(("ask", ticket, question, arguments, place, is_main, has_workers))
        while True:
            with self._arrival:
                self._arrival.wait_for(lambda: ticket in self._answers or not self._has_reader)
                if ticket in self._answers:
                    return self._answers.pop(ticket)
                self._has_reader = True
            self._read_for_all_threads()

    def _read_for_all_threads(self) -> None:
        answers = []
        try:
            answers = self._inbox.read()
        finally:
            with self._arrival:
                self._answers.update((ticket, answer) for ticket, answer in answers)
                self._has_reader = False
                self._arrival.notify_all()


_link: _Link | None = None


def connect(connection: socket.socket, rank: int) -> None:
    global _link
    _link = _Link(connection, rank)
    os.register_at_fork(after_in_child=_disconnect)


def _disconnect() -> None:
    global _link
    if _link is not None:
        _link.connection.close()
    _link = None


def is_connected() -> bool:
    """False in a process that a rank has forked."""
    return _link is not None


def _connected() -> _Link:
    if _link is None:
        raise RuntimeError("only a rank's own process can communicate, and not one that it has started")
    return _link


def own_rank() -> int:
    return _connected().rank


def here(fallback: str) -> wire.Place:
    """It is at the running module, or else at `fallback`."""
    module, lines = observer.place(), [line_of(frame) for frame in user_frames()]
    words = [f"in {module}"] * bool(module) + [f"at {describe_lines(lines)}"] * bool(lines)
    file, line = lines[0][:2] if lines else ("", 0)
    return wire.Place(module or fallback, file, line, ", ".join(words) or "in a thread of PyTorch's")


def tell(*message: Any) -> None:
    _connected().tell(message)


def ask(question: str, arguments: tuple[Any, ...], place: wire.Place) -> Any:
    """Blocks until the launcher answers."""
    return _connected().ask(question, arguments, place)


def send_record(record: Any) -> None:
    tell("record", record)


def _close_files() -> None:
    """The launcher's own are frozen, and so are not listed. A file is closed before the one that it writes to."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    files = [one for one in gc.get_objects() if issubclass(type(one), io.IOBase.__base__)]  # type: ignore[arg-type]
    layers: dict[type, int] = {io.TextIOWrapper: 0, io.BufferedWriter: 2, io.BufferedRandom: 2, io.FileIO: 3}
    for file in sorted(files, key=lambda one: layers.get(type(one), 1)):
        with contextlib.suppress(Exception):
            # Closing one that another thread is reading would wait for that.
            if file.writable():
                file.close()


def end(ending: str, fault: wire.Fault | None = None) -> NoReturn:
    """Ends the process as "finished", "stopped" or "failed". Nothing more of the script runs."""
    try:
        _close_files()
        tell("end", ending, fault)
    finally:
        os._exit(int(ending == "failed"))


def stop() -> NoReturn:
    """For a rank that has run far enough. Its posted calls still meet, and waiting for it is no deadlock."""
    end("stopped")

"""What a rank and the launcher say to each other: pickled tuples, each behind its length."""

import pickle
import socket
from dataclasses import dataclass
from typing import Any, NamedTuple

_HEADER = 8
_CHUNK = 1 << 18


class Place(NamedTuple):
    """Where in the user's program something happens."""

    at: str
    file: str
    line: int
    #: The same in words, with its callers.
    where: str


@dataclass(frozen=True)
class Fault:
    """Why a rank could not go on. Ranks with equal faults are reported together."""

    kind: str
    at: str
    #: Has `{ranks}` where they are to be named.
    headline: str
    details: str
    file: str
    line: int


def send(connection: socket.socket, message: tuple[Any, ...]) -> None:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    connection.sendall(len(data).to_bytes(_HEADER, "little") + data)


class Inbox:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._unread = bytearray()

    def read(self) -> list[tuple[Any, ...]]:
        """Reads once, and gives the messages that this completes. Raises EOFError if the other end has closed."""
        try:
            data = self._connection.recv(_CHUNK)
        except ConnectionResetError:
            data = b""
        if not data:
            raise EOFError
        self._unread += data
        messages = []
        while len(self._unread) >= (end := _HEADER + int.from_bytes(self._unread[:_HEADER], "little")):
            messages.append(pickle.loads(memoryview(self._unread)[_HEADER:end]))
            del self._unread[:end]
        return messages

"""Ends a run that would take more memory than it may, before the machine does."""

import contextlib
import os
import time
from pathlib import Path

from ... import _core

#: What a rank with a tiny model has of its own.
_BYTES_PER_RANK = 40 << 20
_ADVICE = "use fewer ranks or a smaller model, or raise --max-memory"


def _proportional_size(pid: int) -> int:
    """Its own memory, and its part of what it shares."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                return int(line.split()[1]) << 10
    return 0


class MemoryWatch:
    def __init__(self, world_size: int, limit: float | None) -> None:
        self._limit = _core.default_memory() if limit is None else limit
        self._next_look = time.monotonic() + 0.5
        self._refuse_over(world_size * _BYTES_PER_RANK, f"{world_size} rank(s) need at least")

    def look(self, pids: list[int]) -> None:
        """Reading costs time for each page, so it is given no more than a twentieth of the run's."""
        if (start := time.monotonic()) >= self._next_look:
            size = sum(map(_proportional_size, [os.getpid(), *pids]))
            self._refuse_over(size, f"{len(pids)} rank(s) and their records have taken")
            self._next_look = start + max(0.5, 20 * (time.monotonic() - start))

    def _refuse_over(self, size: int, subject: str) -> None:
        if size > self._limit:
            sizes = _core.describe_bytes(size), _core.describe_bytes(self._limit)
            raise _core.InputError(f"{subject} {sizes[0]} of memory, and the limit is {sizes[1]}; {_ADVICE}")

"""The first run's record of how it found each path that it changed."""

import contextlib
import os
import posix
import stat
import sys
from pathlib import Path
from typing import Any

from .native import map_native_paths
from .paths import PathLog, SharedPaths, absolute, copy_entry, lineage, mode_of

ABSENT = "absent"
KEPT = "kept"
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Journal:
    def __init__(self, folder: Path) -> None:
        self.originals = os.path.realpath(folder / "originals")
        self.log = PathLog(os.path.realpath(folder / "log"))

    def record(self, path: str) -> None:
        """Call it before the path changes. Only the first call of all the ranks counts."""
        with self.log.locked():
            words = self.log.words()
            if path in words or any(words.get(folder) == ABSENT for folder in lineage(path)):
                return
            mode = mode_of(path)
            if not mode:
                self.log.add(path, ABSENT)
            elif stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode):
                copy_entry(path, self.originals + path)
                self.log.add(path, KEPT)

    def record_move(self, source: str, target: str) -> None:
        self.record(source)
        self.record(target)
        if stat.S_ISDIR(mode_of(source)):
            for name in posix.listdir(source):
                self.record_move(f"{source}/{name}", f"{target}/{name}")


def journal_writes(journal: Path) -> None:
    """Records in the folder `journal`, which all ranks of the first run share, what this process changes."""
    book = Journal(journal)
    shared = SharedPaths(journal)

    def entry(path: Any, dir_fd: int | None) -> str:
        folder, name = os.path.split(absolute(path, dir_fd))
        return os.path.join(os.path.realpath(folder), name)

    def record(path: str) -> None:
        # What cannot be read or reached is for the script's own call to report.
        with contextlib.suppress(PermissionError):
            if path not in shared:
                book.record(path)

    def written(path: Any) -> Any:
        if not isinstance(path, int) and absolute(path) not in shared:
            record(os.path.realpath(absolute(path)))
        return path

    def moved(source: str, target: str) -> None:
        if source in shared or target in shared:
            record(source)
            record(target)
        else:
            with contextlib.suppress(PermissionError):
                book.record_move(source, target)

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        if event == "open":
            if args[2] & WRITING:
                written(args[0])
        elif event == "os.truncate":
            written(args[0])
        elif event == "os.rename":
            moved(entry(args[0], args[2]), entry(args[1], args[3]))
        else:
            record(entry(args[1 if event in ("os.link", "os.symlink") else 0], args[-1]))

    sys.addaudithook(audit)
    map_native_paths(lambda path: path, written)


_EVENTS = frozenset(("open", "os.truncate", "os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.link", "os.symlink"))


class FileWatch:
    """The files of the first run, as they are when it has ended."""

    def __init__(self, journal: Path) -> None:
        files = set()
        for path, word in Journal(journal).log.words().items():
            files.add(path)
            # Native code may have written into any folder that the script made, or made sure of.
            for folder, _, names in os.walk(path):
                files.update(os.path.join(folder, name) for name in names)
                if word != ABSENT:
                    break
        self._stamps = {path: _stamp(path) for path in files if stat.S_ISREG(mode_of(path))}

    def overwritten(self) -> list[str]:
        """Those that have changed since, which only a writer that passes by Python can have done."""
        return sorted(path for path, stamp in self._stamps.items() if _stamp(path) != stamp)


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns

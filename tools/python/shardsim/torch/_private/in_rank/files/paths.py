"""What the journal and the layers share: which paths they leave alone, and a log that several processes keep."""

import contextlib
import fcntl
import json
import os
import posix
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_CACHE_VARIABLES = (
    "XDG_CACHE_HOME",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "TORCH_HOME",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
)

# This package reaches the real file system through `posix`, whose functions stay as they are when those of `os` do not.


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def lineage(path: str) -> Iterator[str]:
    """The path, and the folders that it is in."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def mode_of(path: str) -> int:
    """0 if there is nothing there."""
    try:
        return posix.lstat(path).st_mode
    except OSError:
        return 0


def absolute(path: Any, dir_fd: int | None = None) -> str:
    name = os.fsdecode(path)
    if not name.startswith("/"):
        folder = posix.getcwd() if dir_fd is None or dir_fd < 0 else posix.readlink(f"/proc/self/fd/{dir_fd}")
        name = os.path.join(folder, name)
    return os.path.normpath(name)


def make_folders(path: str) -> None:
    if not mode_of(path):
        make_folders(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            posix.mkdir(path)


def copy_entry(source: str, target: str) -> None:
    """A file with its times, a link as a link, or a folder without its contents."""
    found = posix.lstat(source)
    make_folders(target if stat.S_ISDIR(found.st_mode) else os.path.dirname(target))
    if stat.S_ISLNK(found.st_mode):
        posix.symlink(posix.readlink(source), target)
    elif stat.S_ISREG(found.st_mode):
        with (
            _opened(source, os.O_RDONLY) as reading,
            _opened(target, os.O_WRONLY | os.O_CREAT, stat.S_IMODE(found.st_mode)) as writing,
        ):
            while posix.sendfile(writing, reading, None, 1 << 30):
                pass
        posix.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))


@contextlib.contextmanager
def _opened(path: str, flags: int, mode: int = 0o600) -> Iterator[int]:
    descriptor = posix.open(path, flags, mode)
    try:
        yield descriptor
    finally:
        posix.close(descriptor)


class SharedPaths:
    """What all runs use as it is: devices, the launcher's own folders, and caches."""

    def __init__(self, *own: Path) -> None:
        caches = [os.path.expanduser("~/.cache"), *filter(None, map(os.environ.get, _CACHE_VARIABLES))]
        real_caches = [os.path.realpath(cache) for cache in caches]
        folders = ["/dev", "/proc", "/sys", *map(os.path.realpath, own)]
        folders += [cache for cache in real_caches if not is_under(os.getcwd(), cache)]
        inductor = os.path.join(os.path.realpath(tempfile.gettempdir()), "torchinductor_")
        self._prefixes = (*(folder + "/" for folder in folders), inductor)

    def __contains__(self, path: str) -> bool:
        return (path + "/").startswith(self._prefixes) or "/__pycache__/" in path + "/"


class PathLog:
    """A word for each of some paths, in a file that only grows."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._read = 0
        self._words: dict[str, str] = {}
        make_folders(os.path.dirname(file))
        with _opened(file, os.O_WRONLY | os.O_CREAT):
            pass

    def words(self) -> dict[str, str]:
        start, size = self._read, posix.stat(self._file).st_size
        if size > start:
            with _opened(self._file, os.O_RDONLY) as descriptor:
                lines, newline, _ = posix.pread(descriptor, size - start, start).rpartition(b"\n")
            self._words.update(map(json.loads, lines.splitlines()))
            self._read = start + len(lines) + len(newline)
        return self._words

    def add(self, path: str, word: str) -> None:
        with _opened(self._file, os.O_WRONLY | os.O_APPEND) as descriptor:
            posix.write(descriptor, json.dumps([path, word]).encode() + b"\n")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with _opened(self._file, os.O_RDWR) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            try:
                yield
            finally:
                # A child that another thread has forked meanwhile holds the descriptor too.
                fcntl.flock(descriptor, fcntl.LOCK_UN)

"""Sends Python's file functions through a later run's view."""

import builtins
import contextlib
import io
import os
import posix
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..patching import wrap
from .journal import WRITING
from .native import map_native_paths
from .paths import make_folders, mode_of
from .view import View

_READERS = ("stat", "access", "statvfs", "chdir", "getxattr", "listxattr")
_CHANGERS = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr")
_ABILITIES = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids)
# These bind file functions at import, in the module or in its classes.
_EARLY_BINDERS = ("bz2", "glob", "pathlib", "tarfile", "tempfile", "tokenize")


def isolate_files(journal: Path, layer: Path) -> None:
    """From now on this process sees the files as the first run found them, and changes them only in `layer`."""
    view = View(journal, layer)
    before = {**vars(os), "builtins.open": open}
    _redirect_opening(view)
    _redirect_paths(view)
    _redirect_listing(view)
    _redirect_temporary_files(os.path.realpath(layer / "tmp"))
    map_native_paths(lambda path: view.to_read(view.name_of(path)), lambda path: view.to_write(view.name_of(path)))
    after = {**vars(os), "builtins.open": open}
    _rebind({id(old): (old, after[name]) for name, old in before.items() if after[name] is not old})


@contextlib.contextmanager
def _blaming(path: Any) -> Iterator[None]:
    """An error names the path that the script gave."""
    try:
        yield
    except OSError as error:
        error.filename = os.fspath(path)
        raise


def _is_path(path: Any) -> bool:
    return isinstance(path, str | bytes | os.PathLike) and bool(os.fspath(path))


def _redirect_opening(view: View) -> None:
    def open_path(original: Any, /, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        if not _is_path(path):
            return original(path, flags, mode, dir_fd=dir_fd)
        with _blaming(path):
            name = view.name_of(path, dir_fd, follow=not flags & (os.O_NOFOLLOW | os.O_EXCL))
            place = view.to_read(name)
            if flags & os.O_CREAT and flags & os.O_EXCL:
                place = view.to_create(name)
            elif flags & os.O_CREAT or (flags & WRITING and mode_of(place)):
                place = view.to_write(name, keep_contents=not (flags & os.O_TRUNC and flags & os.O_CREAT))
            return original(place, flags, mode)

    def open_file(original: Any, /, *args: Any, opener: Any = None, **kwargs: Any) -> Any:
        # By way of an opener, the file keeps the name that the script gave.
        return original(*args, opener=opener or (lambda path, flags: os.open(path, flags, 0o666)), **kwargs)

    wrap(os, "open", open_path)
    wrap(builtins, "open", open_file)
    io.open = builtins.open


def _redirect_paths(view: View) -> None:
    def at(locate: Callable[[str], str], follow: bool = True) -> Callable[..., Any]:
        def redirected(original: Any, /, path: Any = None, *args: Any, **kwargs: Any) -> Any:
            if not _is_path(path):
                return original(path, *args, **kwargs)
            with _blaming(path):
                name = view.name_of(path, kwargs.pop("dir_fd", None), follow and kwargs.get("follow_symlinks", True))
                return original(locate(name), *args, **kwargs)

        return redirected

    def remove(folder: bool) -> Callable[..., None]:
        def removed(_: object, /, path: Any, *, dir_fd: int | None = None) -> None:
            with _blaming(path):
                name = view.name_of(path, dir_fd, follow=False)
                if name in view.shared:
                    (posix.rmdir if folder else posix.unlink)(name)
                else:
                    view.remove(name, folder)

        return removed

    def rename(_: object, /, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None) -> None:
        view.move(view.name_of(src, src_dir_fd, follow=False), view.name_of(dst, dst_dir_fd, follow=False))

    def link(original: Any, /, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None, **_: Any) -> None:
        original(view.to_write(view.name_of(src, src_dir_fd)), view.to_create(view.name_of(dst, dst_dir_fd, False)))

    def symlink(original: Any, /, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: Any = None) -> None:
        original(src, view.to_create(view.name_of(dst, dir_fd, follow=False)))

    for names, around in (
        (_READERS, at(view.to_read)),
        (("lstat", "readlink"), at(view.to_read, follow=False)),
        (_CHANGERS, at(view.to_write)),
        (("mkdir", "mkfifo"), at(view.to_create, follow=False)),
        (("remove", "unlink"), remove(folder=False)),
        (("rmdir",), remove(folder=True)),
        (("rename", "replace"), rename),
        (("link",), link),
        (("symlink",), symlink),
        (("getcwd",), lambda original: view.without_layer(original())),
    ):
        for name in names:
            wrap(os, name, around)


def _redirect_listing(view: View) -> None:
    def folder_of(path: Any) -> str:
        return view.name_of(".", path) if isinstance(path, int) else view.name_of(path or ".")

    def is_as_it_seems(path: Any, folder: str) -> bool:
        given = path if isinstance(path, int) else path or "."
        try:
            return view.is_untouched(folder) and os.path.samestat(posix.stat(given), posix.stat(folder))
        except OSError:
            return False

    def names(path: Any, folder: str) -> list[Any]:
        with _blaming(folder if path is None or isinstance(path, int) else path):
            found = view.names_in(folder)
        return [os.fsencode(name) for name in found] if isinstance(path, bytes) else found

    def listdir(original: Any, /, path: Any = None) -> list[Any]:
        folder = folder_of(path)
        return original(path) if is_as_it_seems(path, folder) else names(path, folder)

    def scandir(original: Any, /, path: Any = None) -> Any:
        folder = folder_of(path)
        if is_as_it_seems(path, folder):
            return original(path)
        prefix = "" if isinstance(path, int) else path or "."
        return _Listing(iter([_Entry(prefix, name, folder) for name in names(path, folder)]))

    wrap(os, "listdir", listdir)
    wrap(os, "scandir", scandir)


class _Entry:
    """An `os.DirEntry`, which cannot be constructed."""

    def __init__(self, prefix: Any, name: Any, folder: str) -> None:
        self.name = name
        self.path = os.path.join(prefix, name)
        self._absolute = os.path.join(folder, os.fsdecode(name))

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._absolute, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self._absolute)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._absolute) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._absolute) and (follow_symlinks or not self.is_symlink())


class _Listing(contextlib.AbstractContextManager["_Listing"]):
    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries

    def __iter__(self) -> "_Listing":
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _redirect_temporary_files(folder: str) -> None:
    """They get real paths, since they are often handed to native code, or hold a socket."""

    def in_layer(original: Any, prefix: Any, suffix: Any, dir: Any) -> Any:
        prefix, suffix, chosen, kind = original(prefix, suffix, dir)
        if os.fsdecode(chosen) == tempfile.gettempdir():
            chosen = os.fsencode(folder) if kind is bytes else folder
        return prefix, suffix, chosen, kind

    make_folders(folder)
    wrap(tempfile, "_sanitize_params", in_layer)


def _rebind(replaced: dict[int, tuple[Any, Any]]) -> None:
    for old, new in replaced.values():
        for ability in _ABILITIES:
            if old in ability:
                ability.add(new)
    for module in filter(None, map(sys.modules.get, _EARLY_BINDERS)):
        classes = [each for each in vars(module).values() if isinstance(each, type)]
        for holder in (module, *classes):
            for name, value in list(vars(holder).items()):
                function = value.__func__ if isinstance(value, staticmethod) else value
                if id(function) in replaced:
                    new = replaced[id(function)][1]
                    setattr(holder, name, new if holder is module else staticmethod(new))

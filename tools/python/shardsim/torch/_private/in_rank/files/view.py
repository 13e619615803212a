"""A later run's file system: its own layer, over the files as they were before the first run."""

import errno
import functools
import os
import posix
import stat
from pathlib import Path
from typing import Any

from .journal import ABSENT, KEPT, Journal
from .paths import PathLog, SharedPaths, absolute, copy_entry, is_under, lineage, make_folders, mode_of

_MOST_LINKS = 40


def failure(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


class View:
    """A *name* is an absolute path as the script sees it, with no link among its folders. A *place* is a real path."""

    def __init__(self, journal: Path, layer: Path) -> None:
        first_run = Journal(journal)
        self._originals = first_run.originals
        self._before = first_run.log.words()
        self._changed_folders = {os.path.dirname(name) for name in self._before}
        self._layer = os.path.realpath(layer / "files")
        # Under a name that was removed, only the layer shows, even once the name is made again.
        self._removed = PathLog(os.path.realpath(layer / "removed"))
        self._folder_name = functools.lru_cache(4096)(self._resolve)
        self.shared = SharedPaths(journal, layer.parent)
        make_folders(self._layer)

    def name_of(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> str:
        return self._resolve(self.without_layer(absolute(path, dir_fd)), follow)

    def without_layer(self, place: str) -> str:
        for root in (self._layer, self._originals):
            if is_under(place, root):
                return place[len(root) :] or "/"
        return place

    def to_read(self, name: str) -> str:
        """Where it is, or else a place where nothing is."""
        if name in self.shared:
            return name
        own, beneath = self._layer + name, self._beneath(name)
        mode = mode_of(own)
        if beneath is None or (mode and not stat.S_ISDIR(mode)):
            return own
        return beneath

    def to_write(self, name: str, keep_contents: bool = True) -> str:
        """Its place in the layer, with what it holds now."""
        place, own = self.to_read(name), self._layer + name
        mode = mode_of(place)
        if name in self.shared or stat.S_IFMT(mode) not in (0, stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            return place
        if not stat.S_ISDIR(mode_of(self.to_read(os.path.dirname(name)))):
            raise failure(errno.ENOENT, name)
        make_folders(os.path.dirname(own))
        if mode and (keep_contents or not stat.S_ISREG(mode)):
            with self._removed.locked():
                if not mode_of(own):
                    copy_entry(place, own)
        return own

    def to_create(self, name: str) -> str:
        if mode_of(self.to_read(name)):
            raise failure(errno.EEXIST, name)
        self._folder_name.cache_clear()
        return self.to_write(name)

    def is_untouched(self, folder: str) -> bool:
        return folder in self.shared or (
            self.to_read(folder) == folder and folder not in self._changed_folders and not mode_of(self._layer + folder)
        )

    def names_in(self, folder: str) -> list[str]:
        names = set(posix.listdir(self.to_read(folder)))
        for place in (self._layer + folder, self._originals + folder):
            if stat.S_ISDIR(mode_of(place)):
                names.update(posix.listdir(place))
        return sorted(name for name in names if mode_of(self.to_read(os.path.join(folder, name))))

    def remove(self, name: str, folder: bool) -> None:
        mode = mode_of(self.to_read(name))
        if not mode:
            raise failure(errno.ENOENT, name)
        if stat.S_ISDIR(mode) != folder:
            raise failure(errno.ENOTDIR if folder else errno.EISDIR, name)
        if folder and self.names_in(name):
            raise failure(errno.ENOTEMPTY, name)
        own = self.to_write(name, keep_contents=False)
        self._hide(name)
        if mode_of(own):
            (posix.rmdir if folder else posix.unlink)(own)

    def move(self, source: str, target: str) -> None:
        if not mode_of(self.to_read(source)):
            raise failure(errno.ENOENT, source)
        if source != target and stat.S_ISDIR(mode_of(self.to_read(target))) and self.names_in(target):
            raise failure(errno.ENOTEMPTY, target)
        posix.rename(self._all_to_write(source), self.to_write(target, keep_contents=False))
        self._hide(source)
        self._hide(target)

    def _all_to_write(self, name: str) -> str:
        own = self.to_write(name)
        if stat.S_ISDIR(mode_of(own)):
            for inner in self.names_in(name):
                self._all_to_write(os.path.join(name, inner))
        return own

    def _hide(self, name: str) -> None:
        self._folder_name.cache_clear()
        if self._beneath(name) is not None:
            self._removed.add(name, ABSENT)

    def _beneath(self, name: str) -> str | None:
        """The place of what was there before the first run, unless this run has removed it."""
        removed = self._removed.words()
        if any(each in removed or self._before.get(each) == ABSENT for each in lineage(name)):
            return None
        mode = mode_of(name)
        if self._before.get(name) == KEPT:
            original = self._originals + name
            return name if stat.S_ISDIR(mode) and stat.S_ISDIR(mode_of(original)) else original
        return name if mode else None

    def _resolve(self, path: str, follow: bool = True, links: int = 0) -> str:
        if path == "/" or path in self.shared:
            return path
        if links > _MOST_LINKS:
            raise failure(errno.ELOOP, path)
        folder, last = os.path.split(path)
        name = os.path.join(self._folder_name(folder), last)
        if follow and stat.S_ISLNK(mode_of(place := self.to_read(name))):
            target = os.path.normpath(os.path.join(os.path.dirname(name), posix.readlink(place)))
            return self._resolve(target, follow, links + 1)
        return name

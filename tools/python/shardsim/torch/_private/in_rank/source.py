"""Which lines of a launched script to name, among all the frames of a stack."""

import functools
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import NamedTuple

import torch

from ..._source import frames

_MOST_LINES = 3
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
TORCH = os.path.dirname(torch.__file__) + os.sep
SHARDSIM = os.path.dirname(os.path.dirname(os.path.dirname(os.path.dirname(__file__)))) + os.sep
#: A rank inherits the launcher's stack. All that is the rank's own lies within a function of this name.
OUTERMOST = "live_as_rank"


class Line(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


@functools.cache
def _owner(file: str) -> str:
    """Empty for PyTorch, shardsim and Python itself; else an installed package's name, or "." for any other file."""
    if file.startswith((TORCH, SHARDSIM)):
        return ""
    for folder in _INSTALLED:
        if folder in file:
            return file.rpartition(folder)[2].partition(os.sep)[0]
    return "" if file.startswith(_STANDARD_LIBRARY) else "."


def is_plumbing(file: str) -> bool:
    return not _owner(file)


def _owners_to_name(files: list[str]) -> tuple[str, ...]:
    """The outermost file that is not plumbing is the script, which may be an installed one."""
    return (".", *[owner for owner in map(_owner, files) if owner][-1:])


def users_among(lines: Iterable[Line]) -> list[Line]:
    """Innermost first, as `lines` are."""
    stack = list(lines)
    owners = _owners_to_name([line.file for line in stack])
    return [line for line in stack if _owner(line.file) in owners]


def _own_frames() -> Iterator[FrameType]:
    for frame in frames():
        if frame.f_code.co_name == OUTERMOST:
            return
        yield frame


def user_frames() -> list[FrameType]:
    """Innermost first: those outside PyTorch and Python's library, and outside any package but the script's own."""
    stack = [frame for frame in _own_frames() if _owner(frame.f_code.co_filename)]
    owners = _owners_to_name([frame.f_code.co_filename for frame in stack])
    return [frame for frame in stack if _owner(frame.f_code.co_filename) in owners]


def line_of(frame: FrameType) -> Line:
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def user_place() -> tuple[str, int]:
    """The innermost of those, as a file and a line; ("", 0) on a thread that runs none."""
    return next(((frame.f_code.co_filename, frame.f_lineno) for frame in user_frames()), ("", 0))


def describe_lines(lines: list[Line]) -> str:
    """`model.py:12, from train.py:40`. The innermost line may be a helper's, so its callers are named too."""
    callers = [line for line in lines[1:] if line.function != "<module>" or len(lines) == 2]
    return ", from ".join(list(dict.fromkeys(map(str, lines[:1] + callers)))[:_MOST_LINES])


def is_called_by_torch(through: tuple[str, ...] = ()) -> bool:
    """Whether the nearest caller is PyTorch's own code, leaving out shardsim and the files that end as `through`."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(SHARDSIM) and not file.endswith(through):
            return file.startswith(TORCH)
        frame = frame.f_back
    return False

"""Where in the user's program a call comes from."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from types import FrameType

import torch

_LIBRARIES = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.join(sysconfig.get_path("stdlib"), "contextlib.py"),
)


def frames() -> Iterator[FrameType]:
    """The stack, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def user_frames() -> Iterator[FrameType]:
    return (frame for frame in frames() if not frame.f_code.co_filename.startswith(_LIBRARIES))


def user_line() -> dict[str, str | int]:
    frame = next(user_frames())
    return {"file": frame.f_code.co_filename, "line": frame.f_lineno}

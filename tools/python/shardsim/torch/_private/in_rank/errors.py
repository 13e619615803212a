"""An exception, or the stack of a rank that has crashed or spins, as a fault that names the user's line."""

import linecache
import os
import re
import traceback

from .source import OUTERMOST, SHARDSIM, Line, is_plumbing, users_among
from .wire import Fault

_MOST_FRAMES = 6
_LONGEST_MESSAGE = 600
_LONGEST_SOURCE = 100
# It differs between ranks and between runs.
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_DUMPED_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 4] + " ..."


def _describe_frame(line: Line) -> str:
    source = _shortened(linecache.getline(line.file, line.line).strip(), _LONGEST_SOURCE)
    file = line.file.rpartition(f"-packages{os.sep}")[2] if "-packages" in line.file else os.path.basename(line.file)
    return f"{file}:{line.line} in {line.function}" + (f": {source}" if source else "")


def fault_in(stack: list[Line], at: str, headline: str) -> Fault:
    """`stack` is innermost first. Shown are the user's innermost lines, and the one that they ended in."""
    users = users_among(stack)
    installed = [line for line in stack if not is_plumbing(line.file)]
    innermost = [line for line in stack[:1] if not line.file.startswith(SHARDSIM)]
    chosen = list(dict.fromkeys([*innermost, *installed[:1], *users]))[:_MOST_FRAMES]
    file, line = users[0][:2] if users else ("", 0)
    function = users[0].function if users else "rank"
    return Fault("rank_error", at or function, headline, "\n".join(map(_describe_frame, reversed(chosen))), file, line)


def fault_of(error: BaseException, at: str) -> Fault:
    stack = [
        Line(frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ][::-1]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        stack.insert(0, Line(error.filename, error.lineno, "<module>"))
    if isinstance(error, SystemExit):
        what = f"exited with status {error.code}" if isinstance(error.code, int) else f"exited: {error.code}"
    else:
        what = "raised " + _summary(error)
    cause = f"\nwhich was caused by {_summary(error.__cause__)}" if error.__cause__ else ""
    return fault_in(stack, at, "{ranks} " + _shortened(what + cause, _LONGEST_MESSAGE))


def _summary(error: BaseException) -> str:
    # A report is UTF-8, and a message may hold a file name that is not.
    text = "".join(traceback.format_exception_only(error)[-1 if isinstance(error, SyntaxError) else 0 :])
    return _ADDRESS.sub("", text).strip().encode(errors="backslashreplace").decode()


def dumped_stack(dump: str) -> list[Line]:
    """From what faulthandler has written of one thread."""
    stack = []
    for file, line, function in _DUMPED_FRAME.findall(dump):
        if function == OUTERMOST:
            break
        stack.append(Line(file.encode().decode("unicode_escape"), int(line), function))
    return stack

"""A forked process's life as a rank: it sheds the launcher's state, runs the script, and ends as Python would."""

import atexit
import ctypes
import faulthandler
import logging
import multiprocessing
import multiprocessing.util
import os
import resource
import signal
import socket
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import torch

from . import link, process_group
from .errors import fault_of

#: Makes a rank write its stack. Scripts listen for SIGUSR1 and SIGUSR2 themselves.
DUMP_SIGNAL = signal.SIGRTMIN + 3

_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Birth:
    rank: int
    world_size: int
    environment: dict[str, str]
    connection: socket.socket
    #: The descriptor that takes stdout and stderr.
    output: int
    stack_file: Path
    #: For the sockets of data loaders, whose workers are killed before they can remove them.
    temporary: str
    launcher: int


def _detach(birth: Birth) -> None:
    os.setpgid(0, 0)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != birth.launcher:
        os._exit(1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(birth.output, 1)
    os.dup2(birth.output, 2)
    os.close(birth.output)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
    sys.excepthook, sys.unraisablehook = sys.__excepthook__, sys.__unraisablehook__
    threading.excepthook = threading.__excepthook__  # type: ignore[attr-defined]
    stacks = os.open(birth.stack_file, os.O_WRONLY)
    faulthandler.enable(stacks, all_threads=False)
    faulthandler.register(DUMP_SIGNAL, stacks, all_threads=False)


def _forget_launchers_exit(birth: Birth) -> None:
    atexit._clear()
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    weakref.finalize._registered_with_atexit = False  # type: ignore[attr-defined]
    multiprocessing.process._children.clear()  # type: ignore[attr-defined]
    multiprocessing.current_process()._config["tempdir"] = birth.temporary  # type: ignore[attr-defined]
    atexit.register(logging.shutdown)
    atexit.register(multiprocessing.util._exit_function)  # type: ignore[attr-defined]


def live_as_rank(birth: Birth, main: Callable[[], None]) -> NoReturn:
    try:
        _detach(birth)
        _forget_launchers_exit(birth)
        os.environ.update(birth.environment)
        torch.set_num_threads(1)
        link.connect(birth.connection, birth.rank)
        process_group.install(birth.world_size)
        try:
            main()
        except SystemExit as exit_:
            if exit_.code not in (0, None):
                raise
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        link.end("finished")
    except BaseException as error:
        link.end("failed", fault_of(error, link.observer.place()))
    finally:
        os._exit(1)

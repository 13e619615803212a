"""Holds the `shardsim` program and its backend, apart from the package, which the command need not wait for."""

import os
import signal
import sys

_FOLDER = os.path.dirname(__file__)
CUDA_MODULE = os.path.join(_FOLDER, "libshardsim_cuda.so")


def main() -> None:
    # Python ignores it, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(os.path.join(_FOLDER, "shardsim"), ["shardsim", *sys.argv[1:]])

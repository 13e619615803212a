"""Forks the ranks, relays their output, and leaves none of them behind."""

import codecs
import contextlib
import gc
import os
import resource
import signal
import socket
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from .._private.in_rank import wire
from .._private.in_rank.errors import dumped_stack, fault_in
from .._private.in_rank.life import DUMP_SIGNAL, Birth, live_as_rank

_LONGEST_LINE = 1 << 16
_PIPE_CAPACITY = 1 << 20
_DUMP_SECONDS = 2


def torchrun_environment(rank: int, world_size: int, ranks_per_node: int) -> dict[str, str]:
    variables = {
        "RANK": rank,
        "LOCAL_RANK": rank % ranks_per_node,
        "GROUP_RANK": rank // ranks_per_node,
        "ROLE_RANK": rank,
        "ROLE_NAME": "default",
        "WORLD_SIZE": world_size,
        "LOCAL_WORLD_SIZE": min(ranks_per_node, world_size),
        "GROUP_WORLD_SIZE": -(-world_size // ranks_per_node),
        "ROLE_WORLD_SIZE": world_size,
        "MASTER_ADDR": "localhost",
        "MASTER_PORT": 29500,
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_USE_AGENT_STORE": False,
        "OMP_NUM_THREADS": 1,
    }
    return {name: str(value) for name, value in variables.items()}


class Output:
    """Copies what a rank prints to the launcher's stderr, in whole lines."""

    def __init__(self, descriptor: int, label: str | None) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self._label = label
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""

    def relay(self) -> bool:
        """Says whether more may come."""
        try:
            data = os.read(self.descriptor, _PIPE_CAPACITY)
        except BlockingIOError:
            return True
        *lines, self._unfinished = (self._unfinished + self._decoder.decode(data)).split("\n")
        if len(self._unfinished) > _LONGEST_LINE:
            lines, self._unfinished = [*lines, self._unfinished], ""
        self._write(lines)
        return bool(data)

    def close(self) -> None:
        self.relay()
        rest = self._unfinished + self._decoder.decode(b"", final=True)
        self._write([rest] if rest else [])
        os.close(self.descriptor)

    def _write(self, lines: list[str]) -> None:
        if self._label is not None and lines:
            # A reader that has gone away must not end the run.
            with contextlib.suppress(BrokenPipeError):
                sys.stderr.write("".join(f"{self._label}{line}\n" for line in lines))
                sys.stderr.flush()


class Process:
    """It is not reaped until `Processes.close`, so its id, which is its process group's too, stays its own."""

    def __init__(self, rank: int, pid: int, connection: socket.socket, output: Output, stack_file: Path) -> None:
        self.rank = rank
        self.pid = pid
        self.connection = connection
        self.inbox = wire.Inbox(connection)
        self.output = output
        self._stack_file = stack_file

    def exit_status(self) -> int | None:
        """Negative for a signal, and None while it runs."""
        status = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if status is None:
            return None
        return status.si_status if status.si_code == os.CLD_EXITED else -status.si_status

    def fault_at_last_dump(self, headline: str) -> wire.Fault:
        return fault_in(dumped_stack(self._stack_file.read_text(errors="replace")), "", headline)

    def has_dumped(self) -> bool:
        return self._stack_file.stat().st_size > 0


def dump_stacks(processes: list[Process]) -> None:
    for process in processes:
        os.kill(process.pid, DUMP_SIGNAL)
    deadline = time.monotonic() + _DUMP_SECONDS
    while time.monotonic() < deadline and not all(process.has_dumped() for process in processes):
        time.sleep(0.01)
    # A stack is written in many small pieces.
    time.sleep(0.1)


class Processes(list[Process]):
    def start(
        self,
        world_size: int,
        ranks_per_node: int,
        main: Callable[[], None],
        label: Callable[[int], str] | None,
        scratch: Path,
        folder: str,
        between: Callable[[], None],
    ) -> None:
        """`folder` takes the ranks' temporary files. `between` is called after each fork, and may raise."""
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        sys.stdout.flush()
        sys.stderr.flush()
        # The collector would otherwise write to, and so copy, every page that holds an object.
        gc.freeze()
        try:
            for rank in range(world_size):
                ours, theirs = socket.socketpair()
                read_end, write_end = os.pipe()
                environment = torchrun_environment(rank, world_size, ranks_per_node)
                stack_file = scratch / f"stack{rank}.txt"
                stack_file.write_text("")
                birth = Birth(rank, world_size, environment, theirs, write_end, stack_file, folder, os.getpid())
                if (pid := _fork()) == 0:
                    for descriptor in (ours.detach(), read_end, *self._detach_all()):
                        os.close(descriptor)
                    live_as_rank(birth, main)
                self.append(Process(rank, pid, ours, Output(read_end, label(rank) if label else None), stack_file))
                theirs.close()
                os.close(write_end)
                between()
        finally:
            gc.unfreeze()

    def _detach_all(self) -> list[int]:
        return [one for process in self for one in (process.connection.detach(), process.output.descriptor)]

    def close(self) -> None:
        for process in self:
            # One that has only just been forked has no group yet.
            os.kill(process.pid, signal.SIGKILL)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        for process in self:
            os.waitpid(process.pid, 0)
            process.connection.close()
            process.output.close()


def _fork() -> int:
    with warnings.catch_warnings():
        # Of threads that libraries keep idle.
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()

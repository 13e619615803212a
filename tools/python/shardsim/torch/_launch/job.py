"""Runs a function as every rank of a torchrun job, with shardsim as their network."""

import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import _core
from .._private.in_rank.wire import Fault
from .memory import MemoryWatch
from .processes import Processes
from .supervisor import Supervisor

_MOST_FAULTS = 4


@dataclass(frozen=True)
class Job:
    world_size: int
    ranks_per_node: int
    #: Runs in each forked process, once it has torchrun's variables, its link and our process groups.
    main: Callable[[], None]
    #: An empty folder, which the caller removes.
    scratch: Path
    #: Is given a rank and what it has passed to `send_record`, in each rank's order.
    on_record: Callable[[int, Any], None]
    #: What goes before each line that a rank prints, on the launcher's stderr. None drops the output.
    label: Callable[[int], str] | None
    transport: str = "nccl"
    timeout: float = 60
    #: None for three quarters of the machine's, or of its container's.
    max_memory: float | None = None
    pictures: bool = False


@dataclass
class Outcome:
    result: _core.Result
    #: The calls that met among two or more ranks.
    calls: int
    #: The members of every group that was used.
    groups: list[list[int]]


@contextmanager
def _deferred_interrupts() -> Iterator[Callable[[], None]]:
    """Gives what raises KeyboardInterrupt once a signal has come, so that none comes amid a fork or a clean-up."""
    received: list[int] = []

    def raise_if_received() -> None:
        if received:
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [one for one in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(one) != signal.SIG_IGN]
    before = {one: signal.signal(one, lambda number, frame: received.append(number)) for one in numbers if is_main}
    try:
        yield raise_if_received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    raise_if_received()


def _add_faults(result: _core.Result, faults: dict[int, Fault]) -> None:
    ranks: dict[Fault, list[int]] = {}
    for rank in sorted(faults):
        ranks.setdefault(faults[rank], []).append(rank)
    for fault in sorted(ranks, key=lambda one: one.kind == "rank_error")[:_MOST_FAULTS]:
        headline = fault.headline.replace("{ranks}", _core.describe_ranks(ranks[fault]), 1)
        result.add_failure(fault.kind, fault.at, f"{headline}\n{fault.details}".strip(), fault.file, fault.line)
    _core.put_causes_first(result)


def run_job(job: Job) -> Outcome:
    """Raises InputError if the ranks need too much memory, and KeyboardInterrupt after a signal."""
    memory = MemoryWatch(job.world_size, job.max_memory)
    with (
        _deferred_interrupts() as raise_if_interrupted,
        # A socket's path must be short, and the scratch folder's may not be.
        tempfile.TemporaryDirectory(prefix="shardsim-", ignore_cleanup_errors=True) as folder,
        closing(Processes()) as processes,
    ):

        def between() -> None:
            raise_if_interrupted()
            memory.look([process.pid for process in processes])

        processes.start(job.world_size, job.ranks_per_node, job.main, job.label, job.scratch, folder, between)
        supervisor = Supervisor(processes, job.transport, job.timeout, job.on_record)
        supervisor.run(between)
    network = supervisor.exchange.network
    result = supervisor.exchange.judge(supervisor.cut_short, job.pictures)
    _add_faults(result, supervisor.faults)
    return Outcome(result, network.meetings(), sorted(map(list, {*map(tuple, network.groups())})))

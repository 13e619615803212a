"""Serves running ranks until none can do any more."""

import contextlib
import os
import selectors
import signal
import time
from collections.abc import Callable
from typing import Any

from .._private.in_rank import wire
from .exchange import Exchange, Question
from .processes import Process, Processes, dump_stacks

_TICK_SECONDS = 0.05
#: After a fault the others run on until they wait, so that the report does not depend on which was quicker.
_GRACE_SECONDS = 5
#: For a thread that is at work beside one that waits, and for ranks that only poll.
_PATIENCE_SECONDS = 2
_FEWEST_POLLS = 10


class Supervisor:
    def __init__(
        self, processes: Processes, transport: str, timeout: float, on_record: Callable[[int, Any], None]
    ) -> None:
        self.exchange = Exchange(len(processes), transport, self._reply)
        self.faults: dict[int, wire.Fault] = {}
        #: The ranks that would have made more calls.
        self.cut_short: set[int] = set()
        self._processes = processes
        self._timeout = timeout
        self._on_record = on_record
        self._live = {process.rank: process for process in processes}
        self._unheard: list[Process] = []
        self._cores = len(os.sched_getaffinity(0))
        # In seconds of a core for each busy rank.
        self._silence = self._since_fault = 0.0
        # The progress at which polls were last answered, since when they have been, and how often.
        self._polling = (-1, 0.0, 0)

    def run(self, between: Callable[[], None]) -> None:
        """`between` is called often, and may raise."""
        with selectors.DefaultSelector() as selector:
            for process in self._processes:
                process.connection.settimeout(max(self._timeout, _GRACE_SECONDS))
                selector.register(process.connection, selectors.EVENT_READ, lambda own=process: self._hear(own))
                selector.register(process.output.descriptor, selectors.EVENT_READ, process.output.relay)
            now = time.monotonic()
            while self._live and not self._is_at_an_end():
                between()
                share = min(1, self._cores / max(1, len(self._live) - len(self.exchange.questions)))
                ready = selector.select(_TICK_SECONDS)
                before, now = now, time.monotonic()
                # A launcher that was suspended, or busy with a record, has not been waiting for its ranks.
                waited = min(now - before, 2 * _TICK_SECONDS)
                self._silence += share * waited
                self._since_fault += share * waited * self._has_fault()
                for key, _ in ready:
                    if not key.data():
                        selector.unregister(key.fileobj)
                self._unheard = [process for process in self._unheard if not self._has_exited(process)]

    def _reply(self, rank: int, ticket: int, answer: Any) -> None:
        # The end of a rank's connection shows when it is read.
        with contextlib.suppress(OSError):
            wire.send(self._processes[rank].connection, (ticket, answer))

    def _hear(self, process: Process) -> bool:
        """Says whether more may come."""
        try:
            messages = process.inbox.read()
        except EOFError:
            if process.rank in self._live:
                self._unheard.append(process)
            return False
        self._silence = 0
        for kind, *content in messages:
            if kind == "post":
                self.exchange.post(process.rank, *content)
            elif kind == "ask":
                self.exchange.ask(Question(process.rank, *content))
            elif kind == "record":
                self.exchange.progress += 1
                self._on_record(process.rank, *content)
            else:
                self._end(process.rank, *content)
        return True

    def _has_exited(self, process: Process) -> bool:
        """For one whose connection has closed with no last word."""
        status = process.exit_status()
        if status == 0:
            self._end(process.rank, "finished", None)
        elif status is not None:
            self._end(process.rank, "failed", process.fault_at_last_dump("{ranks} " + _describe_exit(status)))
        return status is not None

    def _end(self, rank: int, ending: str, fault: wire.Fault | None) -> None:
        self._live.pop(rank, None)
        self.exchange.forget(rank)
        if ending != "finished":
            self.cut_short.add(rank)
        if fault is not None:
            self.faults[rank] = fault

    def _has_fault(self) -> bool:
        return bool(self.faults) or self.exchange.network.has_mismatch()

    def _is_at_an_end(self) -> bool:
        questions = self.exchange.questions
        if len(questions) == len(self._live):
            if self.exchange.match_any_source():
                return False
            if self.exchange.polls():
                return not self._answer_polls()
            return self._silence >= self._patience()
        has_fault = self._has_fault()
        if (self._since_fault < min(_GRACE_SECONDS, self._timeout)) if has_fault else (self._silence < self._timeout):
            return False
        busy = [process for rank, process in self._live.items() if rank not in questions]
        self.cut_short.update(process.rank for process in busy)
        if not has_fault:
            dump_stacks(busy)
            headline = f"{{ranks}} made no call for {self._timeout:g} s; if that is no endless loop, raise --timeout"
            self.faults.update((process.rank, process.fault_at_last_dump(headline)) for process in busy)
        return True

    def _patience(self) -> float:
        """How long to go on once every rank has a thread that waits. Only their other threads can end that."""
        waits = self.exchange.questions.values()
        if not all(any(question.is_from_main_thread for question in own) for own in waits):
            return min(_GRACE_SECONDS, self._timeout) if self._has_fault() else self._timeout
        return _PATIENCE_SECONDS if any(question.has_workers for own in waits for question in own) else 0

    def _answer_polls(self) -> bool:
        """False once they have long been fruitless."""
        progress, since, rounds = self._polling
        if progress != self.exchange.progress:
            since, rounds = time.monotonic(), 0
        patience = max(self._patience(), min(_PATIENCE_SECONDS, self._timeout))
        if rounds >= _FEWEST_POLLS and time.monotonic() - since > patience:
            return False
        self._polling = (self.exchange.progress, since, rounds + 1)
        self.exchange.answer_polls()
        return True


def _describe_exit(status: int) -> str:
    if status > 0:
        return f"exited with status {status}"
    name = next((one.name for one in signal.Signals if one == -status), f"signal {-status}")
    return f"died of {name}" + ", which the system sends when memory runs out" * (status == -signal.SIGKILL)

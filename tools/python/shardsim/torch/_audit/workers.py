"""Gives each op a process of its own, as a kernel may abort or hang on an odd shard."""

import gc
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait

import torch

from .one_op import OpResult, audit_op, reason_to_skip
from .samples import first_line

_SECONDS_PER_OP = 120
# Audited before any fork, so that PyTorch's lazy imports are paid for once.
_WARM_UP = ("aten.neg.default", "aten.squeeze.default", "aten.hardswish.default")


def _work(op: str, results: Connection) -> None:
    # Its own group, so that its gloo ranks end with it.
    os.setpgid(0, 0)
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)
    os.dup2(silence, 2)
    try:
        results.send(audit_op(op))
    except Exception as error:
        results.send(OpResult(op, f"the audit failed: {first_line(error)}"))


class _Worker:
    def __init__(self, op: str) -> None:
        self.op = op
        self.deadline = time.monotonic() + _SECONDS_PER_OP
        self.results, sender = multiprocessing.Pipe(duplex=False)
        self.process = multiprocessing.get_context("fork").Process(target=_work, args=(op, sender))
        self.process.start()
        sender.close()

    def stop(self) -> None:
        assert self.process.pid is not None
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()
        self.results.close()

    def finish(self) -> OpResult:
        try:
            if self.results.poll():
                return self.results.recv()
            return OpResult(self.op, f"not finished in {_SECONDS_PER_OP} s")
        except EOFError:
            self.process.join()
            return OpResult(self.op, f"its process died with status {self.process.exitcode}")
        finally:
            self.stop()


def audit_ops(ops: Sequence[str], jobs: int) -> Iterator[OpResult]:
    """In the order that they finish."""
    torch.set_num_threads(1)
    reasons = {op: reason_to_skip(op) for op in ops}
    yield from (OpResult(op, reason) for op, reason in reasons.items() if reason)
    waiting = [op for op in reversed(ops) if not reasons[op]]
    for op in _WARM_UP:
        audit_op(op)
    # Or each worker's first collection would copy all of this process's pages.
    gc.freeze()
    running: list[_Worker] = []
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                running.append(_Worker(waiting.pop()))
            ready = wait([worker.results for worker in running], timeout=1)
            for worker in [one for one in running if one.results in ready or time.monotonic() > one.deadline]:
                running.remove(worker)
                yield worker.finish()
    finally:
        for worker in running:
            worker.stop()

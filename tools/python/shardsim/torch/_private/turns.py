"""Runs a function as several ranks in one process. Each has a thread, and only one runs at a time."""

import os
import random
import sys
import sysconfig
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed.distributed_c10d as c10d
import torch.distributed.tensor._random as tensor_random
from torch._C._distributed_c10d import _set_thread_isolation_mode
from torch.utils import _python_dispatch

_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib", "purelib", "platlib"))
_GROUP_TABLES = ("_pg_map", "_pg_names", "_pg_group_ranks", "_pg_backend_config", "_tags_to_pg", "_pg_to_tag")


class Stopped(BaseException):
    """Unwinds a rank that cannot go on. Like KeyboardInterrupt, it passes a program's `except Exception`."""


def _own_namespaces() -> list[dict[str, Any]]:
    """The modules in which a process keeps what is true of its rank: PyTorch's, and any that is not installed."""
    spaces = [vars(module) for module in (c10d, tensor_random, _python_dispatch)]
    for name, module in list(sys.modules.items()):
        space = getattr(module, "__dict__", {})
        if not str(space.get("__file__") or _INSTALLED[0]).startswith(_INSTALLED) and not name.startswith("shardsim"):
            spaces.append(space)
    return spaces


class _ProcessState:
    """Module-level variables, the environment and random generators, as they are now."""

    def __init__(self, namespaces: list[dict[str, Any]]) -> None:
        self._variables = [(space, dict(space)) for space in namespaces]
        self._environment = dict(os.environ)
        self._generators = torch.get_rng_state(), random.getstate()

    def restore(self) -> None:
        for space, variables in self._variables:
            space.update(variables)
        os.environ.update(self._environment.items() - os.environ.items())
        torch.set_rng_state(self._generators[0])
        random.setstate(self._generators[1])


class Turns:
    def __init__(self, count: int) -> None:
        self._may_run = [threading.Semaphore(0) for _ in range(count)]
        self._has_paused = threading.Semaphore(0)
        # By rank, until it ends: whether it can go on.
        self._conditions: dict[int, Callable[[], bool]] = dict.fromkeys(range(count), lambda: True)
        self._is_stopping = False
        #: The first that any rank raised.
        self.error: BaseException | None = None

    def pause_until(self, rank: int, condition: Callable[[], bool]) -> None:
        """Lets the other ranks run. Raises Stopped if none of them can bring the condition about."""
        if not self._is_stopping and not condition():
            self._conditions[rank] = condition
            self._has_paused.release()
            self._may_run[rank].acquire()
        if self._is_stopping:
            raise Stopped

    def run(self, body: Callable[[int], None]) -> bool:
        """Says whether every rank got to its end."""
        namespaces = _own_namespaces()
        outside = _ProcessState(namespaces)
        states = dict.fromkeys(self._conditions, outside)

        def give_turn(rank: int) -> None:
            states[rank].restore()
            self._may_run[rank].release()
            self._has_paused.acquire()
            states[rank] = _ProcessState(namespaces)

        threads = [
            threading.Thread(target=self._live, args=(rank, body, torch.is_grad_enabled()), daemon=True)
            for rank in states
        ]
        _set_thread_isolation_mode(True)
        try:
            for thread in threads:
                thread.start()
            while ready := [rank for rank, can_go_on in self._conditions.items() if can_go_on()]:
                for rank in ready:
                    give_turn(rank)
            self._is_stopping = True
            has_ended = not self._conditions and self.error is None
            for rank in list(self._conditions):
                give_turn(rank)
            for thread in threads:
                thread.join()
            return has_ended
        finally:
            self._is_stopping = True
            _set_thread_isolation_mode(False)
            outside.restore()

    def _live(self, rank: int, body: Callable[[int], None], records_gradients: bool) -> None:
        self._may_run[rank].acquire()
        try:
            vars(c10d).update({name: {} for name in _GROUP_TABLES}, _world=c10d._World())
            # A device's backward would otherwise run on a thread that all ranks share.
            with torch.autograd.set_multithreading_enabled(False), torch.set_grad_enabled(records_gradients):
                body(rank)
        except BaseException as error:
            if not self._is_stopping and self.error is None:
                self.error = error
        finally:
            del self._conditions[rank]
            self._has_paused.release()

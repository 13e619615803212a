"""The handle that a call gives, and its future."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .flights import Flight
from .patching import wrap
from .source import is_called_by_torch

_Class = TypeVar("_Class", bound=type)

#: The handles whose futures have been given out and not completed, oldest first.
_promised: list["Work"] = []


def never_compiled(cls: _Class) -> _Class:
    """`torch.compile` would trace these methods, where a real backend's are native code."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and not name.startswith("__"):
            setattr(cls, name, torch.compiler.disable(method))
    return cls


@never_compiled
class Work(dist.Work):
    def __init__(self, flights: list[Flight], results: list[torch.Tensor]) -> None:
        super().__init__()
        self._flights = flights
        self._results = results
        self._future: torch.futures.Future[Any] | None = None

    def wait(self, timeout: Any = None) -> bool:
        for flight in self._flights:
            flight.wait()
        if self._future is not None and self in _promised:
            _promised.remove(self)
            self._future.set_result(self._results)
        return True

    def is_completed(self) -> bool:
        return all(flight.has_ended() for flight in self._flights) and self.wait()

    def is_success(self) -> bool:
        return True

    def exception(self) -> None:
        return None

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._results

    def source_rank(self) -> int:
        self.wait()
        return self._flights[0].transfer.members.index(self._flights[0].peer)

    _source_rank = source_rank

    def get_future(self) -> "torch.futures.Future[Any]":
        """PyTorch's C++ waits for a future unseen, so one that may reach it is completed before it can."""
        if self._future is None:
            self._future = torch.futures.Future()
            _promised.append(self)
            if torch._C._current_autograd_node() is not None:
                torch.autograd.Variable._execution_engine.queue_callback(self.wait)
            elif torch._C._current_graph_task_id() != -1 or is_called_by_torch(("eval_frame.py",)):
                self.wait()
        return self._future


def install() -> None:
    """A future may be made of others, so asking for any completes those that are promised until it is done."""
    wait, done = torch._C.Future.wait, torch._C.Future.done

    def wait_for_promises(future: Any) -> Any:
        while _promised and not done(future):
            own = (work for work in _promised if work._future is future)
            next(own, _promised[0]).wait()
        return wait(future)

    def poll_promises(future: Any) -> bool:
        for work in list(_promised):
            if not done(future):
                work.is_completed()
        return bool(done(future))

    def hand_to_reducer(hand: Callable[..., None], reducer: Any, work: Any, is_world_size_static: bool) -> None:
        """Under Join, DDP's C++ waits for this call and takes its result, and can do neither with a Python handle."""
        if isinstance(work, Work) and not is_world_size_static:
            work.wait()
            work = torch._C._distributed_c10d._create_work_from_future(work.get_future())
        hand(reducer, work, is_world_size_static)

    torch._C.Future.wait, torch._C.Future.done = wait_for_promises, poll_promises
    wrap(dist.Reducer, "_set_forward_pass_work_handle", hand_to_reducer)

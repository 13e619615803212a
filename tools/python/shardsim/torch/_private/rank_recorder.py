"""Records what one rank communicates, and watches what it does to the buffers meanwhile."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass_type
from torch.utils.weak import WeakIdKeyDictionary

from ..._report import Failure
from .._source import frames, user_line
from .._variables import name_in_program
from .._versions import installed
from .asked_reductions import asked_reduction, asking_for, noting_methods
from .collectives import Transfer, describe, name_of_reduction, named_arguments, transfer_of
from .fragments import tensors_in
from .in_flight import BuffersInFlight, Clash
from .memory import storage_of
from .network import Meeting, Network, fill_with_stand_ins
from .pipeline_greetings import mended_methods
from .schemas import mutated_operands, op_name, reads_values, reveals_values
from .turns import Turns

_FUNCTIONAL = ("_c10d_functional", "_c10d_functional_autograd", "_dtensor")
_HIDES_REDUCTIONS = installed() < (2, 10)
_running = threading.local()


class NeedsOtherRanks(BaseException):
    """A rank that runs alone has looked at a value which only other ranks could have given it."""


@dataclass
class _Flight:
    """A call that has been posted, and not yet waited for."""

    index: int
    transfer: Transfer
    #: Until its outputs have been filled.
    meeting: Meeting | None
    #: Of a functional call: the tensors that `wait_tensor` is given for it.
    handles: list[torch.Tensor] = field(default_factory=list)


class _Request(dist.Work):
    """The handle of some calls. Whatever is asked of it counts as a wait."""

    def __init__(self, on_wait: Callable[[], None], results: list[torch.Tensor]) -> None:
        super().__init__()
        self._on_wait = on_wait
        self._results = results

    def wait(self, timeout: Any = None) -> bool:
        self._on_wait()
        return True

    def is_completed(self) -> bool:
        return self.wait()

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._results

    def get_future(self) -> torch.futures.Future[Any]:
        future: torch.futures.Future[Any] = torch.futures.Future()
        future.set_result(self.result())
        return future


class RankRecorder(TorchDispatchMode):
    """With `others`, calls move real data. Without, their outputs are stand-ins, which the rank may not look at."""

    def __init__(self, rank: int, others: tuple[Network, Turns] | None) -> None:
        super().__init__()
        self.calls: list[dict[str, Any]] = []
        #: The first use of a buffer whose call had not been waited for.
        self.race: Failure | None = None
        self._rank = rank
        self._others = others
        self._flights: dict[int, _Flight] = {}
        self._buffers: BuffersInFlight[_Flight] = BuffersInFlight()
        self._stand_ins = WeakIdKeyDictionary()
        # C++ holds a handle without its Python half.
        self._requests: list[_Request] = []
        self._functional_op = ""
        #: What made the latest batch, and the index of its first call.
        self._batch: tuple[object, int] = (None, 0)
        self._coalesced: list[_Flight] | None = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        _running.recorder = self
        try:
            with self:
                yield
        finally:
            _running.recorder = None
            # PyTorch would keep what has not been waited for until the process ends, and then warn of it.
            abandoned, self._flights = self._flights, {}
            for flight in abandoned.values():
                for handle in flight.handles:
                    torch.ops._c10d_functional.wait_tensor(handle)
            self._requests.clear()
            self._buffers = BuffersInFlight()
            self._batch = (None, 0)

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(map(is_traceable_wrapper_subclass_type, types)):
            # A DTensor, or a result that waits for itself, goes first. What it does then comes back here.
            return NotImplemented
        if func.namespace in _FUNCTIONAL:
            return self._run_functional(func, args, kwargs)
        if func.namespace == "c10d" and "process_group" in (arguments := named_arguments(func, args, kwargs)):
            if _HIDES_REDUCTIONS and "reduce_op" in arguments:
                arguments["reduce_op"] = asked_reduction()
            request = self._post(transfer_of(op_name(func), arguments))
            if not func._schema.returns:
                return self._wait_for_all([*self._flights.values()][-1:])
            return (args[0], request.boxed()) if len(func._schema.returns) == 2 else request.boxed()
        if not reads_values(func):
            return func(*args, **kwargs)
        operands, written = tensors_in((args, kwargs)), mutated_operands(func, args, kwargs)
        self._touch(operands, written)
        if reveals_values(func):
            self.look_at(operands)
        result = func(*args, **kwargs)
        if self._has_stand_in(operands):
            self._mark_stand_ins([*written, *tensors_in(result)])
        return result

    def _run_functional(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Runs its kernel under this mode, which so sees the c10d ops that it is made of."""
        if op_name(func) == "batch_p2p_ops":
            self._batch = (self, len(self.calls))
        first = len(self.calls)
        before, self._functional_op = self._functional_op, op_name(func)
        reduction = named_arguments(func, args, kwargs).get("reduce_op", "sum")
        try:
            with self, asking_for(name_of_reduction(reduction)):
                result = func._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        finally:
            self._functional_op = before
        if op_name(func) == "wait_tensor":
            memory = storage_of(args[0])
            self._wait_for_all([one for one in self._flights.values() if memory in map(storage_of, one.handles)])
        posted = [self._flights[index] for index in range(first, len(self.calls)) if index in self._flights]
        handles = tensors_in(result)
        for number, flight in enumerate(posted):
            flight.handles = [handles[number]] if len(handles) == len(posted) else handles
        return result

    def _has_stand_in(self, tensors: list[torch.Tensor]) -> bool:
        return len(self._stand_ins) > 0 and any(storage_of(tensor) in self._stand_ins for tensor in tensors)

    def _mark_stand_ins(self, tensors: list[torch.Tensor]) -> None:
        for tensor in tensors:
            self._stand_ins[storage_of(tensor)] = True

    def look_at(self, tensors: list[torch.Tensor]) -> None:
        """For values that leave the tensors, and so may steer the program."""
        self._touch(tensors, [])
        if self._has_stand_in(tensors):
            raise NeedsOtherRanks

    def _touch(self, read: list[torch.Tensor], written: list[torch.Tensor], by: Transfer | None = None) -> None:
        for clash in self._buffers.clashes(read, written) if self.race is None else []:
            if not clash.is_ordered_after(by):
                return self._note_race(clash)
            self._receive(clash.flight)
        return None

    def _note_race(self, clash: Clash[_Flight]) -> None:
        call, here = self.calls[clash.flight.index], user_line()
        name = name_in_program(clash.tensor) or "a buffer"
        message = clash.describe(name, f"rank {self._rank}", f"{call['file']}:{call['line']}")
        self.race = Failure("collective_mismatch", name, message, str(here["file"]), int(here["line"]))

    def _batch_name(self) -> str:
        if self._functional_op != "batch_p2p_ops" and self._coalesced is None:
            maker = next((frame for frame in frames() if frame.f_code.co_name == "batch_isend_irecv"), None)
            if maker is None:
                return ""
            if maker is not self._batch[0]:
                self._batch = (maker, len(self.calls))
        return str(self._batch[1])

    def _post(self, transfer: Transfer) -> _Request:
        self._touch(transfer.inputs, transfer.outputs, transfer)
        manner: dict[str, Any] = {"batch": self._batch_name()} if transfer.is_message else {"async": True}
        meeting = self._others[0].post(transfer) if self._others else None
        flight = _Flight(len(self.calls), transfer, meeting)
        self.calls.append({**describe(transfer), **manner, **user_line(), "iteration": 0})
        self._flights[flight.index] = flight
        self._buffers.add(flight)
        if self._others is None:
            fill_with_stand_ins(transfer)
            self._mark_stand_ins(transfer.outputs)
        if self._coalesced is not None:
            self._coalesced.append(flight)
        return self._request_for([flight], transfer.outputs or transfer.inputs)

    def _request_for(self, flights: list[_Flight], results: list[torch.Tensor]) -> _Request:
        self._requests.append(_Request(lambda: self._wait_for_all(flights), results))
        return self._requests[-1]

    def start_coalescing(self) -> None:
        self._batch, self._coalesced = (self, len(self.calls)), []

    def end_coalescing(self) -> _Request:
        flights, self._coalesced = self._coalesced or [], None
        return self._request_for(flights, [])

    def _wait_for_all(self, flights: list[_Flight]) -> None:
        for flight in flights:
            if self._flights.pop(flight.index, None) is None:
                continue
            self._buffers.remove(flight)
            # A collective that is waited for before any other call is made is a blocking one.
            if flight.index < len(self.calls) - 1 or not self.calls[-1].pop("async", False):
                self.calls.append({"op": "wait", "for": flight.index, **user_line(), "iteration": 0})
            self._receive(flight)

    def _receive(self, flight: _Flight) -> None:
        meeting, flight.meeting = flight.meeting, None
        if self._others and meeting:
            self._others[1].pause_until(self._rank, lambda: meeting.can_serve(flight.transfer))
            meeting.serve(flight.transfer)


@contextmanager
def watching_methods() -> Iterator[None]:
    """Shows the running rank's recorder what reaches no op: values that go to Python, and the ends of a batch."""

    def looking(original: Callable[..., Any]) -> Callable[..., Any]:
        def look(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            recorder = getattr(_running, "recorder", None)
            if recorder is not None and not is_traceable_wrapper_subclass_type(type(tensor)):
                recorder.look_at([tensor])
            return original(tensor, *args, **kwargs)

        return look

    replacements = [
        (torch.Tensor, "tolist", looking(torch.Tensor.tolist)),
        (torch.Tensor, "numpy", looking(torch.Tensor.numpy)),
        (dist.ProcessGroup, "_start_coalescing", lambda group, device: _running.recorder.start_coalescing()),
        (dist.ProcessGroup, "_end_coalescing", lambda group, device: _running.recorder.end_coalescing()),
        *(noting_methods() if _HIDES_REDUCTIONS else []),
        *mended_methods(),
    ]
    with ExitStack() as stack:
        for owner, name, replacement in replacements:
            stack.enter_context(mock.patch.object(owner, name, replacement))
        yield

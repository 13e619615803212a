"""Posts a rank's calls, and ends each as late as is legal: its outputs are written only when it is waited for."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..collectives import Transfer, describe
from ..in_flight import BuffersInFlight, Clash
from . import link, races
from .payload import Parcel, pack, unpack
from .wire import Place

_numbers = itertools.count()
_in_flight: "BuffersInFlight[Flight]" = BuffersInFlight()


@contextmanager
def unseen() -> Iterator[None]:
    """A backend's own work is seen by no mode, and not by autograd."""
    with races.unwatched(), torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.inference_mode():
        yield


def _has_memory(tensors: list[torch.Tensor]) -> bool:
    """A backend keeps its own hold on memory, so its caller may free a buffer that it has no more use for."""
    return all(one.is_sparse or one.numel() == 0 or one.untyped_storage().nbytes() > 0 for one in tensors)


@dataclass(eq=False)
class Flight:
    """A call that has been posted."""

    index: int
    transfer: Transfer
    place: Place
    #: Whether the script made it itself, and may go on before it ends.
    is_watched: bool
    #: What was sent, until the call has ended.
    parcels: list[Parcel] | None
    #: The rank at the other end of a message, once it has ended.
    peer: int = -1
    is_waited_for: bool = False
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def has_ended(self) -> bool:
        """The launcher answers no only when all ranks wait, so the answer does not depend on their speed."""
        return self.parcels is None or bool(link.ask("poll", (self.index,), link.here(self.transfer.kind)))

    def wait(self) -> None:
        with self._lock:
            if self.is_waited_for:
                return
            self.receive()
            self.is_waited_for = True
            _in_flight.remove(self)
            if self.is_watched:
                races.release(self)

    def receive(self) -> None:
        with self._lock:
            if self.parcels is None:
                return
            self.peer, received = link.ask("wait", (self.index,), link.here(self.transfer.kind))
            parcels, self.parcels = self.parcels, None
            with unseen():
                for lane, parcel in zip(self.transfer.lanes, parcels, strict=True):
                    if _has_memory(lane.inputs) and pack(self.transfer, lane) != parcel:
                        races.report(Clash(lane.inputs[0], self, True, False), "it had changed by the wait")
                for lane, data in zip(self.transfer.lanes, received, strict=False):
                    if _has_memory(lane.outputs):
                        unpack(self.transfer, lane, data)


def _pinned(transfer: Transfer) -> Transfer:
    """With handles of its own, which keep to this memory, and whose writes autograd does not count."""

    def handles(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        return [tensor if tensor.is_sparse else tensor.data for tensor in tensors]

    lanes = [replace(lane, inputs=handles(lane.inputs), outputs=handles(lane.outputs)) for lane in transfer.lanes]
    return replace(transfer, lanes=lanes)


def prepare(transfer: Transfer, title: str, is_watched: bool) -> tuple[Flight, dict[str, Any]]:
    """Gives the call, and what `post` must then tell the launcher of it."""
    link.observer.on_call(transfer)
    with unseen():
        for clash in _in_flight.clashes(transfer.inputs, transfer.outputs):
            if clash.is_ordered_after(transfer):
                clash.flight.receive()
            elif clash.flight.is_watched:
                races.report(clash, f"it is given to {transfer.kind}")
        parcels = [pack(transfer, lane) for lane in transfer.lanes]
        flight = Flight(next(_numbers), _pinned(transfer), link.here(transfer.kind), is_watched, parcels)
        _in_flight.add(flight)
        call = {**describe(transfer), "number": flight.index, "title": title, "lanes": parcels, "place": flight.place}
    if transfer.kind == "recv" and transfer.other is None:
        call["peer"] = None
    if is_watched:
        races.watch(flight)
    return flight, call


def post(calls: list[dict[str, Any]]) -> None:
    """The messages among several calls are one batch."""
    batch = str(calls[0]["number"]) if len(calls) > 1 else ""
    link.tell("post", [{**call, "batch": batch} for call in calls])

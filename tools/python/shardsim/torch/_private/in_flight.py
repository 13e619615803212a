"""The buffers of calls that have been posted and not waited for, and the uses of them that are races."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import torch

from .collectives import Transfer
from .memory import share_elements, storage_of


class Posted(Protocol):
    index: int
    transfer: Transfer


Flight = TypeVar("Flight", bound=Posted)


@dataclass
class Clash(Generic[Flight]):
    """A use of memory that a call may be writing, or a write to memory that it may be reading."""

    tensor: torch.Tensor
    flight: Flight
    is_written: bool
    is_filled: bool

    def is_ordered_after(self, by: Transfer | None) -> bool:
        """Whether the use is by a later collective of the same group. Those run in order, so that is no race."""
        posted = self.flight.transfer
        return by is not None and by.group_name == posted.group_name and not (by.is_message or posted.is_message)

    def describe(self, name: str, ranks: str, call_line: str) -> str:
        posted = self.flight.transfer
        kind = f"i{posted.kind}" if posted.is_message else posted.kind
        return (
            f"{name} is {'written' if self.is_written else 'read'} on {ranks} before the wait for its {kind} "
            f"({call_line}), so it may not have {'arrived' if self.is_filled else 'been sent'}"
        )


class BuffersInFlight(Generic[Flight]):
    def __init__(self) -> None:
        self._by_storage: dict[int, dict[int, Flight]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_storage)

    @staticmethod
    def _storages(flight: Flight) -> set[int]:
        return {id(storage_of(buffer)) for buffer in (*flight.transfer.inputs, *flight.transfer.outputs)}

    def add(self, flight: Flight) -> None:
        for storage in self._storages(flight):
            self._by_storage.setdefault(storage, {})[flight.index] = flight

    def remove(self, flight: Flight) -> None:
        for storage in self._storages(flight):
            flights = self._by_storage.get(storage, {})
            flights.pop(flight.index, None)
            if not flights:
                self._by_storage.pop(storage, None)

    def clashes(self, read: list[torch.Tensor], written: list[torch.Tensor]) -> Iterator[Clash[Flight]]:
        uses = [*((tensor, False) for tensor in read), *((tensor, True) for tensor in written)] if self else []
        for tensor, is_write in uses:
            for flight in list(self._by_storage.get(id(storage_of(tensor)), {}).values()):
                posted = flight.transfer
                is_filled = any(share_elements(tensor, buffer) for buffer in posted.outputs)
                if is_filled or (is_write and any(share_elements(tensor, one) for one in posted.inputs)):
                    yield Clash(tensor, flight, any(tensor is one for one in written), is_filled)

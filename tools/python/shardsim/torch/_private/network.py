"""Moves the data of calls between ranks that take turns in one process. Whether the calls agree is not judged here."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .collectives import Lane, Transfer

_FOLDS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "product": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "bitwise_and": torch.bitwise_and,
    "bitwise_or": torch.bitwise_or,
    "bitwise_xor": torch.bitwise_xor,
}


@contextmanager
def _unseen() -> Iterator[None]:
    with _disable_current_modes(), torch.inference_mode():
        yield


def _flat(tensors: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([tensor.to_dense().flatten() for tensor in tensors]) if tensors else torch.empty(0)


def _fill(outputs: list[torch.Tensor], elements: torch.Tensor) -> None:
    for output, part in zip(outputs, elements.split([output.numel() for output in outputs]), strict=True):
        value = part.view(output.shape)
        if output.is_sparse:
            output.copy_(value.to_sparse(output.sparse_dim()))
        else:
            # A backend's write is not seen by autograd's count of versions either.
            output.data.copy_(value)


def _count(counts: list[int], place: int) -> int:
    return counts[place % len(counts)]


def _part_for(place: int, lane: Lane, elements: torch.Tensor) -> torch.Tensor:
    start = 0
    if lane.is_cut:
        start = place * lane.sent[0] if len(lane.sent) == 1 else sum(lane.sent[:place])
    return elements[start : start + _count(lane.sent, place)]


def fill_with_stand_ins(transfer: Transfer) -> None:
    """For a rank that runs alone: zeros, in the outputs that would otherwise hold whatever their memory did."""
    if transfer.kind not in ("all_reduce", "reduce", "broadcast"):
        with _unseen():
            for output in transfer.outputs:
                output.data.zero_()


@dataclass
class Meeting:
    """The sides of one call that have been posted so far, by place, each with a copy of its lanes' inputs."""

    size: int
    sides: dict[int, tuple[Transfer, list[torch.Tensor]]]

    def can_serve(self, transfer: Transfer) -> bool:
        """Where the sides do not fit each other, it never can."""
        if transfer.kind == "send":
            return True
        return len(self.sides) == self.size and all(self._fits(transfer, theirs) for theirs, _ in self.sides.values())

    @staticmethod
    def _fits(ours: Transfer, theirs: Transfer) -> bool:
        if (ours.kind != theirs.kind and not ours.is_message) or len(ours.lanes) != len(theirs.lanes):
            return False
        return ours.kind == theirs.kind == "recv" or all(
            _count(a.received, theirs.place) == _count(b.sent, ours.place)
            for a, b in zip(ours.lanes, theirs.lanes, strict=True)
        )

    def serve(self, transfer: Transfer) -> None:
        sides = [side for _, side in sorted(self.sides.items())]
        with _unseen():
            for number, lane in enumerate(transfer.lanes):
                if not any(output.numel() for output in lane.outputs):
                    continue
                parts = [_part_for(transfer.place, theirs.lanes[number], data[number]) for theirs, data in sides]
                if transfer.reduction is None:
                    _fill(lane.outputs, torch.cat([part for part in parts if part.numel()]))
                    continue
                total = functools.reduce(_FOLDS.get(transfer.reduction, torch.add), parts)
                _fill(lane.outputs, total / self.size if transfer.reduction == "avg" else total)


class Network:
    """A group's n-th collective meets its other members' n-th, and its n-th send between two the n-th receive."""

    def __init__(self) -> None:
        self._posted: Counter[tuple[object, ...]] = Counter()
        self._open: dict[tuple[object, ...], Meeting] = {}

    def post(self, transfer: Transfer) -> Meeting:
        channel: tuple[object, ...] = (transfer.group_name, *transfer.members)
        if transfer.is_message:
            ends = (transfer.place, transfer.other)
            channel = (channel, ends if transfer.kind == "send" else ends[::-1])
        # A rank may be both ends of a message.
        seat = -1 if transfer.kind == "recv" else transfer.place
        key = (channel, self._posted[channel, seat])
        self._posted[channel, seat] += 1
        meeting = self._open.setdefault(key, Meeting(2 if transfer.is_message else len(transfer.members), {}))
        with _unseen():
            data = [_flat(lane.inputs) for lane in transfer.lanes]
            if transfer.reduction == "premul_sum":
                data = [elements * transfer.factor for elements in data]
        meeting.sides[seat] = (transfer, data)
        if len(meeting.sides) == meeting.size:
            del self._open[key]
        return meeting

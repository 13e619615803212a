"""Makes a case that DTensor gets wrong as small as it will go: fewer ranks, then smaller sizes, then simpler values."""

from collections.abc import Callable, Iterator

import torch

from .calls import Call
from .cases import Case, shards_of, split

# A count and not a time, so that a slow machine gives the same report.
_MOST_TRIES = 80


def _changed(case: Case, change: Callable[[int, torch.Tensor], torch.Tensor]) -> Case:
    """With `change` made to each operand, and to each piece of a Partial."""
    count = len(case.ranks)
    wholes = [change(index, whole).contiguous() for index, whole in enumerate(case.wholes)]
    pieces = [
        [change(index, own[index]).contiguous() for own in case.ranks]
        if placement.is_partial()
        else shards_of(wholes[index], placement, count)
        for index, placement in enumerate(case.placements)
    ]
    return Case(wholes, case.placements, [[own[rank].clone() for own in pieces] for rank in range(count)])


def _without(call: Call, case: Case, name: str, size: int, dropped: int) -> Case:
    kept = torch.tensor([index for index in range(size) if index != dropped])

    def change(index: int, tensor: torch.Tensor) -> torch.Tensor:
        operand = call.operands[index]
        for dim in (dim for dim, own in enumerate(operand.shape) if own == name):
            tensor = tensor.index_select(dim, kept)
        return tensor.clamp(max=size - 2) if operand.limit == name else tensor

    return _changed(case, change)


def _smaller(call: Call, case: Case) -> Iterator[Case]:
    if len(case.ranks) > 2:
        yield split(case.wholes, case.placements, 2)
    sizes = {
        name: size
        for operand, whole in zip(call.operands, case.wholes, strict=True)
        for name, size in zip(operand.shape, whole.shape, strict=True)
        if isinstance(name, str) and size > 1
    }
    for name, size in sizes.items():
        yield from (_without(call, case, name, size, dropped) for dropped in reversed(range(size)))


def _filled(case: Case, operand: int, elements: range, value: int) -> Case:
    def change(index: int, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.clone(memory_format=torch.contiguous_format)
        if index == operand:
            part = tensor.view(-1)[elements.start : elements.stop]
            part[part != 0] = value
        return tensor

    return _changed(case, change)


class _Shrinker:
    def __init__(self, case: Case, is_wrong: Callable[[Case], bool]) -> None:
        self.best = case
        self.is_wrong = is_wrong
        self.tries = 0

    def accept(self, case: Case) -> bool:
        self.tries += 1
        if self.tries > _MOST_TRIES or not self.is_wrong(case):
            return False
        self.best = case
        return True

    def fill(self, operand: int, elements: range, value: int) -> None:
        """Gives that value to as many of the elements as it can, but leaves zeros."""
        case = _filled(self.best, operand, elements, value)
        pairs = zip(case.ranks, self.best.ranks, strict=True)
        if all(torch.equal(new[operand], old[operand]) for new, old in pairs) or self.accept(case):
            return
        if len(elements) > 1 and self.tries < _MOST_TRIES:
            self.fill(operand, elements[: len(elements) // 2], value)
            self.fill(operand, elements[len(elements) // 2 :], value)


def shrink(call: Call, case: Case, is_wrong: Callable[[Case], bool]) -> Case:
    shrinker = _Shrinker(case, is_wrong)
    while any(map(shrinker.accept, _smaller(call, shrinker.best))):
        pass
    for index, (operand, placement) in enumerate(zip(call.operands, case.placements, strict=True)):
        # Only zero is the same as a Partial's value and as each of its pieces. Indices and probabilities stay.
        for value in () if operand.limit is not None else (0,) if placement.is_partial() else (0, 1):
            shrinker.fill(index, range(shrinker.best.wholes[index].numel()), value)
    return shrinker.best

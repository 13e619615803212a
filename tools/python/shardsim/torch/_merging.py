"""Makes one list of steps from those that the ranks of a real process group recorded.

A *joint* step is one that certain ranks must take together: a collective, or a step on a placed tensor. Each rank goes
through its own steps in order, and waits at a joint one for the others. Ranks that stand at like steps share one.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch.distributed as dist

from ._meshes import MeshOutline
from ._private import dtensors
from ._private.fragments import CaptureError
from ._transcript import OWN_VALUES, PATCH, PLACED_VALUE, SHAPING, WINDOW, Step, Transcript, all_same, once_if_same

_OWN_PATH = "only some ranks run this, and which of them do was read from PyTorch and not computed"
_OWN_REPLICA = "the ranks do not all read the same DTensors, so this replica was compared with no other"
# These bring a value to a step, or say something of it.
_COMPUTE_NOTHING = (OWN_VALUES, WINDOW, PATCH, *SHAPING, "clone", "to_local", "on_trust")


@dataclass(eq=False)
class _Rank:
    number: int
    waiting: deque[Step]
    #: The merged value that each of its own has become.
    values: dict[str, str] = field(default_factory=dict)

    @property
    def step(self) -> Step:
        return self.waiting[0]


def _line_of(step: Step) -> str:
    return f"{step.source['file']}:{step.source['line']}"


class _Merger:
    def __init__(self, transcript: Transcript, records: list[list[Step]]) -> None:
        self._transcript = transcript
        self._ranks = [_Rank(number, deque(record)) for number, record in enumerate(records)]
        #: The mesh of each placed value.
        self._meshes: dict[str, MeshOutline] = {}
        self._collective_lines = {_line_of(step) for record in records for step in record if "members" in step.args[0]}
        self._has_trusted = False
        self.steps: list[Step] = []

    def _mesh_of(self, rank: _Rank) -> MeshOutline | None:
        """Of its next step, if that is one on placed tensors."""
        step = rank.step
        if step.op in ("to_local", "on_trust"):
            return None
        of_inputs = (self._meshes.get(rank.values[value]) for value in step.inputs)
        return step.args[0].get("mesh") or next(filter(None, of_inputs), None)

    def _partners(self, rank: _Rank) -> Iterable[int]:
        """The ranks that must take its next step; none, unless that is joint."""
        mesh = self._mesh_of(rank)
        return mesh.ranks if mesh else rank.step.args[0].get("members", ())

    def _outline(self, rank: _Rank) -> dict[str, Any]:
        """What the ranks that share a step have in common. One device has one set of arguments for a placed step."""
        step = rank.step
        placed = [value if value in self._meshes else None for value in map(rank.values.get, step.inputs)]
        return {
            "call": (step.op, placed, len(step.outputs), step.rule, step.body, bool(step.equals)),
            "args": step.args[0] if self._mesh_of(rank) or step.op == "on_trust" else None,
            "line": None if self._partners(rank) else step.source,
            "dtype": step.args[0]["value"].dtype if step.op == OWN_VALUES else None,
        }

    def _next_takers(self) -> list[_Rank]:
        """A joint step goes first, which brings ranks that it passes over back in step with those that take it."""
        alike: list[tuple[dict[str, Any], list[_Rank]]] = []
        for rank in (rank for rank in self._ranks if rank.waiting):
            outline = self._outline(rank)
            if (ranks := next((ranks for other, ranks in alike if all_same([outline, other])), None)) is None:
                alike.append((outline, ranks := []))
            ranks.append(rank)
        for _, ranks in alike:
            partners = {rank.number: self._partners(rank) for rank in ranks}
            arrived = [
                rank for rank in ranks if (own := partners[rank.number]) and all(partners.get(n) == own for n in own)
            ]
            if arrived:
                return arrived
        free = [ranks for _, ranks in alike if not self._partners(ranks[0])]
        # Those with the most still to do may be on a detour, after which they share the others' steps.
        return max(free, key=lambda ranks: len(ranks[0].waiting), default=[])

    def _numbers(self, takers: list[_Rank]) -> list[int]:
        return [rank.number for rank in takers] if len(takers) < len(self._ranks) else []

    def _one_value(self, takers: list[_Rank], own_values: list[str]) -> str:
        """For an operand that the ranks have made in different ways."""
        holders: dict[str, list[_Rank]] = {}
        for rank, value in zip(takers, own_values, strict=True):
            holders.setdefault(rank.values[value], []).append(rank)
        if len(holders) == 1:
            return next(iter(holders))
        joined = self._transcript.fresh()
        for value, ranks in holders.items():
            self.steps.append(Step("clone", [value], [joined], [{}], ranks[0].step.source, ranks=self._numbers(ranks)))
        for rank, value in zip(takers, own_values, strict=True):
            rank.values[value] = joined
        return joined

    def _take(self, takers: list[_Rank]) -> None:
        by_rank = {rank.number: rank.step for rank in takers}
        twins, mesh = list(by_rank.values()), self._mesh_of(takers[0])
        inputs = [self._one_value(takers, list(own)) for own in zip(*(one.inputs for one in twins), strict=True)]
        equals = twins[0].equals and self._one_value(takers, [one.equals for one in twins])
        # This process knows its own values' names and data, so those values are kept.
        own = by_rank.get(dist.get_rank())
        outputs = own.outputs if own else [self._transcript.fresh() for _ in twins[0].outputs]
        args = once_if_same([by_rank.get(rank.number, twins[0]).args[0] for rank in self._ranks])
        ranks = [] if mesh else self._numbers(takers)
        step = replace(own or twins[0], inputs=inputs, outputs=outputs, equals=equals, args=args, ranks=ranks)
        self.steps.append(step)
        for rank in takers:
            rank.values.update(zip(rank.waiting.popleft().outputs, outputs, strict=True))
        if mesh:
            self._meshes.update(dict.fromkeys(outputs, mesh))
        elif ranks and self._is_own_path(step) and not self._has_trusted:
            self._has_trusted = True
            self.steps.append(Step("on_trust", outputs[:1], [], [{"reason": _OWN_PATH}], step.source, ranks=ranks))

    def _is_own_path(self, step: Step) -> bool:
        """Who takes a collective is stated by its group."""
        computes = step.op not in _COMPUTE_NOTHING or step.args[0].get("is_from_numbers", False)
        return computes and not step.equals and _line_of(step) not in self._collective_lines

    def merge(self) -> Step | None:
        """Gives the step at which a rank is left waiting, if any is."""
        while takers := self._next_takers():
            self._take(takers)
        return next((rank.step for rank in self._ranks if rank.waiting), None)

    def stop_at(self, stuck: Step) -> None:
        parted = next((step for step in self.steps if step.may_part), None)
        if parted is None:
            raise CaptureError(
                f"cannot capture {stuck.op} at {_line_of(stuck)}: the ranks that must take it together run different "
                "ops there, or give an op on DTensors numbers of their own"
            )
        reason = "the ranks part ways here, each with its own piece, so the rest was left out"
        self.steps.append(Step("on_trust", parted.outputs, [], [{"reason": reason}], stuck.source, ranks=parted.ranks))


def _with_shards_as_own_values(transcript: Transcript) -> list[Step]:
    """A rank may read its shard of a DTensor that the others have not touched, which need not make them wait."""
    steps: list[Step] = []
    unshared: dict[str, Step] = {}
    for step in transcript.steps:
        if step.op == PLACED_VALUE:
            unshared[step.outputs[0]] = step
        elif step.op == "to_local" and step.inputs[0] in unshared:
            (shard,) = dtensors.plain_parts(transcript.placed_copies[step.inputs[0]])
            steps.append(replace(step, op=OWN_VALUES, inputs=[], args=[{"value": shard.cpu()}]))
            if "R" in unshared[step.inputs[0]].args[0]["placements"]:
                steps.append(Step("on_trust", step.outputs, [], [{"reason": _OWN_REPLICA}], step.source))
        else:
            steps += [*(unshared.pop(value) for value in (*step.inputs, step.equals) if value in unshared), step]
    return steps


def merge_ranks(transcript: Transcript) -> None:
    """Gives each step the arguments of every rank. It communicates, and is the first part of a capture to do so."""
    if dtensors.sees_every_rank():
        for step in transcript.steps:
            step.args = once_if_same(step.args)
        return
    merger = _Merger(transcript, dtensors.from_every_process(transcript.steps))
    if merger.merge() is not None:
        merger = _Merger(transcript, dtensors.from_every_process(_with_shards_as_own_values(transcript)))
        if (stuck := merger.merge()) is not None:
            merger.stop_at(stuck)
    transcript.steps = merger.steps

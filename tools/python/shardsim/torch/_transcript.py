"""The steps of a capture, as one process records them."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.distributed.tensor import DeviceMesh, DTensor

from ._meshes import MeshOutline, outline_of
from ._private import dtensors
from ._private.fragments import CaptureError

#: These steps stand for others, which can be chosen only once every rank's shapes and values are known.
OWN_VALUES, PLACED_VALUE, CONSTANT, WINDOW, PATCH = "own values", "placed value", "constant", "window", "patch"
#: These name the sizes of their results, which differ by rank where shards are uneven.
SHAPING = ("view", "reshape", "expand")
COLLECTIVES = ("all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all")
# Whether or not their results are used, these check something, or meet other ranks.
_KEPT = ("from_local", "redistribute", "on_trust", *COLLECTIVES)


@dataclass
class Step:
    op: str
    inputs: list[str]
    outputs: list[str]
    #: One set that serves every rank, or one for each. A real rank knows only its own, until the records are merged.
    args: list[dict[str, Any]]
    source: dict[str, Any]
    is_placed: bool = False
    rule: str = ""
    #: The definition of an op of the scenario's own.
    body: dict[str, Any] | None = None
    #: The value that its result must equal.
    equals: str = ""
    #: Whether it takes a Partial's piece for a number. The ranks may part ways after that.
    may_part: bool = False
    #: The ranks that take it, if only some do. The arguments of the others are copies, and mean nothing.
    ranks: list[int] = field(default_factory=list)

    def args_of(self, rank: int) -> dict[str, Any]:
        return self.args[rank % len(self.args)]


def _are_same(a: Any, b: Any) -> bool:
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return a.shape == b.shape and a.dtype == b.dtype and bool(((a == b) | (a.isnan() & b.isnan())).all())
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_are_same(a[key], b[key]) for key in a)
    return repr(a) == repr(b)


def all_same(items: list[Any]) -> bool:
    with dtensors.outside_all_modes():
        return all(_are_same(item, items[0]) for item in items[1:])


def once_if_same(args: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return args[:1] if all_same(args) else args


@dataclass
class Transcript:
    """Each value has a name of its own, which is a number until the scenario is written."""

    steps: list[Step] = field(default_factory=list)
    #: The user's line that steps are now blamed on.
    source: dict[str, Any] = field(default_factory=dict)
    #: Those that the step has used.
    meshes: dict[DeviceMesh, MeshOutline] = field(default_factory=dict)
    #: By value: a copy of the DTensor that a PLACED_VALUE stands for, where its data is known.
    placed_copies: dict[str, DTensor] = field(default_factory=dict)
    #: The per-rank values that were made from a shard or a Partial's piece.
    varying: set[str] = field(default_factory=set)
    #: Those of them whose shapes differ by rank, where only one rank was run.
    of_unknown_shapes: set[str] = field(default_factory=set)
    _count: int = 0
    _trusted: set[str] = field(default_factory=set)

    def fresh(self) -> str:
        self._count += 1
        return str(self._count)

    def on_mesh(self, mesh: DeviceMesh) -> dict[str, MeshOutline]:
        """The "mesh" argument of a placed value or a `from_local`."""
        if mesh not in self.meshes:
            self.meshes[mesh] = outline_of(mesh)
        return {"mesh": self.meshes[mesh]}

    def add(self, op: str, inputs: list[str], outputs: list[str], args: list[dict[str, Any]], **more: Any) -> None:
        self.steps.append(Step(op, inputs, outputs, args, self.source, **more))
        for kind in (self.varying, self.of_unknown_shapes):
            if op != "from_local" and not kind.isdisjoint(inputs):
                kind.update(outputs)
        if op in (*SHAPING, WINDOW, PATCH) and not self.of_unknown_shapes.isdisjoint(inputs):
            raise CaptureError(
                f"cannot capture {self.source['file']}:{self.source['line']} on the bare fake process group: it needs "
                "the other ranks' sizes of an uneven shard; use LocalTensorMode or a real process group"
            )

    def step(self, op: str, inputs: list[str], *args: dict[str, Any], **more: Any) -> str:
        """One with a single result."""
        self.add(op, inputs, [self.fresh()], list(args) or [{}], **more)
        return self.steps[-1].outputs[0]

    def trust(self, reason: str, subject: str) -> None:
        """Has the replay raise a weak check, once for each reason."""
        if reason not in self._trusted:
            self._trusted.add(reason)
            self.add("on_trust", [subject], [], [{"reason": reason}])

    def drop_comparisons_before(self, results: list[str], comparisons: list[Step]) -> None:
        """Takes out those of a value that leads to one of `results`, and PyTorch's copy of that value."""
        leading = set(results)
        for step in reversed(self.steps):
            if not leading.isdisjoint(step.outputs):
                leading.update(step.inputs)
        dropped = {value for one in comparisons if one.inputs[0] in leading for value in (one.equals, *one.outputs)}
        self.steps = [step for step in self.steps if dropped.isdisjoint(step.outputs)]
        self.placed_copies = {value: copy for value, copy in self.placed_copies.items() if value not in dropped}

    def drop_unused(self) -> list[Step]:
        """Takes out the per-rank steps that lead to no check, such as those for a log, and gives them."""
        used: set[str] = set()
        kept: list[Step] = []
        dropped: list[Step] = []
        for step in reversed(self.steps):
            if step.is_placed or step.equals or step.op in _KEPT or not used.isdisjoint(step.outputs):
                used.update(step.inputs, [step.equals])
                kept.append(step)
            else:
                dropped.append(step)
        self.steps = kept[::-1]
        return dropped[::-1]

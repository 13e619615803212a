"""Turns a transcript into the tensors and steps of a scenario."""

import math
from typing import Any

import torch
import torch.distributed as dist

from ._merging import merge_ranks
from ._meshes import Meshes
from ._names import Names
from ._private import dtensors
from ._private.fragments import CaptureError
from ._private.memory import positions_of
from ._scenario import ScenarioWriter
from ._tensors import dtype_name
from ._transcript import (
    COLLECTIVES,
    CONSTANT,
    OWN_VALUES,
    PATCH,
    PLACED_VALUE,
    SHAPING,
    WINDOW,
    Step,
    Transcript,
    all_same,
    once_if_same,
)

_OWN_NUMBER = "each rank has a number of its own here, which was read from PyTorch and not computed"


def _positions(place: dict[str, Any]) -> torch.Tensor:
    with dtensors.outside_all_modes():
        memory = torch.empty(place["length"], device="meta")
        return positions_of(memory.as_strided(place["shape"], place["strides"], place["offset"]))


def _stretch(place: dict[str, Any]) -> tuple[int, int] | None:
    """Where the window starts and ends, if its elements lie one after another."""
    count = math.prod(place["shape"])
    if count == 0:
        return 0, 0
    expected = 1
    for size, stride in reversed(list(zip(place["shape"], place["strides"], strict=True))):
        if size > 1 and stride != expected:
            return None
        expected *= size
    return place["offset"], place["offset"] + count


def _stretches(places: list[dict[str, Any]]) -> list[tuple[int, int]]:
    """One for each place, or none."""
    found = [stretch for stretch in map(_stretch, places) if stretch is not None]
    return found if len(found) == len(places) else []


def _covers(places: list[dict[str, Any]]) -> bool:
    return _stretches(places) == [(0, place["length"]) for place in places]


class _Expansion:
    """Its methods give the name of a result. A list of arguments or values has one for all ranks, or one for each."""

    def __init__(self, transcript: Transcript, writer: ScenarioWriter) -> None:
        self._transcript = transcript
        self._writer = writer
        self._source: dict[str, Any] = {}
        self._ranks: list[int] = []
        self._has_trusted = False

    def expand(self, step: Step) -> None:
        self._source, self._ranks = step.source, step.ranks
        if "mesh" in step.args[0]:
            others = {key: value for key, value in step.args[0].items() if key != "mesh"}
            step.args = [{**others, **self._writer.meshes.key_of(step.args[0]["mesh"])}]
        if step.op == OWN_VALUES:
            self._own_values([one["value"] for one in step.args], step.outputs[0])
        elif step.op == PLACED_VALUE:
            self._placed_value(step.args[0], step.outputs[0])
        elif step.op == CONSTANT:
            more = dict(step.args[0])
            self._declare(more.pop("value"), step.outputs[0], **more)
        elif step.op == WINDOW:
            self._window(step.inputs[0], step.args, step.outputs[0])
        elif step.op == PATCH:
            self._patch(step.inputs, step.args, step.outputs[0])
        else:
            if "members" in step.args[0]:
                self._name_groups(step)
            self._writer.add(step)
        is_number = step.args[0].get("is_from_numbers") if step.op == OWN_VALUES else step.op not in (WINDOW, PATCH)
        if len(step.args) > 1 and is_number and step.op not in (*SHAPING, *COLLECTIVES) and not self._has_trusted:
            self._has_trusted = True
            trust = Step("on_trust", step.outputs[:1], [], [{"reason": _OWN_NUMBER}], step.source, ranks=step.ranks)
            self._writer.add(trust)

    def _name_groups(self, step: Step) -> None:
        """Gives a collective a `mesh_dim` for the groups that its ranks have named by their members."""
        groups = sorted({one["members"] for one in step.args})
        args = [dict(one) for one in step.args]
        for own in args:
            size = len(own.pop("members"))
            own["mesh_dim"] = self._writer.meshes.dim_for([group for group in groups if len(group) == size])
        step.args = once_if_same(args)

    def _step(self, op: str, inputs: list[str], args: list[dict[str, Any]], out: str = "") -> str:
        out = out or self._transcript.fresh()
        self._writer.add(Step(op, inputs, [out], args, self._source, ranks=self._ranks))
        return out

    def _declare(self, value: torch.Tensor, name: str, **more: Any) -> str:
        self._writer.declare(name, {"shape": list(value.shape), "dtype": dtype_name(value.dtype), **more}, value)
        return name

    def _own_values(self, values: list[torch.Tensor], out: str = "") -> str:
        out = out or self._transcript.fresh()
        if all_same(values):
            return self._step("to_local", [self._declare(values[0], out)], [{}], out)
        if any(value.dtype != values[0].dtype for value in values):
            raise CaptureError("cannot capture a plain tensor whose dtype differs between ranks")
        with dtensors.outside_all_modes():
            rows = [values[rank].flatten() for rank in self._writer.meshes.root.ranks]
            stack = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        self._declare(stack, out, placements=["S(0)"] * len(self._writer.meshes.root.shape))
        row = self._step("to_local", [out], [{}])
        if any(value.numel() != values[0].numel() for value in values):
            row = self._step("slice", [row], [{"dim": 1, "start": 0, "end": value.numel()} for value in values])
        return self._step("reshape", [row], [{"shape": list(value.shape)} for value in values], out)

    def _placed_value(self, declaration: dict[str, Any], name: str) -> None:
        copy, placements = self._transcript.placed_copies.get(name), declaration["placements"]
        if not dtensors.has_real_values():
            return self._writer.declare(name, declaration, None)
        if any(one.startswith("P") for one in placements) and "P(masked)" not in placements:
            # Per-rank code sees the pieces, so they must be PyTorch's own.
            pieces = dtensors.values_by_rank(None if copy is None else copy.to_local())
            with dtensors.outside_all_modes():
                shards = [[] if piece is None else piece.flatten().tolist() for piece in pieces]
            return self._writer.declare(name, {**declaration, "shards": shards}, None)
        held = dtensors.values_by_rank(None if copy is None else dtensors.whole_of(copy))
        first = next(whole for whole in held if whole is not None)
        wholes = [first if whole is None else whole for whole in held]
        if all_same(wholes):
            return self._writer.declare(name, declaration, wholes[0])
        # The copies of its mesh hold different data.
        mesh = {key: value for key, value in declaration.items() if key == "mesh"}
        replicated = self._step("from_local", [self._own_values(wholes, name)], [mesh], name)
        self._step("redistribute", [replicated], [{"placements": placements}], name)
        return None

    def _slice(self, flat: str, stretches: list[tuple[int, int]]) -> str:
        return self._step("slice", [flat], [{"dim": 0, "start": start, "end": end} for start, end in stretches])

    def _window(self, flat: str, places: list[dict[str, Any]], out: str) -> None:
        if not (stretches := _stretches(places)):
            flat = self._step("index_select", [flat, self._own_values(list(map(_positions, places)))], [{"dim": 0}])
        elif not _covers(places):
            flat = self._slice(flat, stretches)
        self._step("reshape", [flat], [{"shape": place["shape"]} for place in places], out)

    def _patch(self, inputs: list[str], places: list[dict[str, Any]], out: str) -> None:
        flat, written = inputs[0], self._step("reshape", inputs[1:], [{"shape": [-1]}])
        if stretches := _stretches(places):
            before = self._slice(flat, [(0, start) for start, _ in stretches])
            after = self._slice(flat, [(end, one["length"]) for (_, end), one in zip(stretches, places, strict=True)])
            self._step("cat", [before, written, after], [{}], out)
            return
        picks = []
        for place in places:
            positions = _positions(place)
            with dtensors.outside_all_modes():
                picks.append(torch.arange(place["length"]))
                picks[-1][positions] = place["length"] + torch.arange(len(positions))
        joined = self._step("cat", [flat, written], [{}])
        self._step("index_select", [joined, self._own_values(picks)], [{"dim": 0}], out)


def write_scenario(transcript: Transcript, names: Names, tolerance: dict[str, float] | None) -> ScenarioWriter:
    """Every rank of a real process group must call it."""
    merge_ranks(transcript)
    used = [step.args[0]["mesh"] for step in transcript.steps if "mesh" in step.args[0]]
    if not used:
        raise CaptureError("the step used no DTensor, so there is nothing sharded to check")
    writer = ScenarioWriter(Meshes(used, dist.get_world_size()), tolerance)
    for step in transcript.steps:
        if step.op == PATCH and _covers(step.args):
            step.op, step.inputs, step.args = "reshape", step.inputs[1:], [{"shape": [-1]}]
    transcript.drop_unused()
    expansion = _Expansion(transcript, writer)
    for step in transcript.steps:
        expansion.expand(step)
    writer.rename(names.of_values(list(writer.tensors), writer.steps))
    return writer

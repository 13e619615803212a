"""Records a DTensor program as a scenario."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._report import Report, run
from ._expansion import write_scenario
from ._names import Names
from ._private import dtensors
from ._private.fragments import CaptureError, tensors_in
from ._recorder import Recorder
from ._scenario import ScenarioWriter
from ._source import user_line
from ._transcript import Step

__all__ = ["Capture", "CaptureError", "capture"]


class Capture:
    """A recorded step."""

    def __init__(self, writer: ScenarioWriter, result: Any, unforced: dict[str, int], has_real_values: bool) -> None:
        self._writer = writer
        #: What the step returned.
        self.result = result
        #: The calls, by op, for which shardsim chooses the rule and then moves to PyTorch's placements.
        self.unforced = unforced
        #: False on a bare fake process group, where DTensors are replayed with random values.
        self.has_real_values = has_real_values

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the scenario, and its large tensors in a safetensors file of the same name."""
        self._writer.save(Path(path))
        return Path(path)

    def replay(self, *, strict: bool = False) -> Report:
        """With `strict`, whatever the capture had to take on trust is a failure."""
        with tempfile.TemporaryDirectory() as folder:
            stored = Path(folder, "capture.safetensors")
            self._writer.store_large_tensors(stored)
            return run({"name": "capture", **self._writer.scenario(str(stored))}, strict=strict)


def _returned_tensors(result: Any, names: Names) -> Iterator[tuple[str, torch.Tensor]]:
    """Each under its key, or else what the program calls it."""
    is_keyed = isinstance(result, Mapping)
    for key, value in result.items() if is_keyed else [("result", result)]:
        tensors = tensors_in(value)
        for index, tensor in enumerate(tensors):
            label = str(key) if len(tensors) == 1 else f"{key}[{index}]"
            yield (label if is_keyed and label else names.of_tensor(tensor) or label or "result"), tensor


def _trust_what_no_result_vouches_for(recorder: Recorder, unused: list[Step]) -> None:
    transcript, calls = recorder.transcript, recorder.calls
    if calls.first_uncompared is not None:
        transcript.source, operand, op = calls.first_uncompared
        transcript.trust(f"DTensor's own way to run {op} was not replayed, and no result was compared with it", operand)
    varying = [step for step in unused if not transcript.varying.isdisjoint(step.outputs)]
    if any(step.op != "to_local" for step in varying):
        # All that leads to the first of them has been kept.
        first = varying[0]
        transcript.source = first.source
        shard = next((value for value in first.inputs if value in transcript.varying), first.inputs[0])
        transcript.trust("what each rank makes of its own part from here on is compared with nothing", shard)


def capture(step_fn: Callable[[], Any], *, tolerance: dict[str, float] | None = None) -> Capture:
    """Runs `step_fn` and records all that it does to tensors, with the placements that DTensor chose.

    The replay checks every step against one device, and each tensor that `step_fn` returns against PyTorch's value of
    it, within `tolerance` (`rtol` and `atol`). Run it under LocalTensorMode, or on every rank of a real process group.
    """
    names = Names()
    names.look_into(step_fn)
    recorder = Recorder(names)
    with dtensors.watching_crossings(recorder.on_crossing), recorder:
        result = step_fn()
    transcript, has_real_values = recorder.transcript, dtensors.has_real_values()
    transcript.source = user_line()
    recorder.leave_behind(names.look_into(step_fn))
    returned = list(_returned_tensors(result, names))
    placed_results: list[str] = []
    for label, tensor in (pair for pair in returned if not dtensors.is_elsewhere(pair[1])):
        names.suggest(tensor, label)
        ours = recorder.use(tensor)
        if has_real_values:
            recorder.calls.compare_with_pytorch(ours, tensor, label)
        # Ranks may return other plain tensors, and must still agree on the placed steps.
        if isinstance(tensor, DTensor):
            placed_results.append(ours)
    transcript.drop_comparisons_before(placed_results, recorder.calls.compared)
    unused = transcript.drop_unused()
    if not (returned and has_real_values):
        _trust_what_no_result_vouches_for(recorder, unused)
    unforced = dict(recorder.calls.unforced)
    return Capture(write_scenario(transcript, names, tolerance), result, unforced, has_real_values)

"""Runs the step of a capture under the recorder, and decides what its replay compares."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from ._expansion import write_scenario
from ._names import Names
from ._private import dtensors
from ._private.fragments import tensors_in
from ._recorder import Recorder
from ._scenario import ScenarioWriter
from ._source import user_line
from ._transcript import Step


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


def capture_step(
    step_fn: Callable[[], Any], tolerance: dict[str, float] | None
) -> tuple[ScenarioWriter, Any, dict[str, int], bool]:
    """Gives the parts of a `Capture`."""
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
    return write_scenario(transcript, names, tolerance), result, unforced, has_real_values

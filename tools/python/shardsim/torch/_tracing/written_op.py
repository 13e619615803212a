"""Runs a callable on plain tensors and on stand-ins, and gives what it did as a scenario's op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..._report import to_json
from .._examples import BAD_DESCRIPTION, example_of
from .._private.stand_ins import Trace
from .._tensors import results_in
from .python_watch import PythonWatch
from .torch_calls import CallGuard, CallLog

# The steps cannot depend on the size, so any at which the callable runs will do.
_SIZES = (6, 5, 60, 96, 8, 4, 3, 2, 1)
_TAKES_ANOTHER_PATH = "the callable makes other calls from one run to the next, or for another dtype or type of tensor"

#: Inputs on which the callable ran, as they were before it did, and the calls that it made.
_PlainRun = tuple[list[torch.Tensor], list[str]]


@dataclass(frozen=True)
class WrittenOp:
    #: The JSON of a scenario with one op, "written"; empty if the callable cannot be written.
    scenario: str = ""
    #: Why not, as a clause.
    obstacle: str = ""


def _run_plainly(function: Callable[..., Any], examples: list[Any]) -> _PlainRun | None:
    if any(one is None for one in examples):
        return None
    copies = [one.clone() for one in examples]
    try:
        with CallLog() as log:
            function(*copies)
    except Exception:
        return None
    return examples, log.calls


def _plain_runs(function: Callable[..., Any], inputs: Sequence[Any]) -> list[_PlainRun]:
    """In the declared dtypes and in those of the trials, at the first size that the callable accepts in either."""
    for size in _SIZES:
        examples = [[example_of(one, size, as_declared=declared) for one in inputs] for declared in (True, False)]
        if runs := [run for run in (_run_plainly(function, one) for one in examples) if run is not None]:
            return runs
    return []


def write_in_our_ops(function: Callable[..., Any], inputs: Sequence[Any]) -> WrittenOp:
    """`function` takes only tensors, which `inputs` describe as a rule entry does."""
    try:
        runs = _plain_runs(function, inputs)
    except BAD_DESCRIPTION:
        runs = []
    if not runs:
        return WrittenOp(obstacle="the callable could not be run on small examples of its inputs, so it was not traced")

    # In this mode PyTorch hands over a composite op such as `linear` whole, with the arguments that Python gave.
    with torch.inference_mode():
        trace = Trace([one.clone() for one in runs[0][0]])
        watch = PythonWatch(trace.note_obstacle)
        guard = CallGuard(trace, watch)
        body = None
        try:
            with guard, watch:
                result = function(*trace.inputs)
            body = trace.as_op(results_in(result) or trace.inputs[:1])
        except Exception as error:
            trace.note_obstacle(f"the callable raises {type(error).__name__} when it is traced")
        finally:
            trace.end()
    if any(calls != guard.calls for _, calls in runs):
        trace.note_obstacle(_TAKES_ANOTHER_PATH)
    return WrittenOp(obstacle=trace.obstacle) if trace.obstacle else WrittenOp(to_json({"ops": {"written": body}}))

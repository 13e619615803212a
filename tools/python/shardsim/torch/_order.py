"""Puts a real program's collectives through the order check."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from .. import _core
from .._report import Failure, ScenarioWarning, read_result, to_json
from ._private.groups import fake_world
from ._private.network import Network
from ._private.rank_recorder import NeedsOtherRanks, RankRecorder, watching_methods
from ._private.turns import Turns


@dataclass(frozen=True)
class OrderReport:
    """True if no rank would hang, meet the wrong call, or use a buffer before its wait."""

    failures: list[Failure]
    warnings: list[ScenarioWarning]
    #: What each rank called, with source lines.
    calls: list[list[dict[str, Any]]]

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        count = sum(map(len, self.calls))
        verdict = list(map(str, self.failures)) or [f"{count} calls of {len(self.calls)} ranks all meet"]
        return "\n".join([*verdict, *map(str, self.warnings)])


def _judge(recorders: list[RankRecorder], transport: str | None) -> OrderReport:
    trace = [recorder.calls for recorder in recorders]
    result = read_result(json.loads(_core.check_order(to_json(trace), transport))["scenarios"][0])
    # What was read too early may be why the calls went wrong, so it comes first.
    races = [recorder.race for recorder in recorders if recorder.race]
    return OrderReport([*races[:1], *result.failures], result.warnings, trace)


def _check_one_by_one(
    run_as: Callable[[int, RankRecorder], None], world_size: int, transport: str | None
) -> OrderReport | None:
    """None if a rank's course may depend on what the others send it."""
    recorders = [RankRecorder(rank, None) for rank in range(world_size)]
    for rank, recorder in enumerate(recorders):
        try:
            run_as(rank, recorder)
        except (NeedsOtherRanks, Exception):
            # A stand-in can raise an error too, as an index or in PyTorch's C++.
            if not recorder.calls:
                raise
            return None
    return _judge(recorders, transport)


def _check_together(run_as: Callable[[int, RankRecorder], None], world_size: int, transport: str | None) -> OrderReport:
    turns = Turns(world_size)
    others = (Network(), turns)
    recorders = [RankRecorder(rank, others) for rank in range(world_size)]
    has_ended = turns.run(lambda rank: run_as(rank, recorders[rank]))
    report = _judge(recorders, transport)
    # Others wait in vain for a rank that has raised, but only a mismatch can have caused the error.
    if turns.error and not any(failure.kind == "collective_mismatch" for failure in report.failures):
        raise turns.error
    if report and not has_ended:
        raise RuntimeError("the ranks' calls meet, but their data does not fit, so the program was not run to its end")
    return report


def check_order(
    fn: Callable[..., object], world_size: int, *, transport: Literal["nccl", "gloo"] | None = None
) -> OrderReport:
    """Runs `fn` as each rank, and matches what the ranks call, by the rules of `transport`.

    `fn` builds its own mesh and model. It is given the rank if it needs an argument. The ranks run one by one with no
    data moved. If one looks at a value that another sends it, all are run again, taking turns, with real data.
    """
    if world_size < 1:
        raise _core.InputError(f"world_size must be at least 1, not {world_size}")
    if transport not in ("nccl", "gloo", None):
        raise _core.InputError(f'transport must be "nccl", "gloo" or None, not {transport!r}')
    takes_rank = any(
        one.default is one.empty and one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
        for one in inspect.signature(fn).parameters.values()
    )

    def run_as(rank: int, recorder: RankRecorder) -> None:
        with fake_world(rank, world_size), recorder.recording():
            fn(*[rank][:takes_rank])

    with watching_methods():
        report = _check_one_by_one(run_as, world_size, transport)
        if report is None:
            report = _check_together(run_as, world_size, transport)
    if not any(report.calls):
        raise _core.InputError("no rank made a collective, a send or a receive, so there is nothing to check")
    return report

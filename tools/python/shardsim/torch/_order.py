"""Puts a real program's collectives through the order check."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import _core
from .._report import Failure, ScenarioWarning, read_result, to_json
from ._private.collectives import recording
from ._private.groups import fake_world


@dataclass(frozen=True)
class OrderReport:
    """True if no rank would hang or meet the wrong call."""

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
        return "\n".join(map(str, self.failures)) or f"{count} calls of {len(self.calls)} ranks all meet"


def check_order(fn: Callable[..., object], world_size: int) -> OrderReport:
    """Runs `fn` as each rank in turn, on a process group that moves no data, and matches what the ranks call.

    `fn` builds its own mesh and model. It is given the rank if it needs an argument.
    """
    if world_size < 1:
        raise _core.InputError(f"world_size must be at least 1, not {world_size}")
    takes_rank = any(
        one.default is one.empty and one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
        for one in inspect.signature(fn).parameters.values()
    )
    trace = []
    for rank in range(world_size):
        with fake_world(rank, world_size), recording() as calls:
            fn(*[rank][:takes_rank])
        trace.append(calls)
    if not any(trace):
        raise _core.InputError("no rank made a collective, a send or a receive, so there is nothing to check")
    result = read_result(json.loads(_core.check_order(to_json(trace)))["scenarios"][0])
    return OrderReport(result.failures, result.warnings, trace)

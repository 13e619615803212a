"""Runs scenarios, and gives their JSON report as objects."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

import shardsim_native

from . import _core

_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Failure:
    kind: str
    at: str
    message: str
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.kind} at {self.at}: {self.message}"


@dataclass(frozen=True)
class ScenarioWarning:
    kind: str
    message: str
    #: As for a failure, where the warning is about one place.
    at: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        if not self.at:
            return f"warning {self.kind}: {self.message}"
        return f"{self.file}:{self.line}: warning {self.kind} at {self.at}: {self.message}"


@dataclass(frozen=True)
class RuleVerdict:
    op: str
    rule: str
    verdict: str
    trials: int
    counterexample: dict[str, Any] | None = None
    broken_by: list[str] = field(default_factory=list)
    #: Whether the verdict was derived for all values, sizes and rank counts.
    proved: bool = False
    proof: str = ""
    #: For a rule that holds and is only tested.
    unproved_because: str = ""


@dataclass(frozen=True)
class ForcedRules:
    """How the rules that steps force were judged, in a run with no data."""

    proved: int
    tested: int
    unchecked: int


@dataclass(frozen=True)
class Redistribution:
    source: list[str]
    target: list[str]
    collectives: dict[str, int]
    bytes: int


@dataclass(frozen=True)
class ScenarioResult:
    name: str
    passed: bool
    failures: list[Failure]
    expected_failures: list[Failure]
    warnings: list[ScenarioWarning]
    rules: list[RuleVerdict]
    redistributions: list[Redistribution]
    checks: int
    checks_not_run: int
    #: Only for a shapes-only run of a program that forces rules.
    forced_rules: ForcedRules | None = None


@dataclass(frozen=True)
class Report:
    """True if it passed, so `assert report, report` fails with the text report."""

    passed: bool
    scenarios: list[ScenarioResult]
    text: str = field(repr=False)
    json: dict[str, Any] = field(repr=False)

    @property
    def failures(self) -> list[Failure]:
        return [failure for scenario in self.scenarios for failure in scenario.failures]

    @property
    def warnings(self) -> list[ScenarioWarning]:
        return [warning for scenario in self.scenarios for warning in scenario.warnings]

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.text


def _records(kind: type[_Record], items: list[dict[str, Any]]) -> list[_Record]:
    names = {one.name for one in fields(kind)}  # type: ignore[arg-type]
    return [kind(**{key: value for key, value in item.items() if key in names}) for item in items]


def read_result(scenario: dict[str, Any]) -> ScenarioResult:
    moves = scenario["redistributions"]
    return ScenarioResult(
        scenario["name"],
        scenario["passed"],
        _records(Failure, scenario["failures"]),
        _records(Failure, scenario.get("expected_failures", [])),
        _records(ScenarioWarning, scenario["warnings"]),
        _records(RuleVerdict, scenario["rules"]),
        [Redistribution(move["from"], move["to"], move["collectives"], move["bytes"]) for move in moves],
        scenario["checks"],
        scenario["checks_not_run"],
        _records(ForcedRules, [scenario["forced_rules"]])[0] if "forced_rules" in scenario else None,
    )


def _plain(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def to_json(value: Any) -> str:
    """JSON in which NaN and the infinities are words, as the scenario format has them."""
    return json.dumps(_plain(value))


def _module_of(backend: str) -> str:
    if backend == "sim":
        return ""
    if backend != "cuda":
        raise _core.InputError(f'backend must be "sim" or "cuda", not {backend!r}')
    if not os.path.exists(shardsim_native.CUDA_MODULE):
        raise _core.BackendError("the cuda backend is unavailable: this package was built without CUDA and NCCL")
    return shardsim_native.CUDA_MODULE


def run(
    path_or_dict: str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    seed: int = 0,
    filter: str = "",
    shapes_only: bool = False,
    counterexamples: bool = False,
    strict: bool = False,
    require_proof: bool = False,
    backend: Literal["sim", "cuda"] = "sim",
) -> Report:
    """Runs a file, a folder, a scenario or a list of them. Bad input raises InputError.

    With `strict`, every `weak_check` warning is a failure. With `require_proof`, so is a claim that is only tested.
    A backend that cannot start, or that fails, raises BackendError.
    """
    if isinstance(path_or_dict, str | os.PathLike):
        path, text = os.fspath(path_or_dict), None
    else:
        path, text = "scenario", to_json(path_or_dict)
    as_json, as_text = _core.run(
        path, text, filter, seed, shapes_only, counterexamples, strict, require_proof, _module_of(backend)
    )
    report = json.loads(as_json)
    if report["errors"]:
        raise _core.InputError("\n".join(report["errors"]))
    return Report(report["passed"], [read_result(one) for one in report["scenarios"]], as_text, report)

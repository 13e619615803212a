"""Checks sharding rules, redistributions and sharded programs, with all ranks in one process."""

from ._core import InputError
from ._report import Failure, ForcedRules, Redistribution, Report, RuleVerdict, ScenarioResult, ScenarioWarning, run

__all__ = [
    "Failure",
    "ForcedRules",
    "InputError",
    "Redistribution",
    "Report",
    "RuleVerdict",
    "ScenarioResult",
    "ScenarioWarning",
    "run",
]

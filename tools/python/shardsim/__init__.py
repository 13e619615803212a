"""Checks sharding rules, redistributions and sharded programs, with all ranks in one process.

The manual starts at share/shardsim/README.md, under the prefix that pip installed to: `sys.prefix` in an environment.
"""

from ._core import BackendError, InputError
from ._report import Failure, ForcedRules, Redistribution, Report, RuleVerdict, ScenarioResult, ScenarioWarning, run

__all__ = [
    "BackendError",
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

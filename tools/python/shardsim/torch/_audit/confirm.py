"""Puts a suspect case to DTensor itself."""

import inspect
from dataclasses import dataclass

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Shard

from .._private.groups import placements_of, spell
from .._private.strategies import on_rank, simulated_operands
from .._tensors import as_source
from . import standalone
from .calls import Call
from .cases import Case, finite_results, has_unspecified_result
from .samples import first_line
from .shrink import shrink


@dataclass(frozen=True)
class Finding:
    op: str
    rule: str
    confirmed: bool
    call: str
    #: Both results, or why it is not confirmed.
    detail: str
    repro: str


@dataclass(frozen=True)
class Simulation:
    is_wrong: bool
    detail: str
    #: From the case's placements to those that DTensor gave the results; empty if it did not run.
    rule: str = ""


def _specified_results(call: Call, case: Case) -> list[torch.Tensor] | None:
    plain = finite_results(call, case.wholes)
    # In this mode PyTorch fills new memory with NaN or the largest integer, which shows what an op leaves unwritten.
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        filled = finite_results(call, case.wholes)
    finally:
        torch.use_deterministic_algorithms(False)
    if plain is None or filled is None or standalone.differ(plain, filled):
        return None
    return None if has_unspecified_result(call, case.wholes) else plain


def simulate(call: Call, case: Case) -> Simulation:
    """With all ranks in this process, which is quick enough to try on every suspect."""
    try:
        expected = _specified_results(call, case)
        if expected is None:
            return Simulation(False, "one device's result is unspecified or not finite")
        with simulated_operands(case.wholes, case.placements, case.ranks) as operands:
            results = standalone.flatten(call.function(*operands))
            outputs = [placements_of(one)[0] if isinstance(one, DTensor) else "R" for one in results]
            wholes = standalone.gathered(results)
        by_rank = [[on_rank(one, rank) for one in wholes] for rank in range(len(case.ranks))]
        is_wrong = any(standalone.differ(expected, actual) for actual in by_rank)
    except Exception as error:
        return Simulation(False, f"DTensor refuses: {first_line(error)}")
    rule = f"{', '.join(map(spell, case.placements))} -> {', '.join(outputs)}"
    return Simulation(is_wrong, "" if is_wrong else "DTensor gives one device's result", rule)


def _placement_source(placement: Placement) -> str:
    if isinstance(placement, Shard):
        return f"Shard({placement.dim})"
    return f"Partial({placement.reduce_op!r})" if isinstance(placement, Partial) else "Replicate()"


def _repro(call: Call, case: Case) -> str:
    ranks = "".join(f"        [{', '.join(map(as_source, own))}],\n" for own in case.ranks)
    return f"""{inspect.getsource(standalone)}

from torch.distributed.tensor import Partial, Replicate, Shard

torch.set_num_threads(1)
is_wrong, results = on_gloo(
    call={call.source},
    wholes=[{", ".join(map(as_source, case.wholes))}],
    placements=[{", ".join(map(_placement_source, case.placements))}],
    ranks=[
{ranks}    ],
)
print(results)
raise SystemExit(int(is_wrong))
"""


def judge(call: Call, rule: str, case: Case, simulation: Simulation) -> Finding:
    """The simulator has faults of its own, so only real processes confirm."""
    confirmed, detail = False, simulation.detail
    if simulation.is_wrong:
        smallest = shrink(call, case, lambda smaller: simulate(call, smaller) == simulation)
        confirmed, detail = standalone.on_gloo(call.function, smallest.wholes, smallest.placements, smallest.ranks)
        if confirmed:
            case = smallest
        elif smallest is not case:
            confirmed, detail = standalone.on_gloo(call.function, case.wholes, case.placements, case.ranks)
    return Finding(call.op, rule, confirmed, call.source.partition(": ")[2], detail, _repro(call, case))

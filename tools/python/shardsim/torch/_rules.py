"""Decides sharding rules for any callable. The C++ validator makes the cases, judges and shrinks."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from .. import _core
from .._report import RuleVerdict, ScenarioResult, read_result, to_json
from ._kernel import Kernel
from ._private import registered
from ._private.inside_kernels import surviving_empty_shards
from ._tensors import as_source, dtype_name, from_raw
from ._tracing.written_op import WrittenOp, write_in_our_ops

# The validator's name for the callable, which must not be one of its own ops.
_KERNEL = "python_kernel"

Input: TypeAlias = torch.Tensor | Sequence[int | str] | Mapping[str, Any]


@dataclass(frozen=True)
class CheckedRule:
    rule: str
    verdict: str
    trials: int
    #: For a claim that does not hold: what went wrong, rank by rank.
    explanation: str = ""
    #: For the same: Python that runs the call on each rank and on one device.
    repro: str = ""
    #: For the same: its inputs, mesh and rule, as a scenario. `counterexample_inputs` reads it.
    counterexample: dict[str, Any] | None = None
    #: Whether the verdict was derived for all values, sizes and rank counts.
    proved: bool = False
    proof: str = ""
    #: For a rule that holds and is only tested.
    unproved_because: str = ""


@dataclass(frozen=True)
class RuleReport:
    """True if every claim holds, so `assert report, report` fails with the counterexamples."""

    rules: list[CheckedRule]
    #: Why the rules that hold were tried less than they seem to be.
    weak_checks: list[str] = field(default_factory=list)
    #: Whether a weak check is a failure.
    strict: bool = False
    #: Under `require_proof`, the claims that hold and are only tested. Any makes the report false.
    missing_proofs: list[str] = field(default_factory=list)

    @property
    def failures(self) -> list[CheckedRule]:
        return [rule for rule in self.rules if rule.explanation]

    @property
    def passed(self) -> bool:
        return not self.failures and not self.missing_proofs and not (self.strict and self.weak_checks)

    @property
    def verdicts(self) -> dict[str, str]:
        return {rule.rule: rule.verdict for rule in self.rules}

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [_describe(rule) for rule in self.rules]
        lines += [f"FAIL  weak_check: {rule} is only tested, and a proof is required" for rule in self.missing_proofs]
        label = "FAIL " if self.strict else "warn "
        return "\n".join(lines + [f"{label} weak_check: {message}" for message in self.weak_checks])


def _describe(rule: CheckedRule) -> str:
    if rule.explanation:
        return f"FAIL  {rule.explanation}\n\n{rule.repro}"
    line = f"{rule.verdict:<9} {rule.rule}"
    if rule.proved:
        return f"{line}  (proved)"
    return f"{line}  (only tested: {rule.unproved_because})" if rule.unproved_because else line


def counterexample_inputs(scenario: Mapping[str, Any]) -> tuple[list[torch.Tensor], list[list[torch.Tensor]]]:
    """The whole operands, and each rank's."""
    tensors = _core.tensors_of(to_json(scenario))
    by_operand = [[from_raw(shard) for shard in shards] for _, shards in tensors]
    return [from_raw(whole) for whole, _ in tensors], [list(rank) for rank in zip(*by_operand, strict=True)]


def describe_inputs(inputs: Sequence[Input]) -> list[Any]:
    """An example tensor stands for every size: equal sizes stay equal, and 1 stays 1."""

    def describe(one: Input) -> Any:
        if isinstance(one, Mapping):
            return {key: dtype_name(value) if isinstance(value, torch.dtype) else value for key, value in one.items()}
        if not isinstance(one, torch.Tensor):
            return list(one)
        shape = [size if size <= 1 else f"n{size}" for size in one.shape]
        return {"shape": shape, "dtype": dtype_name(one.dtype)}

    return [describe(one) for one in inputs]


def _repro(fn: Callable[..., Any], arguments: str, verdict: RuleVerdict) -> str:
    if verdict.counterexample is None:
        return ""
    whole, ranks = counterexample_inputs(verdict.counterexample)
    imports, name = registered.source_name(fn)

    def call(tensors: list[torch.Tensor]) -> str:
        return f"{name}({', '.join(map(as_source, tensors))}{arguments})"

    lines = ["import torch", *imports, f"# {verdict.rule}", f'print("one device:", {call(whole)})']
    lines += [f'print("rank {rank}:", {call(tensors)})' for rank, tensors in enumerate(ranks)]
    return "\n".join(lines) + "\n"


def decide(
    kernel: Kernel,
    written: WrittenOp,
    entry: Mapping[str, Any],
    seed: int = 0,
    *,
    looks_inside: bool = False,
    require_proof: bool = False,
) -> ScenarioResult:
    """`entry` is one of a scenario's "rules", less its op and arguments."""
    if looks_inside:
        kernel.survey(entry["inputs"])
    text = to_json({"op": _KERNEL, "args": kernel.hints(), **entry})
    inner_calls = kernel.inner_calls if looks_inside else None
    with surviving_empty_shards():
        report = _core.check_kernel(
            text, kernel.run, seed, inner_calls, kernel.sums, written.scenario, written.obstacle, require_proof
        )
    return read_result(json.loads(report)["scenarios"][0])


def check_rules(
    fn: Callable[..., Any],
    inputs: Sequence[Input],
    claims: Sequence[str] | str | None = None,
    *,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    assume: str = "always",
    world_sizes: Sequence[int] | None = None,
    mesh_shapes: Sequence[Sequence[int]] | None = None,
    seed: int = 0,
    strict: bool = False,
    require_proof: bool = False,
) -> RuleReport:
    """Decides `claims` for `fn(*tensors, *args, **kwargs)`.

    Each of `inputs` is a shape such as `["m", 4]`, a mapping with `shape`, `dtype` and `range`, or an example tensor.
    With no claims, it checks the rules that `register_sharding` has given `fn`, or else lists those that hold. Floats
    are passed as float64. A call that raises is a refusal. If `fn` returns no tensor, its first operand, changed in
    place, is the result. With `strict`, a weak check makes the report false.

    A rule is proved if `fn` can be written in shardsim's ops and the trials agree, and is otherwise only tested. With
    `require_proof`, a claim that is only tested makes the report false.
    """
    keywords = dict(kwargs or {})
    entry: dict[str, Any] = {"inputs": describe_inputs(inputs)}
    if claims is None and mesh_shapes is None:
        claims = registered.rules_of(fn, entry["inputs"], args, keywords)
    if claims is not None:
        entry.update(claims=claims, assume=assume)
    if world_sizes is not None:
        entry["world_sizes"] = world_sizes
    if mesh_shapes is not None:
        entry["mesh_shapes"] = mesh_shapes

    def call(*tensors: torch.Tensor) -> Any:
        return fn(*tensors, *args, **keywords)

    kernel, written = Kernel(call, [*args, *keywords.values()]), write_in_our_ops(call, entry["inputs"])
    result = decide(kernel, written, entry, seed, looks_inside=True, require_proof=require_proof)

    arguments = "".join([f", {value!r}" for value in args] + [f", {key}={value!r}" for key, value in keywords.items()])
    name = registered.source_name(fn)[1]
    refutations = [one for one in result.failures if one.kind != "weak_check"]
    complaints = {one.at: f"{name}: {one.message[one.message.index(one.at) :]}" for one in refutations}
    return RuleReport(
        [
            CheckedRule(
                one.rule,
                one.verdict,
                one.trials,
                complaints.get(one.rule, ""),
                _repro(fn, arguments, one),
                one.counterexample,
                one.proved,
                one.proof,
                one.unproved_because,
            )
            for one in result.rules
        ],
        # A message starts with the validator's name for the call.
        [f"{name}: {one.message.partition(': ')[2]}" for one in result.warnings],
        strict,
        [one.at for one in result.failures if one.kind == "weak_check"],
    )

"""Audits one op: asks for its rules, decides them, and confirms the suspects."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch.distributed.tensor import Placement

from ..._report import RuleVerdict
from .._kernel import Kernel
from .._private.catalogue import has_own_rules, op_named, parameters_of
from .._private.groups import spell
from .._private.strategies import Choice, choice_for, fake_mesh, one_call_at_one_size
from .._rules import counterexample_inputs, decide, describe_inputs
from .._tracing.written_op import WrittenOp, write_in_our_ops
from .calls import Call
from .cases import EMPTY, EVEN, SETTINGS, UNEVEN, Case, Setting, example, examples, placed_alike, placed_unlike, split
from .confirm import Finding, judge, simulate
from .samples import NoSample, first_line, sample_calls

_FAILING_SETTINGS = {"nonempty": (EMPTY,), "even": (UNEVEN, EMPTY), "invalid": SETTINGS}
_WORLD_SIZES = sorted({setting.world_size for setting in SETTINGS})
# Counts and not times, so that a slow machine gives the same report.
_COMPARISONS_PER_OP = 40
_UNLIKE_PLACEMENTS_PER_OP = 96
# DTensor traces a decomposition for every combination of placements, on each question.
_DERIVED_QUESTIONS_PER_OP = 96
_LEAST_QUESTIONS_PER_CALL = 3
# A handler that ignores placements fails on nearly all of them, and each costs a gloo run.
_ENOUGH_FINDINGS = 4
_UNINITIALISED = re.compile(r"empty|resize")


@dataclass
class OpResult:
    op: str
    #: Why nothing was decided; empty if something was.
    skipped: str = ""
    rules: int = 0
    comparisons: int = 0
    findings: list[Finding] = field(default_factory=list)
    #: Of the rules that always hold. Those with only replicas need no proof, and are not counted.
    proved: int = 0
    #: The others, by the reason that they have no proof.
    only_tested: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class _Offer:
    """A question to which DTensor answered with a rule."""

    asked: Sequence[Placement]
    inputs: Sequence[Placement]


def reason_to_skip(op: str) -> str:
    """Empty if the schema gives none."""
    parameters = parameters_of(op)
    if any(one.is_out for one in parameters):
        return "an out= variant"
    if not any("Tensor" in one.type for one in parameters):
        return "takes no tensor"
    if torch.Tag.nondeterministic_seeded in op_named(op).tags:
        return "random"
    return "returns uninitialised memory" if _UNINITIALISED.search(op) else ""


def _questions(call: Call, call_count: int) -> list[tuple[Placement, ...]]:
    """The placements to ask about, within the call's share of the op's work."""
    shares = call_count * len(call.operands)
    every = list(dict.fromkeys(placed_alike(call) + placed_unlike(call, _UNLIKE_PLACEMENTS_PER_OP // shares)))
    if has_own_rules(call.op):
        return every
    return every[: max(_LEAST_QUESTIONS_PER_CALL, _DERIVED_QUESTIONS_PER_OP // (shares * len(call.operands)))]


def _rule_of(call: Call, asked: Sequence[Placement], choice: Choice | None) -> str | None:
    """None if no rule describes the call: DTensor does more, or writes to a copy, or returns no tensor."""
    if choice is None or any(choice.inputs[index] != asked[index] for index in call.written):
        return None
    if parameters_of(call.op)[0].is_written and choice.inputs[0] != asked[0]:
        return None
    outputs = [*choice.outputs, *(asked[index] for index in call.written)]
    return " -> ".join(", ".join(map(spell, side)) for side in (choice.inputs, outputs)) if outputs else None


def _decide(call: Call, rules: list[str], setting: Setting | None = None) -> list[RuleVerdict]:
    """At one setting's sizes, or at all. Leaves out the rules that the validator cannot state."""
    inputs = describe_inputs([operand.describe(setting.sizes if setting else {}) for operand in call.operands])
    if not rules:
        return []
    # At one setting, only a counterexample is wanted.
    written = WrittenOp(obstacle="no proof was sought") if setting else write_in_our_ops(call.function, inputs)
    try:
        worlds = [setting.world_size] if setting else _WORLD_SIZES
        entry = {"inputs": inputs, "claims": rules, "world_sizes": worlds}
        return decide(Kernel(call.function), written, entry).rules
    except (ValueError, RuntimeError):
        return [one for rule in rules for one in _decide(call, [rule], setting)] if len(rules) > 1 else []


def _example_cases(call: Call, placements: Sequence[Placement], setting: Setting) -> list[Case]:
    """None if the op does not accept the setting's sizes."""
    try:
        is_sharded = any(one.is_shard() for one in placements)
        values = examples(call, setting) if is_sharded else [example(call, setting)]
    except Exception:
        return []
    return [split(wholes, placements, setting.world_size) for wholes in values]


def _counterexamples(call: Call, refuted: RuleVerdict, offer: _Offer) -> Iterator[Case]:
    """The smallest first. DTensor may guard that size, so then others at each setting where the rule fails."""

    def case_of(rule: RuleVerdict) -> Case:
        assert rule.counterexample is not None
        wholes, ranks = counterexample_inputs(rule.counterexample)
        return Case(wholes, offer.inputs, ranks)

    yield case_of(refuted)
    for setting in _FAILING_SETTINGS[refuted.verdict]:
        for at_size in _decide(call, [refuted.rule], setting):
            if at_size.counterexample is not None:
                yield case_of(at_size)
                yield from _example_cases(call, offer.asked, setting)


class _OpAudit:
    def __init__(self, op: str, call_count: int) -> None:
        self.call_count = call_count
        self.result = OpResult(op)
        self.findings: dict[str, Finding] = {}
        self.refused: set[str] = set()
        self.refusal = "no operand can be placed"

    def _is_confirmed(self, rule: str) -> bool:
        return rule in self.findings and self.findings[rule].confirmed

    def _ask(self, call: Call) -> tuple[dict[str, _Offer], list[Sequence[Placement]]]:
        """The rules, and the placements that no rule describes. On even shards, where DTensor offers most."""
        offers: dict[str, _Offer] = {}
        ruleless: list[Sequence[Placement]] = []
        wholes = example(call, EVEN)
        with fake_mesh(EVEN.world_size) as mesh, one_call_at_one_size():
            for asked in _questions(call, self.call_count):
                try:
                    choice = choice_for(op_named(call.op), call.function, wholes, asked, mesh)
                except Exception as error:
                    self.refusal = f"DTensor refuses: {first_line(error)}"
                    continue
                rule = _rule_of(call, asked, choice)
                if choice is None or rule is None:
                    ruleless.append(asked)
                else:
                    offers.setdefault(rule, _Offer(asked, choice.inputs))
        return offers, ruleless

    def _confirm(self, call: Call, refuted: RuleVerdict, offer: _Offer) -> None:
        # A kernel that refuses an empty shard does so whatever its other arguments.
        if refuted.verdict == "nonempty" and refuted.rule in self.refused:
            return
        for case in _counterexamples(call, refuted, offer):
            simulation = simulate(call, case)
            if not simulation.rule:
                self.refused.add(refuted.rule)
            finding = judge(call, refuted.rule, case, simulation)
            if finding.confirmed:
                self.findings[refuted.rule] = finding
                return
            self.findings.setdefault(refuted.rule, finding)

    def compare(self, call: Call, case: Case) -> None:
        if sum(one.confirmed for one in self.findings.values()) >= _ENOUGH_FINDINGS:
            return
        simulation = simulate(call, case)
        if not simulation.rule:
            self.refusal = simulation.detail
            return
        self.result.comparisons += 1
        if simulation.is_wrong and not self._is_confirmed(simulation.rule):
            self.findings[simulation.rule] = judge(call, simulation.rule, case, simulation)

    def decide(self, call: Call) -> list[Sequence[Placement]]:
        """Returns the placements that are left for `compare`."""
        offers, ruleless = self._ask(call)
        rules = [rule for rule in offers if not self._is_confirmed(rule)]
        # A rule with only replicas in it is the one-device call.
        trivial = [rule for rule in rules if set(re.split(", | -> ", rule)) == {"R"}]
        decided = {one.rule: one for one in _decide(call, [rule for rule in rules if rule not in trivial])}
        self.result.rules += len(decided) + len(trivial)
        upheld = [one for one in decided.values() if one.verdict == "always"]
        self.result.proved += sum(one.proved for one in upheld)
        self.result.only_tested.update(one.unproved_because for one in upheld if not one.proved)
        for rule in rules:
            if rule not in decided and rule not in trivial:
                ruleless.append(offers[rule].asked)
            elif rule in decided and decided[rule].counterexample is not None:
                self._confirm(call, decided[rule], offers[rule])
        return ruleless


def audit_op(op: str) -> OpResult:
    try:
        calls = sample_calls(op)
    except NoSample as reason:
        return OpResult(op, str(reason))
    audit = _OpAudit(op, len(calls))
    ruleless = [(call, placements) for call in calls for placements in audit.decide(call)]
    cases = [
        (call, placements, setting)
        for call, placements in ruleless
        for setting in (SETTINGS if any(one.is_shard() for one in placements) else [EVEN])
    ]
    cases = random.Random(0).sample(cases, min(len(cases), _COMPARISONS_PER_OP))
    # DTensor may answer otherwise where shards are uneven.
    sharded = [placements for placements in placed_alike(calls[0]) if any(one.is_shard() for one in placements)]
    cases += [(calls[0], placements, UNEVEN) for placements in sharded]
    for call, placements, setting in cases:
        for case in _example_cases(call, placements, setting):
            audit.compare(call, case)
    result = audit.result
    result.findings = list(audit.findings.values())
    result.skipped = "" if result.rules or result.comparisons else audit.refusal
    return result

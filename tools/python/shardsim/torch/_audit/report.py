"""The audit's report, as JSON and as text, and baselines."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from .one_op import OpResult

Baseline = set[tuple[str, str]]


def read_baseline(path: Path) -> Baseline:
    """The op and rule of each confirmed finding in an earlier JSON report."""
    try:
        return {(one["op"], one["rule"]) for one in json.loads(path.read_text())["findings"] if one["confirmed"]}
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not an audit's JSON report") from error


def _proofs_of(result: OpResult) -> dict[str, Any]:
    return {
        "op": result.op,
        "proved": result.proved,
        "only_tested": result.only_tested.total(),
        "unproved_because": dict(result.only_tested.most_common()),
    }


def make_report(results: Sequence[OpResult], baseline: Baseline, seconds: float) -> dict[str, Any]:
    results = sorted(results, key=lambda result: result.op)
    findings = [
        {**asdict(one), "in_baseline": (one.op, one.rule) in baseline} for result in results for one in result.findings
    ]
    return {
        "torch": torch.__version__,
        "seconds": round(seconds, 1),
        "passed": all(one["in_baseline"] for one in findings if one["confirmed"]),
        "rules_decided": sum(result.rules for result in results),
        "rules_proved": sum(result.proved for result in results),
        "rules_only_tested": sum(result.only_tested.total() for result in results),
        "results_compared": sum(result.comparisons for result in results),
        "findings": findings,
        "proofs": [_proofs_of(result) for result in results if result.proved or result.only_tested],
        "covered": [result.op for result in results if not result.skipped],
        "skipped": [{"op": result.op, "reason": result.skipped} for result in results if result.skipped],
    }


def as_text(report: dict[str, Any]) -> str:
    confirmed = [one for one in report["findings"] if one["confirmed"]]
    lines = [f"skip  {one['op']}: {one['reason']}" for one in report["skipped"]]
    for one in report["proofs"]:
        if one["only_tested"]:
            counts = f"{one['proved']} proved, {one['only_tested']} only tested"
            lines.append(f"tested {one['op']}: {counts}: {next(iter(one['unproved_because']))}")
    for one in confirmed:
        lines.append(f"{'known' if one['in_baseline'] else 'FAIL '} {one['op']}: {one['rule']}")
        if not one["in_baseline"]:
            shown = [one["call"], *(textwrap.shorten(line, 110) for line in one["detail"].splitlines())]
            lines += [f"        {line}" for line in shown]
    lines.append(f"Rules that always hold: {report['rules_proved']} proved, {report['rules_only_tested']} only tested")
    lines.append(
        f"PyTorch {report['torch']}: {len(report['covered'])} ops covered, {len(report['skipped'])} skipped, "
        f"{len(confirmed)} findings confirmed ({sum(one['in_baseline'] for one in confirmed)} in the baseline), "
        f"{len(report['findings']) - len(confirmed)} not confirmed, in {report['seconds']} s"
    )
    return "\n".join(lines)

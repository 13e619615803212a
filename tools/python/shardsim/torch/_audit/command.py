"""`python -m shardsim.torch audit`."""

import argparse
import json
import sys
import time

from .._private.catalogue import overloads_named, served_ops
from .report import as_text, make_report, read_baseline
from .workers import audit_ops


def run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    """Gives the exit status."""
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    named = {name: overloads_named(name) for name in options.op or ()}
    if unknown := [name for name, overloads in named.items() if not overloads]:
        parser.error(f"no such ATen op: {', '.join(unknown)}")
    try:
        baseline = read_baseline(options.baseline) if options.baseline else set()
    except (OSError, ValueError) as error:
        parser.error(str(error))

    ops = sorted({op for overloads in named.values() for op in overloads}) or served_ops()
    start, results = time.monotonic(), []
    for result in audit_ops(ops, options.jobs):
        results.append(result)
        outcome = "skipped" if result.skipped else f"{sum(one.confirmed for one in result.findings)} confirmed"
        print(f"[{len(results)}/{len(ops)}, {time.monotonic() - start:.1f} s] {result.op}: {outcome}", file=sys.stderr)
    report = make_report(results, baseline, time.monotonic() - start)
    print(json.dumps(report, indent=1) if options.format == "json" else as_text(report))
    return 0 if report["passed"] else 1

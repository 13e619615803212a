"""`python -m shardsim.torch run` and `audit`."""

import argparse
import contextlib
import json
import os
import sys
import time
from pathlib import Path

from ._launch import command


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m shardsim.torch")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="check that a torchrun script trains as one process does",
        epilog="torchrun's other options are ignored. Exits 1 on a failure, and 2 if nothing was compared.",
    )
    command.add_arguments(run)
    audit = commands.add_parser(
        "audit",
        help="decide the sharding rules of the installed PyTorch",
        epilog="Exits 1 on a confirmed finding that the baseline lacks, and 2 on bad usage.",
    )
    audit.add_argument("--op", nargs="+", action="extend", metavar="NAME", help="such as sum or aten.sum.default")
    audit.add_argument("--format", choices=("text", "json"), default="text")
    audit.add_argument("--baseline", type=Path, metavar="FILE", help="a JSON report whose findings are accepted")
    audit.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), metavar="N", help="ops at a time")
    return parser


def _audit(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    # These take seconds to import, which a launch should not pay.
    from ._audit.report import as_text, make_report, read_baseline
    from ._audit.workers import audit_ops
    from ._private.catalogue import overloads_named, served_ops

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


def main() -> int:
    parser = _parser()
    options = parser.parse_args(command.with_joined_values(sys.argv[1:]))
    if options.command == "audit":
        return _audit(parser, options)
    status = command.run(options)
    # Nothing is left to clean up, and unloading PyTorch would take a tenth of a short run.
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    sys.exit(main())

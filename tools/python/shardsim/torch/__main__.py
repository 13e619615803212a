"""`python -m shardsim.torch run` and `audit`."""

import argparse
import contextlib
import os
import sys
import traceback
from pathlib import Path

from .. import _core
from ._launch import arguments
from ._versions import AUDIT, TorchVersionError, require_launcher, require_torch


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m shardsim.torch")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="check that a torchrun script trains as one process does",
        epilog="torchrun's other options are ignored. Exits 1 on a failure, and 2 if nothing was compared.",
    )
    arguments.add_arguments(run)
    audit = commands.add_parser(
        "audit",
        help="decide the sharding rules of the installed PyTorch",
        epilog="Exits 1 on a confirmed finding that the baseline lacks, 2 if it cannot run, and 3 if it crashes.",
    )
    audit.add_argument("--op", nargs="+", action="extend", metavar="NAME", help="such as sum or aten.sum.default")
    audit.add_argument("--format", choices=("text", "json"), default="text")
    audit.add_argument("--baseline", type=Path, metavar="FILE", help="a JSON report whose findings are accepted")
    audit.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), metavar="N", help="ops at a time")
    return parser


def _audit(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    require_torch("the audit", AUDIT)
    from ._audit import command

    return command.run(parser, options)


def _launch(options: argparse.Namespace) -> int:
    try:
        require_launcher()
    except TorchVersionError as error:
        # As after any run that decides nothing, an older report at --output must not be left to be read.
        _core.publish_error(str(error), options.format, options.output)
        return 2
    from ._launch import command, preload

    status = command.run(options)
    preload.remove_files_of_imports()
    # Nothing is left to clean up, and unloading PyTorch would take a tenth of a short run.
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


def main() -> int:
    parser = _parser()
    options = parser.parse_args(arguments.with_joined_values(sys.argv[1:]))
    # Python would exit 1 on an exception, and that status means a finding.
    try:
        return _audit(parser, options) if options.command == "audit" else _launch(options)
    except (TorchVersionError, _core.InputError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted: there is no report", file=sys.stderr)
        return 130
    except Exception:
        print(f"{traceback.format_exc()}internal error, which is a bug in shardsim", file=sys.stderr)
        return 3


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Rewrites what the ops' declarations say in scenario.schema.json and docs/ops.md, from build/shardsim.

With --check it changes nothing, and exits 1 if either is out of date.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TABLE_HEAD = "| op | operands | arguments |\n|---|---|---|\n"


def shardsim(command: str) -> str:
    return subprocess.check_output([ROOT / "build" / "shardsim", command], text=True)


def op_table() -> str:
    """A row for each family: the ops that are called alike."""
    families: dict[tuple[str, str], list[str]] = {}
    ops, _steps = shardsim("ops").split("\n\n")
    for name, operands, args in re.findall(r"^(\S+) +in: (.*?)(?:  args: (.*))?$", ops, re.MULTILINE):
        families.setdefault((operands, args), []).append(name)
    rows = [
        f"| {', '.join(names)} | `{operands}` | {f'`{args}`' if args else 'none'} |\n"
        for (operands, args), names in families.items()
    ]
    return TABLE_HEAD + re.sub(r"(?<=\w)\|(?=\w)", " or ", "".join(rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    only_checks = parser.parse_args().check

    manual = ROOT / "docs" / "ops.md"
    before, after = re.split(re.escape(TABLE_HEAD) + r"(?:\|.*\n)*", manual.read_text())
    wanted = {ROOT / "scenarios" / "scenario.schema.json": shardsim("schema"), manual: before + op_table() + after}
    stale = [path for path, text in wanted.items() if path.read_text() != text]
    for path in stale:
        if only_checks:
            print(f"{path.relative_to(ROOT)} is out of date; run tools/regenerate.py", file=sys.stderr)
        else:
            path.write_text(wanted[path])
    return 1 if only_checks and stale else 0


if __name__ == "__main__":
    sys.exit(main())

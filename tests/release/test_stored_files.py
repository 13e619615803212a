"""Files that a release stored still open, and give what they gave then."""

import json
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
REPORTS = sorted(HERE.glob("*/reports/*.json"))
# Their wording, and how hard the checks try, may improve.
FREE_TO_CHANGE = {"message", "trials", "checks", "checks_not_run", "counterexample", "peak_bytes"}


def assert_kept(then, now, place):
    assert type(now) is type(then), place
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{place}.{key}"
            if key in FREE_TO_CHANGE:
                assert type(now[key]) is type(value), f"{place}.{key}"
            else:
                assert_kept(value, now[key], f"{place}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for index, (old, new) in enumerate(zip(then, now, strict=True)):
            assert_kept(old, new, f"{place}[{index}]")
    else:
        assert now == then, place


def test_every_stored_scenario_has_its_report():
    stored = sorted(HERE.glob("*/files/*.json"))
    assert stored
    assert [path.parents[1] / "reports" / path.name for path in stored] == REPORTS


@pytest.mark.parametrize("report", REPORTS, ids=lambda path: f"{path.parents[1].name}/{path.stem}")
def test_a_stored_file_gives_its_report(report):
    then = json.loads(report.read_text())
    ran = subprocess.run(
        [HERE.parents[1] / "build" / "shardsim", "run", report.name, "--format", "json"],
        cwd=report.parents[1] / "files",
        capture_output=True,
        text=True,
    )
    assert ran.returncode == (0 if then["passed"] else 1), ran.stderr
    assert_kept(then, json.loads(ran.stdout), "report")

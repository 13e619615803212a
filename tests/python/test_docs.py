import re
import subprocess
import sys
from pathlib import Path

import pytest

import shardsim

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    found = re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize("source", examples("pytorch.md", "python"), ids=["check_rules", "capture", "check_order"])
def test_python_examples_run(source):
    subprocess.run([sys.executable, "-c", source], check=True)


@pytest.mark.parametrize("page", ["format.md", "programs.md"])
def test_scenario_examples_pass(page, tmp_path):
    for index, text in enumerate(examples(page, "json")):
        (tmp_path / f"{index}.json").write_text(text)
    report = shardsim.run(tmp_path)
    assert report, report

import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
RELEASED = sorted((Path(__file__).parents[1] / "release").glob("*/examples/*.py"))


def examples(page, language):
    found = re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize(
    "source",
    examples("pytorch.md", "python") + examples("launcher.md", "python"),
    ids=["check_rules", "capture", "check_order", "check_parallel"],
)
def test_python_examples_run(source):
    subprocess.run([sys.executable, "-c", source], check=True)


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parents[1].name}/{path.stem}")
def test_released_examples_still_run(path):
    subprocess.run([sys.executable, path], check=True)

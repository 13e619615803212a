"""Collects each scenario file as a test."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from . import InputError, run


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "shardsim_files",
        "patterns of the scenario files to collect",
        type="args",
        default=["*.shardsim.json", "scenarios/*.json"],
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.name.endswith(".schema.json"):
        return None
    is_named = file_path.suffix == ".json" and parent.session.isinitpath(file_path)
    if is_named or any(file_path.match(pattern) for pattern in parent.config.getini("shardsim_files")):
        return ScenarioFile.from_parent(parent, path=file_path)
    return None


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield ScenarioItem.from_parent(self, name=self.path.stem)


class ScenarioItem(pytest.Item):
    def runtest(self) -> None:
        try:
            report = run(self.path)
            complaint = "" if report.passed else report.text
        except InputError as error:
            complaint = str(error)
        if complaint:
            pytest.fail(complaint, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

"""Collects each scenario file as a test."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import pytest

from . import InputError, run


class ShardsimWarning(UserWarning):
    """A warning of a scenario that passed."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "shardsim_files",
        "patterns of the scenario files to collect",
        type="args",
        default=["*.shardsim.json", "scenarios/*.json"],
    )
    strictness = "make every weak_check warning of a scenario a failure"
    parser.addoption("--shardsim-strict", action="store_true", help=strictness)
    parser.addini("shardsim_strict", strictness, type="bool", default=False)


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
        strict = self.config.getoption("shardsim_strict") or self.config.getini("shardsim_strict")
        try:
            report = run(self.path, strict=strict)
        except InputError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if not report.passed:
            pytest.fail(report.text, pytrace=False)
        for warning in report.warnings:
            text = f"{warning.kind}: {warning.message}"
            warnings.warn_explicit(text, ShardsimWarning, warning.file or str(self.path), warning.line)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

"""Runs the examples of the README and the manual against build/shardsim, as docs/development.md describes."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The test of the wheel names the copy that it has installed.
MANUAL = Path(os.environ.get("SHARDSIM_MANUAL", ROOT))
PAGES = [MANUAL / "README.md", *sorted((MANUAL / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def shell(script, folder):
    environment = {key: value for key, value in os.environ.items() if key != "GITHUB_ACTIONS"}
    environment["PATH"] = f"{ROOT / 'build'}:{environment['PATH']}"
    return subprocess.run(
        ["bash", "-c", script], cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def check_console(block, folder):
    status = 0
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        ran = shell(f"(exit {status}); {command}", folder)
        status = ran.returncode
        pattern = "".join("(.*\n)*" if line == "..." else re.escape(line + "\n") for line in shown.splitlines())
        assert re.fullmatch(pattern, ran.stdout), f"$ {command}\n{ran.stdout}"


def check_workflow(block, folder):
    (folder / "third_party").mkdir()
    (folder / "third_party" / "shardsim").symlink_to(ROOT)
    ran = shell(" && ".join(["shardsim init checks/", *re.findall("- run: (.*)", block)]), folder)
    assert ran.returncode == 0, ran.stdout
    assert (folder / re.findall("path: (.*)", block)[-1]).stat().st_size > 0


def examples(page):
    return [block for block in BLOCK.findall(page.read_text()) if block[0] in ("json", "console", "yaml")]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples(page, tmp_path):
    for name in ("scenarios", "tools") if page.name == "README.md" else ():
        (tmp_path / name).symlink_to(ROOT / name)
    for language, file, block in examples(page):
        if language == "console":
            check_console(block, tmp_path)
        elif language == "yaml":
            check_workflow(block, tmp_path)
        else:
            (tmp_path / (file or "example.json")).write_text(block)
            if not file:
                ran = shell("shardsim run example.json", tmp_path)
                assert ran.returncode == 0, ran.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], anchor


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_changelog_starts_with_this_version():
    version = shell("shardsim --version", ROOT).stdout.split()[-1]
    assert re.findall("^## (.*)", (ROOT / "docs/changelog.md").read_text(), re.MULTILINE)[0] == version

"""The later runs of a script neither see nor change the files of the first."""

import glob
import logging
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

import numpy  # noqa: E402
import torch.distributed.checkpoint as dcp  # noqa: E402
from forked import in_child, in_children  # noqa: E402

from shardsim.torch._private.in_rank.files import FileWatch, isolate_files, journal_writes  # noqa: E402


class Runs:
    def __init__(self, root):
        self.work, self.scratch = root / "work", root / "scratch"
        self.journal = self.scratch / "journal"
        (self.work / "old/deep").mkdir(parents=True)
        for name in ("input.txt", "log.txt", "old/a.txt", "old/deep/b.txt"):
            (self.work / name).write_text(f"{name} before\n")
        (self.work / "latest").symlink_to("old")

    def _process(self, install, script):
        def run():
            os.chdir(self.work)
            install()
            return script()

        return run

    def first(self, *scripts):
        return in_children(*(self._process(lambda: journal_writes(self.journal), script) for script in scripts))

    def later(self, script, layer="layer"):
        return in_child(self._process(lambda: isolate_files(self.journal, self.scratch / layer), script))


@pytest.fixture
def runs(tmp_path):
    return Runs(tmp_path)


def tree(root="."):
    found = {}
    for path in Path(root).rglob("*"):
        found[str(path)] = os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes()
    return found


def error_of(call, *args):
    with pytest.raises(OSError) as caught:
        call(*args)
    return type(caught.value).__name__


def appends():
    with open("log.txt", "a") as log:
        log.write("more\n")
        assert log.name == "log.txt"
    logging.FileHandler("run.log").emit(logging.makeLogRecord({"msg": "step"}))
    with open("input.txt", "r+") as file:
        file.write("X")
    os.truncate("old/a.txt", 3)


def replaces_atomically():
    with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
        file.write("new")
    os.replace(file.name, "log.txt")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cp", "input.txt", folder], check=True)
        shutil.move(f"{folder}/input.txt", "moved.txt")


def removes_and_makes_again():
    shutil.rmtree("old")
    gone = os.path.exists("old/a.txt"), os.path.exists("latest")
    os.makedirs("old/deep")
    Path("old/deep/c.txt").write_text("c")
    Path("input.txt").unlink()
    return gone, sorted(glob.glob("**/*.txt", recursive=True)), os.listdir("old/deep")


def moves_folders_and_links():
    os.rename("old", "older")
    shutil.copytree("older", "new")
    os.remove("latest")
    os.symlink(os.path.abspath("new"), "latest")
    Path("latest/deep/b.txt").write_text("through the link")
    os.link("input.txt", "hard.txt")
    os.chdir("new/deep")
    inside = os.getcwd(), Path("../a.txt").read_text(), os.listdir()
    os.chdir("../..")
    return inside, sorted((folder, sorted(files)) for folder, _, files in os.walk("."))


def makes_mistakes():
    return [
        error_of(open, "missing.txt"),
        error_of(open, "missing/file.txt", "w"),
        error_of(open, "input.txt", "x"),
        error_of(open, "old", "w"),
        error_of(os.mkdir, "old"),
        error_of(os.rmdir, "old"),
        error_of(os.remove, "old"),
        error_of(os.remove, "missing.txt"),
        error_of(os.listdir, "missing"),
        error_of(os.rename, "missing.txt", "other.txt"),
    ]


def uses_numpy():
    numpy.save("a.npy", numpy.arange(3))
    numpy.savetxt("log.txt", numpy.arange(3))
    return numpy.load("a.npy").tolist(), numpy.loadtxt("log.txt").tolist()


@pytest.mark.parametrize(
    "script",
    [appends, replaces_atomically, removes_and_makes_again, moves_folders_and_links, makes_mistakes, uses_numpy],
)
def test_a_later_run_goes_as_the_first_did_and_leaves_nothing(runs, script):
    def observed():
        return tree(), script(), tree()

    (first,) = runs.first(observed)
    left, watch = tree(runs.work), FileWatch(runs.journal)
    assert runs.later(observed) == first
    assert runs.later(observed, "another layer") == first
    assert tree(runs.work) == left
    assert watch.overwritten() == []


def test_checkpoints_are_neither_resumed_from_nor_overwritten(runs):
    def train(value):
        resumed = os.path.exists("snapshot.pt"), Path("sharded").exists()
        torch.save(torch.tensor(value), "snapshot.pt")
        dcp.save({"w": torch.tensor(value)}, checkpoint_id="sharded", no_dist=True)
        with tarfile.open("all.tar", "w") as archive:
            archive.add("snapshot.pt")
        return resumed, load()

    def load():
        state = {"w": torch.tensor(0)}
        dcp.load(state, checkpoint_id="sharded", no_dist=True)
        return torch.load("snapshot.pt", mmap=True).item(), state["w"].item()

    assert runs.first(lambda: train(1)) == [((False, False), (1, 1))]
    left = tree(runs.work)
    assert runs.later(lambda: train(2)) == ((False, False), (2, 2))
    assert tree(runs.work) == left


def test_the_ranks_of_a_run_share_its_files(runs):
    runs.first(*[appends] * 4)
    assert (runs.work / "log.txt").read_text().count("more") == 4
    assert runs.later(lambda: (Path("log.txt").read_text(), os.path.exists("run.log"))) == ("log.txt before\n", False)
    runs.later(lambda: (appends(), os.remove("input.txt")))
    assert runs.later(lambda: (Path("run.log").read_text(), os.path.exists("input.txt"))) == ("step\n", False)


def test_a_native_writer_that_overwrites_the_first_runs_file_is_reported(runs):
    def script(text):
        os.makedirs("out", exist_ok=True)
        subprocess.run(f"echo {text} > out/native.txt", shell=True, check=True)

    runs.first(lambda: script("first"))
    watch = FileWatch(runs.journal)
    runs.later(lambda: script("the second"))
    assert watch.overwritten() == [str(runs.work / "out/native.txt")]

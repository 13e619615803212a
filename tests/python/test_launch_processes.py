"""The launcher's processes: how they begin, fail and end."""

import atexit
import ctypes
import gzip
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy
import pytest
import torch
import torch.distributed as dist
from jobs import launch, line_of
from torch.utils.data import DataLoader

from shardsim import _core
from shardsim.torch._private.in_rank import link


def is_gone(pid):
    """A process that has been killed takes a moment to go, and an orphan may never be reaped."""
    for _ in range(500):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except OSError:
            return True
        time.sleep(0.01)
    return False


def test_ranks_have_the_variables_of_torchrun():
    names = ("RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE")

    def program(rank):
        return [int(os.environ[name]) for name in names], dist.is_torchelastic_launched(), sys.stdin.read()

    assert launch(program, 4, ranks_per_node=2).values[3] == ([3, 1, 1, 4, 2, 2], True, "")


def test_no_port_is_opened():
    def program(rank):
        dist.TCPStore("localhost", 1234, 2, rank == 0).set("key", "value")
        dist.barrier()
        own = {os.path.realpath(link).rpartition("[")[2].rstrip("]") for link in Path("/proc/self/fd").iterdir()}
        return own & {line.split()[9] for line in Path("/proc/net/tcp").read_text().splitlines()}

    assert launch(program, backend="gloo").values == [set(), set()]


def test_a_large_record_arrives_whole():
    assert [one.sum() for one in launch(lambda rank: numpy.full(3_000_000, rank + 1)).values] == [3e6, 6e6]


def test_ranks_with_one_error_are_reported_together_and_the_hang_is_not():
    def program(rank):
        if rank > 0:
            torch.nn.Linear(2, 2)(torch.ones(3))
        dist.barrier()

    failure = launch(program, 3).only("rank_error")
    assert (failure.at, failure.file, failure.line) == ("program", __file__, line_of(program, "Linear"))
    assert failure.message.startswith("ranks 1-2 raised RuntimeError: mat1 and mat2")
    assert "in program: torch.nn.Linear(2, 2)(torch.ones(3))" in failure.message


def test_a_long_error_is_trimmed():
    def descend(depth):
        if depth == 0:
            raise ValueError("\udcff" + "long " * 10_000)
        descend(depth - 1)

    message = launch(lambda rank: descend(200)).only("rank_error").message
    assert "ValueError: \\udcfflong" in message
    assert len(message) < 1800


def test_a_mismatch_comes_before_an_error():
    def program(rank):
        dist.all_reduce(torch.ones(rank + 1), async_op=True)
        assert rank == 0

    assert [failure.kind for failure in launch(program).failures] == ["collective_mismatch", "rank_error"]


@pytest.mark.parametrize(
    ("end", "words", "has_line"),
    [
        (lambda: sys.exit(3), "exited with status 3", True),
        (lambda: sys.exit("no data"), "exited: no data", True),
        (lambda: ctypes.string_at(0), "died of SIGSEGV", True),
        (lambda: os._exit(4), "exited with status 4", False),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "died of SIGKILL", False),
    ],
)
def test_a_rank_that_exits_or_crashes(end, words, has_line):
    failure = launch(lambda rank: end() if rank else dist.barrier()).only("rank_error")
    assert failure.message.startswith(f"rank 1 {words}")
    assert failure.line == end.__code__.co_firstlineno * has_line


def test_a_rank_that_spins():
    def program(rank):
        if rank == 1:
            any(print("busy") for _ in iter(int, 1))
        dist.barrier()

    failure = launch(program, timeout=1).only("rank_error")
    assert failure.message.startswith("rank 1 made no call for 1 s")
    assert failure.line == line_of(program, "busy")


def test_a_rank_ends_as_the_interpreter_would(tmp_path):
    def program(rank):
        program.files = [open(tmp_path / "text", "w"), gzip.open(tmp_path / "packed", "wt")]  # noqa: SIM115
        for file in program.files:
            file.write("kept")
        program.folder = tempfile.TemporaryDirectory(dir=tmp_path)
        atexit.register((tmp_path / "own handler").touch)
        threading.Timer(0.05, (tmp_path / "thread").touch).start()
        sys.exit(0)

    launchers = atexit.register((tmp_path / "launcher's handler").touch)
    with tempfile.TemporaryDirectory() as folder:
        assert not launch(program, 1).failures
        assert os.path.isdir(folder)
    atexit.unregister(launchers)
    assert sorted(os.listdir(tmp_path)) == ["own handler", "packed", "text", "thread"]
    assert (tmp_path / "text").read_bytes() == gzip.decompress((tmp_path / "packed").read_bytes()) == b"kept"


def test_a_stopped_rank_runs_nothing_more(capsys):
    def program(rank):
        try:
            print("before", end="")
            link.stop()
        finally:
            print("after")

    assert not launch(program, 1, label=lambda rank: "> ").failures
    assert capsys.readouterr().err == "> before\n"


def test_output_is_labelled_and_goes_to_stderr(capsys):
    def program(rank):
        print("to stderr", file=sys.stderr)
        os.write(1, b"bad \xff\n")
        print("many\n" * 50_000 + "last", end="")

    launch(program, label=lambda rank: f"[{rank}] ")
    launch(program)
    out, err = capsys.readouterr()
    lines = [line.removeprefix("[1] ") for line in err.splitlines() if not line.startswith("[0] ")]
    assert (out, lines) == ("", ["to stderr", "bad \ufffd", *["many"] * 50_000, "last"])


def test_no_child_or_file_of_a_rank_is_left(tmp_path, monkeypatch):
    def program(rank):
        batches = iter(DataLoader(torch.arange(8), batch_size=2, num_workers=1))
        child = subprocess.Popen(["sleep", "600"])
        link.send_record((next(batches).tolist(), [os.getpid(), child.pid, batches._workers[0].pid]))
        link.stop()

    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        descriptors = len(os.listdir("/proc/self/fd"))
        for batch, pids in launch(program).values:
            assert batch == [0, 1]
            assert all(map(is_gone, pids))
        assert (os.listdir(folder), len(os.listdir("/proc/self/fd"))) == ([], descriptors)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_all_ranks(number, tmp_path):
    def program(rank):
        (tmp_path / str(os.getpid())).touch()
        dist.barrier()
        if rank == 0:
            os.kill(os.getppid(), number)
        time.sleep(600)

    handler = signal.signal(number, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        launch(program)
    assert signal.signal(number, handler) is signal.default_int_handler
    assert [is_gone(pid) for pid in os.listdir(tmp_path)] == [True, True]


def test_more_ranks_than_memory_allows_are_refused():
    with pytest.raises(_core.InputError, match=r"1000 rank\(s\) need at least 39.* the limit is 8"):
        launch(print, 1000, max_memory=_core.parse_memory("8G"))


def test_ranks_that_outgrow_memory_are_ended():
    with pytest.raises(_core.InputError, match=r"1 rank\(s\) and their records have taken"):
        launch(lambda rank: (torch.ones(20_000_000), time.sleep(600)), 1, max_memory=_core.parse_memory("50M"))


def test_an_error_ends_the_run_although_another_rank_is_busy():
    failure = launch(lambda rank: time.sleep(600) if rank else 1 / 0, timeout=1).only("rank_error")
    assert failure.message.startswith("rank 0 raised ZeroDivisionError")


def test_a_rank_with_persistent_workers_finishes():
    def program(rank):
        program.loader = DataLoader(torch.arange(4), batch_size=2, num_workers=2, persistent_workers=True)
        return [batch.tolist() for _ in range(2) for batch in program.loader]

    assert launch(program).values == [[[0, 1], [2, 3]] * 2] * 2


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_ranks_die_with_a_launcher_that_is_killed(tmp_path, monkeypatch):
    def program(rank):
        (tmp_path / "pids" / str(os.getpid())).touch()
        dist.barrier()
        if rank == 0:
            os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(600)

    (tmp_path / "pids").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    process = multiprocessing.get_context("fork").Process(target=launch, args=(program,))
    process.start()
    process.join()
    assert [is_gone(pid) for pid in os.listdir(tmp_path / "pids")] == [True, True]

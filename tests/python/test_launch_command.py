import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPT = f"""
import os, sys
import torch, torch.distributed as dist
sys.path.insert(0, {str(Path(__file__).parent)!r})
import trainings
dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
print("hello", rank, world, os.environ["LOCAL_RANK"], *sys.argv[1:])
assert not os.path.exists("model.pt") and (world > 1 or "picky" not in sys.argv)
trainings.by_hand(rank, world, "late" if "late" in sys.argv else None)
dist.barrier()
if rank == 0:
    torch.save(world, "model.pt")
"""


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "tmp").mkdir()
    environment = {key: value for key, value in os.environ.items() if key != "GITHUB_ACTIONS"}
    # PyTorch makes this lasting cache as it is imported, and by default in TMPDIR.
    environment.setdefault("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))

    def run(*words, status):
        command = [sys.executable, "-m", "shardsim.torch", "run", *words]
        done = subprocess.run(
            command, cwd=tmp_path, env={**environment, "TMPDIR": str(tmp_path / "tmp")}, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert list((tmp_path / "tmp").iterdir()) == []
        return done

    return run


def test_it_takes_torchruns_flags_and_keeps_the_runs_apart(launch, tmp_path):
    import torch

    flags = ["--standalone", "--nproc_per_node=2", "--nnodes", "2", "--rdzv_backend", "c10d", "--master-port=1"]
    done = launch(*flags, "--reference-args", "--tp=1", "--format", "json", "train.py", "--steps", "7", status=0)
    (scenario,) = json.loads(done.stdout)["scenarios"]
    assert (scenario["name"], scenario["steps"], scenario["training"]["ranks"]) == ("train.py", 3, 4)
    assert "[rank 3] hello 3 4 1 --steps 7\n" in done.stderr
    assert done.stderr.count("[reference] hello 0 1 0 --tp=1\n") == 1
    assert torch.load(tmp_path / "model.pt") == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.pt", "tmp", "train.py"]


def test_a_module_fails_in_a_page_with_its_tree_and_timeline(launch, tmp_path):
    done = launch("--nproc-per-node", "2", "--format", "html", "--output", "page.html", "-m", "train", "late", status=1)
    assert done.stdout.startswith("FAIL  train: gradient_mismatch at 1.down.bias")
    data = json.loads(re.search('id="data">(.*?)</script>', (tmp_path / "page.html").read_text())[1])["scenarios"][0]
    tree = {entry["name"]: entry for entry in data["tree"]}
    assert tree["1.down.bias"]["departs"] and not tree["1.down"]["departs"] and float(tree["1.down"]["error"]) < 1e-5
    assert [lane["name"] for lane in data["lanes"]] == ["rank 0", "rank 1"]


def test_an_assert_on_the_number_of_ranks_does_not_stop_the_reference(launch):
    assert "ran without the script's asserts" in launch("--nproc-per-node", "2", "train.py", "picky", status=0).stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--nproc-per-node", "0", "train.py"], "a whole number from 1 up"),
        (["--nproc-per-node", "2", "missing.py"], "missing.py: no such file"),
        (["--nproc-per-node", "2", "--output", "train.py", "train.py"], "would overwrite the script"),
        (["--nproc-per-node", "4096", "--max-memory", "1G", "train.py"], "memory"),
    ],
)
def test_bad_usage_is_named(launch, words, message):
    assert message in launch(*words, status=2).stderr


def test_the_readmes_example_prints_what_it_shows(launch, tmp_path):
    (tmp_path / "scenarios").symlink_to(ROOT / "scenarios")
    block = re.search(
        r"```text\n\$ python -m shardsim.torch run (.*?)\n(.*?)```", (ROOT / "README.md").read_text(), re.S
    )
    words, shown = block[1].split(), block[2]
    # The last digits of rounding depend on the processor.
    pattern = re.sub(r"\de\\-0\d", r"\\de-\\d+", re.escape(shown.removesuffix("...\n")))
    printed = launch(*words, status=1).stdout
    assert re.match(pattern, printed), printed
    assert launch("--strict", *words, "--fixed", status=0).stdout.startswith("PASS")

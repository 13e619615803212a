"""What is said where PyTorch is missing or too old."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch.distributed.tensor.placement_types import Shard, _StridedShard

import shardsim.torch
from shardsim.torch import _versions
from shardsim.torch._private.groups import placements_of

LAUNCH = ["run", "--nproc-per-node", "2", __file__]


def python(*words, folder=None):
    environment = {key: value for key, value in os.environ.items() if key != "GITHUB_ACTIONS"}
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def command_after(preparation, *words):
    main = "import runpy; runpy.run_module('shardsim.torch', run_name='__main__', alter_sys=True)"
    return python("-c", f"{preparation}\n{main}", *words)


@pytest.fixture(
    params=[
        ("raise ModuleNotFoundError(name='torch')", "but none is installed"),
        ("raise OSError('libtorch is cut short')", "cannot be imported: libtorch is cut short"),
        ("__version__ = '2.8.0+cu128'", "but 2.8.0+cu128 is installed"),
        ("__version__ = '1.13.1'", "but 1.13.1 is installed"),
        ("__version__ = '2.14.1'", "was built without it"),
    ],
    ids=["missing", "broken", "2.8", "1.13", "no distributed"],
)
def complaint(request, tmp_path):
    """Python in `tmp_path` finds a PyTorch that will not do, of which this is said."""
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text(request.param[0])
    (tmp_path / "torch/distributed.py").write_text("def is_available(): return False")
    return request.param[1]


def test_importing_loads_no_pytorch():
    source = "import sys, shardsim.torch; assert 'check_rules' in dir(shardsim.torch) and 'torch' not in sys.modules"
    assert python("-c", source).returncode == 0


def test_every_public_name_can_be_imported():
    assert [getattr(shardsim.torch, name).__name__ for name in shardsim.torch.__all__] == shardsim.torch.__all__
    assert not hasattr(shardsim.torch, "check_rule")


def test_the_commands_exit_2_and_name_the_version(complaint, tmp_path):
    for words, release in ((LAUNCH, _versions.OLDEST), (["audit"], _versions.AUDIT)):
        done = python("-m", "shardsim.torch", *words, folder=tmp_path)
        assert done.returncode == 2
        assert f"needs PyTorch {_versions.spelt(release)} or later" in done.stderr
        assert complaint in done.stderr
        assert "Traceback" not in done.stderr
        assert python("-m", "shardsim.torch", words[0], "--help", folder=tmp_path).returncode == 0


def test_python_raises_and_names_the_version(complaint, tmp_path):
    last = python("-c", "from shardsim.torch import check_rules", folder=tmp_path).stderr.splitlines()[-1]
    assert "TorchVersionError: shardsim.torch needs PyTorch 2.9 or later" in last
    assert complaint in last


def test_a_launch_that_cannot_start_leaves_no_older_report(tmp_path):
    report = tmp_path / "report.json"
    report.write_text('{"version": 1, "passed": true}')
    words = [LAUNCH[0], "--format", "json", "--output", report, *LAUNCH[1:]]
    assert command_after("import sys; sys.modules['numpy'] = None", *words).returncode == 2
    written = json.loads(report.read_text())
    assert not written["passed"]
    assert "needs NumPy" in written["errors"][0]


def test_capture_and_the_audit_refuse_the_oldest_release(monkeypatch):
    version = torch.__version__ if _versions.installed() == _versions.OLDEST else "2.9.0a0+git0123"
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(shardsim.torch.TorchVersionError) as refusal:
        shardsim.torch.capture(lambda: None)
    need = _versions.spelt(_versions.CAPTURE)
    assert str(refusal.value) == f"capture needs PyTorch {need} or later, but {version} is installed"
    done = command_after(f"import torch; torch.__version__ = '{version}'", "audit", "--op", "sum")
    need = _versions.spelt(_versions.AUDIT)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"the audit needs PyTorch {need} or later, but {version} is installed" in done.stderr


@pytest.mark.parametrize(("words", "module"), [(["audit"], "_audit.workers"), (LAUNCH, "_launch.inquiry")])
def test_a_crash_is_no_finding(words, module):
    breaking = f"import sys, torch; torch.__version__ = '2.14.1'; sys.modules['shardsim.torch.{module}'] = None"
    done = command_after(breaking, *words)
    assert done.returncode == 3
    assert "Traceback" in done.stderr
    assert done.stderr.endswith("internal error, which is a bug in shardsim\n")


def test_capture_names_its_own_version(complaint, tmp_path):
    done = python("-c", "from shardsim.torch import capture", folder=tmp_path)
    assert complaint in done.stderr.splitlines()[-1]
    assert f"capture needs PyTorch {_versions.spelt(_versions.CAPTURE)} or later" in done.stderr.splitlines()[-1]


def test_an_order_that_strided_shards_stand_for_is_counted_once():
    spec_of_2_10 = SimpleNamespace(shard_order=[SimpleNamespace(mesh_dims=(1, 0))])
    tensor = SimpleNamespace(placements=(_StridedShard(0, split_factor=2), Shard(0)), _spec=spec_of_2_10)
    assert placements_of(tensor) == ["_S(0, 2)", "S(0)"]

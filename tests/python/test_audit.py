import json
import os
import subprocess
import sys

import pytest
import torch
from torch.distributed.tensor import Replicate, Shard

from shardsim.torch._audit import workers
from shardsim.torch._audit.cases import split
from shardsim.torch._audit.confirm import Simulation, judge, simulate
from shardsim.torch._audit.one_op import OpResult
from shardsim.torch._audit.samples import sample_calls

MSE_LOSS = "aten.mse_loss.default"
ARGMAX = "aten.argmax.default"
SOUND = ["aten.mean.default", "aten.mm.default", "aten.view.default"]


def audit(*arguments):
    command = [sys.executable, "-m", "shardsim.torch", "audit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def run_script(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)


def confirmed(report):
    return [finding for finding in report["findings"] if finding["confirmed"]]


@pytest.fixture(scope="module")
def slice_run():
    return audit("--format", "json", "--op", MSE_LOSS, ARGMAX, "bernoulli.default", *SOUND)


@pytest.fixture
def report(slice_run):
    return json.loads(slice_run.stdout)


def test_finds_mse_loss_and_blames_no_sound_op(slice_run, report):
    assert slice_run.returncode == 1
    assert "S(0), S(0) -> P(avg)" in [finding["rule"] for finding in confirmed(report)]
    assert {finding["op"] for finding in confirmed(report)} == {MSE_LOSS, ARGMAX}


def test_finds_a_tie_across_shards_and_shrinks_it(report):
    (finding,) = (one for one in confirmed(report) if one["op"] == ARGMAX)
    assert (finding["rule"], finding["detail"].split()) == ("S(1) -> R", ["one", "device:", "[1]", "DTensor:", "[2]"])
    assert "wholes=[torch.tensor([[0.0, 1.0], [1.0, 0.0]], dtype=torch.float64)]" in finding["repro"]


def test_accounts_for_every_op(slice_run, report):
    assert report["covered"] == sorted([MSE_LOSS, ARGMAX, *SOUND])
    assert report["skipped"] == [{"op": "aten.bernoulli.default", "reason": "random"}]
    assert "[6/6" in slice_run.stderr


def test_repro_needs_only_torch_and_reproduces(report):
    finding = confirmed(report)[0]
    assert "shardsim" not in finding["repro"]
    done = run_script(finding["repro"])
    assert (done.returncode, done.stdout.strip()) == (1, finding["detail"])


def test_gloo_overrules_the_simulator():
    call = sample_calls(MSE_LOSS)[0]
    even = split([torch.arange(4.0).view(2, 2), torch.zeros(2, 2)], [Shard(0), Shard(0)], 2)
    finding = judge(call, "S(0), S(0) -> P(avg)", even, Simulation(True, ""))
    assert not finding.confirmed
    done = run_script(finding.repro)
    assert (done.returncode, done.stdout.count("[3.5]")) == (0, 2)


def test_unsorted_boundaries_confirm_nothing():
    call = next(one for one in sample_calls("aten.bucketize.Tensor") if len(one.operands[1].shape) == 1)
    case = split([torch.tensor([0.5]), torch.tensor([1.0, 0.0])], [Replicate(), Shard(0)], 2)
    assert simulate(call, case) == Simulation(False, "one device's result is unspecified or not finite")


@pytest.mark.parametrize("dropped", [0, 1])
def test_baseline_accepts_only_its_own_findings(report, tmp_path, dropped):
    baseline = tmp_path / "known.json"
    own = [finding for finding in confirmed(report) if finding["op"] == MSE_LOSS]
    baseline.write_text(json.dumps({"findings": own[dropped:]}))
    done = audit("--op", MSE_LOSS, "--baseline", baseline)
    assert (done.returncode, done.stdout.count("FAIL")) == (dropped, dropped)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [(["--op", "no_such_op"], "no such ATen op"), (["--baseline", __file__], "is not an audit's JSON report")],
)
def test_bad_usage(arguments, complaint):
    done = audit(*arguments)
    assert done.returncode == 2
    assert complaint in done.stderr


def test_a_dead_worker_loses_only_its_op(monkeypatch):
    monkeypatch.setattr(workers, "audit_op", lambda op: os._exit(7) if op == MSE_LOSS else OpResult(op))
    reasons = {result.op: result.skipped for result in workers.audit_ops([MSE_LOSS, SOUND[0]], jobs=1)}
    assert reasons == {MSE_LOSS: "its process died with status 7", SOUND[0]: ""}


def test_counts_proved_rules_apart_from_tested_ones(report):
    by_op = {one["op"]: one for one in report["proofs"]}
    assert (by_op["aten.mm.default"]["proved"] > 0, by_op["aten.mm.default"]["only_tested"]) == (True, 0)
    assert report["rules_proved"] == sum(one["proved"] for one in by_op.values())
    assert report["rules_only_tested"] == sum(one["only_tested"] for one in by_op.values())
    assert report["rules_proved"] + report["rules_only_tested"] < report["rules_decided"]


def test_says_why_an_ops_rules_are_only_tested():
    shown = audit("--op", "aten.lgamma.default").stdout
    assert "tested aten.lgamma.default: 0 proved" in shown
    assert "calls aten.lgamma.default, which cannot be written in shardsim's ops" in shown
    assert "Rules that always hold: 0 proved" in shown

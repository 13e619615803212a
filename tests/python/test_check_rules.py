import subprocess
import sys

import pytest
import torch
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

import shardsim
from shardsim.torch import check_rules


@torch.library.custom_op("rules_test::shifted", mutates_args=())
def shifted(x: torch.Tensor, by: float) -> torch.Tensor:
    return x + by


@register_sharding(torch.ops.rules_test.shifted.default)
def shifted_rules(x, by):
    return [([one], [one, None]) for one in (Replicate(), Shard(x.ndim - 1), Partial())]


def test_a_counterexample_is_python_that_runs():
    report = check_rules(torch.nn.functional.mse_loss, [["n"], ["n"]], "S(0), S(0) -> P(avg)")
    assert not report
    assert report.verdicts == {"S(0), S(0) -> P(avg)": "even"}
    lines = subprocess.check_output([sys.executable, "-c", report.failures[0].repro], text=True).splitlines()
    whole, *ranks = (float(line.split("tensor(")[1].split(",")[0]) for line in lines)
    assert whole != pytest.approx(sum(ranks) / len(ranks), rel=0.01)
    assert check_rules(torch.nn.functional.mse_loss, [["n"], ["n"]], "S(0), S(0) -> P(avg)", assume="even")


def test_with_no_claims_it_lists_what_holds():
    verdicts = check_rules(lambda x: x.amax(0), [torch.empty(5, 3)]).verdicts
    assert verdicts["S(1) -> S(0)"] == "always"
    assert verdicts["S(0) -> P(max)"] == "nonempty"
    assert "P(sum) -> P(sum)" not in verdicts


def test_registered_rules_are_checked():
    report = check_rules(shifted, [["m", "n"]], args=[1e-6])
    assert report.verdicts == {"R -> R": "always", "S(1) -> S(1)": "always", "P(sum) -> P(sum)": "invalid"}
    assert "torch.ops.rules_test.shifted.default(" in str(report)


@pytest.mark.parametrize(
    ("fn", "inputs", "kwargs", "holds", "breaks"),
    [
        (torch.Tensor.add_, [["n"], ["n"]], {}, "P(sum), P(sum) -> P(sum)", "P(sum), R -> P(sum)"),
        (lambda x: torch._foreach_neg_([x]), [["n"]], {}, "P(max) -> P(min)", "P(max) -> P(max)"),
        (torch.sort, [["m", "n"]], {}, "S(0) -> S(0), S(0)", "S(1) -> S(1), S(1)"),
        (torch.ops.aten.silu_backward, [["n"], ["n"]], {}, "P(sum), R -> P(sum)", "R, P(sum) -> P(sum)"),
        (torch.clamp, [["n"]], {"max": 1e5}, "P(max) -> P(max)", "P(sum) -> P(sum)"),
    ],
)
def test_kinds_of_op(fn, inputs, kwargs, holds, breaks):
    assert check_rules(fn, inputs, [holds, breaks], kwargs=kwargs).verdicts == {holds: "always", breaks: "invalid"}


def test_a_call_that_never_runs_is_bad_input():
    with pytest.raises(shardsim.InputError, match="must be a matrix"):
        check_rules(torch.mm, [["n"], ["n"]], "R, R -> R")

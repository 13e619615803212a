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


@torch.library.custom_op("rules_test::narrow_linear", mutates_args=())
def narrow_linear(x: torch.Tensor, w: torch.Tensor, bias: float) -> torch.Tensor:
    return ((x.float() * 0.3) @ w.float() + bias).to(x.dtype) / 3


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


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rounding_inside_is_no_fault_and_hides_none(dtype):
    def total(x):
        return torch.logsumexp(x.to(dtype), -1).sum().to(x.dtype)

    verdicts = {"S(0) -> P(sum)": "always", "S(1) -> P(sum)": "invalid"}
    assert check_rules(total, [["m", "n"]], list(verdicts)).verdicts == verdicts
    assert not check_rules(lambda x: (x.to(dtype) * 1.00001**x).to(x.dtype), [["n"]], "P(sum) -> P(sum)")


@pytest.mark.parametrize(("bias", "verdict"), [(0.0, "always"), (1e-6, "invalid")])
def test_rounding_inside_a_custom_op_is_measured(bias, verdict):
    report = check_rules(narrow_linear, [["m", "k"], ["k", "n"]], "S(1), S(0) -> P(sum)", args=[bias])
    assert report.verdicts == {"S(1), S(0) -> P(sum)": verdict}


def causal(scores):
    return scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)


@pytest.mark.parametrize(
    ("fn", "inputs", "holds", "breaks"),
    [
        (causal, [["b", "q", "k"]], "S(0) -> S(0)", "S(1) -> S(1)"),
        (lambda x: x.masked_fill(x < 0.5, -torch.inf), [["n"]], "P(max) -> P(max)", "P(sum) -> P(sum)"),
        (lambda x: torch.nn.functional.relu6(x * 1e-6 * 1e-6 + 3) - 3, [["n"]], "S(0) -> S(0)", "P(avg) -> P(avg)"),
        (lambda x: torch.where((x * 0.37 - 91.1).abs() < 1e-9, 0, x), [["n"]], "S(0) -> S(0)", "P(sum) -> P(sum)"),
        (lambda x: x[..., None, :70], [["m", "n"]], "S(0) -> S(0)", "S(1) -> S(2)"),
        (lambda x: x.abs().relu(), [["n"]], "S(0) -> S(0)", "P(max) -> P(max)"),
        (lambda x, w: (x * 0.1 @ w - 0.7).sign(), [["m", 3], [3, "n"]], "S(0), R -> S(0)", "P(sum), R -> P(sum)"),
    ],
)
def test_numbers_inside_a_callable_steer_the_trials(fn, inputs, holds, breaks):
    report = check_rules(fn, inputs, [holds, breaks])
    assert (report.verdicts, report.weak_checks) == ({holds: "always", breaks: "invalid"}, [])


def test_labels_include_the_default_ignore_index():
    def verdict(**labels):
        inputs = [["n", "c"], {"shape": ["n"], "dtype": torch.int64, **labels}]
        return check_rules(torch.nn.functional.cross_entropy, inputs, "S(0), S(0) -> P(avg)").rules[0].verdict

    assert (verdict(), verdict(range=[0, "c"])) == ("invalid", "even")


@pytest.mark.parametrize("strict", [False, True])
def test_a_weak_check_is_shown_and_fails_a_strict_check(strict):
    report = check_rules(lambda x: x[:5_000_000], [["n"]], "S(0) -> S(0)", strict=strict)
    assert (report.passed, report.failures, len(report.weak_checks)) == (not strict, [], 1)
    assert "weak_check: fn: S(0) -> S(0) holds" in str(report)
    assert '"end" names position 5000000' in str(report)


def test_a_call_that_never_runs_is_bad_input():
    with pytest.raises(shardsim.InputError, match="must be a matrix"):
        check_rules(torch.mm, [["n"], ["n"]], "R, R -> R")

"""Which rules of a callable are proved, and what is said of the others."""

import pytest
import torch
from torch.nn import functional as F

import shardsim
from shardsim.torch import check_rules
from shardsim.torch._kernel import Kernel
from shardsim.torch._rules import decide
from shardsim.torch._tracing.written_op import write_in_our_ops

MATRIX = ["m", "n"]
LABELS = {"shape": ["m"], "dtype": torch.int64, "range": [0, "n"]}


def mlp(x, up, down):
    return F.linear(F.gelu(F.linear(x, up)), down)


def rms_norm(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).type_as(x) * weight


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


@pytest.mark.parametrize(
    ("fn", "inputs", "rule", "verdict"),
    [
        (torch.mm, [["m", "k"], ["k", "n"]], "S(1), S(0) -> P(sum)", "always"),
        (mlp, [["b", "d"], ["h", "d"], ["d", "h"]], "R, S(0), S(1) -> P(sum)", "always"),
        (rms_norm, [{"shape": MATRIX, "dtype": torch.bfloat16}, ["n"]], "S(0), R -> S(0)", "always"),
        (swiglu, [["m", 8]], "S(0) -> S(0)", "always"),
        (lambda x, w: x.to(w.dtype) @ w, [MATRIX, ["n", "k"]], "P(sum), R -> P(sum)", "always"),
        (lambda x, w: torch.einsum("ij,kj->ik", x, w), [MATRIX, ["k", "n"]], "S(1), S(1) -> P(sum)", "always"),
        (lambda x: x[:, :70, None], [MATRIX], "S(0) -> S(0)", "always"),
        (lambda x: x**3, [MATRIX], "P(max) -> P(max)", "always"),
        (torch.clamp_min, [["n"], ["n"]], "P(max), P(max) -> P(max)", "always"),
        (torch.Tensor.add_, [["n"], ["n"]], "P(sum), P(sum) -> P(sum)", "always"),
        (F.scaled_dot_product_attention, [["b", "h", "s", 4]] * 3, "S(1), S(1), S(1) -> S(1)", "always"),
        (lambda x, y: F.cross_entropy(x, y, reduction="sum"), [MATRIX, LABELS], "S(0), S(0) -> P(sum)", "always"),
        (lambda x: x.amax(0), [MATRIX], "S(0) -> P(max)", "nonempty"),
        (F.mse_loss, [["n"], ["n"]], "S(0), S(0) -> P(avg)", "even"),
    ],
)
def test_a_callable_in_our_ops_is_proved(fn, inputs, rule, verdict):
    report = check_rules(fn, inputs, rule, assume=verdict, require_proof=True)
    assert report, report
    (checked,) = report.rules
    assert (checked.verdict, checked.proved, checked.unproved_because) == (verdict, True, "")
    assert checked.proof
    assert f"{rule}  (proved)" in str(report)


@torch.library.custom_op("proofs_test::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x: x + 1 if x.shape[0] > 10**9 else x, "the callable reads a size (shape)"),
        (lambda x: x if x.numel() else x.clone(), "the callable reads a size (numel)"),
        (lambda x: x + 1 if (x == 1.2345e300).any() else x, "the callable reads values in Python (__bool__)"),
        (doubled, "the callable calls the custom op proofs_test.doubled.default"),
    ],
)
def test_a_rule_that_passes_every_trial_may_be_only_tested(fn, reason):
    report = check_rules(fn, [["n"]], "S(0) -> S(0)")
    (checked,) = report.rules
    assert (report.passed, checked.verdict, checked.proved, checked.proof) == (True, "always", False, "")
    assert reason in checked.unproved_because
    assert f"(only tested: {checked.unproved_because})" in str(report)


def test_a_callable_that_changes_at_size_0_is_not_proved_for_other_sizes():
    (checked,) = check_rules(lambda x: x if x.numel() else x.new_zeros(1), [["n"]], "S(0) -> S(0)").rules
    assert (checked.verdict, checked.proved) == ("nonempty", False)


def test_a_cut_beyond_every_trial_is_not_proved():
    (checked,) = check_rules(lambda x: x[:5_000_000], [["n"]], "S(0) -> S(0)").rules
    assert (checked.verdict, checked.proved, bool(checked.unproved_because)) == ("always", False, True)


def test_a_refuted_rule_has_no_proof():
    (checked,) = check_rules(torch.relu, [["n"]], "P(sum) -> P(sum)").rules
    assert (checked.verdict, checked.proved, checked.unproved_because) == ("invalid", False, "")


@pytest.mark.parametrize(
    ("real", "verdict"),
    [
        (lambda x: x * 3, "always"),
        (lambda x: torch.where(x > 0, x * 2, x * 3), "always"),
        (lambda x: x.flip(0) * 2, "invalid"),
    ],
)
def test_a_callable_that_differs_from_its_written_op_is_not_proved(real, verdict):
    written = write_in_our_ops(lambda x: x * 2, [["n"]])
    entry = {"inputs": [["n"]], "claims": ["S(0) -> S(0)"]}
    assert decide(Kernel(lambda x: x + x), written, entry).rules[0].proved
    (checked,) = decide(Kernel(real), written, entry).rules
    assert (checked.verdict, checked.proved) == (verdict, False)


def test_a_required_proof_fails_only_the_claims_that_lack_one():
    report = check_rules(doubled, [["n"]], ["S(0) -> S(0)", "S(0) -> R"], require_proof=True)
    assert (report.missing_proofs, [one.rule for one in report.failures]) == (["S(0) -> S(0)"], ["S(0) -> R"])
    report = check_rules(doubled, [["n"]], "S(0) -> S(0)", require_proof=True)
    assert (report.passed, report.failures) == (False, [])
    assert "FAIL  weak_check: S(0) -> S(0) is only tested" in str(report)


def test_a_scenarios_report_has_its_proofs():
    cut = {"op": "slice", "inputs": [["n"]], "args": {"end": 2_000_000}, "claims": ["S(0) -> S(0)"]}
    scenario = {"rules": [{"op": "sum", "inputs": [["n"]], "claims": ["S(0) -> P(sum)"]}, cut]}
    report = shardsim.run(scenario)
    proved, tested = report.scenarios[0].rules
    assert report
    assert (proved.proved, bool(proved.proof), proved.unproved_because) == (True, True, "")
    assert (tested.proved, tested.proof, bool(tested.unproved_because)) == (False, "", True)
    failures = shardsim.run(scenario, require_proof=True).failures
    assert [(one.kind, one.at) for one in failures] == [("weak_check", "S(0) -> S(0)")]


def test_forced_rules_are_counted_only_in_a_run_with_no_data():
    program = {
        "mesh": {"shape": [2]},
        "tensors": {"x": {"shape": [4], "placements": "S(0)"}},
        "steps": [{"op": "sum", "in": "x", "out": "y", "rule": "S(0) -> P(sum)"}],
    }
    assert shardsim.run(program).scenarios[0].forced_rules is None
    assert shardsim.run(program, shapes_only=True).scenarios[0].forced_rules == shardsim.ForcedRules(1, 0, 0)

import json
import math
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import shardsim

SCENARIOS = Path(__file__).parents[2] / "scenarios"
WRONG = {"name": "wrong", "rules": [{"op": "mean", "inputs": [["n"]], "claims": ["S(0) -> P(avg)"]}]}


def test_a_report_is_objects():
    assert shardsim.run(SCENARIOS / "quickstart.json").scenarios[0].redistributions[0].source == ["R", "R"]
    report = shardsim.run(WRONG)
    assert not report
    assert [failure.kind for failure in report.failures] == ["invalid_rule"]
    verdict = report.scenarios[0].rules[0]
    assert verdict.verdict == "even"
    assert shardsim.run(verdict.counterexample).failures[0].kind == "value_mismatch"


def test_bad_input_raises():
    with pytest.raises(shardsim.InputError, match='did you mean "softmax"'):
        shardsim.run({"rules": [{"op": "sofmax", "inputs": [["n"]]}]})
    with pytest.raises(shardsim.InputError, match="missing"):
        shardsim.run("missing.json")


def test_an_unknown_backend_is_refused():
    with pytest.raises(shardsim.InputError, match='backend must be "sim" or "cuda"'):
        shardsim.run(WRONG, backend="mpi")


def program(tensor):
    check = {"op": "check", "in": "x", "expect": {"data": [1.5, math.inf]}}
    return {"mesh": {"shape": [2]}, "tensors": {"x": {"shape": [2], **tensor}}, "steps": [check]}


def test_infinities_pass_through():
    assert shardsim.run(program({"data": [1.5, math.inf]}))


def test_a_tensor_comes_from_a_safetensors_file(tmp_path):
    header = json.dumps({"x": {"dtype": "F32", "shape": [2], "data_offsets": [4, 12]}}).encode()
    content = struct.pack("<Q", len(header)) + header + struct.pack("<3f", 9, 1.5, math.inf)
    path = tmp_path / "program.json"
    path.write_text(json.dumps(program({"file": "x.safetensors"})).replace("Infinity", '"inf"'))
    (tmp_path / "x.safetensors").write_bytes(content)
    assert shardsim.run(path)
    for broken, cause in [
        (content[:-1], "cut short"),
        (content[:9], "not a safetensors file"),
        (content.replace(b"F32", b"I32"), "not float32"),
        (content.replace(b'"x"', b'"y"'), "unknown tensor"),
    ]:
        (tmp_path / "x.safetensors").write_bytes(broken)
        with pytest.raises(shardsim.InputError, match=cause):
            shardsim.run(path)


def test_the_package_brings_the_command_and_needs_no_torch():
    command = Path(sys.executable).with_name("shardsim")
    assert subprocess.run([command, "run", SCENARIOS / "quickstart.json"], check=False).returncode == 0
    subprocess.run([sys.executable, "-c", "import shardsim, sys; assert 'torch' not in sys.modules"], check=True)


def test_pytest_collects_scenario_files(pytester):
    folder = pytester.mkdir("scenarios")
    (folder / "right.json").write_text((SCENARIOS / "quickstart.json").read_text())
    (folder / "scenario.schema.json").write_text((SCENARIOS / "scenario.schema.json").read_text())
    (folder / "bad.json").write_text("{")
    pytester.makefile(".shardsim.json", wrong=json.dumps(WRONG))
    pytester.makefile(".json", other="{}")
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*holds only on even shards*"])


TRUSTING = {"mesh": {"shape": [2]}, "steps": [{"op": "on_trust", "args": {"reason": "it was drawn elsewhere"}}]}


def test_a_weak_check_fails_only_a_strict_run():
    report = shardsim.run(TRUSTING)
    assert report
    assert "warning weak_check" in str(report.warnings[0])
    assert [failure.kind for failure in shardsim.run(TRUSTING, strict=True).failures] == ["weak_check"]


def test_pytest_shows_warnings_and_can_be_strict(pytester):
    pytester.makefile(".shardsim.json", trusting=json.dumps(TRUSTING))
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1, warnings=1)
    result.stdout.fnmatch_lines(["*ShardsimWarning: weak_check:*it was drawn elsewhere*"])
    pytester.runpytest_subprocess("--shardsim-strict").assert_outcomes(failed=1)

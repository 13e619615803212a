"""Ops against PyTorch's own OpInfos: the values and gradients of their samples, and the refusal of their bad inputs."""

import os
import random
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pytest
import torch
from opinfo_scenarios import POSITIONAL, Unwritable, call_of, op_of, scenario_of
from torch.testing._internal.common_methods_invocations import op_db

import shardsim

INFOS = [info for info in op_db if op_of(info) in POSITIONAL and info.variant_test_name != "without_cudnn"]
DTYPES = [torch.float64, torch.float32, torch.int64, torch.int8, torch.uint8, torch.bool]
#: Of each op in each dtype. `max_pool2d` alone has 1,440.
MOST_SAMPLES = int(os.environ.get("SHARDSIM_OPINFO_SAMPLES", "100"))
SEED = int(os.environ.get("SHARDSIM_OPINFO_SEED", "0"))


def scenarios_of(info: Any, dtype: torch.dtype, skipped: Counter[str]) -> Iterator[dict[str, Any]]:
    op = op_of(info)
    source = random.Random(f"{info.full_name} {dtype} {SEED}")
    torch.manual_seed(SEED)
    samples = list(info.sample_inputs("cpu", dtype, requires_grad=dtype == torch.float64))
    for number in source.sample(range(len(samples)), min(len(samples), MOST_SAMPLES)):
        sample = samples[number]
        # Otherwise PyTorch leaves the order of equal elements open.
        stable = {"stable": True} if op == "argsort" else {}
        positional = dict(zip(["dim", "descending"], sample.args, strict=False)) if stable else {}
        result = info(sample.input, *([] if stable else sample.args), **{**sample.kwargs, **positional, **stable})
        outputs = [result] if isinstance(result, torch.Tensor) else list(result)
        try:
            if not outputs:
                raise Unwritable("no output")
            if op == "bincount" and sample.input.numel() == 0 and sample.kwargs.get("weights") is not None:
                raise Unwritable("empty weights, whose dtype PyTorch ignores")
            yield scenario_of(f"{op} {dtype} {number}", call_of(op, sample, outputs[0]), outputs, source)
        except Unwritable as reason:
            skipped[str(reason)] += 1


def test_every_listed_op_has_an_opinfo():
    assert {op_of(info) for info in INFOS} == set(POSITIONAL)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("info", INFOS, ids=lambda info: info.full_name)
def test_sharded_samples_give_pytorchs_values_and_gradients(info):
    skipped: Counter[str] = Counter()
    dtypes = [dtype for dtype in DTYPES if dtype in info.supported_dtypes("cpu")]
    scenarios = [scenario for dtype in dtypes for scenario in scenarios_of(info, dtype, skipped)]
    print(f"{info.full_name}: {len(scenarios)} samples; left out: {dict(skipped)}")
    assert scenarios
    assert [str(failure) for failure in shardsim.run(scenarios).failures] == []


@pytest.mark.parametrize("info", [info for info in INFOS if info.error_inputs_func], ids=lambda info: info.full_name)
def test_bad_inputs_are_refused(info):
    accepted = []
    tally: Counter[str] = Counter()
    for bad in info.error_inputs("cpu"):
        try:
            call = call_of(op_of(info), bad.sample_input)
            shardsim.run(scenario_of("bad", call, [], random.Random(SEED)))
            accepted.append(bad.error_regex)
        except Unwritable as reason:
            tally[str(reason)] += 1
        except shardsim.InputError as refusal:
            assert "steps[0]" in str(refusal)
            tally["refused"] += 1
    print(f"{info.full_name}: {dict(tally)}")
    assert accepted == []

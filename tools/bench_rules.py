#!/usr/bin/env python3
"""Times shardsim beside PyTorch's strategy validator on the same rules, and lists where their verdicts differ.

Run it with a Python that has torch and expecttest:

    tools/bench_rules.py [RULES.json | --save RULES.json] [--sample N]

shardsim is timed as a whole process, with its default report. PyTorch is timed only while it decides rules, each
from one float32 sample on two ranks; its import and set-up are left out.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

RANKS = 2
NAMED_SIZE = 4
PARTIALS = ["P(sum)", "P(avg)", "P(max)", "P(min)"]
MATRIX = ["m", "n"]
# Each call's op, inputs, arguments and number of output dimensions.
DEFAULT_CALLS: list[tuple[str, list[list[str]], Json, int]] = [
    *((op, [MATRIX], {}, 2) for op in ("abs", "neg", "relu", "gelu", "exp", "sqrt", "floor", "t", "tril")),
    *((op, [MATRIX, MATRIX], {}, 2) for op in ("add", "sub", "mul", "div", "maximum")),
    *((op, [MATRIX], {"dim": 0}, 1) for op in ("sum", "mean", "amax", "prod", "logsumexp")),
    *((op, [MATRIX], {"dim": 1}, 2) for op in ("softmax", "cumsum")),
    ("add", [MATRIX], {"other": 1e-6}, 2),
    ("clamp", [MATRIX], {"min": -50.0, "max": 50.0}, 2),
    ("cat", [MATRIX, ["k", "n"]], {"dim": 0}, 2),
    ("mm", [["m", "k"], ["k", "n"]], {}, 2),
    ("bmm", [["b", "m", "k"], ["b", "k", "n"]], {}, 3),
    ("addmm", [["n"], ["m", "k"], ["k", "n"]], {}, 2),
]


@dataclass
class Rule:
    entry: Json
    user_ops: Json
    text: str
    verdict: str


@dataclass
class Timing:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def report_for(binary: Path, path: Path) -> Json:
    done = subprocess.run([binary, "run", path, "--format", "json"], capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr)
    report: Json = json.loads(done.stdout)
    return report


def write_default_rules(binary: Path, path: Path) -> None:
    """Lists every rule of DEFAULT_CALLS, each expecting the verdict that discovery gives it."""

    def placements(dims: int) -> list[str]:
        return ["R", *(f"S({dim})" for dim in range(dims)), *PARTIALS]

    entries: list[Json] = [{"op": op, "inputs": inputs, "args": args} for op, inputs, args, _ in DEFAULT_CALLS]
    scenarios = [{"rules": [entry]} for entry in entries]
    path.write_text(json.dumps(scenarios))
    for entry, call, result in zip(entries, DEFAULT_CALLS, report_for(binary, path)["scenarios"], strict=True):
        holding = {rule["rule"]: rule["verdict"] for rule in result["rules"]}
        sides = itertools.product(*(placements(len(shape)) for shape in entry["inputs"]), placements(call[3]))
        texts = (f"{', '.join(side[:-1])} -> {side[-1]}" for side in sides)
        entry["expect"] = {text: holding.get(text, "invalid") for text in texts}
    path.write_text(json.dumps(scenarios))


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def decided_rules(binary: Path, path: Path, scratch: Path) -> list[Rule]:
    """Runs each entry as its own scenario, so that every verdict can be traced to its entry."""
    scenarios = [
        {"rules": [entry], **{key: scenario[key] for key in ("ops", "seed") if key in scenario}}
        for scenario in as_list(json.loads(path.read_text()))
        for entry in as_list(scenario.get("rules", []))
    ]
    scratch.write_text(json.dumps(scenarios))
    return [
        Rule(scenario["rules"][0], scenario.get("ops", {}), rule["rule"], rule["verdict"])
        for scenario, result in zip(scenarios, report_for(binary, scratch)["scenarios"], strict=True)
        for rule in result["rules"]
    ]


def time_shardsim(binary: Path, path: Path) -> Timing:
    start = time.perf_counter()
    with subprocess.Popen([binary, "run", path], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        usage = os.wait4(process.pid, 0)[2]
    return Timing(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def torch_function(name: str, args: Json, user_ops: Json) -> Callable[..., Any]:
    """The call, as a function of its tensor operands."""
    import torch

    if name in user_ops:
        definition = user_ops[name]
        steps = [(step, torch_function(step["op"], step.get("args", {}), user_ops)) for step in definition["steps"]]

        def composed(*operands: Any) -> Any:
            values = dict(zip(as_list(definition["in"]), operands, strict=True))
            for step, function in steps:
                result = function(*(values[operand] for operand in as_list(step["in"])))
                results = result if isinstance(result, (tuple, list)) else [result]
                values.update(zip(as_list(step["out"]), results, strict=True))
            outputs = [values[output] for output in as_list(definition["out"])]
            return outputs if len(outputs) > 1 else outputs[0]

        return composed

    keywords = {key: float(value) if value in ("inf", "-inf", "nan") else value for key, value in args.items()}
    if "dtype" in keywords:
        keywords["dtype"] = getattr(torch, args["dtype"])
    name = re.sub(r"^(aten|torch)(\.|::)", "", name).split(".")[0]
    if name in ("cat", "stack"):
        return lambda *operands: getattr(torch, name)(operands, **keywords)
    if name in ("layer_norm", "rms_norm"):
        shape = keywords.pop("normalized_shape")
        return lambda x, *rest: getattr(torch.nn.functional, name)(x, shape, *rest, **keywords)
    if name in ("gather", "index_select", "scatter_add", "index_add"):
        dim = keywords.pop("dim")
        return lambda x, *rest: getattr(torch, name)(x, dim, *rest, **keywords)
    is_functional = name in ("cross_entropy", "nll_loss", "mse_loss")
    function = getattr(torch.nn.functional if is_functional else torch.ops.aten, name)
    return lambda *operands: function(*operands, **keywords)


def torch_operand(spec: Any) -> Any:
    import torch

    def size(value: int | str) -> int:
        return NAMED_SIZE if isinstance(value, str) else value

    spec = spec if isinstance(spec, dict) else {"shape": spec}
    shape = [size(value) for value in as_list(spec["shape"])]
    dtype = getattr(torch, spec.get("dtype", "float32"))
    if "range" not in spec and dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype)
    low, high = map(size, spec.get("range", (0, 2) if dtype == torch.bool else (-8, 9)))
    return torch.randint(low, high, shape).to(dtype)


def decide_with_torch(rules: list[Rule]) -> tuple[list[bool | None], float]:
    """Each rule's validity (None where PyTorch cannot try it), and the seconds spent on those that it decided."""
    import torch
    import torch.distributed as dist
    from torch.distributed._local_tensor import LocalTensorMode
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor._ops import strategy_validation as validation
    from torch.testing._internal.opinfo.core import SampleInput

    def parse(side: str) -> tuple[Any, ...]:
        words = side.split(", ")
        known = all(word in ("R", *PARTIALS) or re.fullmatch(r"S\(\d+\)", word) for word in words)
        return tuple(map(validation.parse_placement, words)) if known else ()

    warnings.filterwarnings("ignore", "Using a target size")  # Wrong rules make mse_loss broadcast.
    torch.manual_seed(0)
    dist.init_process_group("fake", rank=0, world_size=RANKS)
    answers: list[bool | None] = []
    seconds = 0.0
    for _, alike in itertools.groupby(rules, key=lambda rule: id(rule.entry)):
        group = list(alike)
        entry = group[0].entry
        try:
            function = torch_function(entry["op"], entry.get("args", {}), group[0].user_ops)
            operands = [torch_operand(spec) for spec in as_list(entry["inputs"])]
            truth = validation._to_ground_truth(function(*operands))
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
            print(f"PyTorch cannot run {entry['op']}: {str(error).splitlines()[0]}", file=sys.stderr)
            answers += [None] * len(group)
            continue
        sample = SampleInput(operands[0], args=tuple(operands[1:]))
        tensors = validation.extract_tensors_from_sample(sample)
        mitigations = validation._prepare_false_positive_mitigations(function, sample, tensors)
        with LocalTensorMode(frozenset(range(RANKS))):
            mesh = init_device_mesh("cpu", (RANKS,))
            for rule in group:
                inputs, outputs = map(parse, rule.text.split(" -> "))
                start = time.perf_counter()
                answer = None
                if inputs and outputs:
                    answer = validation._validate_with_mitigations(
                        function, sample, tensors, inputs, outputs, truth, RANKS, mesh, mitigations
                    )
                if answer is not None:
                    seconds += time.perf_counter() - start
                answers.append(answer)
    dist.destroy_process_group()
    return answers, seconds


def print_differences(rules: list[Rule], answers: list[bool | None], most: int) -> None:
    shown: Counter[str] = Counter()
    for rule, answer in zip(rules, answers, strict=True):
        if answer is None or rule.verdict == ("always" if answer else "invalid"):
            continue
        kind = f"PyTorch {'accepts' if answer else 'rejects'}, shardsim says {rule.verdict}"
        shown[kind] += 1
        if shown[kind] <= most:
            print(f"  {kind}: {rule.entry['op']} {rule.entry.get('args') or ''} {rule.text}")
    for kind, count in sorted(shown.items()):
        print(f"{count:6} {kind}")
    if not shown:
        print("The verdicts agree.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rules", nargs="?", type=Path, help="a scenario file in plain JSON (default: a generated one)")
    parser.add_argument("--save", type=Path, help="keep the generated file here")
    parser.add_argument("--shardsim", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "shardsim")
    parser.add_argument("--sample", type=int, help="time PyTorch on this many rules, drawn at random (default: all)")
    parser.add_argument("--repeats", type=int, default=5, help="runs of shardsim, of which the median counts")
    parser.add_argument("--show", type=int, default=10, help="differences to list, of each kind")
    options = parser.parse_args()
    if options.rules and options.save:
        parser.error("--save keeps the generated file, and with a file of your own none is generated")
    if not options.shardsim.is_file():
        sys.exit(f"{options.shardsim} does not exist; build it with tools/run.sh")

    with tempfile.TemporaryDirectory() as folder:
        path = options.rules or options.save or Path(folder, "rules.json")
        if not options.rules:
            write_default_rules(options.shardsim, path)
        # Before torch is imported: a child's peak memory starts from its parent's.
        runs = [time_shardsim(options.shardsim, path) for _ in range(options.repeats)]
        rules = decided_rules(options.shardsim, path, Path(folder, "entries.json"))

    chosen = sorted(random.Random(0).sample(range(len(rules)), min(options.sample or len(rules), len(rules))))
    sample = [rules[index] for index in chosen]
    answers, torch_seconds = decide_with_torch(sample)
    decided = sum(answer is not None for answer in answers)
    if decided == 0:
        sys.exit("PyTorch could decide none of these rules")

    seconds = statistics.median(run.seconds for run in runs)
    cpu_seconds = statistics.median(run.cpu_seconds for run in runs)
    ours, theirs = seconds / len(rules), torch_seconds / decided
    torch_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{'':9}{'rules':>8}{'seconds':>10}{'us a rule':>12}{'peak MB':>10}")
    print(f"{'shardsim':9}{len(rules):8}{seconds:10.3f}{ours * 1e6:12.1f}{max(r.peak_megabytes for r in runs):10.0f}")
    print(f"{'PyTorch':9}{decided:8}{torch_seconds:10.3f}{theirs * 1e6:12.1f}{torch_megabytes:10.0f}")
    print(f"PyTorch was given {len(sample)} of the {len(rules)} rules, and could not try {len(sample) - decided}.")
    by_cpu = theirs * len(rules) / cpu_seconds
    print(f"shardsim is {theirs / ours:.0f} times faster a rule ({by_cpu:.0f} times by its CPU time).")
    print_differences(sample, answers, options.show)


if __name__ == "__main__":
    main()

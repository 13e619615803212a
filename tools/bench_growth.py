"""Times kinds of input at two sizes, ten times apart, and prints the table of growth in docs/performance.md."""

import json
import statistics
import struct
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench_timing import as_time, one_run

Json = dict[str, Any]
MOST_GROWTH = 15


def on_ranks(ranks: int, tensors: Json, steps: list[Json], **more: Any) -> Json:
    return {"mesh": {"shape": [ranks]}, "tensors": tensors, "steps": steps, **more}


def own_steps(ranks: int, *, alike: bool) -> Json:
    steps: list[Json] = [{"op": "to_local", "in": "x", "out": "y"}]
    for rank in range(ranks):
        scale = {"op": "mul", "args": {"other": 0.5 if alike else 1 / (rank + 2)}}
        calls: list[Json] = [scale, {"op": "tanh"}, {"op": "neg"}, {"op": "all_reduce"}]
        for call in calls * 10:
            steps.append({**call, "in": "y", "out": "y", "when": {"ranks": [rank]}})
    return on_ranks(ranks, {"x": {"shape": [4 * ranks], "placements": "S(0)"}}, steps)


def pending_messages(count: int, _folder: Path) -> Json:
    pair = [
        {"op": "isend", "in": "own", "out": "sent{i}", "args": {"shift": 1}},
        {"op": "irecv", "out": "got{i}", "args": {"shift": 1, "shape": [4]}},
    ]
    steps: list[Json] = [{"op": "to_local", "in": "x", "out": "own"}, {"repeat": count, "steps": pair}, {"op": "wait"}]
    return on_ranks(2, {"x": {"shape": [8], "placements": "S(0)"}}, steps)


def backward_steps(count: int, _folder: Path) -> Json:
    body = [
        {"op": "tanh", "in": "w", "out": "y"},
        {"op": "sum", "in": "y", "out": "loss"},
        {"op": "backward", "in": "loss"},
    ]
    leaf = {"shape": [8], "placements": "S(0)", "requires_grad": True}
    return on_ranks(2, {"w": leaf}, [{"repeat": count, "steps": body}])


def leaves(count: int, _folder: Path) -> Json:
    tensors = {"w{i}": {"shape": [2], "placements": "S(0)", "requires_grad": True, "repeat": count}}
    steps = [{"op": "sum", "in": "w0", "out": "loss"}, {"op": "backward", "in": "loss"}]
    return on_ranks(2, tensors, steps, iterations=2)


def stored_tensors(count: int, folder: Path) -> Json:
    size = 1024
    entries = {
        f"w{i}": {"dtype": "F32", "shape": [size // 4], "data_offsets": [i * size, (i + 1) * size]}
        for i in range(count)
    }
    header = json.dumps(entries).encode()
    (folder / "w.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(count * size))
    tensors = {"w{i}": {"shape": [size // 4], "placements": "S(0)", "file": "w.safetensors", "repeat": count}}
    return on_ranks(2, tensors, [{"repeat": count, "steps": [{"op": "neg", "in": "w{i}", "out": "y"}]}])


CASES: list[tuple[str, int, Callable[[int, Path], Json]]] = [
    ("ranks with 40 steps of their own, all alike", 128, lambda ranks, _: own_steps(ranks, alike=True)),
    ("ranks with 40 steps of their own, no two alike", 128, lambda ranks, _: own_steps(ranks, alike=False)),
    ("pending pairs of `isend` and `irecv`", 1000, pending_messages),
    ("`backward` steps in one iteration", 1000, backward_steps),
    ("tensors that require a gradient, in 2 iterations", 5000, leaves),
    ("tensors from one safetensors file", 100, stored_tensors),
]


def times_at(sizes: tuple[int, int], make: Callable[[int, Path], Json]) -> list[float]:
    """The medians of nine runs. The sizes take turns, so that a slow spell of the machine falls on both."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(size), "scenario.json") for size in sizes]
        for size, path in zip(sizes, paths, strict=True):
            path.parent.mkdir()
            path.write_text(json.dumps(make(size, path.parent)))
        rounds = [[one_run(path)[0] for path in paths] for _ in range(9)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def print_growth() -> bool:
    """Says whether every kind keeps to the bound."""
    print("| input | size | time | at ten times the size | growth |\n|---|---|---|---|---|")
    worst = 0.0
    for label, size, make in CASES:
        small, large = times_at((size, 10 * size), make)
        print(f"| {label} | {size:,} | {as_time(small)} | {as_time(large)} | {large / small:.1f}x |", flush=True)
        worst = max(worst, large / small)
    print()
    return worst <= MOST_GROWTH


if __name__ == "__main__":
    sys.exit(0 if print_growth() else 1)

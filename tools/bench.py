"""Times shardsim beside its peers in one run, and prints the table of docs/performance.md.

Needs a Python with torch, and `tools/build.sh build shardsim_bench`. bench_growth.py alone needs neither.
"""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bench_growth import print_growth
from bench_timing import ROOT, as_time, whole_process

TURNS = 5


def ours(work: str, ranks: int, mode: str = "unchecked") -> float:
    return float(subprocess.check_output([ROOT / "build" / "shardsim_bench", work, str(ranks), mode]))


def seconds_for(work: Callable[[], object]) -> float:
    """The median of five warm rounds, each of at least a tenth of a second."""
    work()
    rounds = []
    for _ in range(5):
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < 0.1:
            work()
            calls += 1
        rounds.append(elapsed / calls)
    return statistics.median(rounds)


def mlp_scenario(dp: int) -> dict[str, Any]:
    return {
        "mesh": {"shape": [dp, 8], "names": ["dp", "tp"]},
        "tensors": {
            "x": {"shape": [4 * dp, 32], "placements": {"dp": "S(0)"}},
            "w1": {"shape": [32, 64], "placements": {"tp": "S(1)"}, "requires_grad": True},
            "w2": {"shape": [64, 32], "placements": {"tp": "S(0)"}, "requires_grad": True},
        },
        "steps": [
            {"op": "mm", "in": ["x", "w1"], "out": "h"},
            {"op": "gelu", "in": "h", "out": "h"},
            {"op": "mm", "in": ["h", "w2"], "out": "y"},
            {"op": "sum", "in": "y", "out": "loss"},
            {"op": "backward", "in": "loss"},
        ],
    }


def print_scale() -> None:
    print("| whole process | time | peak memory |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mlp.json")
        for dp, flags in [(205, []), (2048, []), (16384, ["--shapes-only"])]:
            path.write_text(json.dumps(mlp_scenario(dp)))
            seconds, memory = whole_process(path, *flags)
            label = "shapes only" if flags else "real values, checked"
            print(f"| MLP step on {dp:,} x 8, {label} | {as_time(seconds)} | {memory} MiB |")
        for mesh, shape in [([2, 2, 2], [16, 16]), ([2, 2, 2], [7, 5, 6]), ([2, 3, 4], [16, 16, 16])]:
            sweep = {"mesh": {"shape": mesh}, "redistributions": [{"shape": shape, "from": "*", "to": "*"}]}
            path.write_text(json.dumps(sweep))
            seconds, memory = whole_process(path)
            print(f"| all pairs of {shape} on a {mesh} mesh | {as_time(seconds)} | {memory} MiB |")
    seconds, memory = whole_process(ROOT / "scenarios" / "pipeline_1f1b.json")
    print(f"| 1F1B on 16 stages with 64 micro-batches, checked | {as_time(seconds)} | {memory} MiB |")
    seconds, memory = whole_process(ROOT / "scenarios" / "llama3_405b.json")
    print(f"| Llama 3 405B on 2,048 x 8, shapes only | {as_time(seconds)} | {memory} MiB |\n")


def local_tensor_mode(work: str, ranks: int) -> float:
    import torch
    import torch.distributed as dist
    from torch.distributed._local_tensor import LocalTensorMode
    from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=0, world_size=ranks, store=FakeStore())
    try:
        with LocalTensorMode(ranks):
            if work != "mlp":
                mesh = init_device_mesh("cpu", (ranks,))
                x = distribute_tensor(torch.randn(4 * ranks, 4), mesh, [Shard(0)])
                own = x.to_local()
                return seconds_for(lambda: x + x if work == "add" else DTensor.from_local(own, mesh, [Shard(0)]))
            mesh = init_device_mesh("cpu", (8, 8))
            x = distribute_tensor(torch.randn(32, 32), mesh, [Shard(0), Replicate()])
            w1 = distribute_tensor(torch.randn(32, 64), mesh, [Replicate(), Shard(1)]).requires_grad_()
            w2 = distribute_tensor(torch.randn(64, 32), mesh, [Replicate(), Shard(0)]).requires_grad_()
            return seconds_for(lambda: torch.autograd.grad((torch.nn.functional.gelu(x @ w1) @ w2).sum(), [w1, w2]))
    finally:
        dist.destroy_process_group()


def one_device(work: str) -> float:
    """It writes into one warm buffer, as we do: PyTorch would take fresh pages for each result of this size."""
    import torch

    x = torch.randn(2048, 2048) if work == "mm" else torch.randn(4096, 4096)
    other, out = torch.randn_like(x), torch.empty_like(x)
    calls = {
        "mm": lambda: torch.mm(x, other, out=out),
        "gelu": lambda: torch.ops.aten.gelu.out(x, out=out),
        "softmax": lambda: torch.softmax(x, 1, out=out),
    }
    return seconds_for(calls[work])


def print_row(label: str, work: str, ranks: int, peer_name: str, time_peer: Callable[[], float]) -> None:
    """The three take turns, so that a slow spell of the machine falls on all alike."""
    turns = [(time_peer(), ours(work, ranks), ours(work, ranks, "checked")) for _ in range(TURNS)]
    peer, *own = map(statistics.median, zip(*turns, strict=True))
    cells = [f"{as_time(seconds)} ({peer / seconds:,.{0 if peer > 20 * seconds else 2}f}x)" for seconds in own]
    print(f"| {label} | {peer_name}, {as_time(peer)} | {' | '.join(cells)} |", flush=True)


def print_steps() -> None:
    print("| work | peer | sharded work alone | with checks |\n|---|---|---|---|")
    for work, ranks in [("from_local", 8), ("from_local", 64), ("add", 8), ("add", 64), ("mlp", 64)]:
        label = "MLP forward and backward on 8 x 8" if work == "mlp" else f"`{work}`, {ranks} ranks"
        print_row(label, work, ranks, "LocalTensorMode", partial(local_tensor_mode, work, ranks))
    print_row("256 MiB, `S(0)` to `S(1)`, 8 ranks", "redistribute", 8, "one memcpy", partial(ours, "memcpy", 1))
    for work, size in [("mm", "2,048 cubed"), ("gelu", "64 MiB"), ("softmax", "64 MiB")]:
        print_row(f"`{work}`, {size}, 8 ranks", work, 8, "PyTorch on one device", partial(one_device, work))


def main() -> None:
    # Before torch is imported: a child's peak memory starts from its parent's.
    print_scale()
    print_growth()
    print_steps()


if __name__ == "__main__":
    main()

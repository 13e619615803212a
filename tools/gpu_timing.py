#!/usr/bin/env python3
"""Times the CUDA backend on one GPU, beside PyTorch and a plain device copy.

    tools/gpu_timing.py [--side N] [--program PATH]

The product is of two float32 matrices, with TF32 off. The redistribution takes one from S(0) to S(1) over 8 ranks
that share the GPU; PyTorch joins the same blocks with `cat`. Both move each byte once, as the copy does.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

PROGRAM = Path(__file__).resolve().parent.parent / "build" / "shardsim_gpu_timing"
AIM = 0.9
# As in gpu_timing.cpp.
ROUNDS = 4
RUNS = 5


def time_pytorch(side: int, ranks: int) -> dict[str, float]:
    """Seconds by name of the work, or nothing if PyTorch cannot run here."""
    try:
        import torch
    except ImportError:
        print("PyTorch: skipped, since it cannot be imported")
        return {}
    if not torch.cuda.is_available():
        print("PyTorch: skipped, since it sees no GPU")
        return {}
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    torch.set_float32_matmul_precision("highest")

    def seconds_for(run: Callable[[], object]) -> float:
        def one_round() -> None:
            for _ in range(RUNS):
                run()
            torch.cuda.synchronize()

        return min(timeit.repeat(one_round, setup=torch.cuda.synchronize, repeat=ROUNDS, number=1)) / RUNS

    positions = torch.arange(side, device="cuda", dtype=torch.float32)
    source = torch.outer(positions, positions).sin()
    target = source.clone()
    blocks = [shard.clone().chunk(ranks, dim=1) for shard in source.chunk(ranks)]
    return {
        "product": seconds_for(lambda: source @ target),
        "redistribution": seconds_for(lambda: [torch.cat(column) for column in zip(*blocks, strict=True)]),
        "copy": seconds_for(lambda: target.copy_(source)),
    }


def compared(seconds: float, name: str, theirs: float) -> str:
    speed = theirs / seconds
    return f"{speed:.2f} of {name}'s speed" + ("" if speed >= AIM else f" (below the aim of {AIM})")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--side", type=int, default=16384, help="rows and columns of each matrix")
    parser.add_argument("--program", type=Path, default=PROGRAM, help="shardsim_gpu_timing, if it is not in build/")
    options = parser.parse_args()
    side = options.side
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]

    timed = subprocess.run([options.program, "cuda", str(side)], stdout=subprocess.PIPE, text=True, check=False)
    if timed.returncode != 0:
        return timed.returncode
    ours = json.loads(timed.stdout)
    pytorch = time_pytorch(side, ours["ranks"])
    for work in ("product", "redistribution", "copy"):
        seconds = ours[work]
        notes = [
            f"{2 * side**3 / seconds / 1e12:.1f} TFLOP/s"
            if work == "product"
            else f"{4 * side**2 / seconds / 1e9:.0f} GB/s"
        ]
        if pytorch:
            notes.append(compared(seconds, "PyTorch", pytorch[work]))
        if work == "redistribution":
            notes.append(compared(seconds, "the copy", ours["copy"]))
        print(f"{work:<15}{seconds * 1e3:9.3f} ms  {', '.join(notes)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Times the launcher, with its reference and all its checks, beside torchrun on gloo. See docs/performance.md.

Needs a Python with torch and shardsim, and about 6 GiB of memory for torchrun's ranks.
"""

import contextlib
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from bench_timing import as_time

SCRIPT = Path(__file__).with_name("bench_launcher_script.py")
LAUNCHER = ["shardsim.torch", "run", "--strict"]
TORCHRUN = ["torch.distributed.run", "--standalone"]


def start(module: list[str], ranks: int) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", *module, f"--nproc-per-node={ranks}", str(SCRIPT)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def finish(process: subprocess.Popen[bytes]) -> None:
    if process.wait() != 0:
        raise RuntimeError(f"{process.args!r} did not pass")


def seconds_for(module: list[str], ranks: int) -> float:
    began = time.perf_counter()
    finish(start(module, ranks))
    return time.perf_counter() - began


def memory_of(pid: int) -> int:
    """In KiB, with its descendants. A page that several share is counted once in all."""
    with contextlib.suppress(OSError):
        own = re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return sum(map(int, own)) + sum(memory_of(int(child)) for child in children)
    return 0


def peak_gibibytes(ranks: int) -> float:
    process, peak = start(LAUNCHER, ranks), 0
    while process.poll() is None:
        peak = max(peak, memory_of(process.pid))
        time.sleep(0.1)
    finish(process)
    return peak / 2**20


def main() -> None:
    rounds = [(seconds_for(LAUNCHER, 16), seconds_for(TORCHRUN, 16)) for _ in range(3)]
    ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"16 ranks: {as_time(ours)}, and {as_time(theirs)} under torchrun: {ours / theirs:.2f} of its time")
    print(f"128 ranks: {as_time(seconds_for(LAUNCHER, 128))}, and {peak_gibibytes(128):.1f} GiB at the peak")


if __name__ == "__main__":
    main()

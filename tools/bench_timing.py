"""How the benchmarks time a whole run of build/shardsim, and print a time."""

import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def as_time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def one_run(scenario: Path, *flags: str) -> tuple[float, int]:
    """The seconds and the peak MiB."""
    start = time.perf_counter()
    child = subprocess.Popen([ROOT / "build" / "shardsim", "run", scenario, *flags], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise RuntimeError(f"{scenario} did not pass")
    return time.perf_counter() - start, usage.ru_maxrss // 1024


def whole_process(scenario: Path, *flags: str) -> tuple[float, int]:
    """The fastest of three runs."""
    return min(one_run(scenario, *flags) for _ in range(3))

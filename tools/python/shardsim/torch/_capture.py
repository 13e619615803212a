"""Records a DTensor program as a scenario. Any supported PyTorch imports this, so that only a call is refused."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._report import Report, run
from ._private.fragments import CaptureError
from ._versions import CAPTURE, require_torch

if TYPE_CHECKING:
    from ._scenario import ScenarioWriter

__all__ = ["Capture", "CaptureError", "capture"]


class Capture:
    """A recorded step."""

    def __init__(self, writer: "ScenarioWriter", result: Any, unforced: dict[str, int], has_real_values: bool) -> None:
        self._writer = writer
        #: What the step returned.
        self.result = result
        #: The calls, by op, for which shardsim chooses the rule and then moves to PyTorch's placements.
        self.unforced = unforced
        #: False on a bare fake process group, where DTensors are replayed with random values.
        self.has_real_values = has_real_values

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the scenario, and its large tensors in a safetensors file of the same name."""
        self._writer.save(Path(path))
        return Path(path)

    def replay(self, *, strict: bool = False) -> Report:
        """With `strict`, whatever the capture had to take on trust is a failure."""
        with tempfile.TemporaryDirectory() as folder:
            stored = Path(folder, "capture.safetensors")
            self._writer.store_large_tensors(stored)
            return run({"name": "capture", **self._writer.scenario(str(stored))}, strict=strict)


def capture(step_fn: Callable[[], Any], *, tolerance: dict[str, float] | None = None) -> Capture:
    """Runs `step_fn` and records all that it does to tensors, with the placements that DTensor chose.

    The replay checks every step against one device, and each tensor that `step_fn` returns against PyTorch's value of
    it, within `tolerance` (`rtol` and `atol`). Run it under LocalTensorMode, or on every rank of a real process group.
    """
    require_torch("capture", CAPTURE)
    from ._capture_step import capture_step

    return Capture(*capture_step(step_fn, tolerance))

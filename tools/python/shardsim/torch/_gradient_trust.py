"""Says where a captured backward may not give one device's gradients.

A backward is recorded as the ops that it runs, and each is checked like any other. So it is one device's wherever
autograd differentiated ops on DTensors. Through per-rank code it still is, if a shard's gradient is called a shard, and
a gradient that is called `R` was made from nothing that differs by rank. Anything else rests on the program's word.
"""

from typing import Any

import torch
from torch.distributed.tensor import DTensor

from ._collective_steps import is_collective
from ._private import dtensors
from ._transcript import Transcript


class GradientTrust:
    """Its methods are given the value of a call's first operand."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._has_own_collectives = False
        self._own_function: str | None = None

    def _trust(self, value: str, what: str) -> None:
        self._transcript.trust(
            f"nothing shows that the backward gives one device's gradients, as it rests on {what}", value
        )

    def _note_function(self, value: str, is_backward: bool) -> None:
        self._own_function = self._own_function or dtensors.running_function()
        if is_backward and self._own_function:
            self._trust(value, f"{self._own_function}.backward")

    def note_call(self, value: str, func: Any, is_placed: bool, is_backward: bool) -> None:
        self._note_function(value, is_backward)
        if is_placed:
            return
        self._has_own_collectives = self._has_own_collectives or is_collective(func)
        if is_backward and self._has_own_collectives:
            self._trust(value, "what the program does about its own collectives")
        if func is torch.ops.aten.ones_like.default and value in self._transcript.varying and dtensors.is_seeding():
            self._trust(value, "how the ranks' own losses are meant to add up")

    def note_crossing(self, value: str, crossing: dtensors.Crossing, operand: torch.Tensor, is_backward: bool) -> None:
        self._note_function(value, is_backward)
        forward, backward = crossing.forward_placements, crossing.grad_placements
        is_from_local = not isinstance(operand, DTensor)
        if forward is None or backward is None:
            if is_backward and is_from_local and not dtensors.is_recomputing():
                self._trust(value, "a from_local that the program calls during it")
        elif forward != backward:
            self._trust(value, f"the gradient of a [{', '.join(forward)}] being [{', '.join(backward)}]")
        elif is_from_local and "R" in forward and value in self._transcript.varying:
            self._trust(value, "a gradient that is made from shards being R")

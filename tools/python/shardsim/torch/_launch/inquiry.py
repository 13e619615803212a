"""Decides which runs a verdict needs, and makes them.

The ranks run first, and as they are. Everything that makes the two runs comparable is then done to the reference.
"""

import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ... import _core
from .._private.in_rank.files import FileWatch
from .records import Feed, Remark
from .replay import Replay
from .runs import Launch, Manner, Run, journal_in, run_once

_FLOAT32 = torch.finfo(torch.float32).eps
_HALF = torch.finfo(torch.bfloat16).eps
#: Right runs in bfloat16 are off by a few hundredths.
_MOST_HALF_ERROR = 0.3


@dataclass
class _Pairing:
    """The ranks' run, lined up with the reference."""

    comparison: _core.Comparison
    probe: Run
    manner: Manner


def _first_failure(run: Run) -> str:
    return next(
        (f"{file}:{line}: {kind}: {message}" for kind, _, message, file, line in run.outcome.result.failures()), ""
    )


class _Inquiry:
    def __init__(self, launch: Launch, scratch: Path) -> None:
        self._launch = launch
        self._scratch = scratch
        self._reference = launch.reference
        self._notes: list[str] = []
        self._has_shown_reference = False
        self._has_replayed_draws = False

    def result(self) -> _core.Result:
        launch = self._launch
        manner = Manner(
            launch.main, launch.world_size, launch.steps, is_first=True, label=lambda rank: f"[rank {rank}] "
        )
        ranks = run_once(launch, manner, self._scratch)
        result = ranks.outcome.result
        if not result.failures():
            files = FileWatch(journal_in(self._scratch))
            result.absorb(self._against_reference(ranks) if launch.reference else self._by_themselves(ranks))
            for path in files.overwritten():
                result.add_warning(
                    "file_overwritten", "", f"the one-process run has overwritten the ranks' {path}", "", 0
                )
        for reason in ranks.said(Remark.WEAK):
            result.add_warning("weak_check", "step", reason, launch.file, 1)
        if ranks.said(Remark.DRAWN_WHOLE):
            message = "on CPUs, PyTorch draws the same values for every shard of a DTensor; here each was drawn whole"
            result.add_warning("shards_alike", "", message + " and cut, as on GPUs", "", 0)
        notes = list(dict.fromkeys([*ranks.said(Remark.NOTE), *self._notes]))
        left_out = [] if result.failures() else ranks.said(Remark.NOT_COMPARED)
        result.describe_run(launch.name, launch.file, launch.world_size, ranks.said(Remark.MAPPED), notes, left_out)
        return result

    def _by_themselves(self, ranks: Run) -> _core.Result:
        if ranks.outcome.calls == 0 and (ranks.training.steps() == 0 or self._launch.world_size == 1):
            raise _core.InputError(f"{self._launch.name}: nothing was checked, as no two ranks communicate or train")
        self._notes.append(
            f"with no reference, only replicas, races and the order of {ranks.outcome.calls} calls are checked"
        )
        return ranks.training.check_replicas(_HALF if ranks.said(Remark.HALF_TYPE) else _FLOAT32)

    def _against_reference(self, ranks: Run) -> _core.Result:
        if ranks.training.steps() == 0:
            raise _core.InputError(
                f"{self._launch.name}: nothing was compared, as no torch.optim.Optimizer took a step; "
                "--no-reference checks the order of the calls alone"
            )
        try:
            return self._in_half_types(ranks) if ranks.said(Remark.HALF_TYPE) else self._judge(ranks, False, _FLOAT32)
        except _core.InputError as error:
            alone = ranks.training.check_replicas(_HALF if ranks.said(Remark.HALF_TYPE) else _FLOAT32)
            if not alone.failures():
                raise _core.InputError(f"{self._launch.name}: {error}") from None
            self._notes.append(f"there is no comparison with one process: {str(error).splitlines()[0]}")
            return alone

    def _in_half_types(self, ranks: Run) -> _core.Result:
        """Their rounding is as large as a small fault, so the logic is judged in float32."""
        launch = self._launch
        widened = run_once(launch, Manner(launch.main, launch.world_size, launch.steps, is_widened=True), self._scratch)
        try:
            if why := _first_failure(widened):
                raise _core.InputError(why)
            result = self._judge(widened, True, _FLOAT32)
        except _core.InputError as error:
            result = self._judge(ranks, False, _HALF)
            reason = (
                f"rounding in a half type can hide a fault, and a run in float32 failed: {str(error).splitlines()[0]}"
            )
            result.add_warning("weak_check", "step", reason, launch.file, 1)
            return result
        self._notes.append("the script uses a half type, so both runs were repeated and compared in float32")
        if not result.failures():
            self._check_as_declared(ranks, result)
        return result

    def _check_as_declared(self, ranks: Run, result: _core.Result) -> None:
        """For what goes wrong only in the half type, such as an overflow."""
        pairing = self._pair(ranks, False, _HALF, self._launch.replay_batches or self._has_replayed_draws)
        start = pairing.comparison.judge_start()
        if start.obstacle or start.result.failures():
            self._notes.append("the runs in the half type itself could not be lined up")
            return
        error = pairing.comparison.overall_error(self._fed(pairing, 0, steps=1))
        message = f"in the half type itself, the first step's gradients are off by {error:.2g}"
        if not math.isfinite(error):
            message = (
                "in the half type, gradients are not finite in one run only; in float32 they agree, so one overflows"
            )
            result.add_failure("gradient_mismatch", "step", message, self._launch.file, 1)
        elif error > _MOST_HALF_ERROR:
            result.add_warning("weak_check", "step", message + ", though they agree in float32", self._launch.file, 1)
        else:
            self._notes.append(message)

    def _judge(self, ranks: Run, is_widened: bool, epsilon: float) -> _core.Result:
        verdict = self._verdict(self._pair(ranks, is_widened, epsilon, self._launch.replay_batches))
        # Nobody chose data that each rank draws for itself, so the reference may as well be given it.
        may_replay = not self._launch.replay_batches and not ranks.said(Remark.DATA_LOADER)
        if verdict.has_foreign_samples and may_replay and Replay(ranks.fetches, []).replicas > 1:
            self._has_replayed_draws = True
            verdict = self._verdict(self._pair(ranks, is_widened, epsilon, True))
        if verdict.obstacle:
            raise _core.InputError(verdict.obstacle)
        if verdict.forward_departs and (models := ranks.said(Remark.RANDOM_FORWARD)):
            raise _core.InputError(
                f"{models[0]} draws random numbers in its forward pass, which may be why it departs from one process "
                f"at {verdict.result.failures()[0][1]}; turn them off, or use --no-reference"
            )
        return verdict.result

    def _pair(self, ranks: Run, is_widened: bool, epsilon: float, replays: bool) -> _Pairing:
        assert self._reference is not None
        manner = Manner(self._reference, 1, 1, is_widened=is_widened)
        probe = run_once(self._launch, manner, self._scratch)
        lenient = self._launch.reference_without_asserts
        if "AssertionError" in _first_failure(probe) and lenient and manner.main is not lenient:
            _, _, _, file, line = probe.outcome.result.failures()[0]
            retried = run_once(self._launch, replace(manner, main=lenient), self._scratch)
            if not _first_failure(retried):
                self._notes.append(
                    f"one process fails the assert at {file}:{line}, so it ran without the script's asserts"
                )
                self._reference, manner, probe = lenient, replace(manner, main=lenient), retried
        if probe.said(Remark.HALF_TYPE) and not is_widened and not ranks.said(Remark.HALF_TYPE):
            self._notes.append("only the one-process run uses a half type, so it was run in float32")
            manner = replace(manner, is_widened=True)
            probe = run_once(self._launch, manner, self._scratch)
        if replays:
            manner = replace(manner, replay=Replay(ranks.fetches, probe.fetches[0]))
            if manner.replay and manner.replay.replicas:
                self._notes.append(
                    f"the one-process run was given the samples of the ranks, in {manner.replay.replicas} parts"
                )
                probe = run_once(self._launch, manner, self._scratch)
        comparison = _core.Comparison(ranks.training, self._sound(probe), ranks.outcome.groups, epsilon)
        return _Pairing(comparison, probe, replace(manner, steps=ranks.training.steps()))

    def _verdict(self, pairing: _Pairing) -> _core.Verdict:
        verdict = pairing.comparison.judge_start()
        if verdict.obstacle or verdict.result.failures():
            return verdict
        reference = self._fed(pairing, 0, pairing.manner.steps)
        verdict = pairing.comparison.judge(reference, [])
        if verdict.has_doubt:
            shaken = [self._fed(pairing, shake, pairing.manner.steps) for shake in (1, -1)]
            verdict = pairing.comparison.judge(reference, shaken)
        return verdict

    def _fed(self, pairing: _Pairing, shake: int, steps: int) -> _core.Training:
        feed = Feed(pairing.probe.occasions, *pairing.comparison.feed(shake))
        label = None if self._has_shown_reference else lambda rank: "[reference] "
        self._has_shown_reference = True
        return self._sound(
            run_once(self._launch, replace(pairing.manner, steps=steps, feed=feed, label=label), self._scratch)
        )

    @staticmethod
    def _sound(reference: Run) -> _core.Training:
        advice = "--reference-args gives it other arguments, and --no-reference does without it"
        if why := _first_failure(reference):
            raise _core.InputError(f"the one-process run fails, so nothing was compared; {advice}\n{why}")
        if reference.training.steps() == 0:
            raise _core.InputError(f"the one-process run takes no optimiser step, so nothing was compared; {advice}")
        return reference.training


def inquire(launch: Launch) -> _core.Result:
    """Raises InputError if nothing could be compared."""
    with tempfile.TemporaryDirectory(prefix="shardsim-") as scratch:
        journal_in(Path(scratch)).mkdir()
        return _Inquiry(launch, Path(scratch)).result()

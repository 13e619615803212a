"""Decides which runs a verdict needs, and makes them.

The ranks run first, and as they are. Everything that makes the two runs comparable is then done to the reference.
"""

import functools
import math
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from ... import _core
from .._private.in_rank.files import FileWatch
from .records import Remark
from .reference import Pairing, Reference
from .remarks import annotate
from .replay import Replay
from .runs import Launch, Manner, Run, journal_in, run_once

_FLOAT32 = torch.finfo(torch.float32).eps
_HALF = torch.finfo(torch.bfloat16).eps
#: Right runs in bfloat16 are off by a few hundredths.
_MOST_HALF_ERROR = 0.3
#: A power of two, which changes no rounding.
_TINY_LOSS = 2.0**-24


class _Inquiry:
    def __init__(self, launch: Launch, scratch: Path) -> None:
        self._launch = launch
        self._scratch = scratch
        self._notes: list[str] = []
        self._left_out: list[str] = []
        self._has_replayed_draws = self._needs_their_batches = False
        self._loss_scale = 1.0

    @functools.cached_property
    def _reference(self) -> Reference:
        return Reference(self._launch, self._scratch, self._notes)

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
        annotate(result, launch, ranks, self._notes, self._left_out)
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
            result = self._compare(ranks)
            return self._with_their_batches() if self._needs_their_batches else result
        except _core.InputError as error:
            alone = ranks.training.check_replicas(_HALF if ranks.said(Remark.HALF_TYPE) else _FLOAT32)
            if not alone.failures():
                raise _core.InputError(f"{self._launch.name}: {error}") from None
            self._notes.append(f"there is no comparison with one process: {str(error).splitlines()[0]}")
            return alone

    def _compare(self, ranks: Run) -> _core.Result:
        return self._in_half_types(ranks) if ranks.said(Remark.HALF_TYPE) else self._judge(ranks, False, _FLOAT32)

    def _with_their_batches(self) -> _core.Result:
        """Noise that a rank draws for its samples can be replayed only with the samples, in the same order."""
        launch = replace(self._launch, replay_batches=True)
        again = _Inquiry(launch, self._scratch)
        result = again._compare(run_once(launch, Manner(launch.main, launch.world_size, launch.steps), self._scratch))
        self._notes, self._left_out = again._notes, again._left_out
        return result

    def _in_half_types(self, ranks: Run) -> _core.Result:
        """Their rounding is as large as a small fault, so the logic is judged in float32."""
        launch = self._launch
        widened = run_once(launch, Manner(launch.main, launch.world_size, launch.steps, is_widened=True), self._scratch)
        try:
            if why := widened.first_failure():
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
        pairing = self._reference.pair(ranks, False, _HALF, self._launch.replay_batches or self._has_replayed_draws)
        pairing.manner = replace(pairing.manner, loss_scale=self._loss_scale)
        start = pairing.comparison.judge_start()
        if start.obstacle or start.result.failures():
            self._notes.append("the runs in the half type itself could not be lined up")
            return
        reference = self._reference.fed(pairing).training
        error = pairing.comparison.overall_error(reference)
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
            # In float32, a master copy that is made by a cast is the parameter itself, and cannot go stale.
            for kind, at, text, file, line in pairing.comparison.judge_updates(reference, _MOST_HALF_ERROR).failures():
                result.add_failure(kind, at, text, file, line)

    def _judge(self, ranks: Run, is_widened: bool, epsilon: float) -> _core.Result:
        pairing = self._reference.pair(ranks, is_widened, epsilon, self._launch.replay_batches)
        verdict = self._reference.verdict(pairing)
        may_be_noise = verdict.departures > 0 and not verdict.samples_differ
        # Nobody chose what each rank draws for itself, so the reference may as well be given it.
        if not self._launch.replay_batches and Replay(ranks.fetches, []).replicas > 1:
            if ranks.said(Remark.DATA_LOADER):
                self._needs_their_batches = may_be_noise
            elif verdict.has_foreign_samples or may_be_noise:
                pairing, verdict = self._with_their_draws(ranks, is_widened, epsilon)
        result = verdict.result
        if verdict.samples_differ and not pairing.manner.replay and not self._launch.replay_batches:
            result.advise("if that is meant, --replay-batches gives the one-process run the ranks' samples")
        if not verdict.obstacle and not result.failures() and pairing.may_hide_a_factor(ranks):
            self._check_before_clipping(pairing, is_widened, epsilon, result)
        if obstacle := verdict.obstacle or self._excuse(verdict, ranks, pairing.probe):
            raise _core.InputError(obstacle)
        return result

    def _excuse(self, verdict: _core.Verdict, ranks: Run, probe: Run) -> str:
        """Why a failure may be no fault of the script's, if it may."""
        if not verdict.result.failures():
            return ""
        _, at, message, _, _ = verdict.result.failures()[0]
        if verdict.forward_departs and (models := ranks.said(Remark.RANDOM_FORWARD)):
            return (
                f"{models[0]} draws random numbers in its forward pass, which may be why it departs from one process "
                f"at {at}; turn them off, or use --no-reference"
            )
        has_known_samples = ranks.said(Remark.DATA_LOADER) or Replay(ranks.fetches, []).replicas > 1
        if verdict.has_foreign_samples and self._launch.replay_batches and not has_known_samples:
            return (
                "the ranks train on other samples than one process does, and --replay-batches knows only those of "
                "a DataLoader and of the common random draws; give both the same ones, or use --no-reference"
            )
        if shapes := probe.said(Remark.SHRUNK_MESH):
            return (
                f"one process asks for a mesh of shape {shapes[0]}, so the script has a fixed number of ranks, which "
                "may be why they differ; take it from the world's size or from --reference-args, or use "
                f"--no-reference\n{message}"
            )
        return ""

    def _with_their_draws(self, ranks: Run, is_widened: bool, epsilon: float) -> tuple[Pairing, _core.Verdict]:
        self._has_replayed_draws = True
        pairing = self._reference.pair(ranks, is_widened, epsilon, True)
        verdict = self._reference.verdict(pairing)
        is_gradient = verdict.result.failures() and verdict.result.failures()[0][0] == "gradient_mismatch"
        if not is_gradient or not self._reference.sums_over_samples(pairing):
            return pairing, verdict
        # The script never says what the loss of all ranks' draws is. It may be the mean of their sums.
        averaged = replace(pairing, manner=replace(pairing.manner, loss_scale=1 / Replay(ranks.fetches, []).replicas))
        if (second := self._reference.verdict(averaged)).departures >= verdict.departures:
            return pairing, verdict
        self._notes.append("each rank sums its loss, and their gradients are averaged; so were those of one process")
        self._loss_scale = averaged.manner.loss_scale
        return averaged, second

    def _check_before_clipping(self, pairing: Pairing, is_widened: bool, epsilon: float, result: _core.Result) -> None:
        """Clipping takes out any factor that all gradients share, but leaves alone those of a tiny loss."""
        launch = self._launch
        manner = Manner(launch.main, launch.world_size, 1, is_widened=is_widened, loss_scale=_TINY_LOSS)
        ranks = run_once(launch, manner, self._scratch) if epsilon == _FLOAT32 else None
        if ranks and ranks.said(Remark.SCALED_LOSS) and ranks.training.steps() == 1 and not ranks.first_failure():
            comparison = _core.Comparison(ranks.training, pairing.probe.training, ranks.outcome.groups, epsilon)
            manner = replace(pairing.manner, steps=1, loss_scale=pairing.manner.loss_scale * _TINY_LOSS)
            reference = self._reference.fed(Pairing(comparison, pairing.probe, manner))
            if reference.said(Remark.SCALED_LOSS) and comparison.judge_scale(reference.training, result):
                return
        self._left_out.append("a factor that all gradients share before they are clipped")


def inquire(launch: Launch) -> _core.Result:
    """Raises InputError if nothing could be compared."""
    with tempfile.TemporaryDirectory(prefix="shardsim-") as scratch:
        journal_in(Path(scratch)).mkdir()
        return _Inquiry(launch, Path(scratch)).result()

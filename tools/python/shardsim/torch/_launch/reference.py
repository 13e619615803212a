"""Makes the runs of the reference, and lines them up with the ranks'."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from ... import _core
from .records import Feed, Remark
from .replay import Replay
from .runs import Launch, Manner, Run, run_once


@dataclass
class Pairing:
    """The ranks' run, lined up with the reference."""

    comparison: _core.Comparison
    #: One step of the reference, with its own weights.
    probe: Run
    manner: Manner
    #: The run that the ranks were judged by.
    fed: Run | None = None

    def may_hide_a_factor(self, ranks: Run) -> bool:
        """Of runs that agree. They cannot if PyTorch has clipped both by the same factor."""
        ours, theirs = self.fed.clip_factors if self.fed else [], ranks.clip_factors
        is_alike = all(math.isclose(factor, ours[0], rel_tol=1e-4) for factor in ours + theirs) if ours else False
        is_rescaled = self.probe.norms is not None and self.probe.norms.are_rescaled()
        return is_rescaled and not (theirs and is_alike and ours[0] < 1)


def _sound(reference: Run) -> Run:
    advice = "--reference-args gives it other arguments, and --no-reference does without it"
    if why := reference.first_failure():
        raise _core.InputError(f"the one-process run fails, so nothing was compared; {advice}\n{why}")
    if reference.training.steps() == 0:
        raise _core.InputError(f"the one-process run takes no optimiser step, so nothing was compared; {advice}")
    return reference


class Reference:
    def __init__(self, launch: Launch, scratch: Path, notes: list[str]) -> None:
        """It adds to `notes` what it changes."""
        assert launch.reference is not None
        self._launch = launch
        self._scratch = scratch
        self._notes = notes
        self._main = launch.reference
        self._has_shown_output = False

    def pair(self, ranks: Run, is_widened: bool, epsilon: float, replays: bool) -> Pairing:
        manner, probe = self._first_probe(Manner(self._main, 1, 1, is_reference=True, is_widened=is_widened))
        if probe.said(Remark.HALF_TYPE) and not is_widened and not ranks.said(Remark.HALF_TYPE):
            self._notes.append("only the one-process run uses a half type, so it was run in float32")
            manner = replace(manner, is_widened=True)
            probe = self._run(manner)
        if replays and (replay := Replay(ranks.fetches, probe.fetches[0])).replicas:
            self._notes.append(f"the one-process run was given the samples of the ranks, in {replay.replicas} parts")
            manner = replace(manner, replay=replay)
            own, probe = probe, self._run(manner)
            if (why := probe.first_failure()) and not own.first_failure():
                raise _core.InputError(
                    "the one-process run fails on the ranks' samples and random draws, joined along their first "
                    f"dimension; give both runs the same ones, or use --no-reference\n{why}"
                )
        for shape in _sound(probe).said(Remark.SHRUNK_MESH):
            self._notes.append(f"one process asks for a mesh of shape {shape}, and was given one of a single rank")
        comparison = _core.Comparison(ranks.training, probe.training, ranks.outcome.groups, epsilon)
        return Pairing(comparison, probe, replace(manner, steps=ranks.training.steps()))

    def verdict(self, pairing: Pairing) -> _core.Verdict:
        verdict = pairing.comparison.judge_start()
        if verdict.obstacle or verdict.result.failures():
            return verdict
        pairing.fed = self.fed(pairing)
        reference = pairing.fed.training
        verdict = pairing.comparison.judge(reference, [])
        if verdict.has_doubt:
            verdict = pairing.comparison.judge(reference, [self.fed(pairing, shake).training for shake in (1, -1)])
        return verdict

    def fed(self, pairing: Pairing, shake: int = 0) -> Run:
        weights, gradients, loss_scale = pairing.comparison.feed(shake)
        manner = replace(
            pairing.manner,
            feed=Feed(pairing.probe.occasions, weights, gradients),
            loss_scale=loss_scale * pairing.manner.loss_scale,
            label=None if self._has_shown_output else lambda rank: "[reference] ",
        )
        self._has_shown_output = True
        return _sound(self._run(manner))

    def sums_over_samples(self, pairing: Pairing) -> bool:
        """Whether its gradient doubles when it is given each of its replayed samples twice."""
        replay = pairing.manner.replay
        assert replay is not None
        once, twice = (self._run(replace(pairing.manner, steps=1, replay=replay.of_first(n))).norms for n in (1, 2))
        return bool(once and twice and math.isclose(twice.after_backward, 2 * once.after_backward, rel_tol=1e-3))

    def _run(self, manner: Manner) -> Run:
        return run_once(self._launch, manner, self._scratch)

    def _first_probe(self, manner: Manner) -> tuple[Manner, Run]:
        probe, lenient = self._run(manner), self._launch.reference_without_asserts
        if "AssertionError" not in probe.first_failure() or lenient in (None, manner.main):
            return manner, probe
        assert lenient is not None
        retried = self._run(replace(manner, main=lenient))
        if retried.first_failure():
            return manner, probe
        *_, file, line = probe.outcome.result.failures()[0]
        self._notes.append(f"one process fails the assert at {file}:{line}, so it ran without the script's asserts")
        self._main = lenient
        return replace(manner, main=lenient), retried

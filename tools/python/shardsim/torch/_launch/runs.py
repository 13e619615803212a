"""Runs the user's program once, on some ranks or as the reference, and collects what its processes record."""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ... import _core
from .._private.in_rank.accumulation import multiply_halves_in_float32, take_norms_in_float64
from .._private.in_rank.empty_tensors import EmptyTensors
from .._private.in_rank.files import isolate_files, journal_writes
from .._private.in_rank.gpus import map_gpus
from .._private.in_rank.lone_mesh import shrink_meshes
from .._private.in_rank.losses import scale_losses
from .._private.in_rank.randomness import draw_dtensors_whole, seed_rank, turn_dropout_off
from .._private.in_rank.recorder import Recorder
from .._private.in_rank.samples import Samples
from .._private.in_rank.shared_shapes import share_shapes
from .._private.in_rank.widening import watch_half_types, widen_half_types
from .job import Job, Outcome, run_job
from .records import Clipping, Feed, Fetch, GradientNorms, ModelGroup, Remark, Roster, Snapshot
from .replay import Replay


@dataclass(frozen=True)
class Launch:
    """What the user has asked for."""

    name: str
    file: str
    main: Callable[[], None]
    #: None with --no-reference.
    reference: Callable[[], None] | None
    world_size: int
    ranks_per_node: int
    #: The reference with the script's own `assert`s left out, where that can be had.
    reference_without_asserts: Callable[[], None] | None = None
    steps: int = 3
    replay_batches: bool = False
    transport: str = "nccl"
    timeout: float = 60
    max_memory: float | None = None
    pictures: bool = False


@dataclass(frozen=True)
class Manner:
    """How one run differs from the others."""

    main: Callable[[], None]
    world_size: int
    steps: int
    #: Only the first run is on the real files.
    is_first: bool = False
    is_reference: bool = False
    is_widened: bool = False
    loss_scale: float = 1
    label: Callable[[int], str] | None = None
    feed: Feed | None = None
    replay: Replay | None = None


@dataclass
class Run:
    training: _core.Training
    #: By rank.
    fetches: list[list[Fetch]]
    remarks: list[tuple[int, Remark]] = field(default_factory=list)
    occasions: list[list[int]] = field(default_factory=list)
    clip_factors: list[float] = field(default_factory=list)
    #: Of the probe alone.
    norms: GradientNorms | None = None
    outcome: Outcome = field(init=False)

    def first_failure(self) -> str:
        failures = self.outcome.result.failures()
        return next((f"{file}:{line}: {kind}: {message}" for kind, _, message, file, line in failures), "")

    def remarks_of(self, kind: str) -> list[Remark]:
        """Each once, in the order of the ranks."""
        in_order = sorted(self.remarks, key=lambda entry: entry[0])
        return list(dict.fromkeys(remark for _, remark in in_order if remark.kind == kind))

    def said(self, kind: str) -> list[str]:
        return [remark.text for remark in self.remarks_of(kind)]

    def add(self, rank: int, record: Any) -> None:
        match record:
            case Remark():
                self.remarks.append((rank, record))
            case Roster():
                self.occasions = record.occasions
                for tensor in record.tensors:
                    self.training.add_tensor(rank, tensor)
            case Snapshot():
                self.training.add_snapshot(rank, record)
            case ModelGroup():
                self.training.add_group(rank, list(record.members), record.routes)
            case Clipping():
                self.clip_factors.append(record.factor)
            case GradientNorms():
                self.norms = record
            case Fetch():
                self.fetches[rank].append(record)


def journal_in(scratch: Path) -> Path:
    """The one folder that all runs share as it is."""
    return scratch / "journal"


def _run_in_process(launch: Launch, manner: Manner, rank: int, scratch: Path, layer: Path) -> None:
    recorder = Recorder(manner.steps, manner.feed, is_probe=manner.is_reference and not manner.feed)

    def remarking(kind: str) -> Callable[..., None]:
        return lambda text="": recorder.remark(Remark(kind, text))

    def on_half_type() -> None:
        recorder.remark(Remark(Remark.HALF_TYPE))
        multiply_halves_in_float32()

    seed_rank(rank)
    share_shapes(journal_in(scratch))
    take_norms_in_float64()
    map_gpus(launch.ranks_per_node, rank % launch.ranks_per_node, remarking(Remark.MAPPED))
    draw_dtensors_whole(remarking(Remark.DRAWN_WHOLE))
    if launch.reference:
        turn_dropout_off(lambda _: recorder.remark(Remark(Remark.NOTE, "dropout is turned off in both runs")))
    if manner.is_widened:
        widen_half_types()
    else:
        watch_half_types(on_half_type)
    if manner.loss_scale != 1:
        scale_losses(manner.loss_scale, remarking(Remark.SCALED_LOSS))
    if manner.is_reference:
        shrink_meshes(remarking(Remark.SHRUNK_MESH))
    EmptyTensors(remarking(Remark.NEVER_INITIALISED)).install()
    recorder.install()
    Samples(recorder, launch.replay_batches, manner.replay).install()
    if manner.is_first:
        journal_writes(journal_in(scratch))
    else:
        isolate_files(journal_in(scratch), layer)
    sys.dont_write_bytecode = True
    try:
        manner.main()
    except SystemExit as exit:
        if exit.code:
            raise
    recorder.finish()


def run_once(launch: Launch, manner: Manner, scratch: Path) -> Run:
    run = Run(_core.Training(manner.world_size), [[] for _ in range(manner.world_size)])
    folder, layer = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
    job = Job(
        world_size=manner.world_size,
        ranks_per_node=min(manner.world_size, launch.ranks_per_node),
        main=lambda: _run_in_process(launch, manner, int(os.environ["RANK"]), scratch, layer),
        scratch=folder,
        on_record=run.add,
        label=manner.label,
        transport=launch.transport,
        # One process does the work of all ranks.
        timeout=launch.timeout * launch.world_size / manner.world_size,
        max_memory=launch.max_memory,
        pictures=launch.pictures and manner.is_first,
    )
    run.outcome = run_job(job)
    return run

"""Puts into the report what the ranks have remarked on."""

from ... import _core
from .records import Remark
from .runs import Launch, Run


def annotate(result: _core.Result, launch: Launch, ranks: Run, notes: list[str], left_out: list[str]) -> None:
    for remark in ranks.remarks_of(Remark.WEAK):
        result.add_warning("weak_check", "step", remark.text, *remark.place)
    if ranks.said(Remark.DRAWN_WHOLE):
        message = "on CPUs, PyTorch draws the same values for every shard of a DTensor; here each was drawn whole"
        result.add_warning("shards_alike", "", message + " and cut, as on GPUs", "", 0)
    if names := ranks.said(Remark.NEVER_INITIALISED):
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        message = f"nothing sets {names[0]}{others} after to_empty; here fixed random values stood in"
        result.add_warning("never_initialised", names[0], message, "", 0)
    notes = list(dict.fromkeys([*ranks.said(Remark.NOTE), *notes]))
    left_out = [] if result.failures() else [*ranks.said(Remark.NOT_COMPARED), *left_out]
    result.describe_run(launch.name, launch.file, launch.world_size, ranks.said(Remark.MAPPED), notes, left_out)

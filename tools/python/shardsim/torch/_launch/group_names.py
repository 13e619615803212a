"""Finds groups that only their own members have made."""

from ... import _core
from .._private.in_rank.wire import Place


class GroupNames:
    """PyTorch names a group by how many came before it, and a real backend connects all ranks that give one name."""

    def __init__(self) -> None:
        # By name and members: the lowest rank that has used the group, and where it first did.
        self._uses: dict[str, dict[tuple[int, ...], tuple[int, Place]]] = {}

    def note(self, rank: int, name: str, members: list[int], place: Place) -> None:
        if name and len(members) > 1:
            uses, key = self._uses.setdefault(name, {}), tuple(members)
            if key not in uses or rank < uses[key][0]:
                uses[key] = (rank, place)

    def judge(self, result: _core.Result) -> None:
        name = min((name for name, uses in self._uses.items() if len(uses) > 1), default=None)
        if name is None:
            return
        sides = sorted((use, members) for members, use in self._uses[name].items())[:2]
        lines = [
            f"ranks disagree in the members of group {name}; every rank must make the same calls of new_group, in the "
            "same order, even for groups that it is not in",
            *(f"rank {rank}: {_core.describe_ranks(list(own))} (used {place.where})" for (rank, place), own in sides),
        ]
        place = sides[0][0][1]
        result.add_failure("collective_mismatch", "new_group", "\n".join(lines), place.file, place.line)

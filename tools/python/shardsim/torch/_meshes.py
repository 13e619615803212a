"""A capture's device meshes and process groups, as the meshes of a scenario."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import DeviceMesh

from ._private import dtensors

Group = tuple[int, ...]


@dataclass(frozen=True)
class MeshOutline:
    """A mesh as every rank would describe it. It gets its name in the scenario once all ranks' meshes are known."""

    names: tuple[str, ...]
    shape: tuple[int, ...]
    #: Of all its copies, one after another.
    ranks: tuple[int, ...]
    #: The mesh that it was derived from, if any.
    root: "MeshOutline | None" = None
    is_slice: bool = False

    def groups_along(self, dim: int) -> set[Group]:
        with dtensors.outside_all_modes():
            grid = torch.tensor(self.ranks).view(self.shape).movedim(dim, -1)
            return set(map(tuple, grid.reshape(-1, self.shape[dim]).tolist()))


def outline_of(mesh: DeviceMesh) -> MeshOutline:
    names = tuple(mesh.mesh_dim_names or map(str, range(mesh.ndim)))
    own, root = (names, tuple(mesh.shape), tuple(dtensors.ranks_of(mesh))), dtensors.root_of(mesh)
    return MeshOutline(*own) if mesh == root else MeshOutline(*own, outline_of(root), dtensors.is_slice_of(mesh, root))


class Meshes:
    """The root is that of the first mesh over all ranks. What is no slice of it has its ranks listed."""

    def __init__(self, used: Iterable[MeshOutline], world_size: int) -> None:
        roots = (mesh.root or mesh for mesh in used)
        world = MeshOutline(("world",), (world_size,), tuple(range(world_size)))
        self.root = next((root for root in roots if len(root.ranks) == world_size), world)
        #: The scenario's "meshes".
        self.entries: dict[str, Any] = {}
        self._listed: dict[MeshOutline, str] = {}
        self._used_names = set(self.root.names)

    def key_of(self, mesh: MeshOutline) -> dict[str, str]:
        """The "mesh" key of a tensor or a `from_local`."""
        if mesh == self.root:
            return {}
        if mesh.is_slice and mesh.root == self.root:
            self.entries["+".join(mesh.names)] = {"slice": list(mesh.names)}
            return {"mesh": "+".join(mesh.names)}
        return {"mesh": self._list_ranks(mesh)}

    def dim_for(self, groups: list[Group]) -> str:
        """A dimension along which the ranks fall into these groups, which have one size."""
        for dim, name in enumerate(self.root.names):
            if self.root.groups_along(dim).issuperset(groups):
                return name
        ranks = tuple(rank for group in groups for rank in group)
        return self._list_ranks(MeshOutline(("group",), (len(groups[0]),), ranks))

    def _unused(self, name: str) -> str:
        """A step finds a dimension by its name alone."""
        while name in self._used_names:
            name += "'"
        self._used_names.add(name)
        return name

    def _list_ranks(self, mesh: MeshOutline) -> str:
        if mesh not in self._listed:
            names, shape, ranks = list(map(self._unused, mesh.names)), list(mesh.shape), list(mesh.ranks)
            entry, copies = "+".join(names), len(ranks) // math.prod(shape)
            if copies == 1:
                self.entries[entry] = {"shape": shape, "names": names, "ranks": ranks}
            else:
                every = f"copies of {entry}"
                self.entries[every] = {"shape": [copies, *shape], "names": [every, *names], "ranks": ranks}
                self.entries[entry] = {"from": every, "slice": names}
            self._listed[mesh] = entry
        return self._listed[mesh]

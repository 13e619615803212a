"""A capture's device meshes and process groups, as the meshes of a scenario."""

import math
from typing import Any

from torch.distributed.tensor import DeviceMesh

from ._private import dtensors
from ._private.fragments import CaptureError


def _names_of(mesh: DeviceMesh) -> list[str]:
    return list(mesh.mesh_dim_names or map(str, range(mesh.ndim)))


class Meshes:
    """The root is that of the first mesh to be seen. Any mesh or group that is no slice of it has its ranks listed."""

    def __init__(self) -> None:
        self.root: DeviceMesh | None = None
        #: The scenario's "meshes".
        self.entries: dict[str, Any] = {}
        #: By names, shape and ranks: the entry, and its names for the dimensions.
        self._listed: dict[Any, tuple[str, list[str]]] = {}
        self._used_names: set[str] = set()

    def key_of(self, mesh: DeviceMesh) -> dict[str, str]:
        """The "mesh" key of a tensor or a `from_local`."""
        entry = self._describe(mesh)[0]
        return {"mesh": entry} if entry else {}

    def is_known(self, mesh: DeviceMesh) -> bool:
        """Whether it has the root, or the step has used it."""
        key = (tuple(_names_of(mesh)), tuple(mesh.shape), tuple(dtensors.ranks_of(mesh)))
        return dtensors.root_of(mesh) == self.root or key in self._listed

    def dim_name(self, mesh: DeviceMesh, dim: int) -> str:
        return self._describe(mesh)[1][dim]

    def dim_of_group(self, group: Any) -> str | None:
        """The dimension of the root that has this very process group."""
        root = self.root
        dims = [] if root is None else [dim for dim in range(root.ndim) if root.get_group(dim) == group]
        return _names_of(root)[dims[0]] if root is not None and dims else None

    def dim_for_groups(self, groups: list[list[int]]) -> str:
        """A dimension along which the ranks fall into these groups, which have one size."""
        return self._list_ranks(["group"], [len(groups[0])], [rank for group in groups for rank in group])[1][0]

    def _describe(self, mesh: DeviceMesh) -> tuple[str, list[str]]:
        if self.root is None:
            self.root = dtensors.root_of(mesh)
            self._used_names.update(_names_of(self.root))
        names = _names_of(mesh)
        if mesh == self.root:
            return "", names
        if dtensors.is_slice_of(mesh, self.root):
            self.entries["+".join(names)] = {"slice": names}
            return "+".join(names), names
        ranks = dtensors.ranks_of(mesh)
        if sorted(ranks) != sorted(dtensors.ranks_of(self.root)):
            raise CaptureError(f"cannot capture a tensor on {mesh}: all meshes must be made of the same ranks")
        return self._list_ranks(names, list(mesh.shape), ranks)

    def _unused(self, name: str) -> str:
        """A step finds a dimension by its name alone."""
        while name in self._used_names:
            name += "'"
        self._used_names.add(name)
        return name

    def _list_ranks(self, names: list[str], shape: list[int], ranks: list[int]) -> tuple[str, list[str]]:
        key = (tuple(names), tuple(shape), tuple(ranks))
        if key not in self._listed:
            own = list(map(self._unused, names))
            entry, copies = "+".join(own), len(ranks) // math.prod(shape)
            if copies == 1:
                self.entries[entry] = {"shape": shape, "names": own, "ranks": ranks}
            else:
                every = f"copies of {entry}"
                self.entries[every] = {"shape": [copies, *shape], "names": [every, *own], "ranks": ranks}
                self.entries[entry] = {"from": every, "slice": own}
            self._listed[key] = (entry, own)
        return self._listed[key]

"""Lets one process run a script whose mesh has a fixed shape."""

import sys
from collections.abc import Callable, Sequence

from torch.distributed.device_mesh import init_device_mesh

from .patching import map_argument


def shrink_meshes(on_shrunk: Callable[[str], None]) -> None:
    def shrunk(shape: Sequence[int]) -> Sequence[int]:
        if all(size == 1 for size in shape):
            return shape
        on_shrunk(str(tuple(shape)))
        return (1,) * len(shape)

    # A test's module has imported it by name before the fork.
    original = init_device_mesh
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("init_device_mesh") is original:
            map_argument(module, "init_device_mesh", 1, "mesh_shape", shrunk)

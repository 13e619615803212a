"""Lets one process run a script whose mesh has a fixed shape."""

from collections.abc import Callable, Sequence

from torch.distributed.device_mesh import init_device_mesh

from .patching import map_argument, modules_holding


def shrink_meshes(on_shrunk: Callable[[str], None]) -> None:
    def shrunk(shape: Sequence[int]) -> Sequence[int]:
        if all(size == 1 for size in shape):
            return shape
        on_shrunk(str(tuple(shape)))
        return (1,) * len(shape)

    for module in modules_holding(init_device_mesh):
        map_argument(module, "init_device_mesh", 1, "mesh_shape", shrunk)

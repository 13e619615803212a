"""The fake process group, and placements in shardsim's spelling."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import _mesh_resources
from torch.distributed.distributed_c10d import _resolve_process_group
from torch.distributed.tensor import DTensor, Placement, _redistribute
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore

from .._versions import installed

_RELEASE = installed()


def forget_meshes() -> None:
    """DTensor's caches take a mesh for any equal one, even another rank's, and hold its groups and its shard sizes."""
    DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding.cache.cache_clear()
    _redistribute._gen_transform_infos.cache_clear()
    if _RELEASE >= (2, 10):
        torch._C._clear_DTensor_sharding_propagator_cache()
        _redistribute.clear_redistribute_planner_cache()
    else:
        # Here slices and flattened meshes are remembered in tables of the thread, and not by their root.
        for table in ("child_to_root_mapping", "root_to_flatten_mapping", "flatten_name_to_root_dims"):
            getattr(_mesh_resources, table).clear()


@contextmanager
def fake_world(rank: int, world_size: int) -> Iterator[None]:
    """This process as one rank of a group whose collectives move nothing."""
    if dist.is_initialized():
        raise RuntimeError("a process group already exists; destroy it first, as each rank is given its own")
    dist.init_process_group("fake", rank=rank, world_size=world_size, store=FakeStore())
    try:
        yield
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
        # Cached decisions hold meshes, which know this rank's coordinates.
        forget_meshes()


def process_group(handle: Any) -> Any:
    """From the name or boxed object that an op is given."""
    if isinstance(handle, str):
        return _resolve_process_group(handle)
    return handle if isinstance(handle, dist.ProcessGroup) else dist.ProcessGroup.unbox(handle)


def spell(placement: Placement) -> str:
    if isinstance(placement, _StridedShard):
        return f"_S({placement.dim}, {placement.split_factor})"
    # Its class has had other names and homes.
    if hasattr(placement, "mask_buffer"):
        return "P(masked)"
    if placement.is_partial():
        order = getattr(placement, "norm_type", None)
        return f"P({placement.reduce_op})" if order is None else f"P(norm, {order})"
    return "R" if placement.is_replicate() else f"S({placement.dim})"


def _turns(tensor: DTensor) -> dict[int, int]:
    """By mesh dimension, for the tensor dimensions that are not cut from left to right."""
    if _RELEASE < (2, 10):
        return {}
    # Strided shards may stand for an order. Some releases then also store the order, which must not count twice.
    is_strided = any(isinstance(one, _StridedShard) for one in tensor.placements)
    if is_strided and getattr(tensor._spec, "use_strided_shard_as_shard_order", True):
        return {}
    orders = [entry.mesh_dims for entry in tensor._spec.shard_order or ()]
    return {dim: turn for order in orders if list(order) != sorted(order) for turn, dim in enumerate(order)}


def has_shard_order(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, DTensor) and bool(_turns(tensor))


def placements_of(tensor: DTensor) -> list[str]:
    turns = _turns(tensor)
    return [spell(one) + (f"[{turns[dim]}]" if dim in turns else "") for dim, one in enumerate(tensor.placements)]

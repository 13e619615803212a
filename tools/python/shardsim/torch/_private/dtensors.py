"""What a capture needs to know of DTensor's insides."""

import inspect
import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CodeType
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed._local_tensor import LocalTensor, _map_to_rank_local_val, enabled_local_tensor_mode
from torch.distributed._local_tensor._c10d import _prepare_collective_groups
from torch.distributed.tensor import DeviceMesh, DTensor
from torch.distributed.tensor._api import _FromTorchTensor, _normalize_placements_for_grad, _ToTorchTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._redistribute import Redistribute
from torch.distributed.tensor._utils import _compute_local_shape_and_global_offset
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from .._source import frames, user_frames
from .fragments import CaptureError
from .groups import spell

DispatchMode = TorchDispatchMode
outside_all_modes = _disable_current_modes


def root_of(mesh: DeviceMesh) -> DeviceMesh:
    return mesh._get_root_mesh()


def ranks_of(mesh: DeviceMesh) -> list[int]:
    """Of all its copies, one after another."""
    with _disable_current_modes():
        return list(mesh._layout.remap_to_tensor(mesh._rank_map).flatten().tolist())


def is_slice_of(mesh: DeviceMesh, root: DeviceMesh) -> bool:
    layouts = dict(zip(root.mesh_dim_names or (), root._layout, strict=False))
    if not mesh.mesh_dim_names or mesh._flatten_rank_map != root._flatten_rank_map:
        return False
    return all(layouts.get(name) == own for name, own in zip(mesh.mesh_dim_names, mesh._layout, strict=True))


def sees_every_rank() -> bool:
    """Whether this process stands for all ranks."""
    return not dist.is_initialized() or dist.get_backend() == "fake"


def is_elsewhere(tensor: torch.Tensor) -> bool:
    """Whether it is a DTensor on a mesh that leaves this rank out."""
    return isinstance(tensor, DTensor) and _leaves_out_this_rank(tensor.device_mesh)


def _leaves_out_this_rank(mesh: DeviceMesh) -> bool:
    if enabled_local_tensor_mode() is not None or mesh.get_coordinate() is not None:
        return False
    if sees_every_rank():
        raise CaptureError(f"cannot capture a tensor on {mesh}, which leaves out the fake process group's own rank")
    return True


def members_by_rank(group: Any) -> list[tuple[int, ...]]:
    """The group of each rank that this process stands for. The others are taken to have groups parallel to its own."""
    own = tuple(dist.get_process_group_ranks(group))
    if not sees_every_rank():
        return [own]
    try:
        with _disable_current_modes():
            first, shifts, _ = _prepare_collective_groups(group)
    except AssertionError:
        first, shifts = [], []
    groups = {rank + shift: tuple(member + shift for member in first) for shift in shifts for rank in first}
    if sorted(groups) != list(range(dist.get_world_size())):
        raise CaptureError(
            f"cannot capture a collective of the ranks {list(own)} on the fake process group, where the other ranks "
            "must fall into groups parallel to it; use a real process group"
        )
    return [groups[rank] for rank in sorted(groups)]


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """A pending collective's result and its wrapper are one value."""
    return tensor.elem if isinstance(tensor, AsyncCollectiveTensor) else tensor


def has_real_values() -> bool:
    """On its own, the fake process group leaves the other ranks' shards unknown."""
    return not dist.is_initialized() or dist.get_backend() != "fake" or enabled_local_tensor_mode() is not None


def waited_for(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.wait() if isinstance(tensor, AsyncCollectiveTensor) else tensor


def plain_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensors that hold its data in this process: one, or under LocalTensorMode one for each rank."""
    tensor = unwrapped(tensor._local_tensor if isinstance(tensor, DTensor) else tensor)
    return [part for _, part in sorted(tensor._local_tensors.items())] if isinstance(tensor, LocalTensor) else [tensor]


def copies_of(parts: list[torch.Tensor]) -> list[torch.Tensor]:
    with _disable_current_modes():
        return [part.detach().cpu().clone(memory_format=torch.contiguous_format) for part in parts]


def numbers_in(tensor: torch.Tensor) -> list[Any]:
    """What `item` gives on each rank of this process."""
    parts = plain_parts(waited_for(tensor._local_tensor if isinstance(tensor, DTensor) else tensor))
    with _disable_current_modes():
        return [part.item() for part in parts]


def is_even(tensor: DTensor) -> bool:
    """Whether all its shards have one shape."""
    cuts = [1] * tensor.ndim
    for size, placement in zip(tensor.device_mesh.shape, tensor.placements, strict=True):
        if hasattr(placement, "dim"):
            cuts[placement.dim] *= size
    return all(length % count == 0 for length, count in zip(tensor.shape, cuts, strict=True))


def fits_its_shape(tensor: DTensor) -> bool:
    """Whether its shards have its sizes along each dimension that is not cut."""
    cut = {placement.dim for placement in tensor.placements if hasattr(placement, "dim")}
    whole = [dim for dim in range(tensor.ndim) if dim not in cut]
    parts = plain_parts(tensor)
    return all(part.ndim == tensor.ndim and all(part.shape[d] == tensor.shape[d] for d in whole) for part in parts)


def base_of(tensor: DTensor) -> DTensor | None:
    """The DTensor that autograd knows it to be a view of."""
    return tensor._base if isinstance(tensor._base, DTensor) else None


def same_view_of(other: torch.Tensor, view: DTensor) -> torch.Tensor:
    """Takes of `other` the view that `view` is of its base."""
    return view._view_func_unsafe(other)


def placed_copy(tensor: DTensor) -> DTensor:
    """Made without communicating, as `clone` of a Partial may."""
    with torch.no_grad():
        return DTensor(waited_for(tensor._local_tensor).detach().clone(), tensor._spec, requires_grad=False)


def from_every_process(own: Any) -> list[Any]:
    """By rank; or only `own`, where there are no other processes."""
    if sees_every_rank():
        return [own]
    gathered: list[Any] = [None] * dist.get_world_size()
    with _disable_current_modes():
        # A float8 tensor does not survive plain pickling.
        torch.save(own, packed := io.BytesIO())
        dist.all_gather_object(gathered, packed.getvalue())
        return [torch.load(io.BytesIO(one), weights_only=False) for one in gathered]


def whole_of(tensor: DTensor) -> torch.Tensor:
    """Not every backend moves every dtype, and float32 holds each of these exactly."""
    is_rare = tensor.dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.int16)
    return waited_for(tensor.float().full_tensor()).to(tensor.dtype) if is_rare else tensor.full_tensor()


def values_by_rank(tensor: torch.Tensor | None) -> list[torch.Tensor | None]:
    """A plain tensor on each rank that has it, or just one where no others can be had. It may communicate."""
    parts = [None] if tensor is None else copies_of(plain_parts(waited_for(tensor)))
    return [value for own in from_every_process(parts) for value in own]


def calls_by_rank(args: Any, kwargs: Any) -> list[tuple[Any, Any, list[Any]]]:
    """A call's arguments, and its tensors' shapes. Under LocalTensorMode they may differ, and each rank has its own."""
    leaves = tree_leaves((args, kwargs))
    shapes = [
        [leaf.shape] if isinstance(leaf, DTensor) else [part.shape for part in plain_parts(leaf)]
        for leaf in leaves
        if isinstance(leaf, torch.Tensor)
    ]
    mode = enabled_local_tensor_mode()
    differs = any(isinstance(leaf, torch.SymInt) for leaf in leaves) or any(len(set(own)) > 1 for own in shapes)
    calls = []
    for rank in sorted(mode.ranks) if mode is not None and differs else [0]:
        own = tree_map_only(torch.SymInt, partial(_map_to_rank_local_val, rank=rank), (args, kwargs))
        calls.append((own[0], own[1], [by_rank[rank % len(by_rank)] for by_rank in shapes]))
    return calls


def run_once(func: Any, args: Any, kwargs: Any) -> Any:
    """LocalTensorMode would write to a tensor that all its ranks share once for each of them."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    is_shared = func.namespace == "aten" and all(type(tensor) is torch.Tensor for tensor in tensors)
    with _disable_current_modes() if is_shared and enabled_local_tensor_mode() is not None else nullcontext():
        return func(*args, **kwargs)


def first_shard_shape(shape: torch.Size, mesh: DeviceMesh, placements: Any) -> tuple[int, ...]:
    with _disable_current_modes():
        local = _compute_local_shape_and_global_offset(shape, mesh.shape, [0] * mesh.ndim, placements, skip_offset=True)
        return tuple(local[0])


def chosen_placements(func: Any, args: Any, kwargs: Any) -> list[Any] | None:
    """Where DTensor brings each tensor operand before it runs the op; None if it runs something else instead."""
    dispatcher = DTensor._op_dispatcher
    if func in dispatcher._custom_op_handlers:
        return None
    info = dispatcher.unwrap_to_op_info(func, args, kwargs)
    try:
        dispatcher.sharding_propagator.propagate(info)
    except NotImplementedError:
        return None
    sharding = info.output_sharding
    schema = sharding.redistribute_schema if sharding.needs_redistribute else info.schema
    leaves = tree_leaves((schema.args_schema, schema.kwargs_schema))
    chosen = [leaf.placements for leaf in leaves if isinstance(leaf, DTensorSpec)]
    # A masked lookup is PyTorch's own kernel, not the op's.
    specs = sharding.output_spec if isinstance(sharding.output_spec, tuple | list) else [sharding.output_spec]
    involved = [*chosen, *(spec.placements for spec in specs if spec is not None)]
    return None if any(spell(one) == "P(masked)" for placements in involved for one in placements) else chosen


def autograd_position() -> tuple[bool, int]:
    """Whether this is a backward, and the number of the autograd node that is being run or was last made."""
    node = torch._C._current_autograd_node()
    return (True, node._sequence_nr()) if node is not None else (False, torch.autograd._get_sequence_nr() - 1)


def _subclasses(kind: type) -> Iterator[Any]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


@lru_cache(maxsize=1024)
def _function_with(code: CodeType) -> str | None:
    for function in _subclasses(torch.autograd.Function):
        if getattr(inspect.unwrap(getattr(function, code.co_name)), "__code__", None) == code:
            return str(function.__name__)
    return None


def running_function() -> str | None:
    """The name of a user's autograd Function whose forward or backward is running."""
    codes = (frame.f_code for frame in user_frames() if frame.f_code.co_name in ("forward", "backward"))
    return next(filter(None, map(_function_with, codes)), None)


def is_recomputing() -> bool:
    """Whether a checkpoint is running its forward again."""
    return any(frame.f_code.co_name == "recompute_fn" for frame in frames())


def is_seeding() -> bool:
    """Whether autograd is making the gradient that a backward starts from."""
    return any(frame.f_code.co_name == "_make_grads" for frame in frames())


@dataclass
class Crossing:
    """What a call's operand and result do not show."""

    #: Only in the backward of `to_local` or `from_local`: the forward's placements, and the gradient's.
    forward_placements: list[str] | None = None
    grad_placements: list[str] | None = None
    #: Whether a `from_local` makes its replicas equal, as `run_check` has it.
    broadcasts: bool = False
    #: Whether its mesh leaves this rank out.
    is_elsewhere: bool = False


def _mesh_crossed(name: str, ctx: Any, operand: Any, rest: tuple[Any, ...]) -> DeviceMesh:
    if isinstance(operand, DTensor):
        return operand.device_mesh
    return rest[0] if name == "forward" else ctx.dtensor_spec.mesh


def _crossing_of(function: Any, name: str, ctx: Any, operand: Any, rest: tuple[Any, ...]) -> Crossing:
    if operand is not None and _leaves_out_this_rank(_mesh_crossed(name, ctx, operand, rest)):
        return Crossing(is_elsewhere=True)
    if name == "forward" or function is Redistribute:
        return Crossing(broadcasts=function is _FromTorchTensor and rest[2])
    forward = ctx.forward_input_placements if function is _FromTorchTensor else ctx.dtensor_spec.placements
    backward = ctx.grad_placements or _normalize_placements_for_grad(forward)
    return Crossing(list(map(spell, forward)), list(map(spell, backward)))


@contextmanager
def watching_crossings(on_crossing: Callable[[Callable[[], Any], Any, Crossing], Any]) -> Iterator[None]:
    """Has `redistribute`, `to_local`, `from_local` and their backwards, which are not ops, run by
    `on_crossing(run, operand, crossing)`."""

    def watched(function: Any, name: str) -> Any:
        original = getattr(function, name)

        def cross(ctx: Any, operand: Any, *rest: Any) -> Any:
            crossing = _crossing_of(function, name, ctx, operand, rest)
            return on_crossing(lambda: original(ctx, operand, *rest), operand, crossing)

        return staticmethod(cross)

    with ExitStack() as stack:
        for function in (Redistribute, _ToTorchTensor, _FromTorchTensor):
            for name in ("forward", "backward"):
                stack.enter_context(mock.patch.object(function, name, watched(function, name)))
        yield

"""What a capture needs to know of DTensor's insides."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed._local_tensor import LocalTensor, enabled_local_tensor_mode
from torch.distributed.tensor import DeviceMesh, DTensor
from torch.distributed.tensor._api import _FromTorchTensor, _normalize_placements_for_grad, _ToTorchTensor
from torch.distributed.tensor._redistribute import Redistribute
from torch.distributed.tensor._utils import _compute_local_shape_and_global_offset
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from .groups import spell

DispatchMode = TorchDispatchMode
outside_all_modes = _disable_current_modes


def root_of(mesh: DeviceMesh) -> DeviceMesh:
    return mesh._get_root_mesh()


def ranks_of(root: DeviceMesh) -> list[int]:
    with _disable_current_modes():
        return list(root.mesh.flatten().tolist())


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """A pending collective's result and its wrapper are one value."""
    return tensor.elem if isinstance(tensor, AsyncCollectiveTensor) else tensor


def has_real_values() -> bool:
    """On its own, the fake process group leaves the other ranks' shards unknown."""
    return not dist.is_initialized() or dist.get_backend() != "fake" or enabled_local_tensor_mode() is not None


def values_by_rank(tensor: torch.Tensor) -> list[torch.Tensor]:
    """A plain tensor on each rank, or just one where no others can be had. It may communicate."""
    tensor = tensor.wait() if isinstance(tensor, AsyncCollectiveTensor) else tensor
    with _disable_current_modes():
        if isinstance(tensor, LocalTensor):
            return [local.detach().cpu().clone() for _, local in sorted(tensor._local_tensors.items())]
        own = tensor.detach().cpu().clone()
        if not dist.is_initialized() or dist.get_backend() == "fake":
            return [own]
        gathered: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(gathered, own)
        return gathered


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
    chosen = [spec.placements for spec in schema.args_spec]
    # A masked lookup is PyTorch's own kernel, not the op's.
    specs = sharding.output_spec if isinstance(sharding.output_spec, tuple | list) else [sharding.output_spec]
    involved = [*chosen, *(spec.placements for spec in specs if spec is not None)]
    return None if any(spell(one) == "P(masked)" for placements in involved for one in placements) else chosen


def autograd_position() -> tuple[bool, int]:
    """Whether this is a backward, and the number of the autograd node that is being run or was last made."""
    node = torch._C._current_autograd_node()
    return (True, node._sequence_nr()) if node is not None else (False, torch.autograd._get_sequence_nr() - 1)


@contextmanager
def watching_crossings(on_crossing: Callable[[Callable[[], Any], Any, list[str] | None], Any]) -> Iterator[None]:
    """Has `redistribute`, `to_local`, `from_local` and their backwards, which are not ops, run by
    `on_crossing(run, operand, placements)`. The placements, if any, are where the operand is brought first."""

    def watched(original: Callable[..., Any]) -> Any:
        def cross(ctx: Any, operand: Any, *rest: Any) -> Any:
            placements = None
            if isinstance(operand, DTensor) and hasattr(ctx, "forward_input_placements"):
                wanted = ctx.grad_placements or _normalize_placements_for_grad(ctx.forward_input_placements)
                placements = [spell(placement) for placement in wanted]
            return on_crossing(lambda: original(ctx, operand, *rest), operand, placements)

        return staticmethod(cross)

    with ExitStack() as stack:
        for function in (Redistribute, _ToTorchTensor, _FromTorchTensor):
            for name in ("forward", "backward"):
                stack.enter_context(mock.patch.object(function, name, watched(getattr(function, name))))
        yield

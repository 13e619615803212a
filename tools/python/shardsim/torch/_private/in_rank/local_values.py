"""Reads and writes this process's own elements of a tensor, unseen by the script and its modes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import _disable_current_modes

from ..._launch.records import Array, StatedLayout
from ..._tensors import Raw, from_raw
from ..groups import placements_of

_MOST_DIMS = 8


@contextmanager
def unseen() -> Iterator[None]:
    without_modes = _disable_current_modes() if torch._C._len_torch_dispatch_stack() else nullcontext()
    with without_modes, torch._C.DisableTorchFunction(), torch.no_grad():
        yield


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def is_on_its_way(tensor: torch.Tensor) -> bool:
    inner = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
    return isinstance(inner, AsyncCollectiveTensor) and not inner.completed


def _has_own_kernels(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def local_of(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """A plain view of it; None if it has no memory to read, as when FSDP has freed it. Call it `unseen`."""
    if isinstance(tensor, DTensor):
        tensor = tensor._local_tensor
    if isinstance(tensor, AsyncCollectiveTensor):
        tensor = tensor.elem
    if tensor is None or torch.nn.parameter.is_lazy(tensor) or _has_own_kernels(tensor):
        return None
    if (
        tensor.is_meta
        or tensor.is_nested
        or tensor.is_quantized
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    ):
        return None
    if tensor.layout != torch.strided:
        return tensor.detach().to_dense()
    if tensor.numel() > 0 and tensor.untyped_storage().nbytes() == 0:
        return None
    return torch.view_as_real(tensor.detach().resolve_conj()) if tensor.is_complex() else tensor.detach()


def copy_of(tensor: torch.Tensor | None) -> Array | None:
    with unseen():
        local = local_of(tensor)
        if local is None:
            return None
        is_narrow = local.is_floating_point() and local.itemsize <= 4
        copy = local.to(torch.float32 if is_narrow else torch.float64, copy=True, memory_format=torch.contiguous_format)
        return copy.flatten(_MOST_DIMS - 1).numpy() if copy.dim() > _MOST_DIMS else copy.numpy()


def overwrite(tensor: torch.Tensor | None, raw: Raw | None) -> None:
    """NaN leaves an element as it is. The version does not change, so that a graph that has saved it stays valid."""
    with unseen():
        local = local_of(tensor)
        if raw is not None and local is not None and local.numel() == (values := from_raw(raw)).numel():
            values = values.view(local.shape)
            local.data.copy_(torch.where(values.isnan(), local, values))


def stated_layout(tensor: torch.Tensor) -> StatedLayout | None:
    if not isinstance(tensor, DTensor) or tensor.is_complex() or tensor.device_mesh.get_coordinate() is None:
        return None
    mesh = tensor.device_mesh
    placements = ", ".join(placements_of(tensor))
    return StatedLayout(
        list(tensor.shape), list(mesh.shape), list(mesh.get_coordinate()), placements, int(mesh.mesh.min())
    )


def gradient_of(parameter: torch.Tensor) -> torch.Tensor | None:
    """Laid out as the parameter is. An optimiser's ops would redistribute it in the same way."""
    gradient = parameter.grad
    if isinstance(gradient, DTensor) and isinstance(parameter, DTensor) and gradient.placements != parameter.placements:
        with torch.no_grad():
            return gradient.detach().redistribute(placements=parameter.placements)
    return gradient


def first_tensor(value: Any) -> torch.Tensor | None:
    """Leaving out single numbers, such as a loss."""
    if isinstance(value, torch.Tensor):
        return value if value.dim() > 0 else None
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, tuple | list) else ()
    return next((tensor for tensor in map(first_tensor, items) if tensor is not None), None)

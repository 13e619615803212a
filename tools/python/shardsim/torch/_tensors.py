"""Tensors between PyTorch, the C++ core and Python source."""

import torch

from .. import _core

DTYPES = _core.dtypes()

Raw = tuple[str, list[int], bytearray]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def from_raw(raw: Raw) -> torch.Tensor:
    name, shape, data = raw
    dtype = getattr(torch, name)
    return torch.frombuffer(data, dtype=dtype).view(shape) if data else torch.empty(shape, dtype=dtype)


def to_raw(tensor: torch.Tensor) -> tuple[str, object]:
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if dtype_name(tensor.dtype) not in DTYPES:
        tensor = tensor.to(torch.float64 if tensor.is_floating_point() else torch.int64)
    dense = tensor.detach().cpu().resolve_neg().contiguous()
    # Not every version of PyTorch can export a float8 buffer.
    is_float8 = dense.is_floating_point() and dense.dtype.itemsize == 1
    return dtype_name(tensor.dtype), dense.view(torch.uint8) if is_float8 else dense


def results_in(result: object) -> list[torch.Tensor]:
    """The tensors that a callable returned. A number counts as one."""
    if isinstance(result, tuple | list):
        return [tensor for item in result for tensor in results_in(item)]
    if isinstance(result, bool | int | float):
        return [torch.tensor(result, dtype=torch.float64 if isinstance(result, float) else None)]
    return [result] if isinstance(result, torch.Tensor) else []


def as_source(tensor: torch.Tensor) -> str:
    """An expression that makes it again."""
    if tensor.numel() == 0:
        return f"torch.empty({list(tensor.shape)}, dtype={tensor.dtype})"
    values = repr(tensor.tolist()).replace("inf", "torch.inf").replace("nan", "torch.nan")
    return f"torch.tensor({values}, dtype={tensor.dtype})"

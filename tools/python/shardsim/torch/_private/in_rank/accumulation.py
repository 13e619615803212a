"""Replaces the CPU kernels whose way of adding up is far from a GPU's, in precision or in speed.

The work is still PyTorch's, by way of a sister op, such as the `out` form, whose kernel is left as it is.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten
_kernels = torch.library.Library("aten", "IMPL")


def _replace(op: Any, kernel: Callable[..., torch.Tensor]) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _kernels.impl(op, kernel, "CPU")


def _norm(tensor: torch.Tensor, *args: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    result = tensor.new_empty(0, dtype=(dtype or tensor.dtype).to_real() if tensor.is_complex() else dtype)
    if result.dtype == torch.float32 and tensor.is_floating_point() and tensor.itemsize <= 4:
        return _norm(tensor, *args, dtype=torch.float64).float()
    return aten.linalg_vector_norm.out(tensor, *args, dtype=dtype, out=result)


def _dot(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    if a.dtype == b.dtype == torch.float32:
        return _dot(a.double(), b.double()).float()
    return torch.mv(a[None], b).sum(dtype=a.dtype)


def _multiply(into: Any, /, *operands: torch.Tensor, **scales: float) -> torch.Tensor:
    dtype = operands[-1].dtype
    if dtype.is_floating_point and dtype.itemsize == 2 and all(one.dtype == dtype for one in operands):
        return _multiply(into, *(one.float() for one in operands), **scales).to(dtype)
    return into(*operands, **scales, out=operands[-1].new_empty(0))


@functools.cache
def take_norms_in_float64() -> None:
    """A CPU adds squares one by one and loses the small ones, which makes the norm of ten million elements 5e-4 too
    small. A shard's is nearer, so clipping would scale the two runs' gradients differently."""
    _replace(aten.linalg_vector_norm.default, _norm)
    _replace(aten.dot.default, _dot)


@functools.cache
def multiply_halves_in_float32() -> None:
    """A CPU with no instructions for half types takes over ten times as long with them. Every product then passes
    through Python, so call this only once a half type is in use."""
    for op in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm):
        _replace(op.default, functools.partial(_multiply, op.out))

"""ATen ops in shardsim's ops, where PyTorch's own definition looks at sizes or uses ops that shardsim lacks.

Each equals its op on real numbers, wherever the op accepts the call. It gives `NotImplemented` for a call that it does
not cover. One formula serves all of an op's overloads.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_NONE, _MEAN = 0, 1


def _to(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    given = [one.dtype if isinstance(one, Tensor) else one for one in (*args, *kwargs.values())]
    return aten._to_copy(x, dtype=next((one for one in given if isinstance(one, torch.dtype)), None))


def _spread_like(x: Tensor, other: Tensor) -> Tensor:
    return x * torch.ones_like(other, dtype=x.dtype)


def _broadcast(tensors: list[Tensor]) -> list[Tensor]:
    return [reduce(_spread_like, tensors[:at] + tensors[at + 1 :], x) for at, x in enumerate(tensors)]


def _added_product(
    product: Callable[..., Tensor], x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    return product(a, b) * alpha if beta == 0 else torch.add(x * beta, product(a, b), alpha=alpha)


def _norm(x: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return aten.linalg_vector_norm(x, 2 if p is None else p, dim or None, keepdim, dtype=dtype)


def _with_mean(spread: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    dim = args[0] if args and not isinstance(args[0], bool) else None
    keepdim = args[2] if len(args) > 2 else kwargs.get("keepdim", False)
    return spread(x, *args, **kwargs), x.mean(dim, keepdim)


def _extremes(x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    dims = [] if dim is None else [dim]
    return x.amin(dims, keepdim), x.amax(dims, keepdim)


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()


def _huber_loss(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Tensor:
    gap = (x - target).abs()
    return _reduced(torch.where(gap < delta, gap * gap * 0.5, (gap - 0.5 * delta) * delta), reduction)


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return torch.where(x > 0, x * scale, (x.clamp(max=0) * input_scale).expm1() * (alpha * scale))


def _cosine_similarity(x: Tensor, y: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    first, second = (one / _norm(one, 2, [dim], True).clamp(min=eps) for one in _broadcast([x, y]))
    return (first * second).sum(dim)


def _fill(x: Tensor, value: Any) -> Tensor:
    return _spread_like(value.to(x.dtype), x) if isinstance(value, Tensor) else torch.full_like(x, value)


def _copy_of(view: Any, *args: Any, **kwargs: Any) -> Any:
    result = view(*args, **kwargs)
    return result.clone() if isinstance(result, Tensor) else [one.clone() for one in result]


_VIEWS = "alias detach expand narrow permute select slice split_with_sizes squeeze t transpose unsqueeze view"

SIZE_FREE_FORMULAS: dict[str, Callable[..., Any]] = {
    **{f"{name}_copy": partial(_copy_of, getattr(aten, name)) for name in _VIEWS.split()},
    "to": _to,
    "expand_as": _spread_like,
    "broadcast_tensors": _broadcast,
    "dropout": lambda x, p, train: NotImplemented if train and p != 0 else x,
    "zero": torch.zeros_like,
    "fill": _fill,
    "copy": lambda x, source, non_blocking=False: _fill(x, source),
    "mv": aten.matmul,
    "vdot": aten.dot,
    "addmv": partial(_added_product, aten.matmul),
    "addr": partial(_added_product, aten.outer),
    "addbmm": partial(_added_product, lambda a, b: aten.bmm(a, b).sum(0)),
    "norm": _norm,
    "cosine_similarity": _cosine_similarity,
    "_softmax_backward_data": lambda grad, y, dim, dtype: y * (grad - (grad * y).sum(dim, keepdim=True)),
    "var_mean": partial(_with_mean, aten.var),
    "std_mean": partial(_with_mean, aten.std),
    "aminmax": _extremes,
    "count_nonzero": lambda x, dim=None: (x != 0).sum(dim),
    "huber_loss": _huber_loss,
    "elu": _elu,
    "celu": lambda x, alpha=1.0: _elu(x, alpha, 1, 1 / alpha),
    "hardtanh": lambda x, min_val=-1, max_val=1: x.clamp(min_val, max_val),
    "hardshrink": lambda x, lambd=0.5: x.masked_fill(x.abs() <= lambd, 0),
    "softshrink": lambda x, lambd=0.5: x - x.clamp(-lambd, lambd),
    "mish": lambda x: x * aten.softplus(x).tanh(),
    "floor_divide": partial(torch.div, rounding_mode="floor"),
    "frac": lambda x: x - x.trunc(),
    "sgn": torch.sign,
    "log10": lambda x: x.log() / math.log(10),
    "sinh": lambda x: (x.expm1() - x.neg().expm1()) / 2,
    "cosh": lambda x: (x.exp() + x.neg().exp()) / 2,
    "tan": lambda x: x.sin() / x.cos(),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "hypot": lambda x, y: (x.square() + y.square()).sqrt(),
    "logaddexp": lambda x, y: torch.maximum(x, y) + (x - y).abs().neg().exp().log1p(),
    "heaviside": lambda x, values: torch.where(x == 0, values, (x > 0).to(x.dtype)),
    "logical_xor": lambda x, y: (x != 0) != (y != 0),
}

"""ATen ops written in ops that shardsim has, where PyTorch's own decomposition is missing or uses others.

They read no sizes where they can help it, so that one formula serves a shard as it does the whole tensor.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
FORMULAS: dict[Any, Callable[..., Any]] = {}
_NONE, _MEAN = 0, 1


def _formula(*ops: Any) -> Callable[[Callable[..., Any]], None]:
    return lambda body: FORMULAS.update(dict.fromkeys(ops, body))


@_formula(aten.copy_.default, aten.copy.default)
def _copy(self: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return source.to(self.dtype).expand(self.shape) if source.shape != self.shape else source.to(self.dtype).clone()


@_formula(aten.zero_.default)
def _zero(self: Tensor) -> Tensor:
    return torch.zeros_like(self)


@_formula(aten.fill_.Scalar, aten.fill.Scalar)
def _fill(self: Tensor, value: float) -> Tensor:
    return torch.full_like(self, value)


@_formula(aten.rsub.Scalar, aten.rsub.Tensor)
def _subtract_from(self: Tensor, other: Any, alpha: float = 1) -> Tensor:
    return self * -alpha + other


@_formula(aten.silu_backward.default)
def _silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    gate = torch.sigmoid(x)
    return grad * gate * (x * (gate.neg() + 1) + 1)


@_formula(aten.gelu_backward.default)
def _gelu_backward(grad: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "none":
        density = (x * x * -0.5).exp() / math.sqrt(2 * math.pi)
        return grad * (((x * math.sqrt(0.5)).erf() + 1) * 0.5 + x * density)
    gain, cubic = math.sqrt(2 / math.pi), 0.044715
    bend = ((x + x * x * x * cubic) * gain).tanh()
    return grad * 0.5 * (bend + 1 + x * ((bend * bend).neg() + 1) * (x * x * (3 * cubic) + 1) * gain)


@_formula(aten.mse_loss_backward.default)
def _mse_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return (x - target) * (2 / x.numel() if reduction == _MEAN else 2) * grad


def _scaled(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else x * weight


def _sum_leading(x: Tensor, kept: int) -> Tensor:
    return x.sum(list(range(x.ndim - kept))) if x.ndim > kept else x.clone()


@_formula(aten.native_layer_norm.default)
def _layer_norm(x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    dims = list(range(-len(shape), 0))
    mean = x.mean(dims, keepdim=True)
    inverse_std = (x.var(dims, correction=0, keepdim=True) + eps).rsqrt()
    result = _scaled((x - mean) * inverse_std, weight)
    return result if bias is None else result + bias, mean, inverse_std


@_formula(aten.native_layer_norm_backward.default)
def _layer_norm_backward(
    grad: Tensor, x: Tensor, shape: list[int], mean: Tensor, inverse_std: Tensor, weight: Any, bias: Any, wanted: Any
) -> list[Tensor]:
    dims = list(range(-len(shape), 0))
    unit, slope = (x - mean) * inverse_std, _scaled(grad, weight)
    centred = slope - slope.mean(dims, keepdim=True) - unit * (slope * unit).mean(dims, keepdim=True)
    gradients = (centred * inverse_std, _sum_leading(grad * unit, len(shape)), _sum_leading(grad, len(shape)))
    return [gradient for gradient, is_wanted in zip(gradients, wanted, strict=True) if is_wanted]


@_formula(aten.threshold_backward.default)
def _threshold_backward(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    return grad.masked_fill(x <= threshold, 0)


@_formula(*([aten.linalg__powsum.default] if hasattr(aten, "linalg__powsum") else []))
def _power_sum(x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return x.abs().pow(ord).sum(dim, keepdim, dtype=dtype)


@_formula(aten.slice_backward.default)
def _slice_backward(grad: Tensor, sizes: list[int], dim: int, start: int, end: int, step: int) -> Tensor:
    dim %= grad.ndim
    kept = range(sizes[dim])[start:end:step]
    if step != 1:
        return grad.new_zeros(sizes).index_add(dim, torch.arange(kept.start, kept.stop, step, device=grad.device), grad)
    padding = [0, 0] * (grad.ndim - 1 - dim) + [kept.start, sizes[dim] - kept.start - len(kept)]
    return aten.constant_pad_nd(grad, padding)


@_formula(aten.select_backward.default)
def _select_backward(grad: Tensor, sizes: list[int], dim: int, index: int) -> Tensor:
    index %= sizes[dim]
    return aten.slice_backward(grad.unsqueeze(dim), sizes, dim, index, index + 1, 1)


def _diagonal_places(x: Tensor, offset: int) -> list[Tensor | None]:
    """As an index of its last two dimensions."""
    row, column = max(-offset, 0), max(offset, 0)
    steps = torch.arange(max(min(x.shape[-2] - row, x.shape[-1] - column), 0), device=x.device)
    return [*[None] * (x.ndim - 2), steps + row, steps + column]


@_formula(aten.diagonal.default)
def _diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    x = x.movedim((dim1, dim2), (-2, -1))
    return aten.index(x, _diagonal_places(x, offset))


@_formula(aten.diagonal_backward.default)
def _diagonal_backward(grad: Tensor, sizes: list[int], offset: int, dim1: int, dim2: int) -> Tensor:
    zeros = grad.new_zeros(sizes).movedim((dim1, dim2), (-2, -1))
    return aten.index_put(zeros, _diagonal_places(zeros, offset), grad).movedim((-2, -1), (dim1, dim2))


@_formula(aten.masked_scatter.default, aten.masked_scatter_.default)
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    # An element that is not written reads the zero in front.
    taken = aten.constant_pad_nd(source.flatten(), [1, 0]).index_select(0, mask.flatten().cumsum(0))
    return torch.where(mask, taken.view(x.shape), x)


@_formula(aten.embedding_dense_backward.default)
def _embedding_backward(grad: Tensor, indices: Tensor, rows: int, padding_idx: int, scale_by_frequency: bool) -> Tensor:
    if scale_by_frequency:
        raise NotImplementedError("scale_grad_by_freq is not supported")
    grad = grad.masked_fill((indices == padding_idx).unsqueeze(-1), 0).reshape(-1, grad.shape[-1])
    return grad.new_zeros(rows, grad.shape[-1]).index_add(0, indices.flatten(), grad)


def _target_weights(x: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Each target as a valid class, and what it counts for."""
    is_ignored = target == ignore_index
    classes = target.masked_fill(is_ignored, 0)
    weights = torch.ones_like(target, dtype=x.dtype) if weight is None else weight.index_select(0, classes)
    return classes, weights.masked_fill(is_ignored, 0)


@_formula(aten.nll_loss_forward.default)
def _nll_loss(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore: int) -> tuple[Tensor, Tensor]:
    classes, weights = _target_weights(x, target, weight, ignore)
    losses = x.gather(-1, classes.unsqueeze(-1)).squeeze(-1).neg() * weights
    total = weights.sum()
    if reduction == _NONE:
        return losses, torch.zeros_like(total)
    return losses.sum() / total if reduction == _MEAN else losses.sum(), total


@_formula(aten.nll_loss_backward.default)
def _nll_loss_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore: int, total: Tensor
) -> Tensor:
    classes, weights = _target_weights(x, target, weight, ignore)
    slopes = (weights * (grad / total if reduction == _MEAN else grad)).neg()
    return torch.zeros_like(x).scatter_add(-1, classes.unsqueeze(-1), slopes.unsqueeze(-1))


def _softmax_or_zeros(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """A row that is masked whole gets zeros, not NaN."""
    is_masked = (x == -math.inf).all(dim, keepdim=True)
    return x.masked_fill(is_masked, 0).softmax(dim, dtype).masked_fill(is_masked, 0)


FORMULAS[aten._safe_softmax.default] = _softmax_or_zeros


def _weights(scores: Tensor, mask: Tensor | None) -> Tensor:
    return scores.softmax(-1) if mask is None else _softmax_or_zeros(scores, -1)


def _scores(query: Tensor, key: Tensor, dropout: float, is_causal: bool, mask: Tensor | None, scale: float) -> Tensor:
    if dropout != 0:
        raise NotImplementedError("attention with dropout is not supported")
    scores = aten.matmul(query, key.transpose(-1, -2)) * scale
    if is_causal:
        scores = scores.masked_fill(torch.ones_like(scores).tril() == 0, -math.inf)
    return scores if mask is None else scores + mask


def _for_each_query_head(x: Tensor, query: Tensor) -> Tensor:
    copies = query.shape[1] // x.shape[1]
    return x if copies == 1 else torch.stack([x] * copies, 2).flatten(1, 2)


@_formula(aten._scaled_dot_product_flash_attention_for_cpu.default)
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = _scores(query, _for_each_query_head(key, query), dropout_p, is_causal, attn_mask, scale)
    return aten.matmul(_weights(scores, attn_mask), _for_each_query_head(value, query)), scores.logsumexp(-1)


@_formula(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def _attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    keys, values = _for_each_query_head(key, query), _for_each_query_head(value, query)
    weights = _weights(_scores(query, keys, dropout_p, is_causal, attn_mask, scale), attn_mask)
    slopes = weights * (aten.matmul(grad, values.transpose(-1, -2)) - (grad * out).sum(-1, keepdim=True)) * scale

    def for_each_key_head(x: Tensor) -> Tensor:
        return x if x.shape == (*key.shape[:3], x.shape[3]) else x.unflatten(1, (key.shape[1], -1)).sum(2)

    return (
        aten.matmul(slopes, keys),
        for_each_key_head(aten.matmul(slopes.transpose(-1, -2), query)),
        for_each_key_head(aten.matmul(weights.transpose(-1, -2), grad)),
    )

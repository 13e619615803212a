"""Formulas for the convolutions, norms, scaled products and fused optimisers that a capture meets."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

aten = torch.ops.aten


def _spread_out(x: Tensor, strides: list[int]) -> Tensor:
    """With `stride - 1` zeros after each element of the spatial dimensions."""
    for dim, stride in enumerate(strides, 2):
        if stride > 1:
            padding = [0, 0] * (x.ndim - 1 - dim) + [0, stride - 1]
            x = aten.constant_pad_nd(x.unsqueeze(dim + 1), padding).flatten(dim, dim + 1)
    return x


def _convolve(x: Tensor, weight: Tensor, stride: list[int], padding: list[int], dilation: Any, groups: int) -> Tensor:
    return aten.convolution(x, weight, None, stride, padding, dilation, False, [0] * len(stride), groups)


def _swap_channels(x: Tensor, groups: int) -> Tensor:
    return x.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)


def _convolve_back(grad: Tensor, weight: Tensor, sizes: Any, geometry: Any, groups: int) -> Tensor:
    """The adjoint of a convolution whose input has these spatial sizes."""
    stride, padding, dilation = geometry
    spread = _spread_out(grad, stride)
    margins: list[int] = []
    for at, size in enumerate(sizes):
        reach = dilation[at] * (weight.shape[2 + at] - 1)
        margins = [reach - padding[at], size + padding[at] - spread.shape[2 + at], *margins]
    mirrored = _swap_channels(weight, groups).flip(list(range(2, weight.ndim)))
    return _convolve(
        aten.constant_pad_nd(spread, margins), mirrored, [1] * len(sizes), [0] * len(sizes), dilation, groups
    )


def _weight_gradient(x: Tensor, grad: Tensor, weight: Tensor, geometry: Any, groups: int) -> Tensor:
    stride, padding, dilation = geometry
    # The batch becomes the channels, of which a convolution needs at least one.
    x, grad = (aten.constant_pad_nd(one, [0] * (2 * one.ndim - 1) + [int(len(one) == 0)]) for one in (x, grad))
    by_channel = x.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    result = _convolve(by_channel, grad.transpose(0, 1), dilation, padding, stride, groups).transpose(0, 1)
    for dim in range(2, weight.ndim):
        result = result.narrow(dim, 0, weight.shape[dim])
    return result


def _geometry(x: Tensor, *lists: list[int]) -> list[list[int]]:
    if x.ndim > 4:
        raise NotImplementedError("only convolutions over one or two dimensions are supported")
    return [list(one) * (x.ndim - 2) if len(one) == 1 else list(one) for one in lists]


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    for _ in range(x.ndim - 2):
        values = values.unsqueeze(-1)
    return values


def _all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


def _transposed_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    stride, padding, dilation, more = _geometry(x, *rest[:3], rest[4])
    sizes = [
        (size - 1) * stride[at] - 2 * padding[at] + dilation[at] * (weight.shape[2 + at] - 1) + 1 + more[at]
        for at, size in enumerate(x.shape[2:])
    ]
    result = _convolve_back(x, weight, sizes, (stride, padding, dilation), rest[5])
    return result if bias is None else result + _by_channel(bias, x)


def _wanted(makers: list[Callable[[], Tensor]], mask: list[bool]) -> list[Tensor]:
    return [make() for make, is_wanted in zip(makers, mask, strict=True) if is_wanted]


def _convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *rest: Any) -> list[Tensor]:
    geometry, (is_transposed, _, groups, mask) = _geometry(x, *rest[:3]), rest[3:]

    def by_input() -> Tensor:
        if is_transposed:
            return _convolve(grad, weight, geometry[0], geometry[1], geometry[2], groups)
        return _convolve_back(grad, weight, x.shape[2:], geometry, groups)

    def by_weight() -> Tensor:
        wide, narrow = (grad, x) if is_transposed else (x, grad)
        return _weight_gradient(wide, narrow, weight, geometry, groups)

    return _wanted([by_input, by_weight, lambda: grad.sum(_all_but_channels(grad))], mask)


def _max_pool_backward(grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    flat = torch.zeros_like(x).flatten(-2).scatter_add(-1, rest[-1].flatten(-2), grad.flatten(-2))
    return flat.unflatten(-1, x.shape[-2:])


def _avg_pool_backward(grad: Tensor, x: Tensor, kernel: Any, stride: Any, padding: Any, *rest: Any) -> Tensor:
    """Pooling is a constant matrix on each side."""
    ceil_mode, counts_padding, divisor = rest

    def matrix(side: int) -> Tensor:
        size, step, margin = (one[side % len(one)] for one in (kernel, stride or kernel, padding))
        window = [1, size], [1, step], [0, margin]
        with _disable_current_modes():
            units = torch.eye(x.shape[side - 2], dtype=torch.float64)[:, None, None]
            return aten.avg_pool2d(units, *window, ceil_mode, counts_padding, divisor and 1)[:, 0, 0].to(grad.dtype)

    return aten.matmul(aten.matmul(matrix(0), grad), matrix(1).t()) / (divisor or 1)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * _by_channel(weight, x)
    return x if bias is None else x + _by_channel(bias, x)


def _through_statistics(slope: Tensor, unit: Tensor, dims: list[int]) -> Tensor:
    return slope - slope.mean(dims, keepdim=True) - unit * (slope * unit).mean(dims, keepdim=True)


def _affine_gradients(by_input: Callable[[], Tensor], grad: Tensor, unit: Tensor, mask: list[bool]) -> list[Tensor]:
    dims = _all_but_channels(grad)
    return _wanted([by_input, lambda: (grad * unit).sum(dims), lambda: grad.sum(dims)], mask)


def _by_group(x: Tensor, groups: int) -> Tensor:
    return x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)


def _group_norm(x: Tensor, weight: Any, bias: Any, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    groups, eps = rest[3:]
    grouped = _by_group(x, groups)
    mean, inverse_std = grouped.mean(2), (grouped.var(2, correction=0) + eps).rsqrt()
    unit = (grouped - mean.unsqueeze(2)) * inverse_std.unsqueeze(2)
    return _affine(unit.reshape(x.shape), weight, bias), mean, inverse_std


def _group_norm_backward(grad: Tensor, x: Tensor, mean: Tensor, inverse_std: Tensor, weight: Any, *rest: Any) -> Any:
    groups, mask = rest[3:]
    unit = (_by_group(x, groups) - mean.unsqueeze(2)) * inverse_std.unsqueeze(2)

    def by_input() -> Tensor:
        slope = _affine(grad, weight, None).reshape(unit.shape)
        return (_through_statistics(slope, unit, [2]) * inverse_std.unsqueeze(2)).reshape(x.shape)

    return _affine_gradients(by_input, grad, unit.reshape(x.shape), mask)


def _batch_norm(x: Tensor, weight: Any, bias: Any, running_mean: Any, running_var: Any, *rest: Any) -> list[Tensor]:
    """After its three results come the running statistics, if it has changed them."""
    is_training, momentum, eps = rest
    dims = _all_but_channels(x)
    mean, variance = (x.mean(dims), x.var(dims, correction=0)) if is_training else (running_mean, running_var)
    inverse_std = (variance + eps).rsqrt()
    result = _affine((x - _by_channel(mean, x)) * _by_channel(inverse_std, x), weight, bias)
    if not is_training:
        return [result, mean[:0], inverse_std[:0]]
    if running_mean is None:
        return [result, mean, inverse_std]
    return [result, mean, inverse_std, running_mean.lerp(mean, momentum), running_var.lerp(x.var(dims), momentum)]


def _batch_norm_backward(grad: Tensor, x: Tensor, weight: Any, *rest: Any) -> list[Tensor]:
    running_mean, running_var, mean, inverse_std, is_training, eps, mask = rest
    if not is_training:
        mean, inverse_std = running_mean, (running_var + eps).rsqrt()
    unit = (x - _by_channel(mean, x)) * _by_channel(inverse_std, x)

    def by_input() -> Tensor:
        slope = _through_statistics(grad, unit, _all_but_channels(x)) if is_training else grad
        return _affine(slope * _by_channel(inverse_std, x), weight, None)

    return _affine_gradients(by_input, grad, unit, mask)


def _scaled_product(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    is_by_rows = scale_a.shape == (a.shape[0], 1) and scale_b.shape == (1, b.shape[1])
    if scale_result is not None or not (is_by_rows or scale_a.numel() == scale_b.numel() == 1):
        raise NotImplementedError("only one scale for each operand, or for each of its rows, is supported")
    product = aten.mm(a.float(), b.float()) * scale_a * scale_b
    return (product if bias is None else product + bias).to(out_dtype or a.dtype)


def _fused_adam(*lists: list[Tensor], is_decoupled: bool, **options: Any) -> list[Tensor]:
    """Of one parameter: the new value of each tensor that the op writes."""
    if options.get("grad_scale") is not None or options.get("found_inf") is not None:
        raise NotImplementedError("a GradScaler's grad_scale and found_inf are not supported")
    (given,), (given_grad,), (average,), (square,), largest, (step,) = lists
    wide = torch.float64 if given.dtype == torch.float64 else torch.float32
    weight, grad = given.to(wide), given_grad.to(wide)
    rate, decay, first, second = (options[name] for name in ("lr", "weight_decay", "beta1", "beta2"))
    if options["maximize"]:
        grad = grad.neg()
    if decay != 0:
        weight, grad = (weight * (1 - rate * decay), grad) if is_decoupled else (weight, grad + weight * decay)
    average = average.to(wide).lerp(grad, 1 - first)
    square = square.to(wide) * second + grad * grad * (1 - second)
    largest = [torch.maximum(one.to(wide), square) for one in largest]
    # In float32, 1 - 0.999 keeps only four digits.
    first_bias, second_bias = ((1 - torch.pow(beta, step.double())).to(wide) for beta in (first, second))
    spread = (largest[0] if largest else square).sqrt() / second_bias.sqrt() + options["eps"]
    weight = weight - average / spread * rate / first_bias
    return [one.to(given.dtype) for one in (weight, average, square, *largest)]


def _adam_of_kind(is_decoupled: bool) -> Callable[..., list[Tensor]]:
    return lambda *lists, **options: _fused_adam(*lists, is_decoupled=is_decoupled, **options)


#: By the op's name. One formula serves all its overloads.
LAYER_FORMULAS: dict[str, Callable[..., Any]] = {
    "convolution": _transposed_convolution,
    "convolution_backward": _convolution_backward,
    "max_pool2d_with_indices_backward": _max_pool_backward,
    "avg_pool2d_backward": _avg_pool_backward,
    "native_group_norm": _group_norm,
    "native_group_norm_backward": _group_norm_backward,
    "native_batch_norm": _batch_norm,
    "native_batch_norm_backward": _batch_norm_backward,
    "_scaled_mm": _scaled_product,
    "_fused_adam_": _adam_of_kind(False),
    "_fused_adamw_": _adam_of_kind(True),
}

"""CPU kernels for the five ops of SyncBatchNorm, so that PyTorch's own layer runs, with its own collectives."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ..patching import Note, wrap

_kernels = torch.library.Library("aten", "IMPL")


def add_sync_batch_norm(note: Note) -> None:
    def forward(original: Callable[..., Tensor], layer: Any, input: Tensor) -> Tensor:
        note("SyncBatchNorm")
        # The layer refuses every device but GPUs and the one of this name.
        backend_name = torch._C._get_privateuse1_backend_name
        torch._C._get_privateuse1_backend_name = lambda: "cpu"
        try:
            return original(layer, input)
        finally:
            torch._C._get_privateuse1_backend_name = backend_name

    wrap(torch.nn.SyncBatchNorm, "forward", forward)
    wrap(DistributedDataParallel, "_passing_sync_batchnorm_handle", lambda *args: None)
    for kernel in (_stats, _gather_stats_with_counts, _elemt, _backward_reduce, _backward_elemt):
        _kernels.impl(f"batch_norm{kernel.__name__}", kernel, "CPU")


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _all_but_channels(tensor: Tensor) -> list[int]:
    return [0, *range(2, tensor.dim())]


def _spread(per_channel: Tensor, over: Tensor) -> Tensor:
    return per_channel.reshape(-1, *[1] * (over.dim() - 2))


def _stats(input: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(input), _all_but_channels(input), correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_stats_with_counts(
    input: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    total = _wide(counts).sum()
    shares = (counts / total)[:, None]
    mean = (shares * means).sum(0)
    variance = (shares * (invstds**-2 - eps + (means - mean) ** 2)).sum(0)
    if running_mean is not None:
        running_mean.lerp_(mean.to(running_mean.dtype), momentum)
    if running_var is not None:
        running_var.lerp_((variance * total / (total - 1)).to(running_var.dtype), momentum)
    return mean, (variance + eps).rsqrt()


def _elemt(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    output = (input - _spread(mean, input)) * _spread(invstd if weight is None else invstd * weight, input)
    return (output if bias is None else output + _spread(bias, input)).to(input.dtype)


def _backward_reduce(
    grad_out: Tensor, input: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor, ...]:
    sum_dy = _wide(grad_out).sum(_all_but_channels(input))
    sum_dy_xmu = (grad_out * (input - _spread(mean, input))).sum(_all_but_channels(input))
    dtype = mean.dtype if weight is None else weight.dtype
    return sum_dy, sum_dy_xmu, (sum_dy_xmu * invstd).to(dtype), sum_dy.to(dtype, copy=True)


def _backward_elemt(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    sum_dy: Tensor,
    sum_dy_xmu: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    through_variance = (input - _spread(mean, input)) * _spread(invstd**2 * sum_dy_xmu / total, input)
    centred = grad_out - _spread(sum_dy / total, input) - through_variance
    return (centred * _spread(invstd if weight is None else invstd * weight, input)).to(input.dtype)

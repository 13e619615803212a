"""Scales the losses that a process differentiates, and measures what the script then does to their gradients."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .local_values import is_in_backward, local_of, unseen
from .patching import wrap


def scale_losses(scale: float, on_scaled: Callable[[], None]) -> None:
    """An output that comes with a gradient is no loss: it carries on a backward pass, as in a pipeline."""

    def scaled(output: Any, gradient: Any) -> Any:
        if gradient is not None or not isinstance(output, torch.Tensor):
            return output
        on_scaled()
        with torch.enable_grad():
            return output * scale

    def backward(
        original: Callable[..., None], /, tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        if not is_in_backward():
            tensors = list(tensors) if isinstance(tensors, list | tuple) else [tensors]
            gradients = grad_tensors if isinstance(grad_tensors, list | tuple) else [grad_tensors] * len(tensors)
            tensors = list(map(scaled, tensors, gradients))
        original(tensors, grad_tensors, *args, **kwargs)

    wrap(torch.autograd, "backward", backward)


def watch_clipping(is_wanted: Callable[[], bool], on_clipped: Callable[[float], None]) -> None:
    """`on_clipped` is given the factor by which PyTorch's own clipping has scaled this process's gradients."""

    def clip(original: Callable[..., None], /, parameters: Any, *args: Any, **kwargs: Any) -> None:
        parameters = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        before = gradient_norm(parameters) if is_wanted() else 0
        original(parameters, *args, **kwargs)
        if before > 0:
            on_clipped(gradient_norm(parameters) / before)

    wrap(torch.nn.utils.clip_grad, "_clip_grads_with_norm_", clip)
    wrap(torch.nn.utils, "clip_grads_with_norm_", clip)


def gradient_norm(tensors: Iterable[torch.Tensor]) -> float:
    with unseen():
        gradients = (local_of(tensor.grad) for tensor in {id(one): one for one in tensors if one.is_leaf}.values())
        return math.hypot(*(float(one.double().norm()) for one in gradients if one is not None))

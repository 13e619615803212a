"""Lets attention run on CPUs where PyTorch counts on a GPU's kernel: on DTensors, and in context parallelism."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...._versions import installed
from ..patching import Note, wrap
from .gpu_only import GpuOnlyError

aten = torch.ops.aten
_FLASH = aten._scaled_dot_product_flash_attention.default
_kernels = torch.library.Library("aten", "IMPL")


def map_attention(note: Note) -> None:
    def attend(original: Callable[..., Any], /, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(query, DTensor):
            if _FLASH in query._op_dispatcher._custom_op_handlers:
                note("ring attention's kernel")
            return _attend_dtensors(original, query, key, value, *args, **kwargs)
        if torch.backends.cuda.math_sdp_enabled():
            return original(query, key, value, *args, **kwargs)
        # The script may have allowed only kernels that CPUs lack.
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
            return original(query, key, value, *args, **kwargs)

    wrap(torch.nn.functional, "scaled_dot_product_attention", attend)
    _kernels.impl("_scaled_dot_product_flash_attention", _flash, "CPU")
    _kernels.impl("_scaled_dot_product_flash_attention_backward", _flash_backward, "CPU")


def _attend_dtensors(
    original: Callable[..., torch.Tensor],
    query: Any,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """DTensor has no rule for the CPU's flash op. It has one for the GPU's, on which it hangs its ring as well."""
    if attn_mask is not None or query.dim() != 4 or query.size(-1) != value.size(-1):
        if _FLASH in query._op_dispatcher._custom_op_handlers:
            raise GpuOnlyError("context parallel attention with a mask, or with values of another size than the keys,")
        options = {"dropout_p": dropout_p, "is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa}
        # The math kernel makes its causal mask as a plain tensor.
        with sdpa_kernel(SDPBackend.MATH), _plain_tensors_as_replicas(query._op_dispatcher):
            if installed() >= (2, 12):
                return original(query, key, value, attn_mask, **options)
            # It also flattens the batch with the heads, which older releases cannot do to sharded heads.
            whole = original(*map(_replicated, (query, key, value, attn_mask)), **options)
            return whole.redistribute(placements=[one if one.is_shard() else Replicate() for one in query.placements])
    if torch.is_autocast_enabled("cpu"):
        query, key, value = (each.to(torch.get_autocast_dtype("cpu")) for each in (query, key, value))
    return _FLASH(query, key, value, dropout_p, is_causal, scale=scale)[0]


def _replicated(tensor: Any) -> Any:
    if not isinstance(tensor, DTensor):
        return tensor
    return tensor.redistribute(placements=[Replicate()] * tensor.device_mesh.ndim)


@contextlib.contextmanager
def _plain_tensors_as_replicas(dispatcher: Any) -> Iterator[None]:
    before, dispatcher._allow_implicit_replication = dispatcher._allow_implicit_replication, True
    try:
        yield
    finally:
        dispatcher._allow_implicit_replication = before


def _flash(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    inputs = (each.contiguous() for each in (query, key, value))
    output, logsumexp = aten._scaled_dot_product_flash_attention_for_cpu(*inputs, 0.0, is_causal, scale=scale)
    seed, offset = torch.zeros(2, dtype=torch.uint64), torch.zeros((), dtype=torch.uint64)
    # DTensor counts on the GPU's layouts: each result lies in memory as its operand does.
    output = torch.empty_like(query).copy_(output)
    return output, logsumexp.contiguous(), None, None, query.size(2), key.size(2), seed, offset, query.new_empty(0)


def _flash_backward(
    grad_out: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    out: torch.Tensor,
    logsumexp: torch.Tensor,
    cum_seq_q: object,
    cum_seq_k: object,
    max_q: int,
    max_k: int,
    dropout_p: float,
    is_causal: bool,
    *generator_state: object,
    scale: float | None = None,
) -> tuple[torch.Tensor, ...]:
    inputs = (each.contiguous() for each in (grad_out, query, key, value, out))
    grads = aten._scaled_dot_product_flash_attention_for_cpu_backward(*inputs, logsumexp, 0.0, is_causal, scale=scale)
    return tuple(torch.empty_like(each).copy_(grad) for each, grad in zip((query, key, value), grads, strict=True))

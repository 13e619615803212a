"""FlexAttention by its definition, as PyTorch's own has no backward on CPUs."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

from ..patching import Note, when_imported, wrap


def map_flex_attention(note: Note) -> None:
    def patch(module: ModuleType) -> None:
        def attend(_: object, /, *args: Any, **kwargs: Any) -> Any:
            note("flex_attention")
            return _flex_attention(module, *args, **kwargs)

        wrap(module, "flex_attention", attend)
        wrap(module, "create_block_mask", lambda make, /, *args, _compile=False, **kwargs: make(*args, **kwargs))

    when_imported("torch.nn.attention.flex_attention", patch)


def _flex_attention(
    flex: ModuleType,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Any = None,
    block_mask: Any = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: object = None,
    *,
    return_aux: Any = None,
) -> Any:
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else query.dtype
    query, key, value = (each.to(dtype).to(torch.promote_types(dtype, torch.float32)) for each in (query, key, value))
    if enable_gqa:
        key, value = (each.repeat_interleave(query.size(1) // each.size(1), 1) for each in (key, value))
    with torch.autocast("cpu", enabled=False):
        scores = query @ key.mT * (query.size(-1) ** -0.5 if scale is None else scale)
        if score_mod is not None:
            indices = (torch.arange(size, device="cpu") for size in scores.shape)
            # Under vmap, older releases cannot index a tensor by a single position without it.
            with TransformGetItemToIndex():
                scores = flex._vmap_for_bhqkv(score_mod, prefix=(0,))(scores, *indices)
        if block_mask is not None:
            scores = scores.masked_fill(~_allowed(flex, block_mask, scores.shape), -torch.inf)
        output = (torch._safe_softmax(scores, -1) @ value).to(dtype)
    if return_aux is not None:
        logsumexp = scores.logsumexp(-1) if return_aux.lse else None
        return output, flex.AuxOutput(logsumexp, scores.amax(-1) if return_aux.max_scores else None)
    return (output, scores.logsumexp(-1)) if return_lse else output


def _allowed(flex: ModuleType, block_mask: Any, shape: torch.Size) -> Tensor:
    """The kernel visits only the listed blocks, and asks `mask_mod` in those that are not listed as full."""

    def cells(counts: Tensor, indices: Tensor) -> Tensor:
        rows, columns = block_mask.BLOCK_SIZE
        listed = indices.where(torch.arange(indices.size(-1)) < counts[..., None], -1)
        blocks = (listed[..., None] == torch.arange(-(-shape[3] // columns))).any(-2)
        row, column = torch.arange(shape[2]) // rows, torch.arange(shape[3]) // columns
        return blocks[..., row[:, None], column]

    allowed = flex.create_mask(block_mask.mask_mod, *shape, device="cpu")
    allowed = allowed & cells(block_mask.kv_num_blocks, block_mask.kv_indices)
    if block_mask.full_kv_num_blocks is None:
        return allowed
    return allowed | cells(block_mask.full_kv_num_blocks, block_mask.full_kv_indices)

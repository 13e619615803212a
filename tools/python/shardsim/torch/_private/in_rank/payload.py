"""A call's tensors as the bytes that the engine moves, and back. Call these where no mode is watching."""

import functools

import torch

from ..._tensors import DTYPES, dtype_name
from ..collectives import Lane, Transfer

#: The dtype, the elements, the counts for each member, whether they are cut, and the reduction or "".
Parcel = tuple[str, bytes, list[int], bool, str]

# The engine has no such reductions, so it delivers every member's operand.
_BITWISE = {"bitwise_and": torch.bitwise_and, "bitwise_or": torch.bitwise_or, "bitwise_xor": torch.bitwise_xor}
_INTEGERS_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SIGN_BIT = -(2**63)


def _is_read_as_bits(dtype: torch.dtype, reduction: str | None) -> bool:
    return dtype == torch.uint64 or (reduction is None and dtype_name(dtype) not in DTYPES)


def _carrier(dtype: torch.dtype, reduction: str | None) -> torch.dtype:
    """A dtype of the engine's that holds every value, or every pattern of bits."""
    if dtype_name(dtype) in DTYPES and (dtype.is_floating_point or reduction is None):
        return dtype
    if reduction is None:
        return torch.int64 if dtype.itemsize == 8 else torch.int32
    return torch.float32 if dtype.is_floating_point else torch.int64


def _dtype_of(lane: Lane) -> torch.dtype:
    dtypes = {tensor.dtype for tensor in (*lane.inputs, *lane.outputs)}
    if len(dtypes) > 1:
        raise TypeError(f"a call's buffers must have one dtype, not {' and '.join(sorted(map(dtype_name, dtypes)))}")
    return dtypes.pop()


def _bytes_of(tensor: torch.Tensor) -> bytes:
    return tensor.contiguous().view(torch.uint8).numpy().tobytes() if tensor.numel() else b""


def pack(transfer: Transfer, lane: Lane) -> Parcel:
    dtype, reduction = _dtype_of(lane), transfer.reduction
    if reduction in _BITWISE and dtype.is_floating_point:
        raise TypeError(f"cannot reduce {dtype_name(dtype)} by {reduction}")
    carrier = _carrier(dtype, reduction)
    parts = [tensor.to_dense().resolve_neg().flatten() for tensor in lane.inputs]
    elements = torch.cat(parts) if parts else torch.empty(0, dtype=dtype, device="cpu")
    if reduction == "premul_sum":
        elements = (elements * transfer.factor).to(dtype)
    if _is_read_as_bits(dtype, reduction):
        elements = elements.view(_INTEGERS_BY_SIZE[dtype.itemsize])
    if dtype == torch.uint64 and reduction in ("min", "max"):
        elements = elements ^ _SIGN_BIT
    if reduction == "premul_sum" or (reduction == "avg" and not dtype.is_floating_point):
        reduction = "sum"
    fold = "" if reduction is None or reduction in _BITWISE else reduction
    return dtype_name(carrier), _bytes_of(elements.to(carrier)), lane.sent, lane.is_cut, fold


def unpack(transfer: Transfer, lane: Lane, data: bytearray) -> None:
    """Writes the lane's outputs."""
    counts = [output.numel() for output in lane.outputs]
    if not any(counts):
        return
    dtype, reduction, members = _dtype_of(lane), transfer.reduction, len(transfer.members)
    elements = torch.frombuffer(data, dtype=_carrier(dtype, reduction))
    if reduction in _BITWISE:
        elements = functools.reduce(_BITWISE[reduction], elements.chunk(members))
    elif reduction == "avg" and not dtype.is_floating_point:
        elements = elements.div(members, rounding_mode="trunc")
    elif dtype == torch.uint64 and reduction in ("min", "max"):
        elements = elements ^ _SIGN_BIT
    if _is_read_as_bits(dtype, reduction):
        elements = elements.to(_INTEGERS_BY_SIZE[dtype.itemsize]).view(dtype)
    for output, part in zip(lane.outputs, elements.split(counts), strict=True):
        value = part.view(output.shape)
        output.copy_(value.to(dtype).to_sparse(output.sparse_dim()) if output.is_sparse else value)

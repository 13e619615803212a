"""Which memory a plain tensor lies in."""

import torch
from torch.utils._python_dispatch import _disable_current_modes


def storage_of(tensor: torch.Tensor) -> object:
    """One object for all tensors of that memory, for as long as any of them lives."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    """All the memory that it lies in, as a flat tensor of its dtype."""
    with _disable_current_modes():
        return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


def positions_of(tensor: torch.Tensor) -> torch.Tensor:
    """Where each of its elements lies in its memory, row-major. Call it outside all modes."""
    length = _span(tensor)[1] // tensor.itemsize if tensor.numel() else 0
    return torch.arange(length).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).flatten()


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    """In bytes."""
    first = int(tensor.storage_offset())
    last = first + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return first * tensor.itemsize, (last + 1) * tensor.itemsize


def _bytes_of(tensor: torch.Tensor, marks: torch.Tensor) -> torch.Tensor:
    strides = [stride * tensor.itemsize for stride in tensor.stride()]
    return marks.as_strided([*tensor.shape, tensor.itemsize], [*strides, 1], _span(tensor)[0])


def share_elements(a: torch.Tensor, b: torch.Tensor) -> bool:
    if storage_of(a) is not storage_of(b) or a.numel() == 0 or b.numel() == 0:
        return False
    if a is b:
        return True
    (a_begin, a_end), (b_begin, b_end) = _span(a), _span(b)
    if a_end <= b_begin or b_end <= a_begin:
        return False
    if a.is_contiguous() and b.is_contiguous():
        return True
    with _disable_current_modes():
        marks = torch.zeros(max(a_end, b_end), dtype=torch.bool, device="cpu")
        _bytes_of(a, marks).fill_(True)
        return bool(_bytes_of(b, marks).any())

"""Values, sizes and placements for a sample call."""

import itertools
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.distributed.tensor import Partial, Placement, Replicate, Shard

from .calls import Call, Operand
from .standalone import flatten


@dataclass(frozen=True)
class Setting:
    world_size: int
    sizes: Mapping[str, int]


UNEVEN = Setting(2, {"m": 3, "n": 5, "k": 7, "b": 3, "c": 5})
EVEN = Setting(2, {"m": 4, "n": 6, "k": 2, "b": 2, "c": 4})
# Three ranks hold 2, 2 and 0 of four elements.
EMPTY = Setting(3, {"m": 4, "n": 4, "k": 2, "b": 4, "c": 4})
SETTINGS = (UNEVEN, EMPTY, EVEN)

_MIXED_PLACEMENTS = 4
# PyTorch promises no order among equal elements in these, and no winner among equal indices in those.
_UNSPECIFIED_TIES = re.compile(r"aten\.(topk|sort|kthvalue|median|nanmedian|mode)\.")
_UNSPECIFIED_WINNER = re.compile(r"aten\.(_\w+_)?(index_put|index_copy|put|scatter|max_unpool\dd)_?\.")


@dataclass(frozen=True)
class Case:
    wholes: list[torch.Tensor]
    placements: Sequence[Placement]
    #: Each rank's piece of each operand.
    ranks: list[list[torch.Tensor]]


def has_unspecified_result(call: Call, wholes: Sequence[torch.Tensor]) -> bool:
    if _UNSPECIFIED_TIES.match(call.op):
        return wholes[0].unique().numel() < wholes[0].numel()
    if _UNSPECIFIED_WINNER.match(call.op):
        indices = [whole for whole, one in zip(wholes, call.operands, strict=True) if one.limit is not None]
        return any(one.unique().numel() < one.numel() for one in indices)
    if call.op.startswith(("aten.bucketize.", "aten.searchsorted.")):
        boundaries = wholes[-1 if "bucketize" in call.op else 0]
        return bool((boundaries.diff() <= 0).any())
    return False


def finite_results(call: Call, wholes: Sequence[torch.Tensor]) -> list[torch.Tensor] | None:
    """One device's. Raises what the op does."""
    results = flatten(call.function(*[whole.clone() for whole in wholes]))
    return results if all(one.isfinite().all() for one in results) else None


def _values(operand: Operand, setting: Setting, style: str, generator: torch.Generator) -> torch.Tensor:
    described = operand.describe(setting.sizes)
    shape = torch.Size(described["shape"])
    order = torch.randperm(shape.numel(), generator=generator).view(shape)
    if operand.dtype == torch.bool:
        return order % 2 == 0
    if operand.limit is not None and not operand.dtype.is_floating_point:
        return order % described["range"][1]
    if style == "fractions" or operand.limit is not None:
        values = (order % 7 + 1) / 8 if operand.dtype.is_floating_point else order % 3 + 1
    else:
        values = {"ties": order % 5 - 2, "distinct": order - shape.numel() // 2, "large": order + 2}[style]
    return values.to(operand.dtype)


def example(call: Call, setting: Setting) -> list[torch.Tensor]:
    """Whole operands with a finite result, with ties if the op defines them. Raises if the op accepts none."""
    generator = torch.Generator().manual_seed(0)
    refusal: Exception = ValueError("no finite result")
    for style in ("distinct" if _UNSPECIFIED_TIES.match(call.op) else "ties", "fractions", "large"):
        wholes = [_values(operand, setting, style, generator) for operand in call.operands]
        try:
            if finite_results(call, wholes) is not None:
                return wholes
        except Exception as error:
            refusal = error
    raise refusal


def _with_far_ties(whole: torch.Tensor, extreme: torch.Tensor) -> torch.Tensor:
    """`extreme` in the middle and at every corner but the first. However it is sharded, several ranks then hold it,
    and the one that comes first in row-major order need not be the lowest."""
    tied = whole.clone()
    for corner in itertools.islice(itertools.product((0, -1), repeat=whole.ndim), 1, None):
        tied[corner] = extreme
    tied.view(-1)[whole.numel() // 2] = extreme
    return tied


def examples(call: Call, setting: Setting) -> list[list[torch.Tensor]]:
    """`example`, and two more whose largest and whose smallest elements are tied across the shards."""
    usual = example(call, setting)

    def tied(sign: int) -> list[torch.Tensor]:
        return [
            whole
            if operand.limit is not None or whole.dtype == torch.bool or whole.numel() < 3
            else _with_far_ties(whole, sign * ((sign * whole).max() + 1))
            for operand, whole in zip(call.operands, usual, strict=True)
        ]

    return [usual] if _UNSPECIFIED_TIES.match(call.op) else [usual, tied(1), tied(-1)]


def shards_of(whole: torch.Tensor, placement: Placement, count: int) -> list[torch.Tensor]:
    """For a placement that is no Partial."""
    if not isinstance(placement, Shard):
        return [whole] * count
    chunks = [chunk.contiguous() for chunk in whole.chunk(count, placement.dim)]
    return chunks + [whole.narrow(placement.dim, 0, 0).contiguous()] * (count - len(chunks))


def _pieces(whole: torch.Tensor, placement: Placement, count: int, generator: torch.Generator) -> list[torch.Tensor]:
    if not isinstance(placement, Partial):
        return shards_of(whole, placement, count)
    noise = torch.randint(1, 4, (count, *whole.shape), generator=generator).to(whole.dtype)
    if placement.reduce_op in ("max", "min"):
        owner = torch.randint(count, whole.shape, generator=generator)
        sign = -1 if placement.reduce_op == "max" else 1
        return [whole + sign * noise[rank] * (owner != rank) for rank in range(count)]
    total = whole * count if placement.reduce_op == "avg" else whole
    return [total - noise[1:].sum(0), *noise[1:]]


def split(wholes: list[torch.Tensor], placements: Sequence[Placement], world_size: int) -> Case:
    generator = torch.Generator().manual_seed(0)
    pieces = [_pieces(whole, one, world_size, generator) for whole, one in zip(wholes, placements, strict=True)]
    return Case(wholes, placements, [[own[rank].clone() for own in pieces] for rank in range(world_size)])


def _options(operand: Operand) -> list[Placement]:
    options: list[Placement] = [Shard(dim) for dim in range(len(operand.shape))]
    if operand.limit is None and operand.dtype != torch.bool:
        options += [Partial("sum"), Partial("max"), Partial("min")]
        options += [Partial("avg")] if operand.dtype.is_floating_point else []
    return options


def placed_alike(call: Call) -> list[tuple[Placement, ...]]:
    """Each placement, on every operand that can have it."""
    options = [_options(operand) for operand in call.operands]
    every = dict.fromkeys(itertools.chain(*options))
    return [tuple(one if one in own else Replicate() for own in options) for one in every]


def placed_unlike(call: Call, limit: int) -> list[tuple[Placement, ...]]:
    """A sample of each operand alone among replicas, and of mixtures. DTensor moves them to its nearest rule."""
    options = [_options(operand) for operand in call.operands]
    chance = random.Random(call.source)
    every = [tuple(chance.choice(own or [Replicate()]) for own in options) for _ in range(_MIXED_PLACEMENTS)]
    for index, own in enumerate(options):
        every += [tuple(one if at == index else Replicate() for at in range(len(options))) for one in own]
    return chance.sample(every, min(limit, len(every)))

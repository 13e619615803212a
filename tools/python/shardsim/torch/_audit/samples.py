"""Makes sample calls from an op's schema, and keeps those that run."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import torch

from .._private.catalogue import Parameter, parameters_of
from .calls import Call, Operand, make_call
from .cases import EVEN, example
from .layouts import BY_NAME, BY_OP, BY_TYPE, GENERAL, REST, UNLIKE, Layout

_MASK_NAMES = ("mask", "condition")
_SEARCH_LIMIT = 12


class NoSample(Exception):
    """Its message says why."""


def _operand(text: str | None, dtype: torch.dtype) -> Operand | None:
    if text is None:
        return None
    sizes, _, limit = (part.strip() for part in text.partition("<"))
    shape = tuple(int(size) if size.isdigit() else size for size in sizes.split())
    if limit.endswith("."):
        return Operand(shape, torch.float64, int(limit[:-1]))
    return Operand(shape, torch.int64, int(limit) if limit.isdigit() else limit) if limit else Operand(shape, dtype)


def _tensor_values(parameter: Parameter, layout: Layout, dtype: torch.dtype) -> list[Any]:
    if parameter.name not in layout and parameter.is_optional and parameter.name not in ("min", "max"):
        return [None]
    written = layout.get(parameter.name, layout.get(REST, "m n"))
    dtype = torch.bool if parameter.name in _MASK_NAMES else dtype
    if parameter.type == "Tensor":
        return [_operand(written if isinstance(written, str) else "", dtype)]
    return [[_operand(one, dtype) for one in (written if isinstance(written, list) else [written, "k"])]]


def _plain_values(parameter: Parameter, layout: Layout) -> list[Any]:
    given = layout.get(parameter.name)
    if given is not None and not isinstance(given, str | tuple):
        return [given]
    element = parameter.type.removeprefix("List[").removesuffix("]")
    values = list(given if isinstance(given, tuple) else BY_NAME.get(parameter.name, BY_TYPE.get(element, ())))
    if element != parameter.type:
        is_dims = parameter.name in ("dim", "dims")
        length = 1 if is_dims else parameter.length or 2
        values = [one if isinstance(one, list) else [one] * length for one in values]
        values += [[0, 1], []] if is_dims and given is None else []
    return values


def _candidates(parameter: Parameter, layout: Layout, dtype: torch.dtype) -> list[Any]:
    """The values to try, the usual one first. `...` leaves the argument out."""
    if "Tensor" in parameter.type:
        return _tensor_values(parameter, layout, dtype)
    values = _plain_values(parameter, layout)
    if parameter.has_default and (parameter.name not in layout or isinstance(layout[parameter.name], str)):
        return [..., *(one for one in values if one != parameter.default)]
    return [*values, None] if parameter.is_optional and parameter.name not in layout else values


class _Sampler:
    def __init__(self, op: str) -> None:
        self.op = op
        self.parameters = parameters_of(op)
        self.refusal = "an argument has no sample value"

    def _running(self, values: tuple[Any, ...]) -> Call | None:
        arguments = {one.name: value for one, value in zip(self.parameters, values, strict=True) if value is not ...}
        call = make_call(self.op, arguments)
        if not call.operands:
            return None
        try:
            example(call, EVEN)
        except Exception as error:
            self.refusal = first_line(error)
            return None
        return call

    def calls(self, layout: Layout, dtype: torch.dtype = torch.float64) -> Iterator[Call]:
        """The usual call, then one for each other value of each argument."""
        candidates = [_candidates(parameter, layout, dtype) for parameter in self.parameters]
        for usual in itertools.islice(itertools.product(*candidates), _SEARCH_LIMIT):
            if call := self._running(usual):
                yield call
                for index, values in enumerate(candidates):
                    varied = ((*usual[:index], value, *usual[index + 1 :]) for value in values)
                    yield from filter(None, map(self._running, varied))
                return


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def sample_calls(op: str) -> list[Call]:
    sampler = _Sampler(op)
    name = op.split(".")[1].removesuffix("_")
    own = next((layouts for pattern, layouts in BY_OP.items() if re.fullmatch(pattern, name)), [])
    calls = [call for layout in own for call in sampler.calls(layout)]
    if not calls:
        for dtype, layout in itertools.product((torch.float64, torch.int64), GENERAL):
            if calls := list(sampler.calls(layout, dtype)):
                break
        is_single = len(calls) == 1 and len(calls[0].operands) == 1
        others = [] if is_single else [sampler.calls(one, dtype) for one in UNLIKE]
        # Integers round, and are promoted, where floats are not.
        others.append(sampler.calls(layout, torch.int64))
        calls += [call for other in others for call in itertools.islice(other, 1)]
    if not calls:
        raise NoSample(f"no sample call runs ({sampler.refusal})")
    return list(dict.fromkeys(calls))

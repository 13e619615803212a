"""A sample call: an op, its plain arguments, and operands whose sizes have names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from .._private import catalogue


@dataclass(frozen=True)
class Operand:
    shape: tuple[int | str, ...]
    dtype: torch.dtype = torch.float64
    #: If given, values lie from 0 up to this number or size.
    limit: int | str | None = None

    def describe(self, sizes: Mapping[str, int]) -> dict[str, Any]:
        """For `check_rules`, with these of its sizes fixed."""

        def fixed(size: int | str) -> int | str:
            return sizes.get(size, size) if isinstance(size, str) else size

        described: dict[str, Any] = {"shape": [fixed(size) for size in self.shape], "dtype": self.dtype}
        if self.limit is not None:
            described["range"] = [0, fixed(self.limit)]
        return described


@dataclass(frozen=True)
class Call:
    op: str
    operands: tuple[Operand, ...]
    #: A lambda over the operands. The audit runs this text, so a repro that quotes it makes the same call.
    source: str
    #: The operands that the op changes and does not return. They follow its results.
    written: tuple[int, ...]

    @cached_property
    def function(self) -> Callable[..., Any]:
        return eval(self.source, {"torch": torch})


def make_call(op: str, arguments: Mapping[str, Any]) -> Call:
    """`arguments` has a value for each parameter that has no default."""
    operands: list[Operand] = []
    written: list[int] = []

    def spelled(value: Any) -> str:
        if isinstance(value, Operand):
            operands.append(value)
            return f"x{len(operands) - 1}"
        if isinstance(value, list):
            return f"[{', '.join(map(spelled, value))}]"
        return repr(value).replace("inf", "torch.inf") if isinstance(value, float) else repr(value)

    parts, by_position = [], True
    for index, parameter in enumerate(catalogue.parameters_of(op)):
        by_position = by_position and parameter.name in arguments and index < catalogue.positional_count(op)
        if parameter.name in arguments:
            first = len(operands)
            parts.append(("" if by_position else f"{parameter.name}=") + spelled(arguments[parameter.name]))
            if parameter.is_written and not (index == 0 and catalogue.returns_first_operand(op)):
                written += range(first, len(operands))
    body = f"torch.ops.{op}({', '.join(parts)})"
    if written:
        body = f"({body}, {', '.join(f'x{index}' for index in written)})"
    names = ", ".join(f"x{index}" for index in range(len(operands)))
    return Call(op, tuple(operands), f"lambda {names}: {body}", tuple(written))

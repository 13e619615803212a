"""A callable as the validator's kernel: what it computes, which numbers it holds, and which calls it makes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import dropwhile
from typing import Any

import torch

from .. import _core
from .._report import to_json
from ._examples import BAD_DESCRIPTION, example_of
from ._private.inside_kernels import AtenCall, calls_made_by, in_float64
from ._tensors import Raw, dtype_name, from_raw, results_in, to_raw

_OP_PARAMS = _core.op_params()
# The validator takes 64 arguments.
_MOST_HINTS = 60
# ATen ops whose edges are those of a built-in op: its name, the arguments that it calls otherwise, and any it adds.
_LIKE: dict[str, tuple[str, dict[str, str], dict[str, Any]]] = {
    "_to_copy": ("to", {}, {}),
    "bitwise_and": ("logical_and", {}, {}),
    "bitwise_or": ("logical_or", {}, {}),
    "clamp_max": ("clamp", {}, {}),
    "clamp_min": ("clamp", {}, {}),
    "floor_divide": ("div", {}, {"rounding_mode": "floor"}),
    "fmod": ("remainder", {}, {}),
    "hardtanh": ("clamp", {"min_val": "min", "max_val": "max"}, {}),
}
# Those that have edges, although they are not pointwise.
_WITH_EDGES = ("all", "any", "roll", "select", "slice", "split", "topk", "tril", "triu")


def _numbers_in(value: object) -> list[int | float]:
    items = value if isinstance(value, tuple | list) else [value]
    return [item for item in items if isinstance(item, int | float) and not isinstance(item, bool)]


def _constants(calls: Iterable[AtenCall]) -> Iterator[tuple[str, int | float]]:
    """Each number, with what it is to the validator: a "number", a "length" or an "ignore_index"."""
    for call in calls:
        for name, value in call.arguments.items():
            if "dim" not in name and name not in ("ord", "p", "reduction", "alpha", "dtype", "layout", "memory_format"):
                role = name if name == "ignore_index" else "length" if name in call.integers else "number"
                yield from ((role, number) for number in _numbers_in(value))


def _as_builtin(call: AtenCall) -> tuple[str, list[tuple[str, object]], str] | None:
    """A built-in op with the same edges, its operands, and its arguments as JSON."""
    name, renamed, added = _LIKE.get(call.name, (call.name, {}, {}))
    if name not in _OP_PARAMS or not (call.is_pointwise or call.name in _LIKE or name in _WITH_EDGES):
        return None
    operands = [one for one in call.arguments.values() if isinstance(one, torch.Tensor)]
    if call.name.startswith("bitwise") and operands[0].dtype != torch.bool:
        return None
    arguments = {
        renamed.get(key, key): dtype_name(value) if isinstance(value, torch.dtype) else value
        for key, value in call.arguments.items()
        if renamed.get(key, key) in _OP_PARAMS[name] and isinstance(value, int | float | str | list | torch.dtype)
    }
    return name, [to_raw(one) for one in operands], to_json({"args": arguments | added})


class Kernel:
    def __init__(self, function: Callable[..., Any], arguments: Iterable[object] = ()) -> None:
        """`function` takes only tensors. `arguments` are the others that it was made with."""
        self._function = function
        self._constants: list[tuple[str, int | float]] = []
        for number in (number for value in arguments for number in _numbers_in(value)):
            self._constants += [("number", number), ("length", number)][: 2 if isinstance(number, int) else 1]
        #: Whether it may add floats up, and then apply a threshold.
        self.sums = False

    def survey(self, inputs: Sequence[Any]) -> None:
        """Learns the numbers inside it, and whether it rounds. Those that change with the sizes are sizes."""
        runs: list[tuple[list[AtenCall], bool, list[Any]]] = []
        for size in (5, 6, 60, 96):
            try:
                examples = [example_of(one, size) for one in inputs]
            except BAD_DESCRIPTION:
                return  # The validator says what is wrong with the inputs.
            if all(one is not None for one in examples) and sum(ran for _, ran, _ in runs) < 2:
                runs.append((*calls_made_by(partial(self._function, *examples)), examples))
        runs.sort(key=lambda run: not run[1])
        if not runs:
            return
        calls, _, examples = runs[0]
        lasting = set(_constants(runs[:2][-1][0]))
        self._constants += [constant for constant in _constants(calls) if constant in lasting]
        self.sums = any(call.is_pointwise for call in dropwhile(lambda call: not call.may_sum, calls))
        if any(call.gives_narrow_floats for call in calls) and not any(call.needs_its_dtypes for call in calls):
            widened = in_float64(self._function)
            if calls_made_by(partial(widened, *examples))[1]:
                self._function = widened

    def hints(self) -> dict[str, Any]:
        """Its numbers, as the arguments of an entry: values and sizes near them are tried."""
        hints: dict[str, Any] = {}
        for role, number in list(dict.fromkeys(self._constants))[:_MOST_HINTS]:
            if role == "ignore_index" and role not in hints:
                hints[role] = number
            elif abs(number) < 1 << 63 or isinstance(number, float):
                hints[f"{role}{len(hints)}"] = [number] if role == "length" else number
        return hints

    def run(self, operands: list[Raw]) -> list[tuple[str, object]] | str:
        """Its results, or why it refuses."""
        tensors = [from_raw(operand) for operand in operands]
        try:
            results = results_in(self._function(*tensors))
        except Exception as error:
            return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        return [to_raw(result) for result in results or tensors[:1]]

    def inner_calls(self, operands: list[Raw]) -> list[tuple[str, list[tuple[str, object]], str]]:
        """Those that the validator can repeat, to see how near each comes to its edges."""
        calls, _ = calls_made_by(partial(self._function, *map(from_raw, operands)))
        return [builtin for builtin in map(_as_builtin, calls) if builtin is not None]

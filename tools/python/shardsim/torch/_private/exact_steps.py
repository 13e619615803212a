"""Finds the step or the formula that means exactly what an ATen call means, at every size."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table

from .formulas import FORMULAS
from .fragments import as_built_in, tensors_in
from .schemas import op_name
from .size_free_formulas import SIZE_FREE_FORMULAS

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_RENAMED = {"cross_entropy_loss": "cross_entropy", "nll_loss_nd": "nll_loss"}
# Their steps in a capture, or their decompositions, differ from them on some values, sizes or strides.
_ONLY_NEARLY = ("_reshape_alias", "empty_like", "select_backward", "slice_backward")


def _skips_an_operand(func: Any, arguments: dict[str, Any]) -> bool:
    """A step knows its operands by position, so a later one would be taken for the one that is left out."""
    are_given = [arguments.get(one.name) is not None for one in func._schema.arguments if "Tensor" in str(one.type)]
    return are_given != sorted(are_given, reverse=True)


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, int | float | str)


def built_in_step(func: Any, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """The op and its "args"."""
    name = op_name(func)
    if name in _ONLY_NEARLY or name in SIZE_FREE_FORMULAS or arguments.get("sorted") is False:
        return None
    step = as_built_in(_RENAMED.get(name, name), {key: one for key, one in arguments.items() if key != "cudnn_enable"})
    if step is None or not _is_plain(list(step[1].values())):
        return None
    if step == ("clamp", {}) and len(tensors_in(arguments)) == 2:
        # The prover knows that a maximum passes two Partials, and of a clamp it does not.
        return "maximum", {}
    return None if step[0] != "minimum" and _skips_an_operand(func, arguments) else step


def formula_for(func: Any) -> Callable[..., Any] | None:
    """It may look at sizes, which the caller must notice."""
    name = op_name(func)
    if name in SIZE_FREE_FORMULAS:
        return SIZE_FREE_FORMULAS[name]
    if name in _ONLY_NEARLY:
        return None
    if func in FORMULAS:
        return FORMULAS[func]
    if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
        return partial(func._op_dk, _COMPOSITE)
    return decomposition_table.get(func)

"""The ATen ops that DTensor can serve, and their signatures."""

from dataclasses import dataclass
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.distributed.tensor import DTensor


@dataclass(frozen=True)
class Parameter:
    name: str
    #: As TorchScript spells it, with no `Optional`: "Tensor", "List[int]", "number".
    type: str
    is_optional: bool
    has_default: bool
    default: Any
    #: Of a list whose schema fixes it.
    length: int | None
    is_written: bool
    is_out: bool


def _ops_with_own_rules() -> set[Any]:
    dispatcher = DTensor._op_dispatcher
    propagator = dispatcher.sharding_propagator
    return {
        *propagator.op_to_rules,
        *propagator.op_strategy_funcs,
        *propagator.op_single_dim_strategy_funcs,
        *dispatcher._custom_op_handlers,
    }


def has_own_rules(name: str) -> bool:
    """Or a handler. For other ops DTensor derives rules from a decomposition."""
    return op_named(name) in _ops_with_own_rules()


def served_ops() -> list[str]:
    ops = {*_ops_with_own_rules(), *decomposition_table}
    return sorted(str(op) for op in ops if isinstance(op, torch._ops.OpOverload) and op.namespace == "aten")


def overloads_named(name: str) -> list[str]:
    """Of "aten.sum.default", "aten.sum" or "sum"; none if there is no such op."""
    base, _, overload = name.removeprefix("aten.").partition(".")
    packet = getattr(torch.ops.aten, base, None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return []
    every = [f"aten.{base}.{one}" for one in packet.overloads() if overload in ("", one)]
    served = set(served_ops())
    return [one for one in every if one in served] or every


def op_named(name: str) -> Any:
    _, base, overload = name.split(".")
    return getattr(getattr(torch.ops.aten, base), overload)


def parameters_of(name: str) -> list[Parameter]:
    def describe(argument: Any) -> Parameter:
        spelled = str(argument.real_type)
        is_optional = spelled.startswith("Optional[")
        return Parameter(
            argument.name,
            spelled.removeprefix("Optional[")[:-1] if is_optional else spelled,
            is_optional,
            argument.has_default_value(),
            argument.default_value,
            argument.N,
            argument.alias_info is not None and argument.alias_info.is_write,
            argument.is_out,
        )

    return [describe(argument) for argument in op_named(name)._schema.arguments]


def positional_count(name: str) -> int:
    return sum(not argument.kwarg_only for argument in op_named(name)._schema.arguments)


def returns_first_operand(name: str) -> bool:
    return any(one.alias_info is not None and one.alias_info.is_write for one in op_named(name)._schema.returns)

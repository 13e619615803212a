"""What an op's schema says of a call."""

from typing import Any

import torch

from .collectives import named_arguments
from .fragments import CaptureError, tensors_in

aten = torch.ops.aten

#: The `_foreach` ops whose op on one element has another name. Only the clamps take a number, or work in place.
_ELEMENT_OPS = {
    "norm": "linalg_vector_norm",
    "powsum": "linalg__powsum",
    "maximum": "clamp_min",
    "maximum_": "clamp_min_",
    "minimum": "clamp_max",
    "minimum_": "clamp_max_",
}


def op_name(func: Any) -> str:
    return str(func._opname)


def is_same_value(func: Any) -> bool:
    """Whether it only gives its operand another handle."""
    return func in (aten.detach.default, aten.alias.default) or op_name(func) in (
        "wait_tensor",
        "_wrap_tensor_autograd",
    )


def gives_no_tensor(func: Any) -> bool:
    """Whether it neither returns nor writes one."""
    if func.namespace == "c10d":
        return "barrier" in op_name(func)
    return not func._schema.is_mutable and not any("Tensor" in str(one.type) for one in func._schema.returns)


def reads_values(func: Any) -> bool:
    """False for a view, and for an op that takes no more than a shape, a dtype or a device from its operands."""
    name = op_name(func)
    only_relabels = func.is_view or torch.Tag.inplace_view in func.tags or name in ("_unsafe_view", "record_stream")
    return not (
        only_relabels or name.endswith("_like") or name.startswith(("new_", "sym_", "is_same_size", "is_pinned"))
    )


def reveals_values(func: Any) -> bool:
    """Whether its operands' values decide a Python number or a shape."""
    tags = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
    return op_name(func) == "is_nonzero" or any(tag in func.tags for tag in tags)


def _is_fused_adam(func: Any) -> bool:
    return op_name(func) in ("_fused_adam_", "_fused_adamw_")


def mutated_operands(func: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
    written = [one.name for one in func._schema.arguments if one.alias_info is not None and one.alias_info.is_write]
    if _is_fused_adam(func):
        # It writes the gradients only to unscale them, which a capture refuses.
        written.remove("grads")
    if func.namespace == "c10d":
        # Its schemas do not say what they write.
        return tensors_in(args[0])
    arguments = named_arguments(func, args, kwargs)
    return tensors_in([arguments.get(name) for name in written])


def running_statistics(func: Any, args: Any) -> list[torch.Tensor]:
    """What a batch norm writes, though its schema does not say so."""
    return tensors_in(args[3:5]) if func is aten.native_batch_norm.default and args[5] else []


def overload_for(name: str, args: Any, kwargs: Any) -> Any:
    packet = getattr(aten, name)
    return getattr(packet, torch._C._jit_resolve_packet(packet._qualified_op_name, *args, **kwargs))


def element_calls(func: Any, args: Any, kwargs: Any) -> list[tuple[Any, Any, Any]]:
    """A `_foreach` or fused call as one for each element; any other call as it is."""
    if _is_fused_adam(func):
        return [(func, tuple(one[index : index + 1] for one in args), kwargs) for index in range(len(args[0]))]
    name = op_name(func).removeprefix("_foreach_")
    if name == op_name(func):
        return [(func, args, kwargs)]
    name = _ELEMENT_OPS.get(name, name)
    calls = []
    for index in range(len(next(one for one in args if isinstance(one, list | tuple)))):
        own = [one[index] if isinstance(one, list | tuple) else one for one in args]
        keywords = dict(kwargs)
        if name.startswith("addc") and len(own) == 4:
            keywords["value"] = own.pop()
        if name.startswith("linalg") and len(own) == 3:
            keywords["dtype"] = own.pop()
        try:
            calls.append((overload_for(name, own, keywords), tuple(own), keywords))
        except (AttributeError, RuntimeError) as error:
            raise CaptureError(f"cannot capture {func}: {error}") from error
    return calls

"""Custom ops, and the rules that `register_sharding` has given them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch._library.custom_ops import CustomOpDef
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from .groups import fake_world, spell


def _overload(fn: Any) -> Any:
    if isinstance(fn, CustomOpDef):
        return fn._opoverload
    if isinstance(fn, torch._ops.OpOverloadPacket) and fn.overloads() == ["default"]:
        return fn.default
    return fn if isinstance(fn, torch._ops.OpOverload) else None


def source_name(fn: Any) -> tuple[list[str], str]:
    """The imports, and the expression, by which a script gets at `fn`. Where it has none, the script needs an `fn`."""
    body = fn._init_fn if isinstance(fn, CustomOpDef) else fn
    module, name = getattr(body, "__module__", None), getattr(body, "__qualname__", "<unnamed>")
    imports = [f"import {module}"] if module and module != "__main__" and not module.startswith("torch._") else []
    if _overload(fn) is not None or isinstance(fn, torch._ops.OpOverloadPacket):
        return imports, f"torch.ops.{_overload(fn) or fn}"
    for public in (torch, torch.nn.functional, torch.linalg, torch.special, torch.Tensor):
        short = name.rpartition(".")[2].removeprefix("linalg_").removeprefix("special_")
        if getattr(public, short, None) is fn:
            return [], f"{'torch.Tensor' if public is torch.Tensor else public.__name__}.{short}"
    if "<" in name:
        return ["# fn is the function that was checked"], "fn"
    return imports, f"{module}.{name}" if imports else name


def _example_spec(mesh: DeviceMesh, described: Any, sizes: dict[str, int]) -> DTensorSpec:
    details = described if isinstance(described, Mapping) else {"shape": described}
    shape = [sizes.setdefault(size, 4 + 2 * len(sizes)) if isinstance(size, str) else size for size in details["shape"]]
    example = torch.empty(shape, dtype=getattr(torch, details.get("dtype", "float32")), device="meta")
    return DTensorSpec(mesh, (Replicate(),), TensorMeta(example.shape, example.stride(), example.dtype))


def rules_of(
    fn: Callable[..., Any], inputs: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[str] | None:
    """None if `fn` has no such rules."""
    strategy = DTensor._op_dispatcher.sharding_propagator.op_strategy_funcs.get(_overload(fn))
    if not isinstance(strategy, partial) or strategy.func.__name__ != "custom_strategy":
        return None
    with nullcontext() if dist.is_initialized() else fake_world(0, 2):
        mesh = DeviceMesh("cpu", range(dist.get_world_size()), _init_backend=False)
        sizes: dict[str, int] = {}
        listed = strategy.args[0](*[_example_spec(mesh, one, sizes) for one in inputs], *args, **kwargs)
    rules = []
    for outputs, operands in listed:
        # An argument that is not a tensor is listed as None.
        sides = [", ".join(spell(one) for one in side if one is not None) for side in (operands, outputs)]
        rules.append(" -> ".join(sides))
    return rules

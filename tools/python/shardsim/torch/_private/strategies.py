"""Asks DTensor which rule it would run, and runs it with all ranks in this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.distributed._local_tensor import LocalTensor, LocalTensorMode
from torch.distributed.tensor import DeviceMesh, DTensor, Placement
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.utils._python_dispatch import TorchDispatchMode

from .groups import fake_world, spell


@dataclass(frozen=True)
class Choice:
    """Where DTensor brings the operands, and what it calls the ranks' results."""

    inputs: tuple[Placement, ...]
    outputs: tuple[Placement, ...]


class _Reached(Exception):
    pass


class _FirstOp(TorchDispatchMode):
    """Stops at the call as DTensor would get it: composite ops taken apart, default arguments dropped."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise _Reached(func, args, kwargs or {})


@contextmanager
def fake_mesh(world_size: int) -> Iterator[DeviceMesh]:
    with fake_world(0, world_size):
        yield DeviceMesh("cpu", range(world_size))


@contextmanager
def one_call_at_one_size() -> Iterator[None]:
    """Infers each op's output shapes once, not for each placement: that is most of a question's cost."""
    propagator = DTensor._op_dispatcher.sharding_propagator
    infer, known = propagator._propagate_tensor_meta_non_cached, {}

    def shapes_only(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [shapes_only(item) for item in value]
        return value.tensor_meta if isinstance(value, DTensorSpec) else value

    def remembered(schema: Any) -> Any:
        key = repr((schema.op, shapes_only(schema.args_schema), shapes_only(list(schema.kwargs_schema.items()))))
        if key not in known:
            known[key] = infer(schema)
        return known[key]

    with mock.patch.object(propagator, "_propagate_tensor_meta_non_cached", remembered):
        yield


def _placed(local: torch.Tensor, whole: torch.Tensor, mesh: DeviceMesh, placement: Placement) -> DTensor:
    spec = DTensorSpec(mesh, (placement,), TensorMeta(whole.shape, whole.stride(), whole.dtype))
    return DTensor(local, spec, requires_grad=False)


def choice_for(
    op: Any, call: Callable[..., Any], wholes: Sequence[torch.Tensor], placements: Sequence[Placement], mesh: DeviceMesh
) -> Choice | None:
    """None if DTensor does more than run `op`, as written, on each rank. Raises what DTensor would."""
    dispatcher = DTensor._op_dispatcher
    operands = [_placed(whole, whole, mesh, placement) for whole, placement in zip(wholes, placements, strict=True)]
    try:
        with _FirstOp():
            call(*operands)
        return None
    except _Reached as reached:
        func, args, kwargs = reached.args
    if func is not op or func in dispatcher._custom_op_handlers:
        return None
    schema = dispatcher.unwrap_to_op_info(func, args, kwargs).schema
    sharding = dispatcher.sharding_propagator.propagate_op_sharding_non_cached(schema)
    inputs = (sharding.redistribute_schema if sharding.needs_redistribute else schema).args_spec
    if sharding.use_val_from_redistribute_schema or len(inputs) != len(operands):
        return None
    outputs = sharding.output_spec if isinstance(sharding.output_spec, tuple | list) else [sharding.output_spec]
    choice = Choice(*(tuple(spec.placements[0] for spec in side if spec is not None) for side in (inputs, outputs)))
    return None if any(spell(one) == "P(masked)" for one in (*choice.inputs, *choice.outputs)) else choice


@contextmanager
def simulated_operands(
    wholes: Sequence[torch.Tensor], placements: Sequence[Placement], ranks: Sequence[Sequence[torch.Tensor]]
) -> Iterator[list[DTensor]]:
    """DTensors that hold every rank's piece."""
    with fake_mesh(len(ranks)) as mesh:
        pieces = [{rank: own[index].clone() for rank, own in enumerate(ranks)} for index in range(len(wholes))]
        with LocalTensorMode(len(ranks)):
            yield [
                _placed(LocalTensor(own), whole, mesh, placement)
                for own, whole, placement in zip(pieces, wholes, placements, strict=True)
            ]


def on_rank(tensor: torch.Tensor, rank: int) -> torch.Tensor:
    return tensor._local_tensors[rank] if isinstance(tensor, LocalTensor) else tensor

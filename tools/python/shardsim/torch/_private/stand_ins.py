"""Tensors that write each op on them as a step, and that report every look at their sizes, even one from C++."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_map_only

from .collectives import named_arguments
from .exact_steps import built_in_step, formula_for
from .fragments import is_random, tensors_in
from .schemas import element_calls, gives_no_tensor, mutated_operands, op_name, overload_for

aten = torch.ops.aten

#: What is the same for a whole tensor and each of its shards, at every size.
FIXED_FACTS = (
    *("dim", "ndim", "ndimension", "dtype", "result_type", "is_floating_point", "is_complex"),
    *("device", "is_cpu", "is_cuda", "is_meta", "layout", "is_sparse", "is_nested"),
)
IN_COMPILED_CODE = "the callable hands a tensor to compiled code, which reads it outside any op"
_SIZE_WORDS = ("size", "numel", "stride", "contiguous", "storage_offset", "overlapping")


class _GaveUp(Exception):
    pass


class StandIn(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    trace: "Trace"
    plain: torch.Tensor
    #: The name of what it holds now, among the steps.
    value: str
    #: The tensor whose memory it may share; None if it has its own.
    owner: "StandIn | None"
    #: The writes to its memory that `value` includes.
    writes: int
    #: False after a `squeeze`, which drops a dimension only at some sizes.
    has_fixed_ndim: bool

    @staticmethod
    def __new__(cls, trace: "Trace", plain: torch.Tensor, value: str, has_fixed_ndim: bool = True) -> Any:
        self = torch.Tensor._make_subclass(cls, plain, dispatch_sizes_strides_policy="sizes")
        self.trace, self.plain, self.value, self.has_fixed_ndim = trace, plain, value, has_fixed_ndim
        self.owner, self.writes = None, 0
        return self

    def __repr__(self) -> str:
        # PyTorch prints an operand for each overload that it passes over, which must not count as a look at it.
        return f"StandIn({self.value})"

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        trace = next(one.trace for one in tensors_in((args, kwargs)) if isinstance(one, StandIn))
        return trace.dispatch(func, args, kwargs or {})


def _run_plainly(func: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only(StandIn, lambda one: one.plain, (args, kwargs))
    return func(*args, **kwargs)


def _memory_of(tensor: StandIn) -> StandIn:
    return tensor if tensor.owner is None else tensor.owner


class Trace:
    def __init__(self, examples: Sequence[torch.Tensor]) -> None:
        self._input_names = [f"in{index}" for index in range(len(examples))]
        self.inputs = [StandIn(self, one, name) for one, name in zip(examples, self._input_names, strict=True)]
        #: The first reason that the steps do not stand for the callable. It is kept even if `_GaveUp` is caught.
        self.obstacle = ""
        self._steps: list[dict[str, Any]] = []
        #: The function of PyTorch's that Python is in.
        self._calling = ""
        self._sizes_only_warn = False
        #: The ops that are being written as others, outermost first.
        self._expanding: list[Any] = []
        self._has_open_list = False
        self._is_recording = True

    @property
    def step_count(self) -> int:
        return len(self._steps)

    def note_obstacle(self, reason: str) -> None:
        if self._expanding:
            reason = f"the callable calls {self._expanding[0]}, which cannot be written in shardsim's ops"
        self.obstacle = self.obstacle or reason

    def give_up(self, reason: str) -> NoReturn:
        self.note_obstacle(reason)
        raise _GaveUp(self.obstacle)

    def end(self) -> None:
        """From now on, a stand-in that the callable has kept acts as a plain tensor."""
        self._is_recording = False

    @contextmanager
    def calling(self, name: str, *, sizes_only_warn: bool) -> Iterator[None]:
        self._calling, self._sizes_only_warn = name, sizes_only_warn
        try:
            yield
        finally:
            self._calling, self._sizes_only_warn = "", False
        if self.obstacle:
            raise _GaveUp(self.obstacle)

    def take_open_list(self) -> bool:
        """Whether an op has given a list whose length depends on a size, since this was last asked."""
        answer, self._has_open_list = self._has_open_list, False
        return answer

    def own(self, tensor: torch.Tensor) -> StandIn:
        """The tensor, if the steps say what it holds."""
        if not isinstance(tensor, StandIn) or tensor.trace is not self:
            self.give_up("the callable uses a tensor that does not come from its inputs")
        if tensor.writes != _memory_of(tensor).writes:
            self.give_up("the callable writes to a tensor, and then uses a view of it")
        return tensor

    def require_fixed_ndim(self, tensors: Sequence[torch.Tensor]) -> None:
        if not all(isinstance(one, StandIn) and one.has_fixed_ndim for one in tensors):
            self.note_obstacle(f"the callable uses {self._calling} after a squeeze, which depends on sizes")

    def as_op(self, results: Sequence[torch.Tensor]) -> dict[str, Any]:
        outputs: list[str] = []
        for result in map(self.own, results):
            needs_a_step = result.value in self._input_names or result.value in outputs
            outputs.append(self._add_step("clone", [result], {}, 1)[0] if needs_a_step else result.value)
        return {"in": self._input_names, "out": outputs, "steps": self._steps}

    def dispatch(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not self._is_recording:
            return _run_plainly(func, args, kwargs)
        if not self._calling:
            self.note_obstacle(IN_COMPILED_CODE)
        if func.namespace == "aten" and gives_no_tensor(func):
            self._note_look(op_name(func), tensors_in((args, kwargs)))
            # C++ may ask for a size where it cannot take an exception.
            return _run_plainly(func, args, kwargs)
        if func.namespace != "aten":
            self.give_up(f"the callable calls the custom op {func}, whose body is not traced")
        if is_random(func) and "dropout" not in op_name(func):
            self.give_up(f"the callable calls {func}, which is random")
        operands = [self.own(one) for one in tensors_in((args, kwargs))]
        if op_name(func).startswith("_foreach_"):
            return self._each_element(func, args, kwargs)
        if func is aten.broadcast_tensors.default and self._sizes_only_warn:
            return operands
        if func._schema.is_mutable and not op_name(func).endswith("__"):
            return self._in_place(func, args, kwargs)
        step = built_in_step(func, named_arguments(func, args, kwargs))
        result = self._expand(func, args, kwargs) if step is None else self._write(func, args, kwargs, *step)
        return result if func._schema.is_mutable else self._with_shared_memory(func, operands, result)

    def _with_shared_memory(self, func: Any, operands: list[StandIn], result: Any) -> Any:
        """Makes a view of each result that shares an operand's memory at any size."""
        if func is aten.broadcast_tensors.default:
            return [self._view(one, of=operand) for one, operand in zip(result, operands, strict=True)]
        is_undeclared_view = op_name(func) in ("_unsafe_view", "einsum") and len(operands) == 1
        if is_undeclared_view or any(one.alias_info is not None for one in func._schema.returns):
            return tree_map_only(StandIn, lambda one: self._view(one, of=operands[0]), result)
        # A formula may hand back an operand, whether or not the kernel does.
        given = set(map(id, operands))
        return tree_map_only(StandIn, lambda one: self._view(one, of=one) if id(one) in given else one, result)

    def _note_look(self, name: str, operands: list[torch.Tensor]) -> None:
        if name in FIXED_FACTS:
            self.require_fixed_ndim(operands)
        elif not any(word in name for word in _SIZE_WORDS):
            self.note_obstacle(f"the callable reads values in Python ({self._calling})")
        elif self._expanding or not self._sizes_only_warn:
            self.note_obstacle(f"the callable reads a size ({self._calling}), which each rank sees differently")

    def _add_step(self, op: str, operands: Sequence[StandIn], args: dict[str, Any], result_count: int) -> list[str]:
        names = [f"v{len(self._steps)}_{index}" for index in range(result_count)]
        self._steps.append({"op": op, "in": [one.value for one in operands], "out": names, "args": args})
        return names

    def _write(self, func: Any, args: Any, kwargs: Any, op: str, step_args: dict[str, Any]) -> Any:
        if op in ("chunk", "unbind") or isinstance(step_args.get("split_size"), int):
            if self._expanding:
                self.give_up("its formula splits a tensor")
            self._has_open_list = True
        operands = tensors_in(list(named_arguments(func, args, kwargs).values()))
        result = _run_plainly(func, args, kwargs)
        names = iter(self._add_step(op, operands, step_args, len(tensors_in(result))))
        has_fixed_ndim = op != "squeeze" and all(one.has_fixed_ndim for one in operands)
        return tree_map_only(torch.Tensor, lambda one: StandIn(self, one, next(names), has_fixed_ndim), result)

    def _view(self, tensor: StandIn, *, of: StandIn) -> StandIn:
        view = StandIn(self, tensor.plain, tensor.value, tensor.has_fixed_ndim)
        view.owner, view.writes = _memory_of(of), of.writes
        return view

    def _expand(self, func: Any, args: Any, kwargs: Any) -> Any:
        """The formula runs on stand-ins too, so one that looks at a size is given up like any other code."""
        formula = None if func in self._expanding else formula_for(func)
        self._expanding.append(func)
        try:
            if formula is None:
                self.give_up("it has no formula")
            result = formula(*args, **kwargs)
            if result is NotImplemented:
                self.give_up("its formula does not cover the call")
            return tree_map_only(torch.Tensor, self.own, result)
        except Exception:
            self.give_up("its formula fails")
        finally:
            self._expanding.pop()

    @contextmanager
    def _resolving_overloads(self, func: Any) -> Iterator[None]:
        """What PyTorch asks of a tensor to find an overload is no part of the callable."""
        self._is_recording = False
        try:
            yield
        except (AttributeError, RuntimeError):
            self.give_up(f"the callable calls {func}, which cannot be written in shardsim's ops")
        finally:
            self._is_recording = True

    def _each_element(self, func: Any, args: Any, kwargs: Any) -> Any:
        with self._resolving_overloads(func):
            calls = element_calls(func, args, kwargs)
        results = [element(*own_args, **own_kwargs) for element, own_args, own_kwargs in calls]
        return results if func._schema.returns else None

    def _in_place(self, func: Any, args: Any, kwargs: Any) -> StandIn:
        written = mutated_operands(func, args, kwargs)
        is_plain_write = op_name(func).endswith("_") and len(written) == 1 and written[0] is args[0]
        if not is_plain_write or torch.Tag.inplace_view in func.tags:
            self.give_up(f"the callable calls {func}, whose write cannot be followed")
        target, others = args[0], tensors_in((args[1:], kwargs))
        if target.owner is not None:
            self.give_up(f"the callable writes through a view ({func})")
        is_pointwise = torch.Tag.pointwise in func.tags
        if any(_memory_of(one) is target and not (one is target and is_pointwise) for one in others):
            self.give_up(f"the callable writes to a tensor that the same call reads ({func})")
        with self._resolving_overloads(func):
            functional = overload_for(op_name(func).removesuffix("_"), args, kwargs)
        result = functional(*args, **kwargs)
        if result.dtype != target.dtype:
            result = result.to(target.dtype)
        target.plain, target.value = result.plain, result.value
        target.writes += 1
        return target

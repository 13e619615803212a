"""Sees each call that Python makes of PyTorch, and lets through only those that give tensors or fixed facts."""

from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .._private.fragments import tensors_in
from .._private.stand_ins import FIXED_FACTS, Trace
from .indexing import indexed
from .python_watch import PythonWatch, is_from_pytorch

# They need no tensor, and change no result.
_HARMLESS = ("_set_grad_enabled", "device", "promote_types")
_READ_VALUES = (
    *("__bool__", "__complex__", "__float__", "__index__", "__int__", "__repr__", "tolist"),
    *("__array__", "__dlpack__", "data_ptr", "numpy", "storage", "untyped_storage"),
)
# They compare sizes only to warn, and then broadcast operands that their kernels would broadcast anyway.
_LOSSES = (functional.mse_loss, functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss)


def _name_of(func: Any) -> str:
    name = getattr(func, "__name__", type(func).__name__)
    return str(getattr(func.__self__, "__name__", name) if name in ("__get__", "__set__") else name)


def _outline(value: Any) -> Any:
    """An argument, less what may differ between runs that do the same."""
    if isinstance(value, list | tuple):
        return [_outline(item) for item in value]
    if isinstance(value, slice):
        return _outline(["slice", value.start, value.stop, value.step])
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return "a float dtype"
    return "a tensor" if isinstance(value, torch.Tensor) else value


class CallLog(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[str] = []

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _name_of(func) not in _HARMLESS:
            self.calls.append(repr(_outline([_name_of(func), args, list(kwargs.items())])))
        return self._run(func, args, kwargs)


class CallGuard(CallLog):
    def __init__(self, trace: Trace, watch: PythonWatch) -> None:
        super().__init__()
        self._trace = trace
        self._watch = watch

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._watch.enter_pytorch()
        try:
            return super().__torch_function__(func, types, args, kwargs)
        finally:
            self._watch.leave_pytorch()

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        trace, name = self._trace, _name_of(func)
        operands = tensors_in((args, kwargs))
        if not operands and name in _HARMLESS:
            return func(*args, **kwargs)
        if not operands:
            trace.give_up(f"the callable calls {name}, whose result does not come from its inputs")
        for operand in operands:
            trace.own(operand)
        if name in _READ_VALUES:
            trace.give_up(f"the callable reads values in Python ({name})")
        if name == "__setitem__":
            trace.give_up("the callable writes through a view (x[...] = ...)")
        if hasattr(func, "__code__") and not is_from_pytorch(func.__module__):
            trace.give_up(f"the callable calls {name}, which hides its body behind __torch_function__")

        steps_before = trace.step_count
        with trace.calling(name, sizes_only_warn=func in _LOSSES):
            if name in FIXED_FACTS:
                trace.require_fixed_ndim(operands)
            result = self._size_free(func, args, kwargs)
        if trace.take_open_list() and not self._watch.result_is_unpacked():
            trace.give_up(f"the callable calls {name}, whose number of results depends on a size")
        gives_only_tensors = all(one is None or isinstance(one, torch.Tensor) for one in _items(result))
        did_something = bool(tensors_in(result)) or trace.step_count > steps_before
        if name not in FIXED_FACTS and not (gives_only_tensors and did_something):
            trace.give_up(f"the callable uses {name}, which gives no tensor")
        return result

    def _size_free(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """PyTorch's own indexing and `contiguous` look at sizes, to skip work that would change nothing."""
        if func is torch.Tensor.__getitem__:
            return indexed(args[0], args[1], self._trace.give_up)
        return torch.ops.aten.alias(args[0]) if func is torch.Tensor.contiguous else func(*args, **kwargs)


def _items(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]

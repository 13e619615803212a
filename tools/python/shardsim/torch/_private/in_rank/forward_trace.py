"""Watches the calls of modules: what goes in and comes out, and where they are made."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .... import _core
from ..._launch.records import Array, ModuleTrace, Place, Remark
from ..._source import frames
from .local_values import copy_of, first_tensor, is_in_backward, is_on_its_way, local_of, unseen
from .module_names import name_modules
from .source import user_place

_LARGEST_BATCH = 1 << 24
#: A pipeline first runs its stages on made-up inputs, to learn their shapes.
_REHEARSALS = ("_shape_inference", "_forward_metadata_inference")


class ForwardTrace:
    def __init__(self, remark: Callable[[Remark], None], on_new_root: Callable[[nn.Module], None]) -> None:
        #: The modules that are running, outermost first.
        self.stack: list[nn.Module] = []
        #: By id, in the order in which they first end.
        self.called: dict[int, tuple[nn.Module, Place]] = {}
        self.has_run = False
        self._remark = remark
        self._on_new_root = on_new_root
        self._roots: dict[int, nn.Module] = {}
        self._names: dict[int, str] = {}
        self._traces: dict[int, ModuleTrace] = {}
        self._batches: list[Array] = []
        self._first_root: nn.Module | None = None
        self._unarrived: list[tuple[torch.Tensor, _core.Moments]] = []
        self._is_rehearsal = self._is_evaluation = False

    def install(self) -> None:
        original = nn.Module._call_impl

        def call(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if (
                torch.compiler.is_compiling()
                or is_in_backward()
                or threading.current_thread() is not threading.main_thread()
            ):
                return original(module, *args, **kwargs)
            random_state = None if self.stack else self._enter_root(module, (args, kwargs))
            self.stack.append(module)
            try:
                trace = self._begin(module, (args, kwargs))
                output = original(module, *args, **kwargs)
            finally:
                self.stack.pop()
            self._end(module, trace, output)
            if random_state is not None and random_state != self._random_state():
                self._remark(Remark(Remark.RANDOM_FORWARD, type(module).__name__))
            return output

        nn.Module._call_impl = call

    def running(self) -> str:
        """The name of the innermost module that is running."""
        return (self._names.get(id(self.stack[-1])) or type(self.stack[-1]).__name__) if self.stack else ""

    def name_all(self, trained: set[int]) -> list[tuple[str, nn.Module]]:
        named = name_modules(self._roots.values(), trained)
        self._names = {id(module): name for name, module in reversed(named)}
        return named

    def take(self) -> tuple[list[ModuleTrace], list[Array]]:
        """The modules and the batches since it was last asked."""
        self._count_arrived(has_all_arrived=True)
        by_name: dict[str, ModuleTrace] = {}
        for key, trace in self._traces.items():
            # A wrapper has the name of the module inside it, which ends first.
            if key in self._names:
                trace.name = self._names[key]
                by_name.setdefault(trace.name, trace)
        batches, self._batches, self._traces, self._first_root = self._batches, [], {}, None
        return list(by_name.values()), batches

    @staticmethod
    def _random_state() -> bytes:
        with unseen():
            return bytes(torch.default_generator.get_state().numpy())

    def _enter_root(self, module: nn.Module, inputs: Any) -> bytes:
        self.has_run = True
        self._is_rehearsal = any(frame.f_code.co_name in _REHEARSALS for frame in frames())
        self._is_evaluation = not (torch.is_grad_enabled() or module.training) and any(
            one.requires_grad for one in module.parameters()
        )
        has_parameters = next(module.parameters(), None) is not None
        if has_parameters and id(module) not in self._roots:
            self._roots[id(module)] = module
            if id(module) not in self._names:
                self.name_all(set())
            self._on_new_root(module)
        if has_parameters and not self._is_rehearsal and torch.is_grad_enabled():
            self._first_root = module if self._first_root is None else self._first_root
            batch = first_tensor(inputs)
            # What needs a gradient is an earlier stage's output.
            if module is self._first_root and batch is not None and not batch.requires_grad:
                copy = copy_of(batch) if batch.numel() <= _LARGEST_BATCH else None
                self._batches += [] if copy is None else [copy]
        return self._random_state()

    def _begin(self, module: nn.Module, inputs: Any) -> ModuleTrace | None:
        if self._is_rehearsal or self._is_evaluation:
            return None
        known = self.called.get(id(module))
        trace = self._traces.get(id(module)) or ModuleTrace(
            known[1] if known else user_place(), "", type(module).__name__
        )
        self._count(first_tensor(inputs), trace.input)
        return trace

    def _end(self, module: nn.Module, trace: ModuleTrace | None, output: Any) -> None:
        if trace is not None:
            self.called.setdefault(id(module), (module, trace.place))
            self._traces.setdefault(id(module), trace)
            self._count(first_tensor(output), trace.output)
            self._count_arrived(has_all_arrived=False)

    def _count(self, tensor: torch.Tensor | None, moments: _core.Moments, has_arrived: bool = False) -> None:
        if tensor is None:
            return
        if not has_arrived and is_on_its_way(tensor):
            self._unarrived.append((tensor, moments))
            return
        if tensor.is_floating_point() and tensor.itemsize < 4:
            self._remark(Remark(Remark.HALF_TYPE))
        with unseen():
            if (local := local_of(tensor)) is not None:
                moments.add(local.to(torch.float32).resolve_neg().contiguous().numpy())

    def _count_arrived(self, has_all_arrived: bool) -> None:
        """To wait for a functional collective sooner than the script does would change the order of its calls."""
        waiting, self._unarrived = self._unarrived, []
        for tensor, moments in waiting:
            self._count(tensor, moments, has_all_arrived)

"""Tells the launcher of a process's weights and gradients at each optimiser step."""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ..._launch.records import (
    Array,
    Clipping,
    Feed,
    GradientNorms,
    ModelGroup,
    Place,
    Remark,
    Roster,
    Snapshot,
    TrainedTensor,
)
from ..collectives import Transfer
from . import link
from .forward_trace import ForwardTrace
from .local_values import copy_of, gradient_of, is_in_backward, overwrite, stated_layout
from .losses import gradient_norm, watch_clipping
from .module_names import joined
from .source import user_place
from .stored_tensors import Checkpoints


def _held_by(optimizer: Optimizer) -> list[torch.Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def _is_wrapper(optimizer: Optimizer) -> bool:
    """Whether it steps others, as ZeRO does. Only theirs are the gradients that are used."""
    for value in vars(optimizer).values():
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, Optimizer) and item is not optimizer for item in items):
            return True
    return False


def _are_equal(a: Array | None, b: Array | None) -> bool:
    return a is not None and b is not None and a.tobytes() == b.tobytes()


def _epsilon(tensor: torch.Tensor) -> float:
    return float(torch.finfo(tensor.dtype).eps) if tensor.is_floating_point() or tensor.is_complex() else 0.0


class Recorder:
    """A *step* lasts from an optimiser's `step` until a module runs, or an optimiser steps for the second time.

    Weights are read as a step begins, since by then the script has used them, however late it gathers them.
    """

    def __init__(self, most_steps: int, feed: Feed | None, is_probe: bool) -> None:
        self.steps = 0
        self.forward = ForwardTrace(self.remark, lambda root: self._offer(root.parameters()))
        self.optimizers: list[weakref.ref[Optimizer]] = []
        self._most_steps = most_steps
        self._feed = feed
        self._is_probe = is_probe
        self._norm_after_backward = 0.0
        self._checkpoints = Checkpoints()
        self._said: set[Remark | ModelGroup] = set()
        self._occasions: list[list[torch.Tensor]] = []
        self._tensors: list[torch.Tensor] = []
        #: By the id of a tensor: its number, the modules that have it, and whether it has had a gradient.
        self._numbers: dict[int, int] = {}
        self._owners: dict[int, list[nn.Module]] = {}
        self._with_gradient: set[int] = set()
        #: By number: a tensor just after its optimiser's step, and whether it has always stayed so until the next.
        self._updated: dict[int, Array | None] = {}
        self._is_left_alone: dict[int, bool] = {}
        self._open: Snapshot | None = None
        self._stepped: set[int] = set()
        self._depth = 0
        self._is_updating = False
        self._backward: Place | None = None

    def install(self) -> None:
        self.forward.install()
        watch_clipping(lambda: self.steps == 0, lambda factor: link.send_record(Clipping(factor)))
        if self._is_probe:
            self._checkpoints.install()
        link.observer.place = self.forward.running
        link.observer.on_call = self._on_call
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        construct, backward = Optimizer.__init__, torch.autograd.backward

        @functools.wraps(construct)
        def construct_and_note(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            construct(optimizer, *args, **kwargs)
            self.optimizers.append(weakref.ref(optimizer))
            self._offer(_held_by(optimizer))

        @functools.wraps(backward)
        def note_and_go_backward(*args: Any, **kwargs: Any) -> None:
            self._backward = self._backward or user_place()
            backward(*args, **kwargs)
            if self._is_probe and self.steps == 0 and not is_in_backward():
                self._norm_after_backward = gradient_norm(itertools.chain(*self._occasions))

        Optimizer.__init__ = construct_and_note
        torch.autograd.backward = note_and_go_backward

    def remark(self, remark: Remark | ModelGroup) -> None:
        if remark not in self._said:
            self._said.add(remark)
            link.send_record(remark)

    def finish(self, has_ended: bool = True) -> None:
        if self._open is not None:
            link.send_record(self._open)
            link.send_record(self._snapshot(self._open.update, has_ended))

    def _offer(self, tensors: Iterable[torch.Tensor]) -> None:
        """An occasion to give the reference the ranks' first weights. Each of its runs has the same ones."""
        if self.steps > 0:
            return
        self._occasions.append(list(tensors))
        for tensor in self._occasions[-1]:
            if tensor.requires_grad and tensor.is_leaf and not nn.parameter.is_lazy(tensor):
                tensor.register_post_accumulate_grad_hook(lambda leaf: self._with_gradient.add(id(leaf)))
        if self._feed and len(self._occasions) <= len(self._feed.occasions):
            for tensor, number in zip(
                self._occasions[-1], self._feed.occasions[len(self._occasions) - 1], strict=False
            ):
                overwrite(tensor, self._feed.weights[number] if number >= 0 else None)

    def _on_call(self, transfer: Transfer) -> None:
        if len(transfer.members) == 1:
            return
        if any(tensor.is_floating_point() and tensor.itemsize == 2 for tensor in transfer.inputs[:1]):
            self.remark(Remark(Remark.HALF_TYPE))
        if self._is_updating and self._open:
            self._open.communicates_in_step = True
        # FSDP's calls have tags, and DDP's broadcasts carry buffers: neither shares a forward pass's work.
        elif transfer.is_message or (self.forward.stack and not transfer.tag and transfer.kind != "broadcast"):
            self.remark(ModelGroup(tuple(transfer.members), transfer.is_message or transfer.kind == "all_to_all"))

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        if _is_wrapper(optimizer):
            return None
        self._depth += 1
        closure: Callable[[], Any] | None = args[1] if len(args) > 1 else kwargs.get("closure")
        if self._depth > 1:
            return None
        if not callable(closure):
            return self._take_gradients(optimizer)
        is_taken = False

        def run_and_take() -> Any:
            nonlocal is_taken
            self._is_updating = False
            loss = closure()
            if not is_taken:
                self._take_gradients(optimizer)
            is_taken = self._is_updating = True
            return loss

        return (
            ((args[0], run_and_take, *args[2:]), kwargs)
            if len(args) > 1
            else (args, {**kwargs, "closure": run_and_take})
        )

    def _after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        self._depth -= not _is_wrapper(optimizer)
        if self._is_updating and self._depth == 0:
            self._is_updating = False
            known = (tensor for tensor in _held_by(optimizer) if id(tensor) in self._numbers)
            self._updated.update({self._numbers[id(tensor)]: copy_of(tensor) for tensor in known})

    def _take_gradients(self, optimizer: Optimizer) -> None:
        if self._is_probe and self.steps == 0:
            link.send_record(GradientNorms(self._norm_after_backward, gradient_norm(_held_by(optimizer))))
        if self._open is None or self.forward.has_run or id(optimizer) in self._stepped:
            self._begin_step()
        assert self._open is not None
        self._stepped.add(id(optimizer))
        given = self._feed.gradients[self.steps - 1] if self._feed and self.steps <= len(self._feed.gradients) else []
        for tensor in _held_by(optimizer):
            if tensor.grad is None:
                continue
            number = self._numbers.get(id(tensor), -1)
            gradient = copy_of(gradient_of(tensor)) if number >= 0 else None
            if gradient is None or self._open.weights[number] is None:
                which = "of a tensor subclass that cannot be read" if number >= 0 else "made after the first step"
                self.remark(Remark(Remark.WEAK, f"parameters that are {which} are not compared", user_place()))
                continue
            self._open.gradients[number] = gradient
            self._open.is_in_use[number] = True
            self._with_gradient.add(id(tensor))
            overwrite(tensor.grad, given[number] if number < len(given) else None)
        self._is_updating = True

    def _begin_step(self) -> None:
        update = user_place()
        if self._open is None:
            link.send_record(self._call_the_roll(update))
        elif self.steps == self._most_steps:
            self.remark(Remark(Remark.NOT_COMPARED, f"the script's run after step {self.steps} (see --steps)"))
            self.finish(has_ended=False)
            link.stop()
        else:
            link.send_record(self._open)
        self._open = self._snapshot(update)
        self.steps += 1
        self._stepped, self._backward, self.forward.has_run = set(), None, False

    def _snapshot(self, update: Place, has_ended: bool = False) -> Snapshot:
        def is_in_use(tensor: torch.Tensor) -> bool:
            owners = self._owners.get(id(tensor), ())
            return id(tensor) in self._with_gradient or any(id(owner) in self.forward.called for owner in owners)

        weights = [copy_of(tensor) for tensor in self._tensors]
        updated, self._updated, is_changed = self._updated, {}, False
        for number, values in updated.items():
            if not has_ended:
                self._is_left_alone[number] = self._is_left_alone.get(number, True) and _are_equal(
                    values, weights[number]
                )
            elif self._is_left_alone.get(number):
                # What a script does to it once training is over, such as loading its best weights, is no update.
                is_changed = is_changed or not _are_equal(values, weights[number])
                weights[number] = values
        in_use = list(map(is_in_use, self._tensors))
        places = self._backward or update, update
        return Snapshot(weights, [None] * len(weights), in_use, *self.forward.take(), *places, False, is_changed)

    def _call_the_roll(self, update: Place) -> Roster:
        optimizers = [one for reference in self.optimizers if (one := reference()) and not _is_wrapper(one)]
        held = [tensor for optimizer in optimizers for tensor in _held_by(optimizer)]
        ends = {key: number for number, key in enumerate(self.forward.called)}
        entries: list[TrainedTensor] = []

        def entry_of(tensor: torch.Tensor, is_in_module: bool) -> TrainedTensor:
            if self._numbers.setdefault(id(tensor), len(entries)) == len(entries):
                self._tensors.append(tensor)
                entries.append(
                    TrainedTensor(
                        [],
                        is_in_module,
                        _epsilon(tensor),
                        stated_layout(tensor),
                        update,
                        -1,
                        tensor in self._checkpoints,
                    )
                )
            return entries[self._numbers[id(tensor)]]

        # By name: the module itself if it has been called, or else the nearest round it that has.
        callers: dict[str, int | None] = {}
        buffers = 0
        named = self.forward.name_all(set(map(id, held)))
        modules = dict(named)
        for name, module in named:
            caller = callers[name] = id(module) if id(module) in ends else callers.get(name.rpartition(".")[0])
            buffers += sum(
                key not in module._non_persistent_buffers_set for key, one in module._buffers.items() if one is not None
            )
            for key, tensor in module._parameters.items():
                if tensor is None or nn.parameter.is_lazy(tensor):
                    continue
                entry = entry_of(tensor, True)
                entry.names.append(joined(name, key))
                self._owners.setdefault(id(tensor), []).append(module)
                # A module may use its child's parameter and never call it. If that is frozen, no gradient says so.
                if not tensor.requires_grad and name:
                    self._owners[id(tensor)].append(modules.get(name.rpartition(".")[0], module))
                # A tied parameter's gradient is whole only when the backward pass has reached its first use.
                if caller is not None and not 0 <= entry.forward_place <= ends[caller]:
                    entry.place, entry.forward_place = self.forward.called[caller][1], ends[caller]
        for number, tensor in enumerate(one for one in held if id(one) not in self._owners):
            entry_of(tensor, False).names.append(f"the optimiser's tensor {number}")
        if buffers:
            self.remark(Remark(Remark.NOT_COMPARED, "the modules' buffers"))
        if any(entry.epsilon > torch.finfo(torch.float32).eps for entry in entries):
            self.remark(Remark(Remark.HALF_TYPE))
        occasions, self._occasions = self._occasions, []
        return Roster(entries, [[self._numbers.get(id(tensor), -1) for tensor in tensors] for tensors in occasions])

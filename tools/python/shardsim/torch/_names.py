"""What the user's program calls its tensors."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from ._source import user_frames
from ._transcript import Step
from ._variables import named_tensors, variables_of


class Names:
    """Gives the values of a capture the names of the variables that held them."""

    def __init__(self) -> None:
        # Holding the tensors keeps their ids their own.
        self._of_tensors: dict[int, tuple[torch.Tensor, str]] = {}
        self._holders: dict[str, list[torch.Tensor]] = {}
        self._given: dict[str, str] = {}
        self._derived: dict[str, tuple[str, str]] = {}
        self._seen_modules: dict[int, torch.nn.Module] = {}

    def suggest(self, tensor: torch.Tensor, name: str) -> None:
        """The first name that a tensor is seen under stays."""
        self._of_tensors.setdefault(id(tensor), (tensor, name))

    def of_tensor(self, tensor: torch.Tensor) -> str | None:
        return self._of_tensors.get(id(tensor), (None, None))[1]

    def look_into(self, function: Callable[..., Any]) -> list[torch.Tensor]:
        """Gives the tensors that a function can reach through its outer variables."""
        found = list(named_tensors(variables_of(function)))
        for name, tensor in found:
            self.suggest(tensor, name)
        return [tensor for _, tensor in found]

    def look_around(self) -> None:
        """At the variables of the user's innermost function. A module is searched only once."""
        for name, value in list(next(user_frames()).f_locals.items()):
            if isinstance(value, torch.Tensor):
                self.suggest(value, name)
            elif isinstance(value, torch.nn.Module) and id(value) not in self._seen_modules:
                self._seen_modules[id(value)] = value
                for path, tensor in named_tensors({name: value}):
                    self.suggest(tensor, path)

    def bind(self, tensor: torch.Tensor, value: str) -> None:
        self._holders.setdefault(value, []).append(tensor)

    def call(self, value: str, name: str) -> None:
        self._given[value] = name

    def call_after(self, value: str, other: str, suffix: str) -> None:
        self._derived[value] = (other, suffix)

    def _own_name(self, value: str) -> str | None:
        held_as = (self.of_tensor(tensor) for tensor in self._holders.get(value, []))
        return next(filter(None, held_as), None) or self._given.get(value)

    def _labels(self, declared: list[str], steps: list[Step]) -> dict[str, str]:
        """A value that no variable held is called after its op, and the nearest variable before it: `tanh(w)`."""
        labels = {value: self._own_name(value) or "input" for value in declared}
        stems = {value: self._own_name(value) for value in declared}
        for step in steps:
            stem = next(filter(None, (stems[value] for value in step.inputs)), None)
            for value in step.outputs:
                own = self._own_name(value)
                if value in self._derived:
                    own = labels[self._derived[value][0]] + self._derived[value][1]
                labels.setdefault(value, own or f"{step.op}({stem or ''})")
                stems[value] = own or stem
        return labels

    def of_values(self, declared: list[str], steps: list[Step]) -> dict[str, str]:
        """As in Python, a name is used again once its value is no longer needed. Until then, others get a number."""
        last_uses = {value: number for number, step in enumerate(steps) for value in (*step.inputs, step.equals)}
        labels = self._labels(declared, steps)
        names: dict[str, str] = {}
        busy_until: dict[str, int] = {}
        counts: Counter[str] = Counter()
        births = [(-1, value) for value in declared]
        births += [(number, value) for number, step in enumerate(steps) for value in step.outputs]
        for number, value in births:
            if value in names:
                continue
            name = label = labels[value]
            while busy_until.get(name, -1) > number:
                counts[label] += 1
                name = f"{label}#{counts[label] + 1}"
            # Two results of one step, or two declared tensors, cannot share a name even if neither is used.
            busy_until[name] = max(last_uses.get(value, number), number + 1)
            names[value] = name
        return names

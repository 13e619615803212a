"""Qualified names for all of a process's modules, the same with and without the wrappers of parallel training."""

import gc
from collections.abc import Iterable, Iterator
from itertools import chain

from torch import nn

_WRAPPED = ("_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_orig_mod")


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def _walk(module: nn.Module, name: str, path: tuple[int, ...] = ()) -> Iterator[tuple[str, nn.Module]]:
    yield name, module
    for key, child in module._modules.items():
        if isinstance(child, nn.Module) and id(child) not in path:
            is_wrapped = key in _WRAPPED or (key == "module" and len(module._modules) == 1)
            yield from _walk(child, name if is_wrapped else joined(name, key), (*path, id(module)))


def name_modules(called: Iterable[nn.Module], trained: set[int]) -> list[tuple[str, nn.Module]]:
    """Of every model that has a `called` module or a `trained` parameter, by id. A shared module comes several times.

    A script may call a model's parts and never the model, so the models are looked for among all live objects.
    """
    order = {id(module): number for number, module in enumerate(called)}
    # A list that joined these would be among the objects, and by holding itself keep them all alive.
    live = {id(one): one for one in chain(called, gc.get_objects()) if issubclass(type(one), nn.Module)}
    live = {key: module for key, module in live.items() if "_modules" in vars(module)}
    inner = {id(child) for module in live.values() for child in module._modules.values()}
    models = []
    for root in (module for key, module in live.items() if key not in inner):
        parts = list(_walk(root, ""))
        parameters = [id(one) for _, module in parts for one in module._parameters.values() if one is not None]
        first_call = min((order[id(module)] for _, module in parts if id(module) in order), default=len(order))
        if first_call < len(order) or trained.intersection(parameters):
            models.append(((trained.isdisjoint(parameters), -len(parameters), first_call, type(root).__name__), parts))

    named: list[tuple[str, nn.Module]] = []
    for _, parts in sorted(models, key=lambda model: model[0]):
        known, taken = {id(module) for _, module in named}, {name for name, _ in named}
        parts = [(name, module) for name, module in parts if id(module) not in known]
        with_parameters = {name for name, module in parts if module._parameters}
        prefix = ""
        # The stages of one rank keep their layers' names, which do not clash.
        if named and (not with_parameters or not taken.isdisjoint(with_parameters)):
            kind = type(parts[0][1]).__name__
            prefix = next(
                name for n in range(len(taken) + 1) if (name := f"{kind}#{n + 1}" if n else kind) not in taken
            )
        named += [(joined(prefix, name), module) for name, module in parts]
    return named

"""Makes every process group of a rank one of ours, whichever backend the script names."""

import importlib
import inspect
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist
from torch.distributed import c10d_logger
from torch.distributed import distributed_c10d as c10d

from ..._versions import installed
from ..groups import forget_meshes
from ..pipeline_greetings import mended_methods
from . import link, races, work
from .group import BACKEND, Group
from .patching import modules_holding, wrap
from .store import Store, TCPStore


@dataclass
class _State:
    world_size: int = 1
    #: How often the default group has been made. PyTorch numbers groups anew each time.
    generation: int = 0
    #: The process that each rank of the default group is.
    processes: range = range(1)
    allows_second_init: bool = False
    #: How often each group has been split.
    splits: Counter[dist.ProcessGroup] = field(default_factory=Counter)


_state = _State()


def allow_second_init() -> None:
    """From now on, `init_process_group` does nothing where there is a default group."""
    _state.allows_second_init = True


def _rendezvous(url: str, rank: int = -1, world_size: int = -1, **options: Any) -> Iterator[tuple[Store, int, int]]:
    query = dict(parse_qsl(urlparse(url).query))
    rank = rank if rank >= 0 else int(query.get("rank", os.environ["RANK"]))
    world_size = world_size if world_size >= 0 else int(query.get("world_size", os.environ["WORLD_SIZE"]))
    yield Store(f"generation {_state.generation}"), rank, world_size


def _begin_world(rank: int, size: int) -> None:
    own = link.own_rank()
    if size != 1 and (rank != own or not rank < size <= _state.world_size):
        raise ValueError(
            f"init_process_group is given rank {rank} of {size}, but this process is rank {own} of {_state.world_size}"
        )
    _state.generation += 1
    _state.processes = range(own, own + 1) if size == 1 else range(size)


def _making_ours(helper: Callable[..., Any]) -> Callable[..., Any]:
    def new_group(
        size: int, place: int, ranks: list[int], backend: str, store: Any, group_name: str, **options: Any
    ) -> Any:
        if size < 0:
            # MPI would say who is who.
            size, place, store = _state.world_size, link.own_rank(), Store(f"generation {_state.generation}")
        if not ranks:
            _begin_world(place, size)
        members = [_state.processes[rank] for rank in ranks or range(size)]
        key = group_name if ranks else ""
        if _state.generation > 1:
            key = f"{key} of world {_state.generation}".strip()
        has_two_backends = "," in backend or backend == dist.Backend.UNDEFINED
        options.update(device_id=None, backend_options=(members, key, has_two_backends))
        group, store = helper(size, place, ranks, dist.Backend(BACKEND), store, group_name, **options)
        if isinstance(group, Group):
            c10d._world.pg_map[group] = (backend, store)
            c10d._world.pg_backend_config[group] = str(dist.BackendConfig(backend))
        return group, store

    return new_group


def _name_of_split(parent: dist.ProcessGroup, ranks: list[int]) -> str:
    if installed() >= (2, 14):
        return str(c10d._process_group_name(ranks, use_hashed_name=True))
    # Here PyTorch's name counts the rank's own groups, so the members' may differ. NCCL's splits meet all the same.
    _state.splits[parent] += 1
    return f"{parent.group_name}/split {_state.splits[parent]} at {ranks[0]}"


def _split_group(
    parent_pg: Any = None,
    split_ranks: list[list[int]] | None = None,
    timeout: Any = None,
    pg_options: Any = None,
    group_desc: str | None = None,
    backend: str | None = None,
) -> Any:
    if not split_ranks:
        raise ValueError("split_ranks cannot be None or empty")
    parent = parent_pg or c10d._get_default_group()
    members = dist.get_process_group_ranks(parent)
    own = next((ranks for ranks in split_ranks if parent.rank() in ranks), split_ranks[0])
    ranks = [members[place] for place in own]
    name = _name_of_split(parent, ranks)
    parent_backend, store = c10d._world.pg_map[parent]
    if parent.rank() not in own:
        return dist.GroupMember.NON_GROUP_MEMBER
    options = {"timeout": timeout or c10d.default_pg_timeout, "group_desc": group_desc}
    place = own.index(parent.rank())
    group, _ = c10d._new_process_group_helper(len(own), place, ranks, backend or parent_backend, store, name, **options)
    c10d._world.pg_group_ranks[group] = {rank: place for place, rank in enumerate(ranks)}
    return group


def _in_one_batch(post_each: Callable[..., Any], p2p_op_list: list[dist.P2POp]) -> Any:
    """Before 2.14, `batch_isend_irecv` makes no batch on a subclass of ProcessGroup."""
    c10d._check_p2p_op_list(p2p_op_list)
    first = p2p_op_list[0]
    with c10d._coalescing_manager(first.group, first.tensor.device, async_ops=True) as batch:
        post_each(p2p_op_list)
    return batch.works


def _replace_inside(decorated: Any, make: Callable[[Any], Any]) -> None:
    """Replaces what a logging decorator calls, so that a name which was imported before the fork is changed too."""
    wrapper = inspect.unwrap(decorated, stop=lambda one: one.__code__.co_filename.endswith("c10d_logger.py"))
    cell = wrapper.__closure__[wrapper.__code__.co_freevars.index("func")]
    cell.cell_contents = make(cell.cell_contents)


def _skipping_second(init: Callable[..., None]) -> Callable[..., None]:
    def init_process_group(*args: Any, **kwargs: Any) -> None:
        if not (_state.allows_second_init and dist.is_initialized()):
            init(*args, **kwargs)

    return init_process_group


def install(world_size: int) -> None:
    _state.world_size = world_size
    forget_meshes()
    dist.Backend.register_backend(
        BACKEND, lambda given, ours: Group(given.store, given.group_rank, *ours), extended_api=True, devices=["cpu"]
    )
    c10d._new_process_group_helper = _making_ours(c10d._new_process_group_helper)
    c10d.rendezvous = dist.rendezvous = _rendezvous
    c10d.default_pg_nccl_timeout = c10d.default_pg_timeout
    # For its log of an exception PyTorch asks NCCL for its version, which would raise another in its place.
    c10d_logger._get_msg_dict = lambda *args, **kwargs: {}
    _replace_inside(c10d.init_process_group, _skipping_second)
    _replace_inside(c10d.split_group, lambda original: _split_group)
    dist.TCPStore = importlib.import_module("torch.distributed.rendezvous").TCPStore = TCPStore  # type: ignore[attr-defined]
    for module in modules_holding(dist.batch_isend_irecv) if installed() < (2, 14) else []:
        wrap(module, "batch_isend_irecv", _in_one_batch)
    for owner, name, method in mended_methods():
        setattr(owner, name, method)
    races.install()
    work.install()

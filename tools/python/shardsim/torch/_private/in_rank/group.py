"""A process group whose calls go to the launcher. It has PyTorch's older names of methods too."""

import threading
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass_type

from ..._versions import installed
from ..collectives import Transfer, add_lanes, carried_parameters, factor_of, name_of_reduction
from . import flights
from .source import is_called_by_torch
from .work import Work, never_compiled

BACKEND = "shardsim"

# These lie between a script and the call that it makes itself.
_FRONTS = ("distributed_c10d.py", "c10d_logger.py", "contextlib.py", "overrides.py", "_device.py", "eval_frame.py")


def _plain(buffers: Any) -> Any:
    """With each tensor as real numbers in memory of its own."""
    if isinstance(buffers, list | tuple):
        return [_plain(one) for one in buffers]
    if isinstance(buffers, AsyncCollectiveTensor):
        return _plain(buffers.trigger_wait())
    if is_traceable_wrapper_subclass_type(type(buffers)):
        raise TypeError(f"torch.distributed takes plain tensors, not a {type(buffers).__name__}: pass its local tensor")
    return torch.view_as_real(buffers.detach()) if buffers is not None and buffers.is_complex() else buffers


@never_compiled
class Group(dist.ProcessGroup):
    supports_coalescing = True
    supports_splitting = False

    def __init__(self, store: dist.Store, place: int, members: list[int], key: str, has_two_backends: bool) -> None:
        """Calls meet in groups of one `key` and the same members."""
        # Before 2.14, a subclass cannot use the constructor that takes a store.
        super().__init__(*([store] if installed() >= (2, 14) else []), place, len(members))
        self._store = store
        self._place, self._members, self._key = place, members, key
        self._has_two_backends = has_two_backends
        self._name = self._description = ""
        self._batch: list[tuple[flights.Flight, dict[str, Any]]] | None = None

    def _call(
        self, kind: str, inputs: Any, outputs: Any, opts: Any, other: int | None = None, tag: int = 0, **splits: Any
    ) -> Work:
        transfer = Transfer(kind, self._key, self._members, self._place, other)
        if self._has_two_backends and threading.current_thread() is not threading.main_thread():
            # A checkpoint that is saved in the background goes by the CPU's backend, and training by the GPU's.
            transfer.group_name = f"{self._key} in the background".strip()
        if other is not None and not 0 <= other < len(self._members):
            raise ValueError(f"{kind} names rank {other} of a group of {len(self._members)}")
        transfer.tag = str(tag or "") if transfer.is_message else carried_parameters()
        if "reduce" in kind:
            reduction = opts.reduceOp if hasattr(opts, "reduceOp") else dist.ReduceOp(opts or dist.ReduceOp.SUM)
            transfer.reduction = name_of_reduction(reduction.op.name)
            transfer.factor = factor_of(reduction) if transfer.reduction == "premul_sum" else 1
        add_lanes(transfer, _plain(inputs), _plain(outputs), splits)
        given = inputs if outputs is None else outputs
        results = [one for part in (given if isinstance(given, list) else [given]) for one in _listed(part)]
        if any(tensor.is_meta for tensor in results):
            return Work([], results)
        is_watched = getattr(opts, "asyncOp", True) and not is_called_by_torch(_FRONTS)
        title = self._description.removeprefix("mesh_") if self._description.startswith("mesh_") else ""
        flight, call = flights.prepare(transfer, title, is_watched)
        if self._batch is not None and transfer.is_message:
            self._batch.append((flight, call))
        else:
            flights.post([call])
            if self._batch is not None:
                self._batch.append((flight, {}))
        return Work([flight], results)

    def allreduce(self, tensors: Any, opts: Any = None) -> Work:
        return self._call("all_reduce", tensors, None, opts)

    def broadcast(self, tensors: Any, opts: Any = 0) -> Work:
        return self._call("broadcast", tensors, None, opts, getattr(opts, "rootRank", opts))

    def reduce(self, tensors: Any, opts: Any) -> Work:
        return self._call("reduce", tensors, None, opts, opts.rootRank)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        return self._call("all_gather", inputs, outputs if isinstance(inputs, list) else [outputs], opts)

    def allgather_coalesced(self, by_member: Any, inputs: Any, opts: Any = None) -> Work:
        return self.allgather([list(lane) for lane in zip(*by_member, strict=True)], inputs, opts)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        return self._call("reduce_scatter", inputs if isinstance(outputs, list) else [inputs], outputs, opts)

    def gather(self, outputs: Any, inputs: Any, opts: Any) -> Work:
        return self._call("gather", inputs, outputs if self._place == opts.rootRank else None, opts, opts.rootRank)

    def scatter(self, outputs: Any, inputs: Any, opts: Any) -> Work:
        return self._call("scatter", inputs if self._place == opts.rootRank else None, outputs, opts, opts.rootRank)

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        return self._call("all_to_all", inputs, outputs, opts)

    def all_to_all_single(
        self, output: Any, given: Any, output_splits: Any, input_splits: Any, opts: Any = None
    ) -> Work:
        splits = {
            "output_split_sizes": list(map(int, output_splits)),
            "input_split_sizes": list(map(int, input_splits)),
        }
        return self._call("all_to_all", given, output, opts, **splits)  # type: ignore[arg-type]

    def barrier(self, opts: Any = None) -> Work:
        return self._call("barrier", [], None, opts)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        self.barrier().wait()

    def send(self, tensors: Any, peer: int, tag: int) -> Work:
        return self._call("send", tensors, None, None, peer, tag)

    def recv(self, tensors: Any, peer: int | None, tag: int) -> Work:
        return self._call("recv", tensors, None, None, peer, tag)

    def recv_anysource(self, tensors: Any, tag: int) -> Work:
        return self.recv(tensors, None, tag)

    def start_coalescing(self, device: torch.device) -> None:
        self._batch = []

    def end_coalescing(self, device: torch.device) -> Work:
        batch, self._batch = self._batch or [], None
        if messages := [call for _, call in batch if call]:
            flights.post(messages)
        return Work([flight for flight, _ in batch], [])

    allreduce_coalesced = allreduce
    all_gather_single = _allgather_base = allgather
    all_gather_single_coalesced = allgather_into_tensor_coalesced = allgather
    reduce_scatter_single = _reduce_scatter_base = reduce_scatter
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = reduce_scatter
    gather_single = gather_into_tensor = gather
    alltoall_base = all_to_all_single
    recvAnysource = recv_anysource
    _start_coalescing = start_coalescing
    _end_coalescing = end_coalescing

    def get_group_store(self) -> dist.Store:
        return self._store

    def getBackendName(self) -> str:
        return BACKEND

    def getGroupName(self) -> str:
        return self._name

    def getGroupDesc(self) -> str:
        return self._description

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def _get_backend(self, device: torch.device) -> "Group":
        return self

    get_backend = _get_backend


def _listed(part: Any) -> list[torch.Tensor]:
    return part if isinstance(part, list) else [part]

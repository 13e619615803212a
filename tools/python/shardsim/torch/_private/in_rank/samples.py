"""Records the samples that a rank fetches, and gives the reference those of all ranks."""

import io
import os
import pickle
from collections import Counter, deque
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy
import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..._launch.records import Fetch, Remark
from ..._launch.replay import Replay, Stream
from ..._tensors import dtype_name
from ..collectives import Transfer
from . import link
from .local_values import is_in_backward, unseen
from .patching import caller, is_torch, when_imported, wrap
from .recorder import Recorder

_DRAWS = ("rand", "randn", "randint", "normal", "bernoulli", "multinomial", "rand_like", "randn_like", "randint_like")
_METHOD_DRAWS = ("bernoulli", "multinomial")
_FILLS = ("uniform_", "normal_", "bernoulli_", "exponential_", "random_")
_GENERATOR_DRAWS = ("integers", "random", "uniform", "normal", "standard_normal", "choice", "beta", "binomial")
_NUMPY_DRAWS = ("rand", "randn", "randint", *_GENERATOR_DRAWS[1:])
_LARGEST_DRAW = 1 << 24
_NUMPY_DTYPES = ("float32", "float64", "int32", "int64")


def _tensor_of(values: Any, dtype: str) -> torch.Tensor:
    return torch.from_numpy(values).to(getattr(torch, dtype))


class _ByValue(pickle.Pickler):
    """Gives equal bytes for equal batches. A tensor's own pickle holds its address, and all of its storage."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        plain = value.detach().float() if value.is_floating_point() and value.itemsize < 4 else value.detach()
        return _tensor_of, (plain.contiguous().numpy(), dtype_name(value.dtype))


def merged(batches: list[Any], dim: int = 0) -> Any:
    """One batch with the samples of all."""
    first = batches[0]
    if isinstance(first, torch.Tensor) and first.dim() > 0:
        if any(one.shape[dim + 1 :] != first.shape[dim + 1 :] for one in batches):
            shapes = ", ".join(sorted({str(list(one.shape)) for one in batches}))
            raise ValueError(f"the ranks' batches cannot be joined, as they have the shapes {shapes}; pad them alike")
        return torch.cat(batches, dim)
    if isinstance(first, Mapping):
        return type(first)({key: merged([one[key] for one in batches]) for key in first})  # type: ignore[call-arg]
    if isinstance(first, list | tuple):
        if all(isinstance(item, str | bytes | int | float) for item in first):
            return [item for one in batches for item in one]
        parts = [merged(list(same)) for same in zip(*batches, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    return first


class Samples:
    """A *stream* is what one iterator of a data loader gives, or the data that one line of the training loop draws."""

    def __init__(self, recorder: Recorder, records_loaders: bool, replay: Replay | None) -> None:
        self._recorder = recorder
        self._records_loaders = records_loaders
        self._replay = replay
        self._iterators: Counter[str] = Counter()
        self._fetched: Counter[Stream] = Counter()
        self._last_draws: deque[tuple[torch.Tensor, Stream]] = deque(maxlen=4)
        self._is_loading = False
        self._process = os.getpid()

    def install(self) -> None:
        _BaseDataLoaderIter.__next__ = self._loading(_BaseDataLoaderIter.__next__)
        for name in _DRAWS:
            wrap(torch, name, self._draw)
        for name in _METHOD_DRAWS:
            wrap(torch.Tensor, name, self._draw)
        for name in _FILLS:
            wrap(torch.Tensor, name, self._fill)
        observe = link.observer.on_call

        def on_call(transfer: Transfer) -> None:
            observe(transfer)
            self._on_call(transfer)

        link.observer.on_call = on_call
        when_imported("numpy.random", self._watch_numpy)

    def _watch_numpy(self, module: ModuleType) -> None:
        def draw(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            own = original(*args, **kwargs)
            is_numbers = isinstance(own, numpy.ndarray) and own.dtype.name in _NUMPY_DTYPES
            return self._drawn(torch.from_numpy(own)).numpy() if is_numbers else own

        generator = type("Generator", (module.Generator,), {})
        for owner, names in ((module, _NUMPY_DRAWS), (generator, _GENERATOR_DRAWS)):
            for name in names:
                wrap(owner, name, draw)
        wrap(module, "default_rng", lambda make, seed=None: generator(make(seed).bit_generator))

    def _record(self, stream: Stream, is_draw: bool, batch: Any) -> Any:
        pickled = io.BytesIO()
        with unseen():
            _ByValue(pickled).dump(batch)
        link.send_record(Fetch(stream, is_draw, self._recorder.steps == 0, pickled.getvalue()))
        return batch

    def _next_of(self, stream: Stream) -> list[Any]:
        """Empty once the ranks' have run out."""
        assert self._replay is not None
        self._fetched[stream] += 1
        return [pickle.loads(one) for one in self._replay.batches(stream, self._fetched[stream] - 1)]

    def _loading(self, fetch: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def load(iterator: Any) -> Any:
            if self._is_loading or os.getpid() != self._process:
                return fetch(iterator)
            self._recorder.remark(Remark(Remark.DATA_LOADER))
            if not hasattr(iterator, "_shardsim_stream"):
                kind = type(iterator._dataset).__name__
                self._iterators[kind] += 1
                iterator._shardsim_stream = (kind, self._iterators[kind])
            if self._replay and self._replay.has(iterator._shardsim_stream):
                if batches := self._next_of(iterator._shardsim_stream):
                    return merged(batches)
                raise StopIteration
            self._is_loading = True
            try:
                batch = fetch(iterator)
            finally:
                self._is_loading = False
            return self._record(iterator._shardsim_stream, False, batch) if self._records_loaders else batch

        return load

    def _is_in_training_loop(self) -> bool:
        is_busy = self._is_loading or self._recorder.forward.stack or is_in_backward()
        return bool(self._recorder.optimizers) and not is_busy and os.getpid() == self._process

    def _draw(self, draw: Callable[..., torch.Tensor], /, *args: Any, **kwargs: Any) -> torch.Tensor:
        return self._drawn(draw(*args, **kwargs))

    def _fill(self, fill: Callable[..., torch.Tensor], /, *args: Any, **kwargs: Any) -> torch.Tensor:
        """If the replayed draw is larger, only a script that goes on with the result can be given it."""
        own = fill(*args, **kwargs)
        drawn = own if isinstance(own, torch.nn.Parameter) or own.requires_grad else self._drawn(own)
        return own.copy_(drawn) if drawn is not own and drawn.shape == own.shape else drawn

    def _on_call(self, transfer: Transfer) -> None:
        """A draw that a broadcast overwrites is no sample of this rank's."""
        for tensor in transfer.outputs if transfer.kind == "broadcast" and transfer.other != transfer.place else ():
            for drawn, stream in self._last_draws:
                if drawn.data_ptr() == tensor.data_ptr():
                    link.send_record(Fetch(stream, True, False, b""))

    def _drawn(self, own: torch.Tensor) -> torch.Tensor:
        if not self._is_in_training_loop() or type(own) is not torch.Tensor or own.is_meta:
            return own
        frame = caller()
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("torch.distributions."):
            frame = frame.f_back
        if is_torch(frame) or own.dim() == 0 or own.numel() > _LARGEST_DRAW:
            return own
        # An evaluation, which one rank may do alone, often draws at the same line as training.
        stream = (f"{frame.f_code.co_filename}:{frame.f_lineno} {torch.is_grad_enabled()}", frame.f_lasti)
        if not self._replay or not self._replay.has(stream):
            self._record(stream, True, own)
            self._last_draws.append((own, stream))
            return own
        parts = self._next_of(stream)
        if not parts or parts[0].dim() != own.dim():
            return own
        dim = next((dim for dim, size in enumerate(own.shape) if size != parts[0].shape[dim]), 0)
        # Ranks that drew the same noise for their own samples are known as one.
        repeats = max(1, own.shape[dim] // max(1, sum(part.shape[dim] for part in parts)))
        return merged(parts * repeats, dim).requires_grad_(own.requires_grad)

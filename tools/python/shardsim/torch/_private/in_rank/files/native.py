"""The functions that open a file where neither an audit hook nor a wrapper of `open` sees it."""

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from ..patching import map_argument, when_imported, wrap, wrap_class

PathMap = Callable[[Any], Any]


def map_native_paths(to_read: PathMap, to_write: PathMap) -> None:
    reading, writing = _paths_only(to_read), _paths_only(to_write)

    def by_mode(original: Callable[..., Any], /, path: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        return original((reading if mode in ("r", "rb", "rt") else writing)(path), mode, *args, **kwargs)

    def safe_open(original: Callable[..., Any], /, filename: Any, *args: Any, **kwargs: Any) -> Any:
        return original(reading(filename), *args, **kwargs)

    def safetensors(module: ModuleType) -> None:
        map_argument(module, "serialize_file", 1, "filename", writing)
        wrap_class(module, "safe_open", safe_open)

    def tokenizers(module: ModuleType) -> None:
        map_argument(module.Tokenizer, "save", 1, "path", writing)
        map_argument(module.Tokenizer, "from_file", 0, "path", reading)

    def arrow(module: ModuleType) -> None:
        wrap(module, "memory_map", by_mode)
        wrap_class(module, "OSFile", by_mode)

    def database(name: Any) -> Any:
        return name if str(name).startswith((":memory:", "file:")) else writing(name)

    for module in (torch, torch.serialization):
        map_argument(module, "save", 1, "f", writing)
        map_argument(module, "load", 0, "f", reading)
    map_argument(torch.profiler.profile, "export_chrome_trace", 1, "path", writing)
    when_imported("numpy.lib._datasource", lambda module: wrap(module, "open", by_mode))
    when_imported("safetensors", safetensors)
    when_imported("tokenizers", tokenizers)
    when_imported("pyarrow", arrow)
    when_imported("sqlite3", lambda module: map_argument(module, "connect", 0, "database", database))


def _paths_only(change: PathMap) -> PathMap:
    return lambda file: change(file) if isinstance(file, str | os.PathLike) and os.fspath(file) else file

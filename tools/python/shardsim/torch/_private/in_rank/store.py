"""The key-value store that the launcher keeps for all ranks."""

from datetime import timedelta
from typing import Any

import torch.distributed as dist

from . import link

#: C++ holds a store without its Python half.
_stores: list["Store"] = []


def _as_bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


class Store(dist.Store):
    """Stores of one `name` have the same keys."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        _stores.append(self)

    def _ask(self, method: str, *arguments: Any) -> Any:
        return link.ask("store", (self._name, method, arguments), link.here("store"))

    def set(self, key: str, value: str | bytes) -> None:
        self._ask("set", key, _as_bytes(value))

    def get(self, key: str) -> Any:
        return self._ask("get", key)

    def add(self, key: str, amount: int) -> Any:
        total = self._ask("add", key, amount)
        if total is None:
            raise ValueError(f"the store's key {key!r} does not hold a number")
        return total

    def append(self, key: str, value: str | bytes) -> None:
        self._ask("append", key, _as_bytes(value))

    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> Any:
        return self._ask("compare_set", key, _as_bytes(expected), _as_bytes(desired))

    def delete_key(self, key: str) -> Any:
        return self._ask("delete_key", key)

    def check(self, keys: list[str]) -> Any:
        return self._ask("check", list(keys))

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)

    def multi_get(self, keys: list[str]) -> list[bytes]:
        return [self.get(key) for key in keys]

    def multi_set(self, keys: list[str], values: list[str | bytes]) -> None:
        for key, value in zip(keys, values, strict=True):
            self.set(key, value)

    def list_keys(self) -> Any:
        return self._ask("list_keys")

    def num_keys(self) -> int:
        return len(self.list_keys())

    def has_extended_api(self) -> bool:
        return True

    def clone(self) -> "Store":
        return self


class TCPStore(Store):
    """Takes PyTorch's place, and opens no port."""

    def __init__(self, host_name: str, port: int, *arguments: Any, **options: Any) -> None:
        self.host, self.port = host_name, port or 29501
        super().__init__(str(self.port))

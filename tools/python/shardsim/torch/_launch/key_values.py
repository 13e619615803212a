"""The keys of one of the ranks' stores."""

from typing import Any


class KeyValues:
    """Its public methods are those that a rank may ask for."""

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}

    def set(self, key: str, value: bytes) -> None:
        self._values[key] = value

    def get(self, key: str) -> bytes:
        return self._values[key]

    def add(self, key: str, amount: int) -> int | None:
        try:
            total = int(self._values.get(key, b"0")) + amount
        except ValueError:
            return None
        self.set(key, str(total).encode())
        return total

    def append(self, key: str, value: bytes) -> None:
        self.set(key, self._values.get(key, b"") + value)

    def compare_set(self, key: str, expected: bytes, desired: bytes) -> bytes:
        if self._values.get(key, b"") == expected:
            self.set(key, desired)
        return self._values.get(key, expected)

    def delete_key(self, key: str) -> bool:
        return self._values.pop(key, None) is not None

    def check(self, keys: list[str]) -> bool:
        return all(key in self._values for key in keys)

    def list_keys(self) -> list[str]:
        return sorted(self._values)

    def must_wait(self, method: str, arguments: tuple[Any, ...]) -> bool:
        return method == "get" and arguments[0] not in self._values

    def is_poll(self, method: str, arguments: tuple[Any, ...]) -> bool:
        """Whether it only looks, at something that another rank may be about to change."""
        if method == "check":
            return not self.check(*arguments)
        return method == "list_keys" or (method == "add" and arguments[1] == 0)

from collections.abc import Callable

_Raw = tuple[str, list[int], bytearray]

class InputError(ValueError): ...

def run(
    path: str, text: str | None, filter: str, seed: int, shapes_only: bool, counterexamples: bool, strict: bool, /
) -> tuple[str, str]:
    """The JSON and text reports of `text`, or else of what is at `path`."""

def check_kernel(
    entry: str,
    kernel: Callable[[list[_Raw]], list[tuple[str, object]] | str],
    seed: int,
    inner_calls: Callable[[list[_Raw]], list[tuple[str, list[tuple[str, object]], str]]] | None,
    sums: bool,
    /,
) -> str:
    """The JSON report of one entry of "rules". The kernel gives contiguous arrays, or why it refuses the call.

    `inner_calls` lists built-in ops that it calls, each with its operands and a JSON object that has its "args".
    """

def tensors_of(scenario: str, /) -> list[tuple[_Raw, list[_Raw]]]:
    """Each of a scenario's tensors: whole, and by rank."""

def check_order(trace: str, transport: str | None, /) -> str:
    """The JSON report of the order check on each rank's recorded calls."""

def dtypes() -> dict[str, str]:
    """The name of each dtype, and its name in a safetensors file."""

def op_params() -> dict[str, list[str]]:
    """The names that each built-in op accepts in "args"."""

class Result:
    """What a launched script's run has found. A finding is a kind, what it is at, a message, a file and a line."""

    def add_failure(self, kind: str, at: str, message: str, file: str, line: int, /) -> None: ...
    def add_warning(self, kind: str, at: str, message: str, file: str, line: int, /) -> None: ...
    def failures(self) -> list[tuple[str, str, str, str, int]]: ...

from collections.abc import Callable

_Raw = tuple[str, list[int], bytearray]

class InputError(ValueError): ...
class BackendError(RuntimeError): ...

def run(
    path: str,
    text: str | None,
    filter: str,
    seed: int,
    shapes_only: bool,
    counterexamples: bool,
    strict: bool,
    require_proof: bool,
    backend_module: str,
    /,
) -> tuple[str, str]:
    """The JSON and text reports of `text`, or else of what is at `path`."""

def check_kernel(
    entry: str,
    kernel: Callable[[list[_Raw]], list[tuple[str, object]] | str],
    seed: int,
    inner_calls: Callable[[list[_Raw]], list[tuple[str, list[tuple[str, object]], str]]] | None,
    sums: bool,
    written: str,
    not_written_because: str,
    require_proof: bool,
    /,
) -> str:
    """The JSON report of one entry of "rules". The kernel gives contiguous arrays, or why it refuses the call.

    `inner_calls` lists built-in ops that it calls, each with its operands and a JSON object that has its "args".
    `written` is the JSON of a scenario whose op "written" means the same as the kernel. If it is empty, no rule is
    proved, and `not_written_because` is the reason given.
    """

def tensors_of(scenario: str, /) -> list[tuple[_Raw, list[_Raw]]]:
    """Each of a scenario's tensors: whole, and by rank."""

def check_order(trace: str, transport: str | None, /) -> str:
    """The JSON report of the order check on each rank's recorded calls."""

def dtypes() -> dict[str, str]:
    """The name of each dtype, and its name in a safetensors file."""

def op_params() -> dict[str, list[str]]:
    """The names that each built-in op accepts in "args"."""

def parse_memory(text: str, /) -> float:
    """The bytes in "8G" or "512MiB"."""

def default_memory() -> float:
    """Three quarters of the machine's memory, or of its container's."""

def describe_bytes(size: float, /) -> str: ...
def describe_ranks(ranks: list[int], /) -> str: ...
def put_causes_first(result: Result, /) -> None:
    """Mismatches come before the errors that they may cause, and those before hangs."""

#: What a call is at, its file and line, and the words for where it is.
_Place = tuple[str, str, int, str]

class Network:
    """Matches the calls of running ranks, and moves their data. Each rank numbers its own calls."""

    def __init__(self, world_size: int, transport: str, /) -> None: ...
    def post(self, rank: int, calls: list[dict[str, object]], /) -> list[tuple[int, int]]:
        """Takes one call, or a batch of messages. Gives the rank and number of each call that has now ended."""

    def match_any_source(self) -> list[tuple[int, int]] | None:
        """Gives a receive from any source its lowest sender, and answers as `post` does. None if there is no pair."""

    def has_ended(self, rank: int, number: int, /) -> bool: ...
    def collect(self, rank: int, number: int, place: _Place, /) -> tuple[int, list[bytearray]]:
        """Ends the wait for a call that has ended. Gives a message's peer, and what each lane has received."""

    def leave_waiting(self, rank: int, number: int, place: _Place, /) -> None: ...
    def has_mismatch(self) -> bool: ...
    def meetings(self) -> int: ...
    def groups(self) -> list[list[int]]: ...
    def judge(self, is_cut_short: list[bool], pictures: bool, /) -> Result:
        """Waiting for a rank that is cut short is no deadlock."""

class Result:
    """What a launched script's run has found. A finding is a kind, what it is at, a message, a file and a line."""

    def add_failure(self, kind: str, at: str, message: str, file: str, line: int, /) -> None: ...
    def add_warning(self, kind: str, at: str, message: str, file: str, line: int, /) -> None: ...
    def failures(self) -> list[tuple[str, str, str, str, int]]: ...
    def advise(self, line: str, /) -> None: ...
    def absorb(self, judged: Result, /) -> None:
        """Adds a judge's findings, and takes its counts and summary."""
    def describe_run(
        self, name: str, file: str, ranks: int, mapped: list[str], notes: list[str], not_compared: list[str], /
    ) -> None: ...
    def reports(self, strict: bool, /) -> tuple[str, str]:
        """As JSON and as text."""
    def publish(self, strict: bool, format: str, output: str, /) -> bool:
        """Writes the report as `shardsim run` does, and says whether it passed."""

def publish_error(error: str, format: str, output: str, /) -> None: ...
def check_writable(path: str, /) -> None: ...

class Moments:
    """Sums over activations. See sim/model/training.hpp."""

    def add(self, float32_array: object, /) -> None: ...

class Training:
    """The records of one run's processes, from the dataclasses of shardsim.torch._launch.records."""

    def __init__(self, ranks: int, /) -> None: ...
    def add_tensor(self, rank: int, tensor: object, /) -> None: ...
    def add_snapshot(self, rank: int, snapshot: object, /) -> None: ...
    def add_group(self, rank: int, members: list[int], routes: bool, /) -> None: ...
    def steps(self) -> int: ...
    def check_replicas(self, epsilon: float, /) -> Result: ...

class Verdict:
    result: Result
    has_doubt: bool
    obstacle: str
    departures: int
    forward_departs: bool
    samples_differ: bool
    has_foreign_samples: bool

class Comparison:
    """See sim/judges/training/comparison.hpp."""

    def __init__(self, ranks: Training, probe: Training, groups: list[list[int]], epsilon: float, /) -> None: ...
    def judge_start(self) -> Verdict: ...
    def feed(self, shake: int, /) -> tuple[list[_Raw | None], list[list[_Raw | None]], float]: ...
    def judge(self, reference: Training, shaken: list[Training], /) -> Verdict: ...
    def judge_scale(self, reference: Training, result: Result, /) -> bool: ...
    def judge_updates(self, reference: Training, slack: float, /) -> Result: ...
    def overall_error(self, reference: Training, /) -> float: ...

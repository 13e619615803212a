"""Deals the batches that the ranks fetched to the reference's fetches."""

import copy
from collections import Counter, defaultdict

from .records import Fetch

Stream = tuple[str, int]


def _counts_before_first_step(fetches: list[Fetch]) -> Counter[Stream]:
    return Counter(fetch.stream for fetch in fetches if fetch.is_before_first_step)


def _turns(replicas: int, on_rank: int, in_reference: int) -> int:
    """How many times as often the reference fetches: one process may accumulate what the ranks take side by side."""

    def misfit(turns: int) -> int:
        # A script may fetch one batch ahead.
        return min(abs(in_reference - turns * (on_rank - ahead) - ahead) for ahead in (0, 1))

    return min((turns for turns in range(1, replicas + 1) if replicas % turns == 0), key=misfit)


class Replay:
    def __init__(self, by_rank: list[list[Fetch]], reference: list[Fetch]) -> None:
        """`reference` is what it fetches by itself."""
        #: For each stream, the batches of each rank that has other ones than those before it.
        self._replicas: dict[Stream, list[list[bytes]]] = defaultdict(list)
        on_rank: Counter[Stream] = Counter()
        for fetches in by_rank:
            streams: dict[Stream, list[bytes]] = defaultdict(list)
            for fetch in fetches:
                streams[fetch.stream].append(fetch.pickled)
            for stream, batches in streams.items():
                if b"" not in batches and not any(
                    known[: len(batches)] == batches[: len(known)] for known in self._replicas[stream]
                ):
                    self._replicas[stream].append(batches)
            on_rank |= _counts_before_first_step(fetches)
        # A later epoch's iterator goes as the first one's did.
        self._turns: Counter[str] = Counter()
        for stream, count in _counts_before_first_step(reference).items():
            if self.has(stream):
                self._turns |= Counter({stream[0]: _turns(len(self._replicas[stream]), on_rank[stream], count)})

    @property
    def replicas(self) -> int:
        return max(map(len, self._replicas.values()), default=0)

    def of_first(self, copies: int) -> "Replay":
        """As if so many ranks had all fetched what the first did."""
        replay = copy.copy(self)
        replay._replicas = {stream: replicas[:1] * copies for stream, replicas in self._replicas.items()}
        return replay

    def has(self, stream: Stream) -> bool:
        return stream in self._replicas

    def batches(self, stream: Stream, fetch: int) -> list[bytes]:
        turns = min(self._turns[stream[0]] or 1, len(self._replicas[stream]))
        number, turn = divmod(fetch, turns)
        return [batches[number] for batches in self._replicas[stream][turn::turns] if number < len(batches)]

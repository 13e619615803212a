"""Keeps each rank's questions until the network or a store can answer them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ... import _core
from .._private.in_rank.wire import Place
from .group_names import GroupNames
from .key_values import KeyValues

_MOST_LINES = 6


@dataclass(eq=False)
class Question:
    """A thread of a rank is blocked until it has the answer."""

    rank: int
    ticket: int
    #: "wait" or "poll", with a call's number; or "store", with its name, a method and the arguments.
    kind: str
    arguments: tuple[Any, ...]
    place: Place
    is_from_main_thread: bool
    #: Whether the rank has other threads, which may yet make calls.
    has_workers: bool


class Exchange:
    def __init__(self, world_size: int, transport: str, reply: Callable[[int, int, Any], None]) -> None:
        self.network = _core.Network(world_size, transport)
        #: By rank, for those that have any.
        self.questions: dict[int, list[Question]] = {}
        #: Counts what may change the answer to a poll.
        self.progress = 0
        self._world_size = world_size
        self._reply = reply
        self._stores: defaultdict[str, KeyValues] = defaultdict(KeyValues)
        self._group_names = GroupNames()
        self._from_any_source: set[tuple[int, int]] = set()

    def post(self, rank: int, calls: list[dict[str, Any]]) -> None:
        self.progress += 1
        self._from_any_source.update((rank, call["number"]) for call in calls if call.get("peer", 0) is None)
        for call in calls:
            self._group_names.note(rank, call["group_name"], call["group"], call["place"])
        self._answer_for(self.network.post(rank, calls))

    def ask(self, question: Question) -> None:
        self.questions.setdefault(question.rank, []).append(question)
        if not self._is_ready(question):
            return
        self._answer(question)
        if question.kind == "store" and question.arguments[1] not in ("get", "check"):
            self.progress += 1
            for other in self._all_questions():
                if other.kind == "store" and self._is_ready(other):
                    self._answer(other)

    def forget(self, rank: int) -> None:
        self.questions.pop(rank, None)

    def match_any_source(self) -> bool:
        """For when all ranks wait. Says whether a receive has found its sender."""
        ended = self.network.match_any_source()
        self._answer_for(ended or [])
        return ended is not None

    def polls(self) -> list[Question]:
        return [question for question in self._all_questions() if self._is_poll(question)]

    def answer_polls(self) -> None:
        for question in self.polls():
            self._answer(question)

    def _all_questions(self) -> list[Question]:
        return [question for rank in sorted(self.questions) for question in self.questions[rank]]

    def _answer_for(self, ended: list[tuple[int, int]]) -> None:
        for rank, number in ended:
            self._from_any_source.discard((rank, number))
            for question in list(self.questions.get(rank, ())):
                if question.kind != "store" and question.arguments[0] == number:
                    self._answer(question)

    def _is_poll(self, question: Question) -> bool:
        if question.kind != "store":
            return question.kind == "poll"
        name, method, arguments = question.arguments
        return self._stores[name].is_poll(method, arguments)

    def _is_ready(self, question: Question) -> bool:
        if question.kind != "store":
            return self.network.has_ended(question.rank, question.arguments[0])
        name, method, arguments = question.arguments
        return not self._is_poll(question) and not self._stores[name].must_wait(method, arguments)

    def _answer(self, question: Question) -> None:
        answer: Any
        if question.kind == "store":
            name, method, arguments = question.arguments
            answer = getattr(self._stores[name], method)(*arguments)
        elif question.kind == "poll":
            answer = self._is_ready(question)
        else:
            answer = self.network.collect(question.rank, question.arguments[0], question.place)
        self.questions[question.rank].remove(question)
        if not self.questions[question.rank]:
            del self.questions[question.rank]
        self._reply(question.rank, question.ticket, answer)

    def _outside_wait(self, question: Question) -> str:
        """What it waits for, if that is no call that the order check knows of."""
        if question.kind != "store":
            return "a message from any rank" if (question.rank, question.arguments[0]) in self._from_any_source else ""
        arguments = question.arguments[2]
        keys = [] if not arguments else arguments[0] if isinstance(arguments[0], list) else [arguments[0]]
        return "the store's key " + ", ".join(repr(key[:100]) for key in keys[:3]) if keys else "a key of the store"

    def judge(self, cut_short: set[int], pictures: bool) -> _core.Result:
        """Once nothing more can happen. The ranks that are `cut_short` might have answered any question."""
        waits = [self.questions[rank][0] for rank in sorted(self.questions)]
        outside = {question.rank: question for question in waits if self._outside_wait(question)}
        for question in waits:
            if question.rank not in outside:
                self.network.leave_waiting(question.rank, question.arguments[0], question.place)
        result = self.network.judge(
            [rank in cut_short or rank in outside for rank in range(self._world_size)], pictures
        )
        if outside and not cut_short and not result.failures():
            first = next(iter(outside.values()))
            result.add_failure("deadlock", first.place.at, self._describe(first, waits), *first.place[1:3])
        self._group_names.judge(result)
        return result

    def _describe(self, first: Question, waits: list[Question]) -> str:
        ranks: dict[str, list[int]] = {}
        for question in (first, *waits):
            what = f"for {self._outside_wait(question) or 'a call'} ({question.place.where})"
            ranks[what] = sorted({*ranks.get(what, ()), question.rank})
        lines = [f"{_core.describe_ranks(own)} wait{'s' * (len(own) == 1)} {what}" for what, own in ranks.items()]
        return "\n".join([f"no rank is left to provide {self._outside_wait(first)}", *lines[:_MOST_LINES]])

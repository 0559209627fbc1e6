"""What a run has spent, and how much more its budgets allow."""

import sys

from imageloop.domain.events import Drawn, Event, Judged, Listed, Problem, Prompted, Reviewed, Started
from imageloop.domain.result import Usage
from imageloop.domain.setup import Setup


class Spending:
    def __init__(self, started: Started) -> None:
        self.request, self.setup = started.request, started.setup
        self._returned = self._account = self._carried = Usage()
        self._call_refused = False
        self._seconds: dict[tuple[int, int], float] = {}  # By round and slot
        # A call's tokens are known only after it, so the last one of its kind is the guess.
        self._guesses = started.format > 1
        self._verdict_tokens = self._prompt_tokens = 0

    def apply(self, event: Event) -> None:
        kind = event.kind if isinstance(event, Problem) else None
        drew = isinstance(event, Drawn) or kind == "blank"
        self._returned += Usage(
            images=drew, input_tokens=event.input_tokens, output_tokens=event.output_tokens
        )
        self._account, self._carried = event.spent or self._account, event.carried or self._carried
        # An editor that is too dear for what is left says nothing of a new picture.
        is_mending = isinstance(event, Problem) and event.mending and bool(self.setup.generators)
        self._call_refused |= kind == "budget" and not is_mending
        if self._guesses and isinstance(event, Judged):
            self._verdict_tokens = event.tokens
        if self._guesses and isinstance(event, Prompted):
            self._prompt_tokens = event.tokens
        if isinstance(event, Reviewed):
            self._seconds.clear()
        elif not isinstance(event, Listed):  # That is written while the other steps go on.
            place = event.round, event.slot
            self._seconds[place] = self._seconds.get(place, 0) + event.seconds

    @property
    def total(self) -> Usage:
        """The run's account. What came back is a floor, for a run whose account is damaged or began late."""
        return self._account.combined(self._returned, max) + Usage(cost=0 if self.setup.priced else None)

    @property
    def _own(self) -> Usage:
        """What an earlier execution paid for is had again for nothing. The account refuses anything more."""
        return self.total - self._carried

    @property
    def own_seconds(self) -> float:
        """The time in calls since the start or the last review. A round's candidates work side by side."""
        longest: dict[tuple[int, bool], float] = {}
        for (number, slot), seconds in self._seconds.items():
            longest[number, bool(slot)] = max(seconds, longest.get((number, bool(slot)), 0))
        return sum(longest.values())

    def images_left(self, setup: Setup) -> int:
        """As many as can be both drawn and judged, at these prices."""
        request, total, each = self.request, self._own, setup.candidate_cost
        if self._call_refused:
            return 0
        limits = [(request.max_images or sys.maxsize) - total.images]
        if request.max_cost and each:
            limits.append(int((request.max_cost - (total.cost or 0)) / each + 1e-6))
        if self._verdict_tokens:
            limits.append(self._tokens_left // self._verdict_tokens)
        return min(limits)

    def exhausted(self, setup: Setup) -> bool:
        """Whether another round would pass a budget."""
        needed = max(self._prompt_tokens + self._verdict_tokens, 1)
        return self.images_left(setup) <= 0 or self._tokens_left < needed

    def budget_reached(self, setup: Setup) -> str:
        """The one that leaves the least room for another round."""
        request, own = self.request, self._own
        needed = {
            "max_images": own.images + 1,
            "max_cost": (own.cost or 0) + setup.candidate_cost,
            "max_tokens": own.tokens + self._prompt_tokens + self._verdict_tokens + 1,
        }
        shares = {name: need / limit for name, need in needed.items() if (limit := getattr(request, name))}
        if not shares or (request.max_seconds and not self.exhausted(setup)):
            return "max_seconds"
        return max(shares, key=shares.__getitem__)

    @property
    def _tokens_left(self) -> int:
        return (self.request.max_tokens or sys.maxsize) - self._own.tokens

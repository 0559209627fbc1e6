"""A run's account: every call that may be billed, written down before it is made. Calls block."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from imageloop.domain.messages import Budget
from imageloop.domain.result import Usage
from imageloop.errors import OverBudget
from imageloop.storage.store import Store

T = TypeVar("T")


CLAIM_SECONDS = 5


class Claim(BaseModel):
    """A worker's word that it is making a step's calls. It holds while Temporal is away."""

    worker: str
    until: float


class Claimed(Exception):
    """Another worker has made calls for this step, so its replies may be stored, or on their way."""


class Entries(BaseModel):
    request: str = ""  # Its digest. A restart with the same one goes on with this account, and this seed.
    seed: int = 0
    executions: list[str] = []
    carried: Usage | None = None  # What had been spent when the latest of them began
    failed: bool = False  # So a later execution may open it again.
    spent: Usage = Usage()
    closed: bool = False
    calls: dict[str, int] = {}  # By step
    failures: dict[str, int] = {}
    last_failure: dict[str, str] = {}
    waiting_since: dict[str, dict[str, float]] = {}
    claims: dict[str, Claim] = {}
    asking: dict[str, int] = {}  # The chat calls under way, with the tokens that each may use
    picture_tokens: int | None = None  # The most that the critic has billed for one

    def enter(self, execution: str) -> None:
        """What was spent stays spent, but a new execution gets its own tries."""
        if execution and execution not in self.executions:
            if self.executions:
                self.calls, self.failures, self.last_failure, self.waiting_since = {}, {}, {}, {}
                self.closed, self.carried = self.closed and not self.failed, self.spent
            self.executions.append(execution)

    def is_crowded(self, step: str, call: Usage, tokens: int | None, budget: Budget) -> bool:
        if tokens is None and self.picture_tokens is not None and budget.bounds(call):
            return True  # A better guess has come in since.
        held = {name for name, claim in self.claims.items() if name != step and claim.until > time.time()}
        others = [most for name, most in self.asking.items() if name in held]
        if not (others and budget.bounds(call)):
            return False
        if tokens is None or budget.exceeded_by(self.spent, call):
            return True
        return self.spent.tokens + sum(others) + tokens > (budget.max_tokens or math.inf)


class Account:
    def __init__(self, store: Store, run_key: str, worker: str = "", execution: str = "") -> None:
        self.store, self.key, self.worker, self.execution = store, f"{run_key}/account", worker, execution

    def entries(self) -> Entries:
        entries = read_entries(self.store.get(self.key))
        entries.enter(self.execution)
        return entries

    def open(self, request: str, seed: int) -> None:
        def change(entries: Entries) -> None:
            entries.request, entries.seed = request, seed

        self._update(change)

    def charge(self, step: str, call: Usage, budget: Budget, tokens: int | None = 0) -> int | None:
        """Count a call, and return this step's tries so far. A call that is refused here is not made.

        `tokens` is the most that a chat call may use, or None if nobody can tell yet. It returns None if the
        call has to wait, as it and those under way might pass a budget together.
        """

        def change(entries: Entries) -> int | None:
            if entries.closed:
                raise OverBudget("the run has ended")
            if step in entries.claims and entries.claims[step].worker != self.worker:
                raise Claimed
            if entries.is_crowded(step, call, tokens, budget):
                # If its last call was lost, two such steps would wait for each other.
                entries.asking.pop(step, None)
                return None
            if exceeded := budget.exceeded_by(entries.spent, call):
                why = f", after this: {entries.last_failure[step]}" if step in entries.last_failure else ""
                raise OverBudget(f"another call would pass the budget {exceeded}{why}")
            entries.spent += call
            if call.calls:
                entries.asking[step] = tokens or 0
            entries.claims[step] = self._claim(CLAIM_SECONDS)
            entries.calls[step] = entries.calls.get(step, 0) + 1
            return entries.calls[step]

        return self._update(change)

    def take_over(self, step: str) -> bool:
        """False while another worker's claim holds."""

        def is_free(entries: Entries) -> bool:
            claim = entries.claims.get(step)
            return not claim or claim.worker == self.worker or claim.until < time.time()

        def change(entries: Entries) -> bool:
            if free := is_free(entries):
                entries.claims[step] = self._claim(CLAIM_SECONDS)
            return free

        return is_free(self.entries()) and self._update(change)

    def renew(self, steps: list[str], seconds: float = CLAIM_SECONDS) -> None:
        """Those of these claims that are still this worker's. With no seconds, they are given up."""

        def change(entries: Entries) -> None:
            for step in steps:
                if step in entries.claims and entries.claims[step].worker == self.worker:
                    entries.claims[step] = self._claim(seconds)

        self._update(change)

    def _claim(self, seconds: float) -> Claim:
        return Claim(worker=self.worker, until=time.time() + seconds)

    def refund(self, step: str, call: Usage) -> None:
        """The service turned the call away."""

        def change(entries: Entries) -> None:
            entries.spent -= call
            entries.asking.pop(step, None)
            entries.calls[step] = entries.calls.get(step, 1) - 1

        self._update(change)

    def settle(self, step: str, more: Usage, pictures: int) -> Entries:
        """What is known only from a reply, such as its tokens. `pictures` is how many the call showed."""

        def change(entries: Entries) -> Entries:
            entries.spent += more
            entries.asking.pop(step, None)
            if pictures:
                entries.picture_tokens = max(entries.picture_tokens or 0, more.input_tokens // pictures)
            return entries

        return self._update(change)

    def count_failure(self, step: str, message: str) -> int:
        def change(entries: Entries) -> int:
            entries.waiting_since.pop(step, None)
            entries.asking.pop(step, None)
            entries.last_failure[step] = message
            entries.failures[step] = entries.failures.get(step, 0) + 1
            return entries.failures[step]

        return self._update(change)

    def waiting_since(self, step: str, cause: str) -> float:
        def change(entries: Entries) -> float:
            since = entries.waiting_since.get(step, {}).get(cause, time.time())
            entries.waiting_since[step] = {cause: since}
            return since

        return self._update(change)

    def close(self, *, failed: bool = False) -> Usage:
        """No call starts after this, on any worker, so the total is final."""

        def change(entries: Entries) -> Usage:
            entries.closed, entries.failed, entries.claims = True, failed, {}
            return entries.spent

        return self._update(change)

    def _update(self, change: Callable[[Entries], T]) -> T:
        results = []

        def rewrite(stored: bytes | None) -> bytes | None:
            entries = read_entries(stored)
            entries.enter(self.execution)
            results.append(change(entries))
            data = entries.model_dump_json().encode()
            return None if data == stored else data

        self.store.update_again(self.key, rewrite)
        return results[-1]


def read_entries(stored: bytes | None) -> Entries:
    with suppress(ValidationError):  # If it is damaged, the run's events still count what came back.
        return Entries.model_validate_json(stored or "{}")
    return Entries()

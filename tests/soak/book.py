"""The record of every call, and the checks on how it ended and how often it ran."""

import time
from collections import Counter
from pathlib import Path
from typing import Any

from calls import Call, Reply
from causes import Causes

MAX_RETRY_RUNS = 3
LEAST_ANSWERED = 0.8


class Book:
    def __init__(self) -> None:
        self.causes = Causes()
        self.open: dict[int, Call] = {}
        self.by_server: Counter[tuple[str, str]] = Counter()
        self.by_client: Counter[tuple[str, str]] = Counter()
        self.faults: Counter[str] = Counter()
        self.violations: list[str] = []
        # The fewest and the most runs that each call's ending allows.
        self._fewest, self._most = bytearray(), bytearray()

    @property
    def total(self) -> int:
        return len(self._most)

    def begin(self, client: str, host: str, server: str, job: dict[str, Any], tool: str = "work") -> Call:
        call = Call(self.total, client, host, server, time.monotonic(), job, tool)
        self.open[call.n] = call
        self._fewest.append(0)
        self._most.append(1)
        return call

    def end(self, call: Call, reply: Reply | None) -> str:
        """Judges a call's ending, and returns its outcome."""
        del self.open[call.n]
        if call.tool == "again" and self.causes.overlapping(call) & {"kill", "freeze"}:
            self._most[call.n] = MAX_RETRY_RUNS
        outcome = self.judge(call, reply)
        self.by_server[call.server, outcome] += 1
        self.by_client[call.client, outcome] += 1
        return outcome

    def judge(self, call: Call, reply: Reply | None) -> str:
        if reply is None:
            return call.withdrawn or self._wrong(f"{call} ended with no reply")
        if not reply.is_error:
            if reply.text != call.answer():
                return self._wrong(
                    f"{call} got a wrong answer of {len(reply.text)} bytes: {reply.text[:60]!r}"
                )
            self._fewest[call.n] = 1
            return "answered"
        if call.withdrawn == "cancelled" and "cancelled" in reply.text:
            return "cancelled"
        cause = self.causes.explain(call, reply.text)
        if cause is None:
            return self._wrong(f"{call} got an error that no fault explains: {reply.text[:300]!r}")
        if not cause.may_have_run and call.tool != "again":
            self._most[call.n] = 0
        return cause.outcome

    def check_runs(self, runs: Path) -> None:
        """Compares the endings with what the tools wrote down."""
        counts = [0] * self.total
        with runs.open("rb") as lines:
            for line in lines:
                counts[int(line)] += 1
        for n, (count, fewest, most) in enumerate(zip(counts, self._fewest, self._most, strict=True)):
            if not fewest <= count <= most:
                self._wrong(f"call {n} ran {count} times, where its ending allows {fewest} to {most}")

    def check_answered(self, servers: list[str], clients: list[str]) -> None:
        for names, outcomes in (servers, self.by_server), (clients, self.by_client):
            for name in names:
                total = sum(count for (owner, _), count in outcomes.items() if owner == name)
                if outcomes[name, "answered"] <= LEAST_ANSWERED * total:
                    self._wrong(f"only {outcomes[name, 'answered']} of {total} {name} calls were answered")

    def _wrong(self, what: str) -> str:
        self.violations.append(what)
        return "WRONG"

"""Threads for work that blocks."""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

Job = Callable[[], object]

_IDLE_SECONDS = 60


class Pool:
    """Gives every job a thread at once, so that no job waits behind a blocked one.

    The host bounds the number of calls, and so of threads. They are daemons: a stuck handler must
    not keep the process alive.
    """

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Job]] = []

    def submit(self, job: Job) -> None:
        """Start a job. Raises RuntimeError if the system allows no more threads."""
        try:
            inbox = self._idle.pop()  # The latest, so that a surplus stays idle and expires.
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=self._work, args=(inbox,), name="toolbay-worker", daemon=True).start()
        inbox.put(job)

    def _work(self, inbox: SimpleQueue[Job]) -> None:
        while True:
            try:
                job = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                try:
                    self._idle.remove(inbox)
                except ValueError:
                    continue  # Picked just now: a job is on its way.
                return
            job()
            del job  # An idle thread should not keep a call's arguments alive.
            self._idle.append(inbox)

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
        # Shared, so that a thread that has just finished takes the next job without being woken.
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        # An entry for each thread that no job is counting on. `pop` is atomic.
        self._spare: list[None] = []

    def submit(self, job: Job) -> None:
        """Start a job. Raises RuntimeError if the system allows no more threads."""
        try:
            self._spare.pop()
        except IndexError:
            threading.Thread(target=self._work, name="toolbay-worker", daemon=True).start()
        self._jobs.put(job)

    def _work(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=_IDLE_SECONDS)
            except Empty:
                try:
                    self._spare.pop()
                except IndexError:
                    continue  # A job is on its way.
                return
            job()
            del job  # An idle thread should not keep a call's arguments alive.
            self._spare.append(None)

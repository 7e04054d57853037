"""The right to read the socket, and the watchdog that keeps someone using it."""

from __future__ import annotations

import time
from collections.abc import Callable
from queue import SimpleQueue

# A loan is overdue after one to two of these.
_TICK = 0.002


class Baton:
    """Exactly one thread holds the baton, or else it is on loan under a ticket.

    The holder lends it before doing anything that might block. The ticket can be redeemed once: by
    the borrower, if it is quick, or else by the watchdog. `set.remove` is atomic, and settles the race.
    """

    def __init__(self) -> None:
        self._latest = 0
        self._lent: set[int] = set()
        self._parked = False
        self._closed = False
        self._alarm: SimpleQueue[None] = SimpleQueue()

    def lend(self) -> int:
        """Give up the baton, and return the ticket. For the holder only."""
        self._latest = ticket = self._latest + 1
        self._lent.add(ticket)
        if self._parked:
            self._parked = False
            self._alarm.put(None)
        return ticket

    def redeem(self, ticket: int) -> bool:
        """Take the baton, unless someone else has redeemed this ticket."""
        try:
            self._lent.remove(ticket)
        except KeyError:
            return False
        return True

    def is_lent(self, ticket: int) -> bool:
        return ticket in self._lent

    def watch(self, take_over: Callable[[], None]) -> None:
        """Redeem each overdue loan and call `take_over` as the new holder, until `close`."""
        seen = 0
        while not self._closed:
            if (latest := self._latest) != seen:
                seen = latest
            elif self.redeem(seen):
                take_over()
            else:
                self._park()
                continue
            time.sleep(_TICK)

    def close(self) -> None:
        self._closed = True
        self._alarm.put(None)

    def _park(self) -> None:
        # This sets the flag and then looks for a loan; `lend` does the reverse. One sees the other.
        self._parked = True
        if not self._lent:
            self._alarm.get()
        self._parked = False

"""One open call: what the host has said about it, and the only way to send on it."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import _json, _wire
from ._errors import Cancelled, Fault

if TYPE_CHECKING:
    from ._channel import Channel
    from ._handler import Handler

# Keeps a frame from slipping in behind its call's end. Held only to queue, never to write.
_ordering = threading.Lock()


class Call:
    # Class-level defaults, because most calls never change them.
    cancelled = False
    ended = False
    streaming = False
    credit = 0  # All that the host has granted beyond the first window.
    interrupt: Callable[[], object] | None = None

    handler: Handler
    subject: Any  # For the handler, from `invoke` to `render`.

    def __init__(
        self,
        channel: Channel,
        open_calls: dict[int, Call],
        number: int,
        name: str,
        arguments: bytes,
        caller: bytes,
    ) -> None:
        self.channel = channel
        self.number = number
        self.name = name
        self.arguments = arguments
        self.caller = caller
        self.answers: dict[str, dict[int, Any]] = {}
        self._wakers: list[Callable[[], object]] = []
        self._open_calls = open_calls
        open_calls[number] = self

    def send(self, body: bytes) -> bool:
        """Send a frame now. Return False, having sent nothing, if the call is over."""
        frame = _wire.frame(self.number, body)
        with _ordering:
            if self.ended:
                return False
            self.channel.queue(frame)
        self.channel.flush(wait=True)
        return True

    def end(self, frame: bytes) -> None:
        """Queue the last frame, unless there has been one. The caller flushes, so that it can batch."""
        with _ordering:
            if self.ended:
                return
            self.ended = True
            self.channel.queue(frame)
        self._open_calls.pop(self.number, None)
        if self._wakers:
            self.wake()

    def fault(self, fault: Fault) -> None:
        self.end(_wire.frame(self.number, encode_fault(fault, self.channel.limits.inline)))

    def cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            if self.interrupt:
                self.interrupt()
            self.wake()

    def check(self) -> None:
        if self.cancelled or self.ended:
            raise Cancelled("the call was cancelled" if self.cancelled else "the call is over")

    def wake(self) -> None:
        """Have every wait look at its condition again."""
        for waker in self._wakers[:]:
            with suppress(RuntimeError):  # The waiter's own event loop may have closed.
                waker()

    def wait(self, ready: Callable[[], object], timeout: float | None = None) -> None:
        """Block until `ready()` or the timeout. Raises Cancelled."""
        deadline = None if timeout is None else time.monotonic() + timeout
        changed = threading.Event()
        self._wakers.append(changed.set)
        try:
            while True:
                changed.clear()
                self.check()
                if ready():
                    return
                left = None if deadline is None else min(deadline - time.monotonic(), threading.TIMEOUT_MAX)
                if not changed.wait(left):
                    return
        finally:
            self._wakers.remove(changed.set)

    async def wait_async(self, ready: Callable[[], object]) -> None:
        """Suspend until `ready()`. Raises Cancelled."""
        import asyncio

        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def waker() -> None:
            loop.call_soon_threadsafe(changed.set)

        self._wakers.append(waker)
        try:
            while True:
                changed.clear()
                self.check()
                if ready():
                    return
                await changed.wait()
        finally:
            self._wakers.remove(waker)


def encode_fault(fault: Fault, limit: int) -> bytes:
    """Encode a fault body of about `limit` bytes at most, without any data that cannot be sent."""
    message = _wire.sint(1, fault.code) + _wire.string(2, fault.message, limit)
    if fault.data is not None:
        with suppress(Exception):
            data = _json.dumps(fault.data)
            if len(message) + len(data) <= limit:
                message += _wire.blob(3, data)
    return _wire.blob(_wire.FAULT, message)


def forbid_on_event_loop(what: str, instead: str) -> None:
    """Refuse to block a thread on which an event loop runs."""
    # Another thread may be half-way through importing asyncio, so the name can be missing.
    running_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    if running_loop and running_loop():
        raise RuntimeError(f"{what} would block the event loop; in async code, use {instead}")

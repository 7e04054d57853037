"""A call that stays in its tool until it is released, so that a fault is sure to meet one."""

import asyncio

import procs
from calls import Violation
from client import Client
from rig import Rig
from waiting import PATIENCE, until


class Held:
    def __init__(
        self, rig: Rig, client: Client, server: str, tool: str = "work", flood: bool = False
    ) -> None:
        self.call = rig.begin(client, server, {"hold": True, "flood": flood}, tool)
        self.host = rig.remote if server == "remote" else client.host
        self._marker = rig.workspace.effects / f"hold-{self.call.n}"
        self._marker.touch()
        self._outcome = asyncio.create_task(rig.make(client, self.call))

    async def process(self) -> int:
        """Waits until a process has the call."""
        pid = await until(f"{self.call} to start", lambda: self._holder() or self._outcome.done())
        if self._outcome.done():
            raise Violation(f"{self.call} ended before it was released: {self._outcome.result()}")
        return pid

    def release(self) -> None:
        self._marker.unlink(missing_ok=True)

    async def ends(self, *expected: str) -> None:
        """Waits for the call's end, and for its tool to let go of it."""
        await asyncio.wait([self._outcome], timeout=PATIENCE)
        outcome = self._outcome.result() if self._outcome.done() else "still open"
        if outcome not in expected:
            raise Violation(f"{self.call} should be {' or '.join(expected)}, but is {outcome}")
        await until(f"the tool to give up {self.call}", lambda: not self._holder())
        self.release()

    def _holder(self) -> int | None:
        has_started = self._marker.exists() and self._marker.stat().st_size
        return procs.holder(self.host.pid, self._marker) if has_started else None

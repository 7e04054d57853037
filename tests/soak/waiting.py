"""Waiting, with a bound."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from calls import Violation

T = TypeVar("T")
PATIENCE = 20.0


async def until(what: str, find: Callable[[], T | None], patience: float = PATIENCE) -> T:
    deadline = time.monotonic() + patience
    while not (found := find()):
        if time.monotonic() > deadline:
            raise Violation(f"waited {patience:.0f} s for {what}")
        await asyncio.sleep(0.05)
    return found

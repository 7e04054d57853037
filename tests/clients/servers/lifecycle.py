"""Calls that last: they report, wait for each other, get cancelled, or die with their process."""

import asyncio
import os
import secrets
import signal
import sys
import threading
from collections import defaultdict
from typing import Literal

from toolbay import Cancelled, Context, Server

server = Server()

TOKEN = secrets.token_hex(8)
gates: dict[str, threading.Event] = defaultdict(threading.Event)
cancellations: dict[str, threading.Event] = defaultdict(threading.Event)
arrived: list[int] = []
barrier = threading.Barrier(50)
everyone_is_here = asyncio.Event()


@server.tool
def token() -> str:
    """Tell this process from any other."""
    return TOKEN


@server.tool
def steps(ctx: Context, gate: str) -> str:
    """Report three steps, then wait for `release`."""
    for step in (1, 2, 3):
        ctx.progress(step, total=3, message=f"{gate} {step}")
    gates[gate].wait()
    return f"{gate} is open"


@server.tool
def release(gate: str) -> None:
    gates[gate].set()


@server.tool
def chatter(ctx: Context, topic: str) -> None:
    for level in ("debug", "info", "warning", "error"):
        ctx.log(level, {"topic": topic}, logger="chatter")


@server.tool
def announce(text: str) -> None:
    server.log("error", text)


@server.tool
def hang_sync(ctx: Context, label: str) -> None:
    """Log when it has begun, and wait to be cancelled."""
    try:
        ctx.error(f"{label} began")
        ctx.sleep(3600)
    except Cancelled:
        cancellations[label].set()
        raise


@server.tool
async def hang_async(ctx: Context, label: str) -> None:
    try:
        ctx.error(f"{label} began")
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        cancellations[label].set()
        raise


@server.tool
def cancelled(label: str) -> str:
    """Wait until the hanging call with this label has been cancelled."""
    cancellations[label].wait()
    return f"{label} was cancelled"


@server.tool
def meet_sync(number: int) -> str:
    """Return only once 50 calls are inside it."""
    barrier.wait()
    return f"{number} in {TOKEN}"


@server.tool
async def meet_async(number: int) -> str:
    arrived.append(number)
    if len(arrived) == barrier.parties:
        everyone_is_here.set()
    await everyone_is_here.wait()
    return f"{number} in {TOKEN}"


@server.tool
def crash(how: Literal["exit", "signal"]) -> None:
    print("my last words", file=sys.stderr, flush=True)
    if how == "signal":
        signal.raise_signal(signal.SIGKILL)
    os._exit(7)


server.run()

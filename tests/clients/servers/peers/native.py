"""The peer on our own SDK. The others in this folder offer the same on the official SDKs.

`steps` reports progress and then waits until its gate is released or it is cancelled; `outcome` waits to say
which. `interview` asks twice, and needs its first answer after the second.
"""

import asyncio
import secrets
from collections import defaultdict
from typing import Literal, TypedDict

from toolbay import Context, Server

server = Server()

TOKEN = secrets.token_hex(8)
gates: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
outcomes: dict[str, asyncio.Future[str]] = defaultdict(asyncio.Future)
board = {"text": "blank"}


class Sum(TypedDict):
    sum: int


class Reply(TypedDict):
    word: str


@server.tool
def token() -> str:
    return TOKEN


@server.tool
def protocol() -> str:
    return "native"


@server.tool
def add(a: int, b: int) -> Sum:
    return {"sum": a + b}


@server.tool
async def steps(ctx: Context, gate: str) -> str:
    try:
        for step in (1, 2, 3):
            ctx.progress(step, total=3, message=f"{gate} {step}")
        await gates[gate].wait()
    finally:
        outcomes[gate].set_result("released" if gates[gate].is_set() else "cancelled")
    return f"{gate} is open"


@server.tool
async def release(gate: str) -> str:
    gates[gate].set()
    return "done"


@server.tool
async def outcome(gate: str) -> str:
    return await outcomes[gate]


@server.tool
def chatter(ctx: Context, topic: str) -> str:
    for level in ("debug", "warning", "error"):
        ctx.log(level, {"topic": topic}, logger="chatter")
    return "done"


@server.tool
async def sample(ctx: Context, prompt: str) -> str:
    reply = await ctx.sample(prompt, max_tokens=9)
    return f"{reply.model} said {reply.text}"


@server.tool
async def roots(ctx: Context) -> str:
    return " ".join(root.uri for root in await ctx.roots())


@server.tool
async def interview(ctx: Context) -> str:
    answers = [await ctx.elicit(message, Reply) for message in ("First?", "Second?")]
    return " ".join(answer.value["word"] if answer.accepted else answer.action for answer in answers)


@server.tool
def write(text: str) -> str:
    board["text"] = text
    server.resource_changed("peer://board")
    return "done"


@server.tool
def grow(name: str) -> str:
    server.tool(name=name)(token)
    return "done"


@server.resource("peer://board", name="board", mime_type="text/plain")
def read_board() -> str:
    return board["text"]


@server.resource("peer://echo/{word}", mime_type="text/plain")
def echo(word: str) -> str:
    return word


@server.prompt
def review(tone: Literal["kind", "blunt", "brief"]) -> str:
    return f"Be {tone}."


server.run()

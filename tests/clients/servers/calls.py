"""One tool for each kind of argument, result and failure."""

import hashlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Literal

from toolbay import Fault, Image, Server, ToolError

server = Server(instructions="Measure twice.")


@dataclass
class Size:
    width: int
    height: int


@dataclass
class Measures:
    area: int
    square: bool


@server.tool(title="Greeter", annotations={"readOnlyHint": True})
def greet(name: str, tone: Literal["warm", "formal"] = "warm") -> str:
    """Say hello.

    Args:
        name: Who to greet.
    """
    print("printing is not part of the protocol", flush=True)
    return f"{'Hi' if tone == 'warm' else 'Dear'} {name}"


@server.tool
def measure(size: Size) -> Measures:
    return Measures(size.width * size.height, size.width == size.height)


@server.tool
def picture(data: bytes) -> list[str | Image]:
    return ["A caption", Image(data, "image/png")]


@server.tool
def fail(how: Literal["politely", "exception", "fault"]) -> str:
    if how == "politely":
        raise ToolError("out of tea")
    if how == "fault":
        raise Fault(4711, "the kettle is broken", {"part": "lid"})
    raise ValueError("too hot")


@server.tool
def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@server.tool
def repeat(text: str, times: int) -> str:
    return text * times


@server.tool
def stream_text(text: str, times: int, then_fail: bool = False) -> Iterator[str]:
    for number in range(times):
        yield f"{number}{text}"
    if then_fail:
        raise ToolError("ran dry")


@server.tool(mime_type="application/octet-stream")
async def stream_bytes(size: int, times: int) -> AsyncIterator[bytes]:
    for number in range(times):
        yield bytes([number % 256]) * size


server.run()

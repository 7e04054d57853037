"""Results that arrive piece by piece. Try: toolbay call streaming.py countdown start=5"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from toolbay import Context, Server, ToolError

server = Server()


@server.tool
def countdown(ctx: Context, start: Annotated[int, {"minimum": 1}] = 3, pause: float = 0.2) -> Iterator[str]:
    """Count down to lift-off.

    Args:
        start: The first number.
        pause: Seconds between numbers.
    """
    for done, number in enumerate(range(start, 0, -1), 1):
        yield f"{number}\n"
        ctx.progress(done, total=start)
        ctx.sleep(pause)  # Unlike time.sleep, this ends when the call is cancelled.
    yield "Lift-off!"


@server.tool(mime_type="application/octet-stream", annotations={"readOnlyHint": True})
def download(path: Path) -> Iterator[bytes]:
    """Send a file of any size. It is read only as fast as the caller takes it."""
    if not path.is_file():
        raise ToolError(f"{path} is not a file")
    with path.open("rb") as file:
        while chunk := file.read(64 * 1024):
            yield chunk


server.run()

"""Resources, prompts and completion, and a catalog that changes while it is served."""

from collections.abc import Iterator
from typing import Literal

from toolbay import Message, Server

server = Server(instructions="Keep notes short.")

notes = {"tea": "Buy tea.", "team": "Call Ada.", "walk": "Go out."}


@server.resource("notes://index", mime_type="text/plain")
def index() -> str:
    """The names of all notes."""
    return " ".join(notes)


@server.resource("notes://logo", mime_type="image/png")
def logo() -> bytes:
    return bytes(range(256))


@server.resource("notes://archive", mime_type="text/plain")
def archive() -> Iterator[str]:
    for number in range(1000):
        yield f"{number}\n"


@server.resource("notes://note/{name}", mime_type="text/markdown")
def note(name: str) -> str | None:
    return notes.get(name)


@server.completion("notes://note/{name}", "name")
def note_names(value: str) -> list[str]:
    return [name for name in notes if name.startswith(value)]


@server.tool
def save(name: str, text: str) -> None:
    notes[name] = text
    server.resource_changed(f"notes://note/{name}")


@server.prompt
def review(code: str, tone: Literal["kind", "blunt"] = "kind") -> list[Message]:
    """Review some code."""
    return [Message("user", f"Be {tone}."), Message("assistant", code)]


@server.completion("review", "code")
def snippets(value: str, others: dict[str, str]) -> list[str]:
    return [f"{value} ({others['tone']})"]


@server.tool
def add_extras() -> None:
    def extra() -> str:
        return "something extra"

    server.tool(extra)
    server.prompt(extra)
    server.resource("notes://extra")(extra)


@server.tool
def remove_extras() -> None:
    server.remove_tool("extra")
    server.remove_prompt("extra")
    server.remove_resource("notes://extra")


server.run()

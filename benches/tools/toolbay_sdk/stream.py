"""Streams the pattern that compare/pattern.rs checks."""

from collections.abc import Iterator

from toolbay import Server

server = Server()


def line(number: int) -> str:
    return f"{number:063}\n"


@server.tool
def text(blocks: int) -> Iterator[str]:
    body = "".join(map(line, range(1, 1024)))
    for index in range(blocks):
        yield line(index) + body


@server.tool
def binary(blocks: int) -> Iterator[bytes]:
    body = b"".join(word.to_bytes(4, "big") for word in range(16, 16384))
    for index in range(blocks):
        yield line(index).encode() + body


@server.tool
def echo(text: str) -> str:
    return text


server.run()

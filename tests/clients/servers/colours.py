"""Tools that only exist to be shown and hidden."""

from typing import Literal

from toolbay import Context, Server

server = Server()


@server.tool
def red() -> str:
    return "red"


@server.tool
def green() -> str:
    return "green"


@server.tool(hidden=True)
def blue() -> str:
    return "blue"


@server.tool
def change(ctx: Context, how: Literal["enable", "disable", "allow", "block"], names: list[str]) -> None:
    getattr(ctx, how)(*names)


server.run()

"""The reload tests edit a copy of this folder."""

import secrets

from words import WORD

from toolbay import Context, Server

server = Server()

TOKEN = secrets.token_hex(8)


@server.tool
def version() -> str:
    return f"first {WORD}"


@server.tool
def token() -> str:
    return TOKEN


@server.tool
def version_later(ctx: Context) -> str:
    """Wait on the client, since after a reload no other call could reach this process to release it."""
    ctx.elicit("Go on?", {"type": "object", "properties": {}}).result()
    return version()


server.run()

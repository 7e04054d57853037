"""Hooks around tool calls. Try: toolbay call middleware.py lookup user=ADA"""

import re
from typing import Any

from toolbay import Context, Reject, Result, Server, ToolCall, ToolError

server = Server()

USERS = {"ada": "Ada Lovelace <ada@example.com>", "root": "Administrator <root@example.com>"}


@server.tool
def lookup(user: str) -> str:
    """Look a user up in the directory."""
    if user not in USERS:
        raise ToolError(f"no user is called {user}")
    return USERS[user]


@server.before(tools=["lookup"])
def normalise(call: ToolCall) -> dict[str, Any]:
    return {**call.arguments, "user": call.arguments["user"].strip().lower()}


@server.before(tools=["lookup"], priority=10)  # Later, so that "ROOT" does not get past it.
def protect_root(call: ToolCall, ctx: Context) -> None:
    if call.arguments["user"] == "root":
        ctx.warning(f"{ctx.principal or 'someone'} asked for root")
        raise Reject("root's entry is private")


@server.after
def hide_addresses(call: ToolCall, result: Result) -> Result:
    return result.map_text(lambda text: re.sub(r"[\w.+-]+@[\w.-]+", "[hidden]", text))


server.run()

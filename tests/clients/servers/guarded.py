"""Tools under their own middleware. Each hook leaves its mark, and none is registered in running order."""

from collections.abc import Iterator

from toolbay import Reject, Result, Server, ToolCall

server = Server()

texts_seen: list[str] = []


@server.tool
def trace(text: str) -> str:
    texts_seen.append(text)
    return f"{text} tool"


@server.tool
def seen() -> list[str]:
    return texts_seen


@server.tool
def leak() -> Iterator[str]:
    yield from ("the password is sword", "fish", ".")


@server.before(tools=["trace"], priority=30)
def before_30(call: ToolCall) -> None:
    call.arguments["text"] += " before30"


@server.before(tools=["trace"], priority=10)
async def before_10(call: ToolCall) -> dict[str, object]:
    text = call.arguments["text"]
    if text == "rejected":
        raise Reject("not that word")
    if text == "buggy":
        raise KeyError("a bug in the hook")
    return {"text": 5 if text == "mistyped" else f"{text} before10"}


@server.after(tools=["trace"], priority=10)
def after_10(call: ToolCall, result: Result) -> Result:
    if result.text.startswith("classified"):
        raise Reject("not for your eyes")
    return result.map_text(lambda text: f"{text} after10")


@server.after(tools=["trace"], priority=30)
def after_30(call: ToolCall, result: Result) -> Result:
    return result.map_text(lambda text: f"{text} after30")


@server.after(tools=["leak"])
def redact(call: ToolCall, result: Result) -> Result:
    return result.map_text(lambda text: text.replace("swordfish", "***"))


server.run()

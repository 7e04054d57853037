"""Acts on every tool that it can reach."""

from toolbay import Context, Result, Server, ToolCall

server = Server()


@server.tool
def hide(ctx: Context, name: str) -> str:
    ctx.disable(name)
    return "tried"


@server.before(tools=["trace"], priority=20)
def before_20(call: ToolCall) -> None:
    call.arguments["text"] += " before20"


@server.after(priority=20)
def after_20(call: ToolCall, result: Result) -> Result:
    return result.map_text(lambda text: f"{text} after20")


server.run()

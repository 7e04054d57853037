"""A tool that asks its caller. It needs an MCP client that offers roots and sampling."""

from toolbay import Context, Server, ToolError

server = Server()


@server.tool(resumable=True)
async def suggest_name(ctx: Context, style: str = "short") -> str:
    """Suggest a name for the project that is open.

    Args:
        style: What the name should be like.
    """
    roots = await ctx.roots()
    if not roots:
        raise ToolError("no folder is open")
    folders = ", ".join(root.name or root.uri for root in roots)
    reply = await ctx.sample(
        f"Suggest a {style} name for a project made of these folders: {folders}",
        system="Reply with the name alone.",
        max_tokens=50,
    )
    return reply.text


server.run()

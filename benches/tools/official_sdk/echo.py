from mcp.server import MCPServer

server = MCPServer("bench")


@server.tool()
def echo_sync(text: str) -> str:
    return text


@server.tool()
async def echo_async(text: str) -> str:
    return text


server.run()

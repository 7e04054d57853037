"""On stdio, or given `http`, on a free port."""

import socket
import sys

from mcp.server import MCPServer

server = MCPServer("bench")


@server.tool()
def echo_sync(text: str) -> str:
    return text


@server.tool()
async def echo_async(text: str) -> str:
    return text


if sys.argv[1:] == ["http"]:
    import uvicorn

    listener = socket.socket(proto=socket.IPPROTO_TCP)  # With the protocol named, asyncio turns Nagle off.
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    print(f"Serving MCP at http://127.0.0.1:{listener.getsockname()[1]}/mcp", file=sys.stderr, flush=True)
    app = server.streamable_http_app(json_response=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
else:
    server.run()

import asyncio
import os
import time

from mcp.server import MCPServer

server = MCPServer("bench")
# Not the pid, which is the same in every sandbox that has namespaces.
PROCESS = os.urandom(8).hex()


@server.tool()
def sleep_sync(seconds: float) -> str:
    time.sleep(seconds)
    return PROCESS


@server.tool()
async def sleep_async(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return PROCESS


server.run()

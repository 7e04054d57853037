import asyncio
import os
import time

from toolbay import Server

server = Server()


@server.tool
def sleep_sync(seconds: float) -> str:
    time.sleep(seconds)
    return str(os.getpid())


@server.tool
async def sleep_async(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return str(os.getpid())


server.run()

"""A TCP relay in front of the remote host, whose connections can be cut."""

import asyncio
from contextlib import suppress


class Relay:
    def __init__(self, target: int) -> None:
        self._target = target
        self._writers: set[asyncio.StreamWriter] = set()

    async def listen(self) -> int:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return int(self._server.sockets[0].getsockname()[1])

    def cut(self) -> None:
        for writer in self._writers:
            writer.transport.abort()

    async def _serve(self, near_reader: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.CancelledError):
            far_reader, far = await asyncio.open_connection("127.0.0.1", self._target)
            self._writers |= {near, far}
            await asyncio.gather(_copy(near_reader, far), _copy(far_reader, near))
            self._writers -= {near, far}
        near.close()


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(ConnectionError):
        while (data := await source.read(1 << 18)) and not sink.is_closing():
            sink.write(data)
            await sink.drain()
    sink.close()

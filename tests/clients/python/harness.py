"""Starts `toolbay serve` under the official Python client, and records what the host says unasked."""

import asyncio
import os
import sys
from collections import defaultdict
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client

ROOT = Path(__file__).resolve().parents[3]
SERVERS = ROOT / "tests/clients/servers"
TOOLBAY = Path(os.environ.get("TOOLBAY", ROOT / "target/debug/toolbay")).resolve()
ENVIRONMENT = {"XDG_CACHE_HOME": str(ROOT / "target/tests/cache")}
# Seconds after which a test counts as hung.
DEADLINE = 30


class Feed:
    """Things that arrive over time. Each can be taken once."""

    def __init__(self):
        self.items = []
        self._grew = asyncio.Event()

    def add(self, item):
        self.items.append(item)
        self._grew.set()

    async def take(self, wanted=lambda item: True):
        """Remove and return the first wanted item, waiting for one if need be."""
        while True:
            for position, item in enumerate(self.items):
                if wanted(item):
                    return self.items.pop(position)
            self._grew.clear()
            await self._grew.wait()


class Host:
    def __init__(self, client, notifications, stderr):
        self.client = client
        self._notifications = notifications
        self._stderr = stderr

    async def text(self, tool, /, **arguments):
        """The text of a call that must succeed."""
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, text_of(result)
        return text_of(result)

    async def error(self, tool, /, **arguments):
        """The text of a call that must give an error result."""
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, text_of(result)
        return text_of(result)

    async def refusal(self, tool, /, **arguments):
        """The message of a call that must be refused as naming no tool of this session."""
        return (await rpc_error(self.client.call_tool(tool, arguments), -32602)).message

    async def tools(self):
        return [tool.name for tool in (await self.client.list_tools()).tools]

    def heard(self, method):
        """The params of each `notifications/METHOD`."""
        return self._notifications[f"notifications/{method}"]

    async def logged(self, data):
        return await self.heard("message").take(lambda log: log.data == data)

    async def printed(self, part):
        """Wait for a line on the host's stderr."""
        return await self._stderr.take(lambda line: part in line)


@asynccontextmanager
async def connect(source, *flags, **client_options):
    """Serve `source`, a path from SERVERS. Only this function chooses the era and the transport."""
    notifications, stderr = defaultdict(Feed), Feed()

    async def record(message):
        if isinstance(message, Exception):
            faults.append(message)
        else:
            notifications[message.method].add(message.params)

    faults = []
    command = StdioServerParameters(
        command=str(TOOLBAY), args=["serve", str(SERVERS / source), *flags], env=ENVIRONMENT
    )
    with lines_into(stderr) as errlog:
        async with Client(
            stdio_client(command, errlog),
            mode="legacy",
            cache=None,
            message_handler=record,
            read_timeout_seconds=DEADLINE,
            **client_options,
        ) as client:
            yield Host(client, notifications, stderr)
    assert not faults, "the client could not read all that the host sent"


@contextmanager
def lines_into(feed):
    """A pipe whose lines go to `feed`, and to the report of a test that fails."""
    loop, (source, sink), rest = asyncio.get_running_loop(), os.pipe(), b""

    def drain():
        nonlocal rest
        *lines, rest = (rest + os.read(source, 65536)).split(b"\n")
        for line in map(bytes.decode, lines):
            print(line, file=sys.stderr)
            feed.add(line)

    with open(source, "rb"), open(sink, "w") as file:
        loop.add_reader(source, drain)
        try:
            yield file
        finally:
            loop.remove_reader(source)


def shared_host(source):
    """A fixture for the tests of one module that do not disturb each other."""

    @pytest.fixture(scope="module")
    async def host():
        async with connect(source) as host:
            yield host

    return host


def text_of(result):
    return "\n".join(block.text for block in result.content)


async def rpc_error(request, code):
    with pytest.raises(MCPError) as caught:
        await request
    assert caught.value.code == code, caught.value.message
    return caught.value

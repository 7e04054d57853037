"""All that a server offers, and the host's copy of it."""

from __future__ import annotations

import threading
from typing import TypeVar

from . import _json, _wire
from ._call import Call
from ._channel import Channel
from ._errors import INVALID_PARAMS, NO_SUCH_RESOURCE, UNKNOWN_METHOD, Fault
from ._handler import Handler
from ._middleware import Middleware
from ._prompts import Completer, Prompt, choices_completer
from ._resources import ResourceReader
from ._tools import Tool

K = TypeVar("K")
H = TypeVar("H", bound=Handler)


class Catalog:
    def __init__(self, instructions: str | None) -> None:
        self.tools: dict[str, Tool] = {}
        self.resources: dict[str, ResourceReader] = {}
        self.prompts: dict[str, Prompt] = {}
        self.middleware: dict[str, Middleware] = {}
        self.completers: dict[tuple[str, str], Completer] = {}
        self.channel: Channel | None = None  # Set once the host has the catalog.
        self._instructions = instructions or ""
        # Held while sending too, so that the host gets the changes in the order in which they were made.
        self._changing = threading.Lock()

    def announce(self, channel: Channel, hello: bytes) -> None:
        """Send the tool's hello, given its other fields. Each later change is sent as it is made."""
        with self._changing:
            _send(channel, _wire.blob(_wire.HELLO, hello + _wire.blob(4, self._encode())))
            self.channel = channel

    def add(self, table: dict[K, H], key: K, handler: H) -> None:
        """Add a handler. Before the server runs, a name that is taken is a mistake; later, a replacement."""
        with self._changing:
            previous = table.get(key)
            if previous and not self.channel:
                raise ValueError(f"{key!r} is registered twice; give one of the two another name")
            table[key] = handler
            try:
                self._publish()
            except ValueError:
                if previous:
                    table[key] = previous
                else:
                    del table[key]
                raise

    def remove(self, table: dict[str, H], name: str) -> None:
        with self._changing:
            del table[name]
            self._publish()

    def find(self, method: int, call: Call) -> Handler:
        """Return the handler for a request, or raise the Fault that answers it."""
        handler: Handler | None
        if method == _wire.CALL_TOOL:
            kind, handler = "tool", self.tools.get(call.name)
        elif method == _wire.GET_PROMPT:
            kind, handler = "prompt", self.prompts.get(call.name)
        elif method in (_wire.BEFORE, _wire.AFTER):
            hook = self.middleware.get(call.name)
            kind, handler = "middleware", hook if hook and hook.method == method else None
        elif method == _wire.READ_RESOURCE:
            return self._find_resource(call.name)
        elif method == _wire.COMPLETE:
            return self._find_completer(call)
        else:
            raise Fault(UNKNOWN_METHOD, f"unknown method {method}")
        if handler is None:
            raise Fault(INVALID_PARAMS, f"unknown {kind} {call.name!r}")
        return handler

    def _find_resource(self, uri: str) -> Handler:
        readers = self.resources.copy()
        if (fixed := readers.get(uri)) and not fixed.is_template:
            return fixed
        for reader in readers.values():
            if reader.is_template and reader.pattern.fullmatch(uri):
                return reader
        raise Fault(NO_SUCH_RESOURCE, f"no such resource: {uri}", {"uri": uri})

    def _find_completer(self, call: Call) -> Handler:
        try:
            argument = str(_json.loads(call.arguments)["argument"]["name"])
        except (ValueError, LookupError, TypeError, RecursionError):
            raise Fault(INVALID_PARAMS, "a completion request needs `argument.name`") from None
        if completer := self.completers.get((call.name, argument)):
            return completer
        owner = self.prompts.get(call.name) or self.resources.get(call.name)
        return choices_completer(owner.inputs.choices(argument) if owner else [])

    def _publish(self) -> None:
        if self.channel:
            _send(self.channel, _wire.blob(_wire.CATALOG, self._encode()))

    def _encode(self) -> bytes:
        tables = self.tools, self.resources, self.prompts, self.middleware
        entries = [handler.entry for table in tables for handler in table.values()]
        # By field, since resources and templates share a table.
        return b"".join(sorted(entries, key=lambda entry: entry[0])) + _wire.string(6, self._instructions)


def _send(channel: Channel, body: bytes) -> None:
    if not channel.fits(len(body)):
        raise ValueError(
            f"the catalog takes {len(body)} bytes, and the host accepts {channel.limits.frame}; "
            "offer fewer or smaller definitions"
        )
    channel.send(_wire.frame(0, body))

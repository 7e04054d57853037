"""Hooks before and after tool calls."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from . import _json, _wire
from ._call import Call
from ._content import Record, Result
from ._errors import Fault, Reject
from ._handler import Handler, Reply
from ._json import Object
from ._signature import Signature


class ToolCall(Record):
    """The call that a hook is looking at.

    Attributes:
        server: The name of the server that has the tool.
        tool: The tool's name, without the server's prefix.
        arguments: The arguments, as parsed JSON.
    """

    def __init__(self, server: str, tool: str, arguments: Object) -> None:
        self.server = server
        self.tool = tool
        self.arguments = arguments


class Middleware(Handler):
    def __init__(
        self, signature: Signature, method: int, name: str, priority: int, tools: Iterable[str]
    ) -> None:
        super().__init__(signature)
        self.method = method
        self._before = method == _wire.BEFORE
        self._names = signature.positions(["call"] if self._before else ["call", "result"])
        globs = [tools] if isinstance(tools, str) else tools
        self.entry = _wire.blob(
            5,
            _wire.string(1, name)
            + _wire.sint(2, priority)
            + _wire.uint(3 if self._before else 4, True)
            + b"".join(_wire.string(5, glob, always=True) for glob in globs),
        )

    def invoke(self, call: Call) -> Any:
        request = _json.loads(call.arguments)
        values: list[Any] = [ToolCall(request["server"], request["tool"], request["arguments"])]
        if not self._before:
            values.append(Result.from_json(request["result"]))
        call.subject = values[-1], self._snapshot(values[-1])
        return self.signature.call(call, dict(zip(self._names, values, strict=True)))

    def render(self, call: Call, value: Any) -> Reply:
        subject, snapshot = call.subject
        if value is not None:
            expected = dict if self._before else Result
            if not isinstance(value, expected):
                name = self.signature.name
                raise TypeError(f"{name}() must return a {expected.__name__} or None, not {value!r:.80}")
            subject = ToolCall(subject.server, subject.tool, value) if isinstance(value, dict) else value
        # What has not changed is not sent back, so the host keeps the original, digit for digit.
        if self._snapshot(subject) == snapshot:
            return b"{}", False
        change = {"arguments": subject.arguments} if self._before else {"result": subject.to_json()}
        return _json.dumps(change), False

    def render_error(self, error: BaseException, message: str) -> Reply | Fault:
        if isinstance(error, Reject):
            return _json.dumps({"reject": message or "rejected"}), False
        return super().render_error(error, message)

    def _snapshot(self, subject: Any) -> str:
        # Unlike ==, a repr tells 1 from True.
        return repr(subject.arguments if self._before else subject.to_json())

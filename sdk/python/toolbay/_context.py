"""A handler's line to the host and the caller."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar, overload

from . import _json, _log, _questions, _wire
from ._call import Call, forbid_on_event_loop
from ._content import Messages, messages
from ._json import Object
from ._questions import Elicitation, Pending, Questions, Root, Sample

T = TypeVar("T")

_first_question = threading.Lock()


class Context:
    """The call that a handler is serving. Annotate any parameter with this class to get it.

    Every method may be used from any thread, and from sync and async code alike.
    """

    __slots__ = ("_call", "_questions")

    def __init__(self, call: Call) -> None:
        self._call = call
        self._questions: Questions | None = None

    # The caller

    @property
    def idempotency_key(self) -> str:
        """Unique to this call, and the same each time that the host runs it again."""
        return self._caller(1).decode()

    @property
    def principal(self) -> str:
        """Who made the call; empty if the host does not know."""
        return self._caller(2).decode()

    @property
    def approver(self) -> str:
        """Who approved the call; empty if it needed no approval."""
        return self._caller(3).decode()

    @property
    def capabilities(self) -> Object:
        """The caller's MCP capabilities, which say what it can be asked."""
        return dict(_json.loads(self._caller(4)))

    @property
    def meta(self) -> Object:
        """The `_meta` object of the caller's request."""
        return dict(_json.loads(self._caller(5)))

    def _caller(self, field: int) -> bytes:
        return bytes(_wire.decode(self._call.caller).get(field, b""))

    # Cancellation

    @property
    def cancelled(self) -> bool:
        """Whether the caller has given up on the result."""
        return self._call.cancelled

    def sleep(self, seconds: float) -> None:
        """Sleep in sync code. Raises Cancelled as soon as the call is cancelled."""
        forbid_on_event_loop("ctx.sleep()", "`await asyncio.sleep()`")
        self._call.wait(lambda: False, seconds)

    # Reports

    def progress(self, progress: float, total: float | None = None, message: str = "") -> None:
        """Report how far the work has come. `progress` should grow with each report."""
        fields = _wire.double(1, progress) + (b"" if total is None else _wire.double(2, total, always=True))
        self._call.send(_wire.blob(_wire.PROGRESS, fields + self._line(3, message)))

    def log(self, level: _log.Level, data: Any, logger: str = "") -> None:
        """Send the caller a message: text, or any JSON data. After the call's end it goes to stderr."""
        if not self._call.send(_log.encode(level, data, logger, self._call.channel.limits)):
            _log.to_stderr(level, data, logger)

    def debug(self, data: Any) -> None:
        self.log("debug", data)

    def info(self, data: Any) -> None:
        self.log("info", data)

    def warning(self, data: Any) -> None:
        self.log("warning", data)

    def error(self, data: Any) -> None:
        self.log("error", data)

    def detach(self, message: str = "") -> None:
        """Go on as a task if the caller supports that. The handler notices no difference."""
        self._call.send(_wire.blob(_wire.DETACH, self._line(1, message)))

    def _line(self, field: int, message: str) -> bytes:
        return _wire.string(field, message, self._call.channel.limits.inline)

    # The tools that this session sees

    def enable(self, *names: str) -> None:
        """Show these tools to the calling session."""
        self._change_visibility(_wire.ENABLE, names)

    def disable(self, *names: str) -> None:
        """Hide these tools from the calling session."""
        self._change_visibility(_wire.DISABLE, names)

    def allow(self, *names: str) -> None:
        """Forget earlier changes, and show these tools only."""
        self._change_visibility(_wire.ALLOW, names)

    def block(self, *names: str) -> None:
        """Forget earlier changes, and hide these tools. With no names, it is a reset."""
        self._change_visibility(_wire.BLOCK, names)

    def _change_visibility(self, change: int, names: tuple[str, ...]) -> None:
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"pass each tool's name as an argument of its own, not {names!r:.80}")
        fields = _wire.uint(1, change) + b"".join(_wire.string(2, name, always=True) for name in names)
        if not self._call.channel.fits(len(fields)):
            raise ValueError(f"{len(names)} names are more than the host accepts at once")
        self._call.send(_wire.blob(_wire.VISIBILITY, fields))

    # Questions

    def sample(
        self,
        prompt: Messages,
        *,
        system: str | None = None,
        max_tokens: int = 1024,
        key: str | None = None,
        **params: Any,
    ) -> Pending[Sample]:
        """Ask the caller's model.

        Args:
            prompt: Text, a Message, or a list of them.
            system: The system prompt.
            max_tokens: The longest reply wanted.
            key: Names the request across reruns of the call. The default counts requests.
            **params: Other members of MCP's request, such as `temperature` or `stop_sequences`.
        """
        request = _json.present(messages=messages(prompt), systemPrompt=system, maxTokens=max_tokens)
        request.update({_camel_case(name): value for name, value in params.items()})
        return self._ask("sampling/createMessage", request, key, Sample)

    def roots(self, key: str | None = None) -> Pending[list[Root]]:
        """Ask which folders the caller is working in."""
        return self._ask("roots/list", {}, key, _questions.read_roots)

    @overload
    def elicit(self, message: str, form: type[T], *, key: str | None = None) -> Pending[Elicitation[T]]: ...
    @overload
    def elicit(
        self, message: str, form: Object, *, key: str | None = None
    ) -> Pending[Elicitation[Object]]: ...
    def elicit(self, message: str, form: Any, *, key: str | None = None) -> Pending[Elicitation[Any]]:
        """Ask the user to fill in a form: a dataclass, a TypedDict, a pydantic model or a JSON Schema."""
        schema, read = _questions.form(form)
        return self._ask("elicitation/create", {"message": message, "requestedSchema": schema}, key, read)

    def elicit_url(
        self, message: str, url: str, *, elicitation_id: str | None = None, key: str | None = None
    ) -> Pending[Elicitation[None]]:
        """Ask the user to open a page, for what must not pass through the client, such as a sign-in."""
        if elicitation_id is None:
            from zlib import crc32

            # The same on a rerun, or the known answer would not match.
            elicitation_id = f"{self.idempotency_key}-{crc32(_json.dumps([url, key])):08x}"
        request = {"mode": "url", "message": message, "url": url, "elicitationId": elicitation_id}
        return self._ask(
            "elicitation/create", request, key, lambda raw: Elicitation(raw.get("action", "cancel"))
        )

    def ask(self, method: str, params: Object | None = None, key: str | None = None) -> Pending[Object]:
        """Send an MCP input request as it is, and get the result as it is."""
        return self._ask(method, params or {}, key, dict)

    def _ask(self, method: str, params: Object, key: str | None, read: Callable[[Object], T]) -> Pending[T]:
        with _first_question:
            if self._questions is None:
                self._questions = Questions(self._call)
        return self._questions.add(method, params, key, read)


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest)) if first else name

"""Questions to the caller, and their answers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _convert, _json, _wire
from ._call import Call, forbid_on_event_loop
from ._content import Record, text_of
from ._errors import INVALID_PARAMS, BadArgument, InputError
from ._json import Object
from ._schema import Schemas

if TYPE_CHECKING:
    from pathlib import Path

T = TypeVar("T")


class Sample(Record):
    """A model's reply.

    Attributes:
        text: Its text blocks, joined by newlines.
        model: The name of the model.
        raw: The whole MCP CreateMessageResult.
    """

    def __init__(self, raw: Object) -> None:
        content = raw.get("content") or []
        self.text = text_of(content if isinstance(content, list) else [content])
        self.model: str = raw.get("model", "")
        self.raw = raw


class Root(Record):
    """A folder or file that the caller is working in."""

    def __init__(self, uri: str, name: str | None = None) -> None:
        self.uri = uri
        self.name = name

    @property
    def path(self) -> Path | None:
        """The path that a `file:` URI names, or None for any other URI."""
        from pathlib import Path
        from urllib.parse import unquote, urlsplit

        parts = urlsplit(self.uri)
        return Path(unquote(parts.path, errors="surrogateescape")) if parts.scheme == "file" else None


class Elicitation(Record, Generic[T]):
    """What a user did when asked.

    Attributes:
        action: "accept", "decline" or "cancel".
        value: What they entered if they accepted a form, or else None.
    """

    def __init__(self, action: str, value: T | None = None) -> None:
        self.action = action
        self.value = value

    @property
    def accepted(self) -> bool:
        return self.action == "accept"


class Pending(Generic[T]):
    """An answer to come. Await it in async code, or call `result()` in sync code.

    Nothing is sent until the first wait, which sends all of the call's unsent requests together.
    A wait raises InputError if the caller does not answer, and Cancelled if the call is cancelled.
    """

    def __init__(self, questions: Questions, key: str, read: Callable[[Object], T]) -> None:
        self.key = key
        self._questions = questions
        self._read = read

    def result(self) -> T:
        """Block until the answer is here."""
        forbid_on_event_loop("Pending.result()", "`await`")
        self._questions.call.wait(self._is_answered)
        return self._read(self._questions.answer(self.key))

    def __await__(self) -> Generator[Any, None, T]:
        yield from self._questions.call.wait_async(self._is_answered).__await__()
        return self._read(self._questions.answer(self.key))

    def _is_answered(self) -> bool:
        return self._questions.poll(self.key)


class Questions:
    """One call's input requests."""

    def __init__(self, call: Call) -> None:
        self.call = call
        known = map(_wire.decode, _wire.repeated(call.caller, 6))
        self._known = [(answer.get(1, b"").decode(), answer) for answer in known]
        self._keys: set[str] = set()
        self._unsent: dict[str, bytes] = {}
        self._sent: set[str] = set()
        self._lock = threading.Lock()

    def add(self, method: str, params: Object, key: str | None, read: Callable[[Object], T]) -> Pending[T]:
        encoded = _json.dumps(params)
        with self._lock:
            key = key or f"{method.partition('/')[0]}-{len(self._keys) + 1}"
            if key in self._keys:
                raise ValueError(f"the key {key!r} is used twice in one call")
            request = _wire.blob(1, _wire.string(1, key) + _wire.string(2, method) + _wire.blob(3, encoded))
            if answer := self._recall(key, encoded):
                self.call.answers[key] = answer
            elif self.call.channel.fits(len(request)):
                self._unsent[key] = request
            else:
                limit = self.call.channel.limits.frame
                raise InputError(INVALID_PARAMS, f"the request is over the host's limit of {limit} bytes")
            self._keys.add(key)
        return Pending(self, key, read)

    def poll(self, key: str) -> bool:
        """Return whether a request has its answer. If not, send all that the host's limits allow."""
        if key in self.call.answers:
            return True
        with self._lock:
            while ask := self._next_ask():
                self.call.send(_wire.blob(_wire.ASK, ask))
        return False

    def answer(self, key: str) -> Object:
        answer = self.call.answers[key]
        if 3 in answer:
            fault = _wire.decode(answer[3])
            data = _json.loads(fault[3]) if fault.get(3) else None
            raise InputError(_wire.unzigzag(fault.get(1, 0)), fault.get(2, b"").decode(), data)
        result: Object = _json.loads(answer.get(2, b""))
        return result

    def _recall(self, key: str, params: bytes) -> dict[int, Any] | None:
        for known, answer in self._known:
            if known == key and (not answer.get(4) or _json.loads(answer[4]) == _json.loads(params)):
                return answer
        return None

    def _next_ask(self) -> bytes:
        channel, ask = self.call.channel, b""
        room = channel.limits.open_inputs - sum(key not in self.call.answers for key in self._sent)
        for key in list(self._unsent)[:room]:
            if not channel.fits(len(ask) + len(self._unsent[key])):
                break
            ask += self._unsent.pop(key)
            self._sent.add(key)
        return ask


def read_roots(result: Object) -> list[Root]:
    return [Root(root["uri"], root.get("name")) for root in result.get("roots", ())]


def form(kind: Any) -> tuple[Object, Callable[[Object], Elicitation[Any]]]:
    """Return the `requestedSchema` for a type or a schema, and a reader for the answer."""
    convert: _convert.Converter
    if isinstance(kind, dict):
        schema, convert = kind, _convert.unchanged
    else:
        schemas = Schemas()
        whole, convert = schemas.shape(kind)
        whole = schemas.resolve(whole)
        if "properties" not in whole:
            raise TypeError(
                f"elicit() takes a dataclass, a TypedDict, a pydantic model or a schema, not {kind}"
            )
        fields = {name: _form_field(schemas, name, field) for name, field in whole["properties"].items()}
        schema = _json.present(type="object", properties=fields, required=whole.get("required"))

    def read(result: Object) -> Elicitation[Any]:
        action = result.get("action", "cancel")
        if action != "accept":
            return Elicitation(action)
        try:
            return Elicitation(action, _convert.member("content", convert, result.get("content") or {}))
        except BadArgument as error:
            raise InputError(INVALID_PARAMS, f"the answer does not fit the form: {error}", result) from None

    return schema, read


def _form_field(schemas: Schemas, name: str, field: Object) -> Object:
    """Flatten a field's schema: MCP's forms have no null, no references and no nesting."""
    field = dict(field)
    options = [option for option in field.get("anyOf", ()) if option.get("type") != "null"]
    if len(options) == 1:
        del field["anyOf"]
        field = {**options[0], **field}
    field = {key: value for key, value in schemas.resolve(field).items() if value is not None}
    if "items" in field:
        field["items"] = schemas.resolve(field["items"])
    if field.get("type") == ["string", "number"]:  # Decimal
        field["type"] = "number"
    if field.get("type") not in ("string", "number", "integer", "boolean") and "enum" not in field.get(
        "items", ()
    ):
        raise TypeError(
            f"the form field {name!r} must be a string, a number, a bool, a choice or a list of choices"
        )
    return field

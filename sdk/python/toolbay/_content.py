"""What handlers return: content blocks, prompt messages and whole results."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Literal

from . import _json
from ._json import Object


class Record:
    """Equality and a repr, without the cost of importing `dataclasses`."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        members = (f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({', '.join(members)})"


class _Media(Record):
    _type: ClassVar[str]

    def __init__(self, data: bytes, mime_type: str) -> None:
        if isinstance(data, str):
            raise TypeError(f"{type(self).__name__} takes raw bytes, not a path or base64 text")
        self.data = data
        self.mime_type = mime_type

    def to_json(self) -> Object:
        """Return the MCP content block."""
        return {"type": self._type, "data": _json.base64(self.data), "mimeType": self.mime_type}


class Image(_Media):
    """An image block, from raw bytes."""

    _type = "image"


class Audio(_Media):
    """An audio block, from raw bytes."""

    _type = "audio"


class Resource(Record):
    """An embedded resource block, which holds either `text` or a `blob` of raw bytes."""

    def __init__(
        self, uri: str, text: str | None = None, *, blob: bytes | None = None, mime_type: str | None = None
    ) -> None:
        if (text is None) == (blob is None):
            raise TypeError("Resource takes either text or blob")
        self.uri = uri
        self.text = text
        self.blob = blob
        self.mime_type = mime_type

    def to_json(self) -> Object:
        """Return the MCP content block."""
        blob = None if self.blob is None else _json.base64(self.blob)
        contents = _json.present(uri=self.uri, mimeType=self.mime_type, text=self.text, blob=blob)
        return {"type": "resource", "resource": contents}


BLOCK_TYPES = (Image, Audio, Resource)
Content = str | Image | Audio | Resource | Object


def block(content: Content) -> Object:
    if isinstance(content, str):
        return {"type": "text", "text": content}
    if isinstance(content, BLOCK_TYPES):
        return content.to_json()
    if isinstance(content, dict) and "type" in content:
        return content
    raise TypeError(f'content is a str, Image, Audio, Resource or a dict with a "type", not {content!r:.80}')


def text_of(blocks: Iterable[Content]) -> str:
    return "\n".join(item.get("text", "") for item in map(block, blocks) if item["type"] == "text")


class Message(Record):
    """One turn of a prompt, or of a conversation to sample from."""

    def __init__(self, role: Literal["user", "assistant"], content: Content) -> None:
        if role not in ("user", "assistant"):
            raise ValueError(f'a message\'s role is "user" or "assistant", not {role!r}')
        self.role = role
        self.content = content

    def to_json(self) -> Object:
        """Return the MCP message."""
        return {"role": self.role, "content": block(self.content)}


Messages = Content | Message | Iterable[Content | Message]


def messages(turns: Messages) -> list[Object]:
    """Return MCP messages. Bare content is the user's."""
    if isinstance(turns, (str, dict)) or not isinstance(turns, Iterable):
        turns = [turns]
    return [_message(turn) for turn in turns]


def _message(turn: Content | Message) -> Object:
    if isinstance(turn, dict) and "role" in turn:
        content = turn.get("content")
        return {**turn, "content": block(content)} if isinstance(content, str) else turn
    return (turn if isinstance(turn, Message) else Message("user", turn)).to_json()


class Result(Record):
    """A tool's whole result.

    Attributes:
        content: The content blocks, as MCP's dicts. Any kind of content may be added.
        structured: The `structuredContent`, or None.
        is_error: Whether the tool failed.
        meta: The `_meta` object, or None.
    """

    def __init__(
        self,
        content: Content | Iterable[Content] | None = None,
        *,
        structured: Any = None,
        is_error: bool = False,
        meta: Object | None = None,
    ) -> None:
        """Without `content`, a result with `structured` gets the same JSON as its text."""
        if content is None:
            content = [] if structured is None else _json.text(structured)
        if isinstance(content, (str, dict, *BLOCK_TYPES)):
            content = [content]
        self.content: list[Any] = [block(item) for item in content]
        self.structured = structured
        self.is_error = is_error
        self.meta = meta
        self._original: Object = {}

    @classmethod
    def from_json(cls, result: Object) -> Result:
        """Wrap an MCP CallToolResult. Members that this class does not know survive `to_json`."""
        self = cls(
            result.get("content") or [],
            structured=result.get("structuredContent"),
            is_error=bool(result.get("isError")),
            meta=result.get("_meta"),
        )
        self._original = result
        return self

    def to_json(self) -> Object:
        """Return the MCP CallToolResult."""
        result = {**self._original, "content": [block(item) for item in self.content]}
        for name, value in (("structuredContent", self.structured), ("_meta", self.meta)):
            if value is not None:
                result[name] = value
            elif result.get(name) is not None:
                del result[name]
        if self.is_error or "isError" in result:
            result["isError"] = bool(self.is_error)
        return result

    @property
    def text(self) -> str:
        """The text blocks, joined by newlines."""
        return text_of(self.content)

    def map_text(self, change: Callable[[str], str]) -> Result:
        """Rewrite text blocks, embedded resources' text and the strings in `structured`.

        This changes the result in place, and returns it.
        """
        self.content = [_map_block(block(item), change) for item in self.content]
        self.structured = _map_strings(_json.plain(self.structured), change)
        return self


def _map_block(item: Object, change: Callable[[str], str]) -> Object:
    if isinstance(item.get("text"), str):
        return {**item, "text": change(item["text"])}
    if isinstance(item.get("resource"), dict):
        return {**item, "resource": _map_block(item["resource"], change)}
    return item


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value

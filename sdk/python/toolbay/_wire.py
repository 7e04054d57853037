"""The part of protobuf that proto/toolbay/v1/wire.proto needs."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

from ._json import utf8

VERSION = 1

# Frame bodies that both sides send.
HELLO = 2
HEADER, CHUNK, END, CREDIT = 7, 8, 9, 10
# HostFrame only.
REQUEST, CANCEL, ANSWERS, PING = 3, 4, 5, 6
# ToolFrame only.
RESULT, FAULT, ASK, PONG = 3, 4, 5, 6
PROGRESS, LOG, VISIBILITY, DETACH, CATALOG, RESOURCE_CHANGED = 11, 12, 13, 14, 15, 16

# The enums Method, StreamKind, VisibilityChange, TaskSupport and LogLevel.
CALL_TOOL, READ_RESOURCE, GET_PROMPT, COMPLETE, BEFORE, AFTER = range(6)
JSON, TEXT, BINARY = range(3)
ENABLE, DISABLE, ALLOW, BLOCK = range(4)
TASK_SUPPORT = ("never", "optional", "required")
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

# More than the tags and lengths around any one payload.
OVERHEAD = 64

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_ONE_BYTE = [bytes([value]) for value in range(0x80)]


def varint(value: int) -> bytes:
    if value < 0x80:
        return _ONE_BYTE[value]
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def uint(number: int, value: int, *, always: bool = False) -> bytes:
    """A scalar's default is left out, unless `always` says that it is repeated, optional or in a oneof."""
    return varint(number << 3 | _VARINT) + varint(value) if value or always else b""


def sint(number: int, value: int) -> bytes:
    return uint(number, value << 1 if value >= 0 else ~(value << 1))


def double(number: int, value: float, *, always: bool = False) -> bytes:
    return varint(number << 3 | _FIXED64) + struct.pack("<d", value) if value or always else b""


def blob(number: int, value: bytes | memoryview) -> bytes:
    """Encode a `bytes` field or a nested message."""
    return varint(number << 3 | _DELIMITED) + varint(len(value)) + value


def string(number: int, value: str, limit: int | None = None, *, always: bool = False) -> bytes:
    """Encode a `string` field, cut between characters to at most `limit` bytes."""
    data = utf8(value)
    if limit is not None and len(data) > limit:
        data = data[:limit].decode(errors="ignore").encode()
    return blob(number, data) if data or always else b""


def frame(call: int, body: bytes) -> bytes:
    """Encode a ToolFrame, with its length prefix, around one encoded field."""
    message = uint(1, call) + body
    return len(message).to_bytes(4, "big") + message


def result_frame(call: int, result: bytes) -> bytes:
    """Encode `frame(call, blob(RESULT, result))` in fewer steps."""
    message = b"\x08%b\x1a%b%b" % (varint(call), varint(len(result)), result)
    return len(message).to_bytes(4, "big") + message


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Return the number at this offset, and the offset after it."""
    value = data[at]
    if value < 0x80:
        return value, at + 1
    value &= 0x7F
    shift = 7
    while True:
        at += 1
        byte = data[at]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at + 1
        shift += 7


def unzigzag(value: int) -> int:
    return ~(value >> 1) if value & 1 else value >> 1


def fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Yield each field's number and value: an int for a varint, otherwise bytes."""
    at = 0
    while at < len(message):
        tag, at = read_varint(message, at)
        kind = tag & 7
        if kind == _VARINT:
            value, at = read_varint(message, at)
            yield tag >> 3, value
            continue
        if kind == _DELIMITED:
            size, at = read_varint(message, at)
        elif kind in (_FIXED64, _FIXED32):
            size = 8 if kind == _FIXED64 else 4
        else:
            raise ValueError(f"unknown protobuf wire type {kind}")
        if at + size > len(message):
            raise ValueError("a field runs past the end of its message")
        yield tag >> 3, message[at : at + size]
        at += size


def decode(message: bytes) -> dict[int, Any]:
    """Return a message's singular fields by number."""
    return dict(fields(message))


def repeated(message: bytes, number: int) -> list[Any]:
    return [value for found, value in fields(message) if found == number]


def repeated_uint(message: bytes, number: int) -> list[int]:
    """Return a repeated integer field, packed or not."""
    values = []
    for entry in repeated(message, number):
        packed, at = varint(entry) if isinstance(entry, int) else entry, 0
        while at < len(packed):
            value, at = read_varint(packed, at)
            values.append(value)
    return values


def tool_call(message: bytes) -> tuple[int, bytes, bytes, bytes] | None:
    """Decode the commonest HostFrame, a tool call with inline arguments, in a straight line.

    Returns the call's number, name, arguments and undecoded Caller; or None for any other
    frame or order of fields, which `decode` then handles.
    """
    try:
        if message[0] != 0x08:
            return None
        call, at = read_varint(message, 1)
        if message[at] != 0x1A:
            return None
        size, at = read_varint(message, at + 1)
        if at + size != len(message) or message[at] != 0x12:
            return None
        size, at = read_varint(message, at + 1)
        name = message[at : at + size]
        if message[at + size] != 0x1A:
            return None
        size, at = read_varint(message, at + size + 1)
        arguments = message[at : at + size]
        if message[at + size] != 0x2A:
            return None
        size, at = read_varint(message, at + size + 1)
    except IndexError:
        return None
    return (call, name, arguments, message[at:]) if at + size == len(message) else None


class Limits:
    """The host's Limits message."""

    __slots__ = ("frame", "inline", "open_inputs", "window")

    def __init__(self, message: bytes = b"") -> None:
        limits = decode(message)
        self.frame: int = limits.get(1) or 1 << 20
        self.window: int = limits.get(2) or 1 << 16
        self.inline: int = min(limits.get(3) or self.window, self.frame - OVERHEAD)
        self.open_inputs: int = limits.get(4) or 1

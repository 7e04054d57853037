"""The SDK's codec against prost's frames. The fake host holds every real frame to the same form."""

import base64
import json
import re

import pytest
from fake_host import ENUMS, MESSAGES, REPOSITORY, is_always_sent

from toolbay import _wire

GOLDEN = json.loads((REPOSITORY / "proto/golden.json").read_text())


def frames(side):
    return [pytest.param(frame, id=frame["name"]) for frame in GOLDEN if frame["from"] == side]


def plain(kind, value):
    """Turn protobuf's JSON into the values that the codec works with."""
    if kind in MESSAGES:
        given = {
            re.sub(r"[A-Z]", lambda upper: "_" + upper[0].lower(), key): item for key, item in value.items()
        }
        return {
            field: [plain(inner, item) for item in given[field]] if many else plain(inner, given[field])
            for field, (_, inner, many) in MESSAGES[kind].items()
            if field in given
        }
    if kind in ENUMS:
        return next(number for number, name in enumerate(ENUMS[kind]) if value.lower().endswith("_" + name))
    return {"bytes": base64.b64decode, "string": str, "double": float}.get(kind, int)(value)


def encode(message, values):
    encoded = b""
    for field, (number, kind, many) in MESSAGES[message].items():
        always = is_always_sent(message, field)
        # The SDK hands its codec default values too, which must leave no trace.
        default = [] if always or kind == "bytes" else ["" if kind == "string" else 0]
        for value in default if field not in values else values[field] if many else [values[field]]:
            if kind in MESSAGES or kind == "bytes":
                encoded += _wire.blob(number, encode(kind, value) if kind in MESSAGES else value)
            elif kind == "sint32":
                encoded += _wire.sint(number, value)
            else:
                write = {"string": _wire.string, "double": _wire.double}.get(kind, _wire.uint)
                encoded += write(number, value, always=always)
    return encoded


def decode(kind, data):
    if kind not in MESSAGES:
        return {"string": bytes.decode, "sint32": _wire.unzigzag}.get(kind, lambda same: same)(data)
    values, present = {}, _wire.decode(data)
    for field, (number, inner, many) in MESSAGES[kind].items():
        if number in present and many:
            read = _wire.repeated_uint if inner == "uint32" else _wire.repeated
            values[field] = [decode(inner, item) for item in read(data, number)]
        elif number in present:
            values[field] = decode(inner, present[number])
    return values


@pytest.mark.parametrize("frame", frames("host"))
def test_decodes(frame):
    data, message = bytes.fromhex(frame["hex"]), plain("HostFrame", frame["message"])
    assert decode("HostFrame", data) == message
    shortcut = _wire.tool_call(data)
    assert (shortcut and shortcut[:3]) == (
        (1, b"greet", b'{"name":"Ada"}') if frame["name"] == "tool call" else None
    )


@pytest.mark.parametrize("frame", frames("tool"))
def test_encodes(frame):
    data, message = bytes.fromhex(frame["hex"]), plain("ToolFrame", frame["message"])
    call, expected = message.pop("call", 0), len(data).to_bytes(4, "big") + data
    assert _wire.frame(call, encode("ToolFrame", message)) == expected
    if "result" in message:
        assert _wire.result_frame(call, message["result"]) == expected

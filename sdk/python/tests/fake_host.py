"""A host for tests: a real child process, a real socket, and a check of every frame that arrives.

Its codec is driven by wire.proto itself, and shares no code with the SDK's.
"""

from __future__ import annotations

import itertools
import json
import os
import re
import socket
import struct
import subprocess
import sys
from collections import defaultdict, deque
from pathlib import Path

SDK = Path(__file__).resolve().parents[1]
REPOSITORY = SDK.parents[1]
# Only a failing test waits this long.
PATIENCE = 30
LIMITS = {
    "max_frame_bytes": 1 << 16,
    "stream_window_bytes": 4096,
    "inline_bytes": 1024,
    "max_open_inputs": 4,
}


def _read_proto():
    source = re.sub(r"//.*", "", (REPOSITORY / "proto/toolbay/v1/wire.proto").read_text())
    messages, enums, with_presence = {}, {}, set()
    for kind, name, body in re.findall(r"^(message|enum) (\w+) \{(.*?)^\}", source, re.MULTILINE | re.DOTALL):
        if kind == "enum":
            prefix = re.sub(r"(?<!^)(?=[A-Z])", "_", name).upper() + "_"
            enums[name] = [value.removeprefix(prefix).lower() for value in re.findall(r"(\w+) = \d+", body)]
        else:
            fields = re.findall(r"(repeated )?(\w+) (\w+) = (\d+);", body)
            messages[name] = {field: (int(number), kind, bool(many)) for many, kind, field, number in fields}
            marked = re.findall(r"oneof \w+ \{[^}]*|optional [^;]*", body)
            with_presence |= {(name, field) for field in re.findall(r"(\w+) = \d", " ".join(marked))}
    return messages, enums, with_presence


MESSAGES, ENUMS, _WITH_PRESENCE = _read_proto()


def is_always_sent(message, field):
    """Whether the field is encoded even when it has its default value."""
    _, kind, many = MESSAGES[message][field]
    return many or kind in MESSAGES or (message, field) in _WITH_PRESENCE


def _varint(value):
    groups = [value >> shift & 127 for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([group + 128 for group in groups[:-1]] + groups[-1:])


def _take_varint(data, at):
    end = next(index for index in itertools.count(at) if data[index] < 128) + 1
    return sum((byte & 127) << 7 * place for place, byte in enumerate(data[at:end])), end


def encode(message, values):
    """Encode a dict. JSON fields take Python values, or bytes to send as they are."""
    encoded = b""
    for field, given in values.items():
        number, kind, many = MESSAGES[message][field]
        for value in given if many else [given]:
            if kind in MESSAGES:
                value = encode(kind, value)
            elif kind == "string":
                value = value.encode()
            elif kind == "bytes" and not isinstance(value, bytes):
                value = json.dumps(value).encode()
            elif kind == "sint32":
                value = 2 * abs(value) - (value < 0)
            elif isinstance(value, str):
                value = ENUMS[kind].index(value)
            if isinstance(value, bytes):
                encoded += _varint(number * 8 + 2) + _varint(len(value)) + value
            else:
                encoded += _varint(number * 8) + _varint(value)
    return encoded


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def decode(message, data):
    by_number = {number: (field, kind, many) for field, (number, kind, many) in MESSAGES[message].items()}
    values = {field: [] for field, _, many in by_number.values() if many}
    for field, kind, _ in by_number.values():
        if kind != "bytes" and not is_always_sent(message, field):
            values[field] = ENUMS[kind][0] if kind in ENUMS else "" if kind == "string" else 0
    at = last = 0
    while at < len(data):
        tag, at = _take_varint(data, at)
        assert tag >> 3 >= last, f"{message} has its fields in another order than prost"
        last = tag >> 3
        field, kind, many = by_number[last]
        if tag & 7 == 1:
            (value,), at = struct.unpack_from("<d", data, at), at + 8
        else:
            value, at = _take_varint(data, at)
        if tag & 7 == 2:
            value, at = data[at : at + value], at + value
        assert value or is_always_sent(message, field), f"prost would leave out {message}.{field}"
        if kind in MESSAGES:
            value = decode(kind, value)
        elif kind in ENUMS:
            value = ENUMS[kind][value]
        elif kind == "string":
            value = value.decode()
        elif kind == "sint32":
            value = -(value + 1) // 2 if value % 2 else value // 2
        elif kind == "bytes" and field != "chunk":
            value = json.loads(value.decode(), parse_constant=_refuse_constant)
        values[field] = [*values[field], value] if many else value
    return values


def framed(**fields):
    message = encode("HostFrame", fields)
    return struct.pack(">I", len(message)) + message


def environment(**extra):
    return {**os.environ, "PYTHONPATH": str(SDK), "PYTHONUNBUFFERED": "", **extra}


class Host:
    def __init__(self, script, log, versions=(1,), **limits):
        self.limits = {**LIMITS, **limits}
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(PATIENCE)
        self._log = log
        with theirs, log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, script],
                stdin=theirs,
                stdout=output,
                stderr=output,
                env=environment(TOOLBAY_FD="0"),
                cwd=log.parent,
            )
        self._reader = self.socket.makefile("rb")
        self._numbers = itertools.count(1)
        self._inbox = defaultdict(deque)
        self._credit = {}
        self._ended = set()
        self.order = []
        self.send(hello={"versions": versions, "limits": self.limits})

    def greet(self):
        self.hello = self.expect(0, "hello")
        self.catalog = self.hello["catalog"]
        self.tools = {tool["definition"]["name"]: tool["definition"] for tool in self.catalog["tools"]}
        return self

    @property
    def log(self):
        return self._log.read_text()

    def send(self, **fields):
        self.socket.sendall(framed(**fields))

    def request(self, name, arguments=None, method="call_tool", **caller):
        """Return a new call's number and its frame, unsent."""
        call = next(self._numbers)
        request = {} if method == "call_tool" else {"method": method}
        request |= {"name": name, "arguments": arguments or {}, "caller": {"idempotency_key": "k", **caller}}
        return call, framed(call=call, request=request)

    def start(self, *args, **kwargs):
        call, frame = self.request(*args, **kwargs)
        self.socket.sendall(frame)
        return call

    def start_together(self, requests):
        calls, frames = zip(*(self.request(*request) for request in requests), strict=True)
        self.socket.sendall(b"".join(frames))
        return calls

    def grant(self, call, credit):
        self._credit[call] += credit
        self.send(call=call, credit=credit)

    def answer(self, call, results):
        answers = [{"key": key, "result": result} for key, result in results.items()]
        self.send(call=call, answers={"answers": answers})

    def _read(self):
        prefix = self._reader.read(4)
        assert prefix, f"the tool closed its socket:\n{self.log}"
        (size,) = struct.unpack(">I", prefix)
        assert size <= self.limits["max_frame_bytes"]
        frame = decode("ToolFrame", self._reader.read(size))
        call = frame.pop("call", 0)
        ((kind, body),) = frame.items()
        assert call not in self._ended, f"{kind} after the end of call {call}"
        if call and kind in ("result", "fault", "end"):
            self._ended.add(call)
        elif kind == "header":
            assert call not in self._credit
            self._credit[call] = self.limits["stream_window_bytes"]
        elif kind == "chunk":
            self._credit[call] -= len(body)
            assert self._credit[call] >= 0
            assert 0 < len(body) <= self.limits["inline_bytes"]
        self.order.append((call, kind))
        self._inbox[call].append((kind, body))

    def next(self, call):
        while not self._inbox[call]:
            self._read()
        return self._inbox[call].popleft()

    def expect(self, call, kind):
        found, body = self.next(call)
        assert found == kind, f"{found}: {body}\n{self.log}"
        return body

    def unread(self, call):
        """Return what has arrived for a call by the time that a ping is answered."""
        self.send(ping=7)
        assert self.expect(0, "pong") == 7
        return list(self._inbox[call])

    def drain(self, call):
        """Take the rest of a stream, granting credit. Return its bytes and its end."""
        data = b""
        while (frame := self.next(call))[0] == "chunk":
            data += frame[1]
            self.grant(call, len(frame[1]))
        assert frame[0] == "end", frame
        return data, frame[1]

    def result(self, call):
        kind, body = self.next(call)
        if kind == "header" and body["kind"] == "json":
            data, end = self.drain(call)
            kind, body = "result", json.loads(data)
            assert end["is_error"] == body.get("isError", False)
        assert kind == "result", f"{kind}: {body}\n{self.log}"
        return body

    def call(self, *args, **kwargs):
        return self.result(self.start(*args, **kwargs))

    def fault(self, *args, **kwargs):
        return self.expect(self.start(*args, **kwargs), "fault")

    def hang_up(self):
        self._reader.close()
        self.socket.close()
        return self.process.wait(PATIENCE)

    def stop(self):
        self.process.kill()
        self.hang_up()


def text(result):
    """Return the one text block of a successful result."""
    assert not result.get("isError"), result
    (block,) = result["content"]
    return block["text"]


def error(result):
    """Return the one text block of an error result."""
    assert result.get("isError") is True, result
    return text({"content": result["content"]})

"""A protomcp server with no SDK. The field numbers are those of proto/protomcp/wire.proto."""

import json
import os
import select
import socket

from work import SCHEMA, Job

ID, LIST_TOOLS, CALL_TOOL, END_OF_REGISTRATIONS, TOOLS, CALL_RESULT, CANCEL = 14, 2, 3, 4, 5, 6, 17
EMPTY_LISTS = {31: 32, 33: 34, 40: 41}

host = socket.socket(socket.AF_UNIX)
host.connect(os.environ["PROTOMCP_SOCKET"])


class Cancelled(Exception):
    pass


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: bytes = b"") -> bytes:
    return varint(number << 3 | 2) + varint(len(value)) + value


def take_varint(data: bytes) -> tuple[int, bytes]:
    if data[0] < 128:
        return data[0], data[1:]
    high, rest = take_varint(data[1:])
    return high << 7 | data[0] & 127, rest


def fields(data: bytes) -> dict[int, bytes]:
    """All that the host sends here is length-delimited."""
    found = {}
    while data:
        tag, data = take_varint(data)
        length, data = take_varint(data)
        found[tag >> 3], data = data[:length], data[length:]
    return found


def read(count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := host.recv(count - len(data))):
            raise SystemExit
        data += more
    return data


def receive() -> dict[int, bytes]:
    return fields(read(int.from_bytes(read(4), "big")))


def send(request: bytes, kind: int, body: bytes = b"") -> None:
    frame = field(ID, request) + field(kind, body)
    host.sendall(len(frame).to_bytes(4, "big") + frame)


def pause(seconds: float) -> None:
    if select.select([host], [], [], seconds)[0]:
        assert CANCEL in receive(), "the host sent a request while another was running"
        raise Cancelled


def call(request: dict[int, bytes]) -> bytes:
    # After a cancellation, the host calls a tool with no name to learn when we are free.
    if 1 not in request:
        return field(2, b"[]")
    job = Job(**json.loads(request[2]))
    try:
        job.run(pause)
    except Cancelled:
        return field(2, b"[]")
    return field(2, json.dumps([{"type": "text", "text": "".join(job.answer())}]).encode())


while True:
    message = receive()
    request = message.get(ID, b"")
    if CALL_TOOL in message:
        send(request, CALL_RESULT, call(fields(message[CALL_TOOL])))
    elif LIST_TOOLS in message:
        send(request, TOOLS, field(1, field(1, b"work") + field(3, json.dumps(SCHEMA).encode())))
        send(b"", END_OF_REGISTRATIONS)
    for asked in message.keys() & EMPTY_LISTS:
        send(request, EMPTY_LISTS[asked])

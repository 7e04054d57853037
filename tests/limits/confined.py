"""Runs one of these functions in the sandbox, with a JSON list of arguments, and prints what it returns."""

import errno
import json
import os
import socket
import sys
import time
from pathlib import Path


def outcome(work, *arguments):
    try:
        work(*arguments)
    except socket.gaierror:
        return "unresolved"
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def connect(port, name="127.0.0.1"):
    connection = socket.socket()
    connection.connect((name, port))
    return connection


def connections(port, count):
    _held = [connect(port) for _ in range(count)]
    return outcome(connect, port)


def lookups(count):
    def look_up(name):
        return outcome(socket.getaddrinfo, name, 80, socket.AF_INET)

    assert socket.gethostbyname("first.granted.test").startswith("198.18."), "the host must be the resolver"
    others = [look_up(f"n{number}.other.test.") for number in range(count // 2)]
    granted = [look_up(f"n{number}.granted.test.") for number in range(count // 2 + 1)]
    return [[each.count("ok"), each[-1]] for each in (others, granted)]


def silence(port):
    began = time.monotonic()
    return [connect(port).recv(1).decode(), time.monotonic() - began]


def slow_connection(port):
    began = time.monotonic()
    return [outcome(connect, port, "slow.test"), time.monotonic() - began]


def first_words(port, size):
    connection = connect(port)
    start, end = b"GET / HTTP/1.1\r\nPad: ", b"\r\nHost: 127.0.0.1:%d\r\n\r\n" % port
    try:
        connection.sendall(start.ljust(size - len(end), b"x") + end)
        return connection.recv(12).decode()
    except ConnectionError:
        return ""


def readable_folders():
    folders = [each for each in Path(__file__).parent.iterdir() if each.name.isdigit()]
    return sum(outcome((folder / "file").read_bytes) == "ok" for folder in folders)


def room(path, size):
    if os.environ["TOOLBAY_SANDBOX"] != "full":
        return None
    with open(f"{path}/file", "wb") as file:
        stated = os.statvfs(path)
        return [stated.f_bavail * stated.f_frsize, outcome(os.posix_fallocate, file.fileno(), 0, size + 1)]


print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))

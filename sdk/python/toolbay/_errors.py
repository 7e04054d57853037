"""The exceptions that handlers raise and catch, and how the others are reported."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

UNKNOWN_METHOD = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
NO_SUCH_RESOURCE = -32002
MISSING_CAPABILITY = -32021
CANCELLED = -32800


class ToolError(Exception):
    """Fails a tool call with exactly this text, for the model to read."""


class Reject(Exception):
    """Raised by middleware to refuse a call or withhold its result."""


class _CodedError(Exception):
    def __init__(self, code: int, message: str, data: Any = None) -> None:
        if not isinstance(code, int) or not -(2**31) <= code < 2**31:
            raise TypeError(f"an error code is a 32-bit integer, not {code!r}")
        super().__init__(code, message, data)
        self.code = code
        self.message = str(message)
        self.data = data

    def __str__(self) -> str:
        return self.message


class Fault(_CodedError):
    """Ends a call with a JSON-RPC error in place of a result."""


class InputError(_CodedError):
    """The caller could not, or would not, answer a request for input."""


class Cancelled(BaseException):
    """Raised from a wait once the call is cancelled or over.

    Like `asyncio.CancelledError`, it passes through `except Exception`.
    """


class BadArgument(ValueError):
    """A JSON value that does not convert to its declared type."""

    def __init__(self, reason: str, path: tuple[str | int, ...] = ()) -> None:
        super().__init__(reason, path)
        self.reason = reason
        self.path = path

    def __str__(self) -> str:
        where = ".".join(map(str, self.path))
        return f"invalid value for {where}: {self.reason}" if where else self.reason


def describe(error: BaseException) -> str:
    """Return "TypeName: message", even if the exception's `__str__` is broken."""
    message = ""
    with suppress(Exception):
        message = str(error)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def warn(message: str) -> None:
    """Write to the server's log. A closed stderr must not fail a call."""
    with suppress(Exception):
        sys.stderr.write(f"{message}\n")


def report(heading: str, error: BaseException) -> None:
    """Log a traceback in one write, so that concurrent ones stay apart."""
    with suppress(Exception):
        import traceback

        warn(f"{heading}\n{''.join(traceback.format_exception(error)).rstrip()}")

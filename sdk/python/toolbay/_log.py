"""Log messages for the caller."""

from __future__ import annotations

from typing import Any, Literal

from . import _json, _wire
from ._errors import warn

Level = Literal["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]

_MAX_LOGGER_BYTES = 128


def encode(level: Level, data: Any, logger: str, limits: _wire.Limits) -> bytes:
    """Encode a log body. No data fails a call: the unsendable goes as its repr, the oversized cut short."""
    if level not in _wire.LOG_LEVELS:
        raise ValueError(f"a log level is one of {_wire.LOG_LEVELS}, not {level!r}")
    try:
        encoded = _json.dumps(data)
    except (TypeError, ValueError, RecursionError):
        encoded = _json.dumps(repr(data))
    room = limits.frame - _wire.OVERHEAD - _MAX_LOGGER_BYTES
    if len(encoded) > room:
        text = data if isinstance(data, str) else encoded.decode()
        # A character takes up to six bytes in JSON.
        encoded = _json.dumps(f"{text[: room // 8]}... ({len(encoded)} bytes in all)")
    fields = _wire.uint(1, _wire.LOG_LEVELS.index(level)) + _wire.string(2, logger, _MAX_LOGGER_BYTES)
    return _wire.blob(_wire.LOG, fields + _wire.blob(3, encoded))


def to_stderr(level: Level, data: Any, logger: str) -> None:
    """Keep a message that has no caller to go to."""
    warn(f"{level}: {logger}: {data}" if logger else f"{level}: {data}")

"""The schemas of simple forms."""

from typing import Any


def form(**types: str) -> dict[str, Any]:
    fields = {name: {"type": kind} for name, kind in types.items()}
    return {"type": "object", "properties": fields, "required": list(fields)}

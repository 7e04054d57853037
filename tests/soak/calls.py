"""A call, the answer that is its alone, and the ways in which it can end."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

PIECE_KIB = 16


class Violation(Exception):
    """A broken promise after which the client or fault that met it cannot go on."""


@dataclass(slots=True)
class Call:
    n: int
    client: str
    host: str
    server: str
    began: float
    #: The fields of `Job` in tools/work.py, less `n`.
    job: dict[str, Any]
    #: `again` is the same tool as `work`, but listed under `retry`.
    tool: str = "work"
    #: How its client gave it up, if it did: `cancelled` or `abandoned`.
    withdrawn: str = ""

    @property
    def name(self) -> str:
        return f"{self.server}__{self.tool}"

    def members(self) -> str:
        """Its name and arguments, as members of a JSON object."""
        arguments = json.dumps({"n": self.n, **self.job}) if self.job else f'{{"n":{self.n}}}'
        return f'"name":"{self.name}","arguments":{arguments}'

    def answer(self) -> str:
        padding = " " * self.job.get("width", 0)
        return "".join(f"{self.server} {self.n} {i} {padding}\n" for i in range(self.job.get("pieces", 1)))

    def __str__(self) -> str:
        return f"call {self.n} ({self.client} to {self.name}, {self.job})"


class Reply(NamedTuple):
    text: str
    is_error: bool

    @staticmethod
    def of_result(result: dict[str, Any]) -> "Reply":
        return Reply("".join(block["text"] for block in result["content"]), result.get("isError", False))

    @staticmethod
    def of_response(response: dict[str, Any]) -> "Reply":
        if "error" in response:
            return Reply(response["error"]["message"], True)
        return Reply.of_result(response["result"])


def kibibytes(count: int) -> dict[str, Any]:
    """A job whose answer is that large. A native tool or a command streams it."""
    return {"pieces": count // PIECE_KIB, "width": PIECE_KIB * 1024}

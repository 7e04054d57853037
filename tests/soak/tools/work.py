"""What a call does, whichever protocol brought it. `command.sh` does the same."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

SERVER = os.environ["SERVER"]
EFFECTS = os.environ["EFFECTS"]
RUNS = os.open(f"{EFFECTS}/runs", os.O_WRONLY | os.O_APPEND)
FLOOD = ("flood " * 16 + "\n") * 100
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@dataclass
class Job:
    n: int
    pieces: int = 1
    width: int = 0
    sleep: float = 0
    hold: bool = False
    #: Whether it prints as fast as it can while it is held.
    flood: bool = False

    def run(self, pause: Callable[[float], object], log: Callable[[str], object] | None = None) -> None:
        """`pause` sleeps, and raises if the call is cancelled. `log` writes to the caller."""
        os.write(RUNS, b"%d\n" % self.n)
        if self.sleep:
            pause(self.sleep)
        if self.hold:
            # The open file shows which process has the call. Removing it lets the call go on.
            with suppress(FileNotFoundError), open(f"{EFFECTS}/hold-{self.n}", "r+b", 0) as marker:
                marker.write(b"started")
                while os.path.exists(marker.name):
                    if self.flood:
                        sys.stderr.write(FLOOD)
                    if self.flood and log:
                        log(FLOOD)
                    pause(0 if self.flood else 0.02)

    def answer(self) -> Iterator[str]:
        for piece in range(self.pieces):
            yield f"{SERVER} {self.n} {piece} {' ' * self.width}\n"

"""Hosted tools for the voice tests. Each notes what it did in out/effects, as a line of JSON."""

import json
import os
from pathlib import Path

from toolbay import Cancelled, Context, Server, ToolError

server = Server()


def note(effect):
    with open("out/effects", "a") as file:
        file.write(json.dumps(effect) + "\n")


def wait_for_go(ctx):
    """Return once the test has made out/go, and take that away."""
    try:
        ctx.progress(0, message="Waiting.")
        while not Path("out/go").exists():
            ctx.sleep(0.005)
    except Cancelled:
        note("cancelled")
        raise
    os.remove("out/go")


@server.tool
def add(text: str) -> str:
    """Add a note."""
    note(text)
    return f"Added {text}."


@server.tool(name="by.name")
def by_name() -> str:
    return "Found by name."


@server.tool
def erase() -> str:
    note("erased")
    return "Erased."


@server.tool
def fail() -> str:
    raise ToolError("the notebook is full")


@server.tool
def wait(ctx: Context) -> str:
    note("waiting")
    wait_for_go(ctx)
    return "Waited."


@server.tool
def work(ctx: Context, transcript: list[dict], task: str = "") -> str:
    """The handler. Its order is the task or, with none, the last thing said."""
    note({"task": task, "transcript": transcript})
    order = task or (transcript[-1]["text"] if transcript else "nothing")
    if order == "wait":
        wait_for_go(ctx)
    elif order == "fail":
        raise ToolError("the agent gave up")
    elif order == "crash":
        os._exit(1)
    elif order == "report":
        ctx.progress(1, message="First.")
        ctx.progress(2)
        ctx.progress(3, message="Second.")
    elif order == "flood":
        for step in range(5000):
            ctx.progress(step, message=f"Step {step}.")
    elif order == "ramble":
        ctx.progress(1, message="é" * 15_000)
        return "€" * 10_000
    return f"Done: {order}"


server.run()

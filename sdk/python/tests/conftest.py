import itertools
import re
import textwrap
from pathlib import Path

import pytest
from fake_host import Host

PRELUDE = "import sys, threading, time\nfrom typing import *\nfrom toolbay import *\nserver = Server()\n"


@pytest.fixture
def launch(tmp_path):
    """Start a file, or a snippet that adds to `server`, without waiting for its hello."""
    hosts, numbers = [], itertools.count()

    def launch(script, future=False, **options):
        stem = tmp_path / f"tool{next(numbers)}"
        if not isinstance(script, Path):
            source = PRELUDE + textwrap.dedent(script)
            source += "" if "server.run()" in source else "\nserver.run()\n"
            script = stem.with_suffix(".py")
            script.write_text("from __future__ import annotations\n" * future + source)
        hosts.append(Host(script, stem.with_suffix(".log"), **options))
        return hosts[-1]

    yield launch
    for host in hosts:
        host.stop()


@pytest.fixture
def serve(launch):
    """Like `launch`, and shake hands."""
    return lambda script, **options: launch(script, **options).greet()


@pytest.fixture(params=["sync", "async"])
def serve_either(request, serve):
    """Serve a snippet of async code as it is, and again with `async` taken out and waits made to block."""

    def serve_either(script, **options):
        if request.param == "sync":
            script = script.replace("async def", "def").replace("await asyncio.sleep", "ctx.sleep")
            script = re.sub(r"await (.*)", r"\1.result()", script)
        return serve("import asyncio\n" + textwrap.dedent(script), **options)

    return serve_either

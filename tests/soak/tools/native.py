"""A server on the Python SDK."""

from collections.abc import Iterator
from typing import Any

from work import SCHEMA, SERVER, Job

from toolbay import Context, Server

server = Server()


@server.tool(name="again", input_schema=SCHEMA)
@server.tool(input_schema=SCHEMA)
def work(ctx: Context, **arguments: Any) -> str | Iterator[str]:
    job = Job(**arguments)
    # A busy host takes long to read through a remote backlog of messages, which the result is behind.
    job.run(ctx.sleep, None if SERVER == "remote" else ctx.info)
    if job.pieces == 1:
        return next(job.answer())
    ctx.progress(job.n)
    return job.answer()


server.run()

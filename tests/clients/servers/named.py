"""Runs as several servers at once, which NAME tells apart."""

import os

from toolbay import Server

server = Server()


@server.tool
def who() -> str:
    return os.environ["NAME"]


@server.tool(name=f"only_{os.environ['NAME']}")
def only() -> str:
    return f"only {os.environ['NAME']}"


server.run()

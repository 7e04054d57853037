"""The smallest server. Try: toolbay call hello.py greet name=Ada"""

from toolbay import Server

server = Server()


@server.tool
def greet(name: str) -> str:
    """Say hello."""
    return f"Hello, {name}!"


server.run()

"""Write tools, resources, prompts and middleware for the toolbay host.

    from toolbay import Server

    server = Server()

    @server.tool
    def greet(name: str) -> str:
        return f"Hello, {name}!"

    server.run()

Under the host, importing this package takes the host's socket off standard input.
"""

from ._content import Audio, Image, Message, Resource, Result
from ._context import Context
from ._errors import Cancelled, Fault, InputError, Reject, ToolError
from ._middleware import ToolCall
from ._questions import Elicitation, Pending, Root, Sample
from ._server import Server

__all__ = [
    "Audio",
    "Cancelled",
    "Context",
    "Elicitation",
    "Fault",
    "Image",
    "InputError",
    "Message",
    "Pending",
    "Reject",
    "Resource",
    "Result",
    "Root",
    "Sample",
    "Server",
    "ToolCall",
    "ToolError",
]

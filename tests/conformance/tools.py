"""Tools that need nothing from their caller. The suite wants a description on everything."""

import itertools
from typing import Annotated

from media import red_pixel, silence

from toolbay import Audio, Context, Image, Resource, Server, ToolError

server = Server()

revisions = itertools.count(1)


@server.tool
def test_simple_text() -> str:
    """Return text."""
    return "This is a simple text response for testing."


@server.tool
def test_image_content() -> Image:
    """Return an image."""
    return Image(red_pixel(), "image/png")


@server.tool
def test_audio_content() -> Audio:
    """Return a sound."""
    return Audio(silence(), "audio/wav")


@server.tool
def test_embedded_resource() -> Resource:
    """Return a resource."""
    text = "This is an embedded resource content."
    return Resource("test://embedded-resource", text=text, mime_type="text/plain")


@server.tool
def test_multiple_content_types() -> list[str | Image | Resource]:
    """Return text, an image and a resource."""
    data = '{"test":"data","value":123}'
    resource = Resource("test://mixed-content-resource", text=data, mime_type="application/json")
    return ["Multiple content types test:", test_image_content(), resource]


@server.tool
def test_error_handling() -> str:
    """Fail."""
    raise ToolError("This tool intentionally returns an error for testing")


@server.tool(name="test_logging_tool")
@server.tool
def test_tool_with_logging(ctx: Context) -> str:
    """Log three messages."""
    for stage in ("execution started", "processing data", "execution completed"):
        ctx.info(f"Tool {stage}")
    return "Logged three messages."


@server.tool
def test_tool_with_progress(ctx: Context) -> str:
    """Report progress three times."""
    for done in (0, 50, 100):
        ctx.progress(done, total=100)
    return "Reported three steps."


@server.tool
def test_custom_header(region: Annotated[str, {"x-mcp-header": "Region"}]) -> str:
    """Take an argument that HTTP clients repeat in a header."""
    return f"Routed to {region}."


def changing() -> str:
    return "Only the description changes."


@server.tool
def test_trigger_tool_change() -> str:
    """Change the list of tools."""
    server.tool(description=f"Revision {next(revisions)}.")(changing)
    return "Changed."


@server.tool
def test_trigger_prompt_change() -> str:
    """Change the list of prompts."""
    server.prompt(description=f"Revision {next(revisions)}.")(changing)
    return "Changed."


server.run()

"""Resources, prompts and completion."""

from media import red_pixel

from toolbay import Image, Message, Resource, Server

server = Server()


@server.resource("test://static-text", mime_type="text/plain")
def static_text() -> str:
    """Some text."""
    return "This is the content of the static text resource."


@server.resource("test://static-binary", mime_type="image/png")
def static_binary() -> bytes:
    """A picture."""
    return red_pixel()


@server.resource("test://watched-resource", mime_type="text/plain")
def watched() -> str:
    """Something to subscribe to."""
    return "Nothing has changed."


@server.resource("test://template/{id}/data", mime_type="application/json")
def record(id: str) -> dict[str, object]:  # noqa: A002
    """The record with an id."""
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


@server.prompt
def test_simple_prompt() -> str:
    """A prompt without arguments."""
    return "This is a simple prompt for testing."


@server.prompt
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    """A prompt that quotes its arguments."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@server.completion("test_prompt_with_arguments", "arg1")
def words(value: str) -> list[str]:
    return [word for word in ("paris", "park", "party", "test") if word.startswith(value)]


@server.prompt
def test_prompt_with_embedded_resource(resourceUri: str) -> list[Message]:  # noqa: N803
    """A prompt that embeds a resource."""
    resource = Resource(resourceUri, text="Embedded resource content for testing.", mime_type="text/plain")
    return [Message("user", resource), Message("user", "Please process the embedded resource above.")]


@server.prompt
def test_prompt_with_image() -> list[Message]:
    """A prompt that embeds an image."""
    return [
        Message("user", Image(red_pixel(), "image/png")),
        Message("user", "Please analyze the image above."),
    ]


server.run()

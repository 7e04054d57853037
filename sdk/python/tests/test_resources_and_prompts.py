"""Resources, prompts, and the completion of their arguments."""

import itertools
import re

import pytest

from toolbay import Server
from toolbay._template import Template

SOURCE = '''
    @server.resource("app://users/{id}/{+rest}")
    async def user(id: int, rest: str):
        return {"id": id, "rest": rest} if id else None

    @server.resource("app://users/1/me", name="me", mime_type="text/markdown")
    async def fixed() -> str:
        """Who I am."""
        return "# Me"

    @server.resource("app://{kind}")
    async def blob(kind: Literal["raw", "broken"]) -> bytes:
        return b"hi" if kind == "raw" else 1 / 0

    @server.resource("log://all", mime_type="text/csv")
    async def log():
        yield "a,"
        yield "b"

    @server.prompt
    async def review(code: str, depth: int = 1, tone: Literal["kind", "blunt"] | None = None):
        """Review code.

        Args:
            code: The source.
        """
        return [code * depth, Message("assistant", Image(b"hi", "image/png"))] if depth > 1 else code

    @server.completion("review", "code")
    async def many(value: str) -> list[str]:
        return [f"{value}{n}" for n in range(150)]

    @server.completion("app://users/{id}/{+rest}", "rest")
    async def dependent(value: str, arguments: dict[str, str], ctx: Context) -> list[str]:
        return [arguments["id"] + value]
'''


@pytest.fixture
def host(serve_either):
    return serve_either(SOURCE)


def test_resources(host):
    me = {"uri": "app://users/1/me", "mimeType": "text/markdown"}
    assert host.catalog["resources"][0] == {**me, "name": "me", "description": "Who I am."}
    assert host.catalog["templates"][0] == {"uriTemplate": "app://users/{id}/{+rest}", "name": "user"}

    def read(uri):
        (contents,) = host.call(uri, method="read_resource")["contents"]
        return contents

    assert read(me["uri"]) == {**me, "text": "# Me"}
    assert read("app://users/7/a/b%20c")["text"] == '{"id":7,"rest":"a/b c"}'
    assert read("app://raw") == {"uri": "app://raw", "mimeType": "application/octet-stream", "blob": "aGk="}

    call = host.start("log://all", method="read_resource")
    assert host.expect(call, "header") == {"kind": "text", "mime_type": "text/csv"}
    assert host.drain(call)[0] == b"a,b"

    faults = {
        "app://a/b": -32002,
        "app://users/0/a": -32002,
        "app://users/x/a": -32602,
        "app://broken": -32603,
    }
    assert {uri: host.fault(uri, method="read_resource")["code"] for uri in faults} == faults


@pytest.mark.parametrize(
    ("uri", "message"),
    [("a://b", "needs a default"), ("a://{x}/{y}", "needs a parameter 'y'"), ("a://{x}{?q}", "cannot use")],
)
def test_a_template_must_match_its_function(uri, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Server().resource(uri)(lambda x: x)


def test_a_long_uri_does_not_make_a_template_backtrack():
    template, dashes = Template("log://{y}-{m}-{d}.txt"), "-" * 100_000
    assert template.fullmatch(f"log://{dashes}") is None
    assert template.fullmatch(f"log://{dashes}/.txt") is None
    assert template.fullmatch(f"log://{dashes}.txt") == {"y": dashes[4:], "m": "-", "d": "-"}


@pytest.mark.parametrize(
    "text", ["x", "x{a}", "{+a}", "x{a}{b}", "x{a}-{b}-", "x{+a}/{b}", "x{a}--{+b}", "x{+a}-{b}{+c}"]
)
def test_a_template_matches_what_a_greedy_regular_expression_would(text):
    template = Template(text)
    pattern = re.compile(re.sub(r"\{(\w)\}", r"(?P<\1>[^/?#]+)", re.sub(r"\{\+(\w)\}", r"(?P<\1>.+)", text)))
    uris = ["x" + "".join(rest) for size in range(7) for rest in itertools.product("a-/\n", repeat=size)]
    for uri in [*uris, "", "a", "xa?", "xa#", "xa\r", "x🦀-é"]:
        match = pattern.fullmatch(uri)
        assert template.fullmatch(uri) == (match and match.groupdict()), uri


def test_prompts(host):
    assert host.catalog["prompts"][0]["arguments"] == [
        {"name": "code", "description": "The source.", "required": True},
        {"name": "depth", "required": False},
        {"name": "tone", "required": False},
    ]
    assert host.call("review", {"code": "1"}, "get_prompt") == {
        "description": "Review code.",
        "messages": [{"role": "user", "content": {"type": "text", "text": "1"}}],
    }
    first, second = host.call("review", {"code": "x", "depth": "2"}, "get_prompt")["messages"]
    assert (first["content"]["text"], second["role"], second["content"]["type"]) == (
        "xx",
        "assistant",
        "image",
    )
    assert host.fault("review", {}, "get_prompt") == {"code": -32602, "message": "'code' is required"}


def test_completion(host):
    def complete(target, name, value, **more):
        return host.call(target, {"argument": {"name": name, "value": value}, **more}, "complete")[
            "completion"
        ]

    assert complete("review", "code", "x") == {
        "values": [f"x{n}" for n in range(100)],
        "total": 150,
        "hasMore": True,
    }
    assert complete("review", "tone", "K") == {"values": ["kind"], "total": 1, "hasMore": False}
    assert complete("app://{kind}", "kind", "")["values"] == ["raw", "broken"]
    assert complete("review", "depth", "")["values"] == complete("absent", "a", "")["values"] == []
    others = {"arguments": {"id": "7"}}
    assert complete("app://users/{id}/{+rest}", "rest", "a", context=others)["values"] == ["7a"]

"""The examples, and the snippets in the manual, do what they say."""

import re

import pytest
from fake_host import REPOSITORY, error, text

EXAMPLES = REPOSITORY / "sdk-examples/python"


def test_hello(serve):
    host = serve(EXAMPLES / "hello.py")
    assert host.tools["greet"] == {
        "name": "greet",
        "description": "Say hello.",
        "inputSchema": {
            "type": "object",
            "properties": {"name": {"type": "string"}},
            "required": ["name"],
            "additionalProperties": False,
        },
    }
    assert host.call("greet", {"name": "Ada"}) == {"content": [{"type": "text", "text": "Hello, Ada!"}]}
    assert host.hang_up() == 0


def test_streaming(serve, tmp_path):
    host = serve(EXAMPLES / "streaming.py")
    call = host.start("countdown", {"start": 2, "pause": 0})
    frames = [host.next(call) for _ in range(7)]
    assert [body for kind, body in frames if kind == "chunk"] == [b"2\n", b"1\n", b"Lift-off!"]
    assert [body["progress"] for kind, body in frames if kind == "progress"] == [1, 2]

    (tmp_path / "data").write_bytes(data := bytes(range(256)) * 500)
    call = host.start("download", {"path": "data"})
    assert host.expect(call, "header")["kind"] == "binary"
    assert host.drain(call)[0] == data
    assert error(host.call("download", {"path": "absent"})) == "absent is not a file"


def test_middleware(serve):
    host = serve(EXAMPLES / "middleware.py")
    call = {"server": "s", "tool": "lookup", "arguments": {"user": " ADA"}}
    assert host.call("normalise", call, "before") == {"arguments": {"user": "ada"}}
    result = host.call("lookup", {"user": "ada"})
    hidden = host.call("hide_addresses", {**call, "result": result}, "after")
    assert text(hidden["result"]) == "Ada Lovelace <[hidden]>"

    guard = host.start("protect_root", {**call, "arguments": {"user": "root"}}, "before", principal="eve")
    assert host.expect(guard, "log")["data"] == "eve asked for root"
    assert host.result(guard) == {"reject": "root's entry is private"}


def test_sampling(serve):
    host = serve(EXAMPLES / "sampling.py")
    call = host.start("suggest_name")
    (roots,) = host.expect(call, "ask")["requests"]
    host.answer(call, {roots["key"]: {"roots": [{"uri": "file:///src/docks", "name": "docks"}]}})
    (sample,) = host.expect(call, "ask")["requests"]
    assert sample["params"]["messages"][0]["content"]["text"].endswith("folders: docks")
    host.answer(call, {sample["key"]: {"model": "m", "content": {"type": "text", "text": "Quay"}}})
    assert text(host.result(call)) == "Quay"


def test_workflow(serve):
    host = serve(EXAMPLES / "workflow.py")
    for name, arguments, change, tools in [
        ("start_order", {}, "allow", ["add_item"]),
        ("add_item", {"order_id": 1, "item": "tea"}, "enable", ["checkout"]),
        ("checkout", {"order_id": 1}, "allow", ["start_order"]),
    ]:
        call = host.start(name, arguments)
        assert host.expect(call, "visibility") == {"change": change, "tools": tools}
        result = host.result(call)
    assert text(result) == "Ordered tea."


SNIPPETS = re.findall(
    r"^```python\n(.*?)^```", (REPOSITORY / "docs/python.md").read_text(), re.MULTILINE | re.DOTALL
)


@pytest.mark.parametrize("snippet", SNIPPETS, ids=lambda snippet: re.search(r"def (\w+)", snippet)[1])
def test_the_manuals_snippets_serve_what_they_define(serve, snippet):
    host = serve(snippet)
    kinds = "tools", "resources", "templates", "prompts", "middleware"
    offered = sum(len(host.catalog[kind]) for kind in kinds)
    assert offered == len(re.findall(r"^@server\.(?!completion)", snippet, re.MULTILINE))
    # A comment of the form `# tool {arguments} -> text` is a call to make.
    for name, arguments, expected in re.findall(r"^# (\w+) (\{.*\}) -> (.*)", snippet, re.MULTILINE):
        call = host.start(name, arguments.encode())
        while (frame := host.next(call))[0] not in ("result", "header"):
            pass
        shown = host.drain(call)[0].decode() if frame[0] == "header" else frame[1]["content"][0]["text"]
        assert shown == expected

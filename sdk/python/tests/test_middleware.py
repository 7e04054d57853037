"""Hooks before and after tool calls."""

import pytest

from toolbay import Server

SOURCE = """
    @server.before(priority=-3, tools=["a*"], name="first")
    async def before(ctx: Context, call: ToolCall):
        return eval(ctx.meta["code"])

    @server.after
    async def after(call: ToolCall, result: Result, ctx):
        return eval(ctx.meta["code"])

    def throw(error):
        raise error
"""
CALL = {"server": "s", "tool": "t", "arguments": {"n": 1}}


def result(word):
    return {
        "x-new": "kept",
        "content": [
            {"type": "text", "text": word, "annotations": {"priority": 1}},
            {"type": "resource", "resource": {"uri": "a://b", "text": word}},
            {"type": "image", "data": "aGk=", "mimeType": "image/png"},
        ],
        "structuredContent": {"key": [word, 1]},
        "isError": False,
    }


@pytest.fixture
def host(serve_either):
    return serve_either(SOURCE)


def test_hooks_are_listed(host):
    assert host.catalog["middleware"] == [
        {"name": "first", "priority": -3, "before": True, "after": False, "tools": ["a*"]},
        {"name": "after", "priority": 0, "before": False, "after": True, "tools": []},
    ]


def test_before(host):
    def run(code, end=host.call):
        return end("first", CALL, "before", meta={"code": code})

    assert run("None") == run("call.arguments") == {}
    assert run("{'who': call.server + call.tool}") == {"arguments": {"who": "st"}}
    assert run("{}") == {"arguments": {}}
    assert run("call.arguments.update(n=True)")["arguments"]["n"] is True
    assert run("throw(Reject('why'))") == {"reject": "why"}
    assert run("throw(KeyError('k'))", host.fault) == {"code": -32603, "message": "KeyError: 'k'"}
    assert "must return a dict or None" in run("False", host.fault)["message"]


def test_after(host):
    def run(code, end=host.call):
        return end("after", {**CALL, "result": result("word")}, "after", meta={"code": code})

    assert run("None") == run("result") == {}
    assert run("result.map_text(str.upper)") == {"result": result("WORD")}
    assert run("result.map_text(str.upper) and None") == {"result": result("WORD")}
    assert run("result.content.append('more')")["result"]["content"][-1] == {"type": "text", "text": "more"}
    assert "structuredContent" not in run("setattr(result, 'structured', None)")["result"]
    assert run("Result(result.text + '!')") == {"result": {"content": [{"type": "text", "text": "word!"}]}}
    assert run("throw(Reject('why'))") == {"reject": "why"}
    assert "must return a Result or None" in run("'text'", host.fault)["message"]


def test_a_hook_must_take_its_arguments():
    with pytest.raises(TypeError, match=r"must take \(call, result\)"):
        Server().after(lambda call: None)

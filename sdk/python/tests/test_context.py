"""What a handler can learn, report and ask during a call."""

from fake_host import error, text

REPLY = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "hi"}}


def asked(host, call):
    return {request["key"]: request for request in host.expect(call, "ask")["requests"]}


def test_the_caller(serve):
    host = serve("""
        @server.tool
        def who(ctx: Context) -> list[Any]:
            return [ctx.idempotency_key, ctx.principal, ctx.approver, ctx.capabilities, ctx.meta]
    """)
    result = host.call("who", principal="p", approver="a", capabilities={"roots": {}}, meta={"m": 1})
    assert result["structuredContent"]["result"] == ["k", "p", "a", {"roots": {}}, {"m": 1}]
    assert host.call("who")["structuredContent"]["result"] == ["k", "", "", {}, {}]


def test_reports(serve):
    host = serve("""
        @server.tool
        def work(ctx: Context):
            ctx.progress(1)
            ctx.progress(2.5, 0, "half")
            ctx.log("notice", {"a": 1}, "db")
            ctx.error(float("nan"))
            ctx.detach("later")
            ctx.disable("a", "b")
            ctx.block()
            ctx.debug("\\0" * 100_000)
            ctx.progress(3, message="x" * 100_000)
            server.log("info", "outside")
            server.resource_changed("a://b")
    """)
    call = host.start("work")
    assert [host.next(call) for _ in range(7)] == [
        ("progress", {"progress": 1, "message": ""}),
        ("progress", {"progress": 2.5, "total": 0, "message": "half"}),
        ("log", {"level": "notice", "logger": "db", "data": {"a": 1}}),
        ("log", {"level": "error", "logger": "", "data": "nan"}),
        ("detach", {"message": "later"}),
        ("visibility", {"change": "disable", "tools": ["a", "b"]}),
        ("visibility", {"change": "block", "tools": []}),
    ]
    assert host.expect(call, "log")["data"].endswith("(600002 bytes in all)")
    assert set(host.expect(call, "progress")["message"]) == {"x"}
    assert host.expect(0, "log")["data"] == "outside"
    assert host.expect(0, "resource_changed") == "a://b"


def test_nothing_is_sent_after_the_end(serve):
    host = serve("""
        kept = []

        @server.tool
        def keep(ctx: Context):
            kept.append(ctx)

        @server.tool
        def reuse() -> str:
            kept[0].info("late")
            kept[0].progress(1)
            try:
                kept[0].roots().result()
            except Cancelled as error:
                return str(error)
    """)
    host.call("keep")
    assert text(host.call("reuse")) == "the call is over"
    assert host.log == "info: late\n"


QUESTIONS = """
    @server.tool
    async def both(ctx: Context) -> str:
        sampling = ctx.sample(["q", Message("assistant", "a")], system="s", stop_sequences=["."])
        listing = ctx.roots(key="where")
        reply = await sampling
        roots = await listing
        return f"{reply.text} {reply.model} {[(root.name, str(root.path)) for root in roots]}"
"""
ROOTS = {"roots": [{"uri": "file:///a%20b", "name": "n"}, {"uri": "git://x"}]}
ANSWERED = "hi m [('n', '/a b'), (None, 'None')]"


def test_unsent_requests_go_as_one_ask(serve_either):
    host = serve_either(QUESTIONS)
    requests = asked(host, call := host.start("both"))
    assert requests["where"] == {"key": "where", "method": "roots/list", "params": {}}
    assert requests["sampling-1"]["params"] == {
        "messages": [
            {"role": "user", "content": {"type": "text", "text": "q"}},
            {"role": "assistant", "content": {"type": "text", "text": "a"}},
        ],
        "systemPrompt": "s",
        "maxTokens": 1024,
        "stopSequences": ["."],
    }
    host.answer(call, {"where": ROOTS, "sampling-1": REPLY})
    assert text(host.result(call)) == ANSWERED


def test_known_answers_are_used_if_their_params_match(serve_either):
    host = serve_either(QUESTIONS)
    roots = {"key": "where", "result": ROOTS}
    stale = {"key": "sampling-1", "result": REPLY, "params": {"other": 1}}
    (request,) = asked(host, host.start("both", answers=[roots, stale])).values()
    fresh = {**stale, "params": dict(reversed(request["params"].items()))}
    assert text(host.call("both", answers=[roots, fresh])) == ANSWERED


def test_fault_answers_raise(serve_either):
    host = serve_either(QUESTIONS)
    missing = {"code": -32021, "message": "cannot", "data": {"requiredCapabilities": {"sampling": {}}}}
    assert host.fault("both", answers=[{"key": "sampling-1", "fault": missing}]) == missing

    asked(host, call := host.start("both"))
    host.send(call=call, answers={"answers": [{"key": "sampling-1", "fault": {"code": -1, "message": "no"}}]})
    assert error(host.result(call)) == "InputError: no"


def test_asks_keep_within_the_hosts_limits(serve):
    host = serve("""
        import asyncio

        @server.tool
        async def many(ctx: Context, count: int, size: int = 0) -> int:
            return len(await asyncio.gather(*[ctx.ask("a/b", {"pad": "x" * size}) for _ in range(count)]))
    """)
    for arguments, batches in [({"count": 6}, [4, 2]), ({"count": 3, "size": 30_000}, [2, 1])]:
        call = host.start("many", arguments)
        for size in batches:
            requests = asked(host, call)
            assert len(requests) == size
            host.answer(call, {key: {} for key in requests})
        assert text(host.result(call)) == str(arguments["count"])
    assert "over the host's limit" in error(host.call("many", {"count": 1, "size": 100_000}))


def test_elicitation(serve_either):
    host = serve_either("""
        from dataclasses import dataclass

        @dataclass
        class Booking:
            seats: Annotated[int, "How many?"]
            meal: Literal["fish", "rice"] | None = None

        @server.tool
        async def book(ctx: Context) -> str:
            answer = await ctx.elicit("Details?", Booking, key="form")
            return f"{answer.action} {answer.accepted} {answer.value}"

        @server.tool
        async def sign_in(ctx: Context) -> bool:
            answer = await ctx.elicit_url("Sign in", "https://example.com/login", key="page")
            return answer.accepted
    """)
    assert asked(host, host.start("book"))["form"]["params"] == {
        "message": "Details?",
        "requestedSchema": {
            "type": "object",
            "properties": {
                "seats": {"type": "integer", "description": "How many?"},
                "meal": {"type": "string", "enum": ["fish", "rice"]},
            },
            "required": ["seats"],
        },
    }

    def book(**result):
        return host.call("book", answers=[{"key": "form", "result": result}])

    assert text(book(action="accept", content={"seats": 2.0})) == "accept True Booking(seats=2, meal=None)"
    assert text(book(action="decline")) == "decline False None"
    assert "content.seats: expected an integer" in error(book(action="accept", content={"seats": "two"}))

    params = asked(host, host.start("sign_in"))["page"]["params"]
    assert (params["mode"], params["url"]) == ("url", "https://example.com/login")
    known = {"key": "page", "params": params, "result": {"action": "accept"}}
    assert text(host.call("sign_in", answers=[known])) == "true"

"""Overlap, cancellation, and the hand-over of the socket between threads."""

import random

import pytest
from fake_host import error, framed, text


def test_sync_handlers_overlap(serve):
    host = serve("""
        barrier = threading.Barrier(50)

        @server.tool
        def meet(wait: bool = True) -> int:
            return barrier.wait() if wait else 0
    """)
    for _ in range(3):
        calls = host.start_together([("meet",)] * 50)
        assert sorted(int(text(host.result(call))) for call in calls) == list(range(50))
        for _ in range(100):  # Enough for the tool to count as quick again.
            host.call("meet", {"wait": False})


def test_async_handlers_overlap_on_one_loop(serve):
    host = serve("""
        import asyncio
        arrived, everyone = [], asyncio.Event()

        @server.tool
        async def meet() -> int:
            arrived.append(1)
            if len(arrived) == 50:
                everyone.set()
            await everyone.wait()
            return threading.get_ident()
    """)
    calls = host.start_together([("meet",)] * 50)
    assert len({text(host.result(call)) for call in calls}) == 1


def test_a_blocked_handler_holds_up_neither_pings_nor_finished_results(serve_either):
    host = serve_either("""
        gate = threading.Semaphore(0)

        @server.tool
        async def step(block: bool = False) -> str:
            if block:
                gate.acquire()
            return "done"

        @server.tool
        def release():
            gate.release()
    """)
    for _ in range(5):
        for _ in range(50):
            host.call("step")
        quick, blocked = host.start_together([("step",), ("step", {"block": True})])
        assert text(host.result(quick)) == "done"
        assert host.unread(blocked) == []
        host.call("release")
        assert text(host.result(blocked)) == "done"


def test_waiting_calls_starve_nobody(serve_either):
    host = serve_either("""
        server = Server(concurrency=2)

        @server.tool
        async def wait(ctx: Context):
            await ctx.roots()

        @server.before
        async def hook(call): ...
    """)
    for call in host.start_together([("wait",)] * 300):
        host.expect(call, "ask")
    assert host.call("hook", {"server": "s", "tool": "t", "arguments": {}}, "before") == {}


@pytest.mark.parametrize(
    ("wait", "frames"), [("asyncio.sleep(1000)", ["log"]), ("ctx.roots()", ["log", "ask"])]
)
def test_cancellation_interrupts_waits(serve_either, wait, frames):
    host = serve_either(f"""
        @server.tool
        async def wait(ctx: Context):
            try:
                ctx.info(ctx.cancelled)
                await {wait}
            except Exception:
                return "swallowed"
            finally:
                ctx.info(ctx.cancelled)
    """)
    call = host.start("wait")
    started, *_ = (host.expect(call, kind) for kind in frames)
    assert started["data"] is False
    host.send(call=call, cancel={})
    assert host.expect(call, "log")["data"] is True
    assert host.expect(call, "fault")["code"] == -32800

    call, request = host.request("wait")
    host.socket.sendall(request + framed(call=call, cancel={}))
    assert host.expect(call, "fault")["code"] == -32800


def test_blocking_on_the_event_loop_is_refused(serve):
    host = serve("""
        @server.tool
        async def result(ctx: Context):
            ctx.roots().result()

        @server.tool
        async def sleep(ctx: Context):
            ctx.sleep(1)
    """)
    assert error(host.call("result")).endswith("would block the event loop; in async code, use `await`")
    assert "asyncio.sleep" in error(host.call("sleep"))


def test_running_out_of_threads_fails_only_the_calls_that_need_one(serve):
    host = serve("""
        def refuse(thread):
            raise RuntimeError("can't start new thread")

        @server.tool
        def exhaust() -> str:
            threading.Thread.start = refuse
            return "done"

        @server.tool
        def chunks(ctx: Context):
            ctx.sleep(1000)
            yield ""
    """)
    host.call("exhaust")
    last = host.start_together([("chunks",)] * 10)[-1]
    assert "cannot start a thread" in host.expect(last, "fault")["message"]
    assert host.unread(0) == []


@pytest.mark.parametrize("seed", range(3))
def test_every_call_ends_once_while_the_reader_keeps_changing(serve, seed):
    """The fake host fails on any frame after a call's end, and times out on a call that never ends."""
    host = serve("""
        import asyncio, toolbay._baton, toolbay._scheduler

        # Provoke races: threads switch all the time, the watchdog takes nearly every loan,
        # and no handler stays in the pool.
        sys.setswitchinterval(1e-6)
        toolbay._baton._TICK = 1e-5
        toolbay._scheduler._PROBATION = 1
        runs = []

        @server.tool
        def plain(n: int, pause: float) -> int:
            runs.append(n)
            if pause:
                time.sleep(pause)
            return n

        @server.tool
        async def coroutine(n: int, pause: float) -> int:
            runs.append(n)
            if pause and n % 2:
                time.sleep(pause)
            elif pause:
                await asyncio.sleep(pause)
            return n

        @server.tool
        def reruns() -> int:
            return len(runs) - len(set(runs))
    """)
    chance = random.Random(seed)
    count = 0
    while count < 4000:
        names = chance.choice([["plain"], ["coroutine"], ["plain", "coroutine"]])
        for _ in range(10):
            sent = {}
            for _ in range(chance.choice([1, 1, 3, 20])):
                count += 1
                pause = chance.choice([0, 0, 0, 0, 1e-5, 3e-4])
                call = host.start(chance.choice(names), {"n": count, "pause": pause})
                sent[call] = count, (cancelled := chance.random() < 0.1)
                if cancelled:
                    host.send(call=call, cancel={})
            for call, (n, cancelled) in sent.items():
                kind, body = host.next(call)
                assert (cancelled and body["code"] == -32800) if kind == "fault" else text(body) == str(n)
    assert text(host.call("reruns")) == "0"
    assert host.hang_up() == 0
    assert host.log == ""

"""Tools that change what their session may see and call."""

import pytest

COLOURS = ["red", "green", "blue"]


async def assert_only(host, shown):
    # A stateless client's list may not depend on its earlier calls, so it has every tool in it.
    assert await host.tools() == [*(COLOURS if host.front.stateless else shown), "change"]
    for colour in COLOURS:
        if colour in shown:
            assert await host.text(colour) == colour
        elif host.front.stateless:
            assert "is not enabled" in await host.error(colour)
        else:
            assert await host.refusal(colour) == f"tool `{colour}` is not enabled in this session"


@pytest.mark.parametrize(
    "steps",
    [
        [("enable", ["blue"], COLOURS), ("disable", ["red", "blue"], ["green"])],
        [("allow", ["blue", "change"], ["blue"]), ("enable", ["red"], ["red", "blue"])],
        [("block", ["red"], ["green"]), ("block", ["green"], ["red"])],
    ],
    ids=["enable and disable", "allow", "block"],
)
async def test_changes_are_announced_and_enforced_on_calls(front, steps):
    async with front.connect("colours.py") as host:
        await assert_only(host, ["red", "green"])
        for how, names, shown in steps:
            host.heard("tools/list_changed").items.clear()
            await host.text("change", how=how, names=names)
            if not front.stateless:
                await host.heard("tools/list_changed").take()
            await assert_only(host, shown)

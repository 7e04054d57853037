"""Tools that change what their session may see and call."""

import pytest
from harness import connect

COLOURS = ["red", "green", "blue"]


async def assert_only(host, shown):
    assert await host.tools() == [*shown, "change"]
    for colour in COLOURS:
        if colour in shown:
            assert await host.text(colour) == colour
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
async def test_changes_are_announced_and_enforced_on_calls(steps):
    async with connect("colours.py") as host:
        await assert_only(host, ["red", "green"])
        for how, names, shown in steps:
            host.heard("tools/list_changed").items.clear()
            await host.text("change", how=how, names=names)
            await host.heard("tools/list_changed").take()
            await assert_only(host, shown)

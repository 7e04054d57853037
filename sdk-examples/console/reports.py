"""Progress, logs, a stream, an image and a crash."""

import os
import sys
from collections.abc import Iterator
from typing import Annotated, Literal

from toolbay import Context, Image, Server

server = Server()

MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
SALES = [212, 198, 264, 301, 287, 342, 398, 371, 420, 466, 581, 640]


@server.tool(annotations={"readOnlyHint": True})
def sales(
    ctx: Context,
    year: Annotated[int, {"minimum": 2000}],
    region: Literal["europe", "americas", "asia"] = "europe",
    pause: float = 0.4,
) -> Iterator[str]:
    """Stream a year's sales, month by month.

    Args:
        pause: Seconds to spend on each month.
    """
    ctx.info(f"reading the books of {year} for {region}")
    yield "month      orders     revenue\n"
    for done, (month, orders) in enumerate(zip(MONTHS, SALES, strict=True), 1):
        if month == "Apr":
            ctx.warning("3 orders of April have no invoice")
        yield f"{month} {year} {orders:>8} {orders * 41.3:>11,.2f}\n"
        ctx.progress(done, total=len(MONTHS), message=f"Added up {month} {year}")
        ctx.sleep(pause)


@server.tool(annotations={"readOnlyHint": True})
def chart() -> Image:
    """Draw the orders of each month."""
    bars = "".join(
        f'<rect x="{20 + 37 * n}" y="{200 - orders / 3.6}" width="28" height="{orders / 3.6}" rx="3"/>'
        f'<text x="{34 + 37 * n}" y="218" fill="#5b686c">{month}</text>'
        for n, (month, orders) in enumerate(zip(MONTHS, SALES, strict=True))
    )
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="476" height="232" fill="#2a9d96" text-anchor="middle"'
        f' font-family="sans-serif" font-size="11"><rect width="476" height="232" fill="#fff"/>{bars}</svg>'
    )
    return Image(svg.encode(), "image/svg+xml")


@server.tool
def crash() -> None:
    """End this server's process, to see it restarted."""
    print("fatal: the index of reports is corrupt", file=sys.stderr, flush=True)
    os._exit(3)


server.run()

"""Steps that enable each other, so that a session sees only what it may do next.

Visibility belongs to a session, so try this from an MCP client: toolbay serve workflow.py
"""

from dataclasses import dataclass, field
from itertools import count

from toolbay import Context, Server, ToolError

server = Server(instructions="Start an order, add items to it, then check out.")


@dataclass
class Order:
    id: int
    items: list[str] = field(default_factory=list)


orders: dict[int, Order] = {}
ids = count(1)


def find(order_id: int) -> Order:
    if order_id not in orders:
        raise ToolError(f"order {order_id} is not open")
    return orders[order_id]


@server.tool
def start_order(ctx: Context) -> Order:
    """Open an empty order."""
    order = Order(next(ids))
    orders[order.id] = order
    ctx.allow("add_item")
    return order


@server.tool(hidden=True)
def add_item(ctx: Context, order_id: int, item: str) -> Order:
    """Add an item to an open order."""
    order = find(order_id)
    order.items.append(item)
    ctx.enable("checkout")
    return order


@server.tool(hidden=True)
def checkout(ctx: Context, order_id: int) -> str:
    """Place the order."""
    order = orders.pop(find(order_id).id)
    ctx.allow("start_order")
    return f"Ordered {', '.join(order.items)}."


server.run()

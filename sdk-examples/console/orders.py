"""Forms, an approval, a question, resources and a prompt."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict
from urllib.request import urlopen

from toolbay import Context, Server, ToolCall, ToolError

server = Server()


class Order(TypedDict):
    id: int
    customer: str
    status: str
    total: float


ORDERS = [
    Order(id=1041, customer="Ada Lovelace", status="shipped", total=84.0),
    Order(id=1042, customer="Grace Hopper", status="open", total=129.5),
    Order(id=1043, customer="Alan Turing", status="open", total=18.25),
]


@dataclass
class Item:
    sku: str
    quantity: Annotated[int, {"minimum": 1}] = 1


@dataclass
class Address:
    street: str
    city: str


class Delivery(TypedDict):
    carrier: Literal["post", "courier", "pickup"]
    insured: bool


def find(order: int) -> Order:
    for found in ORDERS:
        if found["id"] == order:
            return found
    raise ToolError(f"there is no order {order}")


@server.tool(annotations={"readOnlyHint": True})
def search(customer: str = "", status: Literal["open", "shipped"] | None = None) -> list[Order]:
    """Find orders by customer and status."""
    named = [order for order in ORDERS if customer.lower() in order["customer"].lower()]
    return [order for order in named if status in (None, order["status"])]


@server.tool
def place(customer: str, items: list[Item], address: Address | None = None, gift: bool = False) -> Order:
    """Place a new order.

    Args:
        address: Where to send it, if not to the customer's own.
    """
    total = 14.5 * sum(item.quantity for item in items) + 2 * gift
    ORDERS.append(Order(id=ORDERS[-1]["id"] + 1, customer=customer, status="open", total=total))
    print(f"placed order {ORDERS[-1]['id']}, to go to {address.city if address else 'the customer'}")
    return ORDERS[-1]


@server.tool(annotations={"destructiveHint": True})
def refund(order: int, amount: float, note: str = "") -> str:
    """Pay an order back, once a person approves."""
    print(f"refunded order {order}: {note or 'no note'}")
    return f"Refunded {amount:.2f} to {find(order)['customer']}."


@server.before(tools=["place", "refund"])
def audit(call: ToolCall) -> None:
    print(f"checked a call of {call.tool}")


@server.tool(resumable=True)
def ship(ctx: Context, order: int) -> str:
    """Ship an order. It asks how."""
    answer = ctx.elicit(f"How should order {order} go to {find(order)['customer']}?", Delivery).result()
    if not answer.accepted:
        raise ToolError("the order was not shipped")
    return f"Order {order} goes by {answer.value['carrier']}."


@server.tool(annotations={"openWorldHint": True})
def track(url: str) -> str:
    """Read a carrier's tracking page. The sandbox blocks this until you grant its host."""
    with urlopen(url, timeout=10) as page:
        return page.read(2000).decode(errors="replace")


@server.resource("orders://policy", mime_type="text/markdown")
def policy() -> str:
    """When an order may be refunded."""
    return "# Refunds\n\nWithin 30 days of delivery, and never for more than was paid.\n"


@server.resource("orders://order/{number}", mime_type="application/json")
def order(number: int) -> Order:
    """One order, by its number."""
    return find(number)


@server.prompt
def apology(customer: str, tone: Literal["warm", "formal"] = "warm") -> str:
    """Draft an apology for a late order."""
    return f"Write a short, {tone} apology to {customer} for a late order."


server.run()

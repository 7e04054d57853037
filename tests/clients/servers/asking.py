"""Handlers that ask their caller."""

from dataclasses import dataclass

from toolbay import Context, InputError, Server

server = Server()


@dataclass
class Booking:
    name: str
    seats: int


@server.tool
def sample(ctx: Context, prompt: str) -> str:
    reply = ctx.sample(prompt, system="Be brief.", max_tokens=9).result()
    return f"{reply.model} said {reply.text}"


@server.tool
async def roots(ctx: Context) -> str:
    return ", ".join(f"{root.name} at {root.path}" for root in await ctx.roots())


@server.tool
async def elicit(ctx: Context) -> str:
    answer = await ctx.elicit("Book a table?", Booking)
    return f"{answer.action}: {answer.value}"


@server.tool
async def visit(ctx: Context) -> str:
    return (await ctx.elicit_url("Sign in.", "https://example.com/sign-in")).action


@server.tool
async def both(ctx: Context) -> str:
    """Send two requests in one batch."""
    first, second = ctx.sample("first"), ctx.sample("second")
    return f"{(await first).text} {(await second).text}"


@server.tool
async def cope(ctx: Context) -> str:
    try:
        return (await ctx.sample("anything")).text
    except InputError as error:
        return f"{error.code}: {error.message}"


server.run()

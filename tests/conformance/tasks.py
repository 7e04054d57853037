"""Tools that go on as tasks."""

from forms import form

from toolbay import Context, Fault, Server, ToolError

server = Server()


@server.tool
def greet(name: str) -> str:
    """Never a task."""
    return f"Hello, {name}!"


@server.tool(task="optional")
def slow_compute(ctx: Context, seconds: float = 0, label: str = "") -> str:
    """A task if it has any work to do."""
    if seconds > 0:
        ctx.detach("computing")
        ctx.sleep(seconds)
    return f"Computed {label} in {seconds} s"


@server.tool(task="required")
def failing_job(ctx: Context) -> str:
    """End in an error result."""
    ctx.detach()
    ctx.sleep(1)
    raise ToolError("the job failed")


@server.tool(task="required")
def protocol_error_job() -> str:
    """End without a result."""
    raise Fault(-32603, "the job broke down")


@server.tool(task="optional")
async def confirm_delete(ctx: Context, filename: str = "") -> str:
    """Ask one question as a task."""
    ctx.detach()
    answer = await ctx.elicit(f"Delete {filename}?", form(confirm="boolean"))
    return f"Deleted {filename}" if answer.accepted and answer.value["confirm"] else "Kept it"


@server.tool(task="optional")
async def multi_input(ctx: Context) -> str:
    """Ask two questions at once as a task."""
    ctx.detach()
    name, confirm = ctx.elicit("Name?", form(name="string")), ctx.elicit("Sure?", form(confirm="boolean"))
    return f"{(await name).value} {(await confirm).value}"


@server.tool(task="required")
async def test_tool_with_task(ctx: Context) -> str:
    """Ask a question first, and become a task after it."""
    answer = await ctx.elicit("What is your name?", form(name="string"), key="user_name")
    return f"Hello, {answer.value['name']}!"


server.run()

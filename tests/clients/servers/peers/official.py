"""native.py on the official Python SDK, in one era only.

official.py ERA           serves stdio
official.py ERA PORT KEY  serves HTTP to those who send KEY in the header X-Key
"""

import asyncio
import inspect
import json
import secrets
import socket
import sys
import warnings
from collections import defaultdict

from mcp import MCPError, types
from mcp.server import NotificationOptions, Server
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated, ToolsListChanged
from mcp.shared.exceptions import MCPDeprecationWarning
from mcp.shared.message import ServerMessageMetadata

warnings.simplefilter("ignore", MCPDeprecationWarning)

STATELESS = sys.argv[1] == "stateless"
TOKEN = secrets.token_hex(8)
BOARD = "peer://board"

tools = {}
gates, outcomes = defaultdict(asyncio.Event), defaultdict(asyncio.Future)
board = {"text": "blank"}
subscribed = set()
bus = InMemorySubscriptionBus()


def schema(**kinds):
    fields = {name: {"type": kind} for name, kind in kinds.items()}
    return {"type": "object", "properties": fields, "required": list(fields)}


def tool(function):
    tools[function.__name__] = function
    return function


class InputRequired(Exception):
    pass


async def ask(ctx, key, request, result_type):
    """An answer from the client. A stateless call ends to ask, and carries earlier answers in its state."""
    if not STATELESS:
        related = ServerMessageMetadata(related_request_id=ctx.request_id)
        return await ctx.session.send_request(request, result_type, metadata=related)
    known = json.loads(ctx.params.get("requestState", "{}")) | ctx.params.get("inputResponses", {})
    if key in known:
        return result_type.model_validate(known[key])
    raise InputRequired(
        types.InputRequiredResult(input_requests={key: request}, request_state=json.dumps(known))
    )


@tool
async def token(ctx):
    return TOKEN


@tool
async def protocol(ctx):
    return ctx.protocol_version


@tool
async def add(ctx, a, b):
    return {"sum": a + b}


@tool
async def steps(ctx, gate):
    opened = gates[gate]
    try:
        for step in (1, 2, 3):
            await ctx.session.report_progress(step, 3, f"{gate} {step}")
        await opened.wait()
        return f"{gate} is open"
    finally:
        outcomes[gate].set_result("released" if opened.is_set() else "cancelled")


@tool
async def release(ctx, gate):
    gates[gate].set()


@tool
async def outcome(ctx, gate):
    return await outcomes[gate]


@tool
async def chatter(ctx, topic):
    for level in ("debug", "warning", "error"):
        await ctx.session.send_log_message(
            level, {"topic": topic}, "chatter", related_request_id=ctx.request_id
        )


@tool
async def sample(ctx, prompt):
    message = types.SamplingMessage(role="user", content=types.TextContent(text=prompt))
    params = types.CreateMessageRequestParams(messages=[message], max_tokens=9)
    reply = await ask(ctx, "reply", types.CreateMessageRequest(params=params), types.CreateMessageResult)
    return f"{reply.model} said {reply.content.text}"


@tool
async def roots(ctx):
    answer = await ask(ctx, "roots", types.ListRootsRequest(), types.ListRootsResult)
    return " ".join(str(root.uri) for root in answer.roots)


@tool
async def interview(ctx):
    words = []
    for message in ("First?", "Second?"):
        params = types.ElicitRequestFormParams(message=message, requested_schema=schema(word="string"))
        answer = await ask(ctx, message, types.ElicitRequest(params=params), types.ElicitResult)
        words.append(answer.content["word"] if answer.action == "accept" else answer.action)
    return " ".join(words)


@tool
async def write(ctx, text):
    board["text"] = text
    if STATELESS:
        await bus.publish(ResourceUpdated(uri=BOARD))
    elif BOARD in subscribed:
        await ctx.session.send_resource_updated(BOARD)


@tool
async def grow(ctx, name):
    tools[name] = token
    await (bus.publish(ToolsListChanged()) if STATELESS else ctx.session.send_tool_list_changed())


def define(name, function):
    _, *parameters = inspect.signature(function).parameters
    if function is add:
        inputs = schema(**dict.fromkeys(parameters, "integer"))
        return types.Tool(name=name, input_schema=inputs, output_schema=schema(sum="integer"))
    return types.Tool(name=name, input_schema=schema(**dict.fromkeys(parameters, "string")))


async def list_tools(ctx, params):
    """In pages of five."""
    start = int(params.cursor) if params and params.cursor else 0
    page = [define(*entry) for entry in tools.items()][start : start + 5]
    return types.ListToolsResult(tools=page, next_cursor=str(start + 5) if start + 5 < len(tools) else None)


async def call_tool(ctx, params):
    try:
        value = await tools[params.name](ctx, **(params.arguments or {})) or "done"
    except InputRequired as pause:
        return pause.args[0]
    except MCPError as refusal:
        return types.CallToolResult(content=[types.TextContent(text=refusal.message)], is_error=True)
    if isinstance(value, str):
        return types.CallToolResult(content=[types.TextContent(text=value)])
    return types.CallToolResult(content=[types.TextContent(text=json.dumps(value))], structured_content=value)


async def list_resources(ctx, params):
    return types.ListResourcesResult(resources=[types.Resource(uri=BOARD, name="board")])


async def list_templates(ctx, params):
    echo = types.ResourceTemplate(uri_template="peer://echo/{word}", name="echo")
    return types.ListResourceTemplatesResult(resource_templates=[echo])


async def read_resource(ctx, params):
    text = board["text"] if params.uri == BOARD else params.uri.removeprefix("peer://echo/")
    contents = types.TextResourceContents(uri=params.uri, mime_type="text/plain", text=text)
    return types.ReadResourceResult(contents=[contents])


async def subscribe(ctx, params):
    (subscribed.add if ctx.method == "resources/subscribe" else subscribed.discard)(params.uri)
    return types.EmptyResult()


async def list_prompts(ctx, params):
    tone = types.PromptArgument(name="tone", required=True)
    return types.ListPromptsResult(prompts=[types.Prompt(name="review", arguments=[tone])])


async def get_prompt(ctx, params):
    content = types.TextContent(text=f"Be {params.arguments['tone']}.")
    return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=content)])


async def complete(ctx, params):
    tones = [tone for tone in ("kind", "blunt", "brief") if tone.startswith(params.argument.value)]
    return types.CompleteResult(completion=types.Completion(values=tones))


async def set_level(ctx, params):
    return types.EmptyResult()


class Peer(Server):
    def create_initialization_options(self):
        return super().create_initialization_options(NotificationOptions(tools_changed=True))


server = Peer(
    "peer",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_resources=list_resources,
    on_list_resource_templates=list_templates,
    on_read_resource=read_resource,
    on_subscribe_resource=subscribe,
    on_unsubscribe_resource=subscribe,
    on_subscriptions_listen=ListenHandler(bus),
    on_list_prompts=list_prompts,
    on_get_prompt=get_prompt,
    on_completion=complete,
    on_set_logging_level=set_level,
)


async def serve_stdio():
    async with stdio_server() as streams:
        options = server.create_initialization_options()
        if STATELESS:
            await server.run(*streams, options)
        else:
            await serve_loop(server, *streams, lifespan_state={}, init_options=options)


def serve_http(port, key):
    import uvicorn
    from starlette.responses import PlainTextResponse

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        handler, headers = app, dict(scope.get("headers", ()))
        if scope["type"] == "http":
            if headers.get(b"x-key") != key.encode():
                handler = PlainTextResponse("wrong key", 403)
            elif (headers.get(b"mcp-protocol-version") == b"2026-07-28") != STATELESS:
                handler = PlainTextResponse("unsupported protocol version", 400)
        await handler(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", int(port)))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Serving MCP at http://127.0.0.1:{listener.getsockname()[1]}/mcp", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="warning")).run([listener])


if sys.argv[2:]:
    serve_http(*sys.argv[2:])
else:
    asyncio.run(serve_stdio())

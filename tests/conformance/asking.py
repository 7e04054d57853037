"""Handlers that ask their caller. Each is written once, and the host puts it in the terms of either era."""

import json
from typing import Any

from forms import form

from toolbay import Context, Server

server = Server()


def ask_name(ctx: Context, key: str = "user_name"):
    return ctx.elicit("What is your name?", form(name="string"), key=key)


async def fill_in(ctx: Context, **fields: dict[str, Any]) -> str:
    answer = await ctx.elicit("Please check these fields.", {"type": "object", "properties": fields})
    return f"Elicitation completed: action={answer.action}, content={json.dumps(answer.value)}"


@server.tool
async def test_sampling(ctx: Context, prompt: str) -> str:
    """Pass a prompt to the caller's model."""
    return f"LLM response: {(await ctx.sample(prompt, max_tokens=100)).text}"


@server.tool
async def test_elicitation(ctx: Context, message: str) -> str:
    """Ask the user who they are."""
    answer = await ctx.elicit(message, form(username="string", email="string"))
    return f"User response: {answer.action}, {json.dumps(answer.value)}"


@server.tool
async def test_elicitation_sep1034_defaults(ctx: Context) -> str:
    """Show a form with a default for each type of field."""
    return await fill_in(
        ctx,
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )


@server.tool
async def test_elicitation_sep1330_enums(ctx: Context) -> str:
    """Show a form with each kind of choice."""
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]
    return await fill_in(
        ctx,
        untitledSingle=plain,
        titledSingle={"type": "string", "oneOf": titled},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        untitledMulti={"type": "array", "items": plain},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )


@server.tool(name="test_streaming_elicitation")
@server.tool
async def test_input_required_result_elicitation(ctx: Context) -> str:
    """Greet the user by name."""
    answer = await ask_name(ctx)
    return f"Hello, {answer.value['name']}!" if answer.accepted else "Hello, stranger!"


@server.tool(name="test_missing_capability")
@server.tool
async def test_input_required_result_sampling(ctx: Context) -> str:
    """Ask the caller's model, and fail if there is none."""
    return (await ctx.sample("What is the capital of France?", max_tokens=100, key="capital_question")).text


@server.tool
async def test_input_required_result_list_roots(ctx: Context) -> str:
    """List the caller's roots."""
    return ", ".join(root.uri for root in await ctx.roots(key="client_roots"))


@server.tool(name="test_input_required_result_tampered_state")
@server.tool
async def test_input_required_result_request_state(ctx: Context) -> str:
    """Ask for confirmation. The host checks the state before the handler goes on."""
    answer = await ctx.elicit("Please confirm", form(ok="boolean"), key="confirm")
    return f"state-ok: {answer.action}"


@server.tool
async def test_input_required_result_multiple_inputs(ctx: Context) -> str:
    """Ask three things at once."""
    name, roots = ask_name(ctx), ctx.roots(key="client_roots")
    greeting = ctx.sample("Generate a greeting", max_tokens=50, key="greeting")
    return f"{(await greeting).text} {(await name).value} has {len(await roots)} roots."


@server.tool
async def test_input_required_result_multi_round(ctx: Context) -> str:
    """Ask two things, one after the other."""
    name = await ask_name(ctx, key="step1")
    colour = await ctx.elicit("What is your favorite color?", form(color="string"), key="step2")
    return f"{name.value} likes {colour.value}."


@server.tool
async def test_input_required_result_capabilities(ctx: Context) -> str:
    """Ask only what the caller can answer."""
    asks = {"elicitation": lambda: ask_name(ctx), "sampling": lambda: ctx.sample("Think of a name.")}
    pending = [ask() for capability, ask in asks.items() if capability in ctx.capabilities]
    return f"Got {len([await answer for answer in pending])} answers."


@server.prompt
async def test_input_required_result_prompt(ctx: Context) -> str:
    """Build a prompt from what the user says."""
    answer = await ctx.elicit(
        "What context should the prompt use?", form(context="string"), key="user_context"
    )
    return f"Use this context: {answer.value}"


server.run()

"""Schemas from type hints and docstrings, and the conversion of arguments."""

import sys
import textwrap
import threading

import pytest
from fake_host import error, text

from toolbay import Server

TYPES = """
import enum
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

class Colour(enum.Enum):
    RED = "red"

@dataclass
class Cat:
    kind: Literal["cat"]
    lives: int = 9

@dataclass
class Dog:
    kind: Literal["dog"]
    tricks: list[str] = field(default_factory=list)

class Options(TypedDict, total=False):
    depth: int

@dataclass
class Tree:
    children: "list[Tree]"

T = TypeVar("T")

@dataclass
class Page(Generic[T]):
    items: list[T]

Id = NewType("Id", int)
"""
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def closed(properties, *required):
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | ({"required": list(required)} if required else {})


def array(items, **more):
    return {"type": "array", "items": items, **more}


CAT = closed({"kind": {**STRING, "enum": ["cat"]}, "lives": {**INTEGER, "default": 9}}, "kind")
DOG = closed({"kind": {**STRING, "enum": ["dog"]}, "tricks": array(STRING, default=[])}, "kind")
# A hint, its schema, a JSON value, and the repr of what the function gets.
CASES = [
    ("int", INTEGER, 2.0, "2"),
    ("float", {"type": "number"}, 2, "2.0"),
    ("Id", INTEGER, 2, "2"),
    ("Any", {}, {"a": [None]}, "{'a': [None]}"),
    ("Optional[bool]", {"anyOf": [{"type": "boolean"}, {"type": "null"}]}, None, "None"),
    ("int | float", {"anyOf": [INTEGER, {"type": "number"}]}, 2.0, "2.0"),
    ("set[int]", array(INTEGER, uniqueItems=True), [1.0], "{1}"),
    ("tuple[int, ...]", array(INTEGER), [1, 2], "(1, 2)"),
    ("Sequence[Colour]", array({**STRING, "enum": ["red"]}), ["red"], "[<Colour.RED: 'red'>]"),
    (
        "tuple[int, str]",
        {"type": "array", "prefixItems": [INTEGER, STRING], "minItems": 2, "maxItems": 2},
        [1, "a"],
        "(1, 'a')",
    ),
    ("dict[int, str]", {"type": "object", "additionalProperties": STRING}, {"1": "a"}, "{1: 'a'}"),
    ("Literal[1, True]", {"enum": [1, True]}, True, "True"),
    ("Annotated[int, 'Size.', {'minimum': 1}]", {**INTEGER, "description": "Size.", "minimum": 1}, 1, "1"),
    ("Cat | Dog", {"anyOf": [CAT, DOG]}, {"kind": "dog"}, "Dog(kind='dog', tricks=[])"),
    ("Options", closed({"depth": INTEGER}), {"depth": 1.0}, "{'depth': 1}"),
    ("Page[int]", closed({"items": array(INTEGER)}, "items"), {"items": [1.0]}, "Page(items=[1])"),
    (
        "Tree",
        {"$ref": "#/$defs/Tree"},
        {"children": [{"children": []}]},
        "Tree(children=[Tree(children=[])])",
    ),
    (
        "datetime",
        {**STRING, "format": "date-time"},
        "2001-02-03T04:05:06.7Z",
        "datetime.datetime(2001, 2, 3, 4, 5, 6, 700000, tzinfo=datetime.timezone.utc)",
    ),
    ("date", {**STRING, "format": "date"}, "2001-02-03", "datetime.date(2001, 2, 3)"),
    ("UUID", {**STRING, "format": "uuid"}, "0" * 32, "UUID('00000000-0000-0000-0000-000000000000')"),
    ("Path", STRING, "a/b", "PosixPath('a/b')"),
    ("Decimal", {"type": ["string", "number"]}, 0.1, "Decimal('0.1')"),
    ("bytes", {**STRING, "contentEncoding": "base64"}, "aGk=", "b'hi'"),
]


def showing(*hints):
    """Return the source of tools t0, t1... that each take one such value and show it."""
    return "".join(
        f"\n@server.tool\ndef t{index}(v: {hint}):\n    return repr(v)\n" for index, hint in enumerate(hints)
    )


@pytest.mark.parametrize("future", [False, True])
def test_hints(serve, future):
    host = serve(TYPES + showing(*(case[0] for case in CASES)), future=future)
    for (name, tool), (hint, schema, value, shown) in zip(host.tools.items(), CASES, strict=True):
        assert tool["inputSchema"]["properties"]["v"] == schema, hint
        assert text(host.call(name, {"v": value})) == shown, hint


def test_recursive_types_use_defs(serve):
    tool = serve(TYPES + "@server.tool\ndef grow(tree: Tree) -> Tree: ...").tools["grow"]
    children = {"children": array({"$ref": "#/$defs/Tree"})}
    assert tool["inputSchema"]["$defs"] == {"Tree": closed(children, "children")}
    tree = {"type": "object", "properties": children, "required": ["children"]}
    assert tool["outputSchema"] == {**tree, "$defs": {"Tree": tree}}


def test_a_failed_conversion_names_the_value(serve):
    host = serve(TYPES + showing("dict[str, list[date | None]]"))
    message = error(host.call("t0", {"v": {"a": [None, "soon"]}}))
    assert message == "invalid value for v.a.1: expected an ISO 8601 date, got 'soon'"


def test_defaults_contexts_and_keywords(serve):
    host = serve("""
        @server.tool
        def first(c: Context, a, b: int = 2, *, c2: "Context | None" = None, d: Any = object()): ...

        @server.tool
        def second(ctx, **rest: int):
            return f"{type(ctx).__name__} {rest}"

        @server.tool
        def third(**rest): ...
    """)
    assert host.tools["first"]["inputSchema"] == closed(
        {"a": {}, "b": {**INTEGER, "default": 2}, "d": {}}, "a"
    )
    assert host.tools["second"]["inputSchema"]["additionalProperties"] == INTEGER
    assert "additionalProperties" not in host.tools["third"]["inputSchema"]
    assert text(host.call("second", {"n": 1.0})) == "Context {'n': 1}"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="typing.Required is newer")
@pytest.mark.parametrize("future", [False, True])
def test_required_and_not_required(serve, future):
    source = """
        class Base(TypedDict):
            a: int
            b: NotRequired[int]

        class Query(Base, total=False):
            c: Annotated[Required[int], "C."]
            d: int
    """
    host = serve(textwrap.dedent(source) + showing("Query"), future=future)
    assert host.tools["t0"]["inputSchema"]["properties"]["v"]["required"] == ["a", "c"]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the type statement is newer")
def test_type_statements(serve):
    host = serve("type Nest[T] = T | list[Nest[T]]\n" + showing("Nest[int]"))
    nest = {"anyOf": [INTEGER, array({"$ref": "#/$defs/Nest"})]}
    assert host.tools["t0"]["inputSchema"]["$defs"] == {"Nest": nest}
    assert text(host.call("t0", {"v": [[1.0]]})) == "[[1]]"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="lazy annotations are newer")
def test_lazy_annotations(serve):
    host = serve("""
        from dataclasses import dataclass

        @dataclass
        class Node:
            next: Node | None

        @server.tool(output_schema={"type": "object"})
        def walk(node: Node) -> OnlyForTypeCheckers:
            return node.next
    """)
    assert host.call("walk", {"node": {"next": {"next": None}}})["structuredContent"] == {"next": None}


def test_pydantic(serve):
    pytest.importorskip("pydantic")
    host = serve("""
        from pydantic import BaseModel, Field, create_model, field_validator

        class Address(BaseModel):
            city: str

            @field_validator("city")
            @classmethod
            def known(cls, city):
                if city == "Atlantis":
                    raise ValueError("it sank")
                return city

        class User(BaseModel):
            home: Address = Field(alias="homeAddress")

        Other = create_model("Other", home=(create_model("Address", street=(str, ...)), ...))

        @server.tool
        def move(user: User, other: Other | None = None, n: Annotated[int, Field(ge=1)] = 1) -> User:
            assert isinstance(user.home, Address)
            return user
    """)
    schema = host.tools["move"]["inputSchema"]
    user, other, n = schema["properties"].values()
    assert user["properties"]["homeAddress"] == {"$ref": "#/$defs/Address"}
    assert other["anyOf"][0]["properties"]["home"] == {"$ref": "#/$defs/_Address"}
    assert [entry["required"] for entry in schema["$defs"].values()] == [["city"], ["street"]]
    assert n == {**INTEGER, "minimum": 1, "default": 1}
    assert "Address" in host.tools["move"]["outputSchema"]["$defs"]

    user = {"homeAddress": {"city": "Oslo"}}
    assert host.call("move", {"user": user})["structuredContent"] == user
    message = error(host.call("move", {"user": {"homeAddress": {"city": "Atlantis"}}}))
    assert message == "invalid value for user.homeAddress.city: Value error, it sank"


GOOGLE = """Find things.

    Args:
        query (dict[str: int]): What to
            look for: anything.

        limit: How many.

    Returns:
        Matches.
    """
NUMPY = """Find things.

    Parameters
    ----------
    query : str
        What to
        look for: anything.
    limit
        How many.

    Returns
    -------
    Matches.
    """
SPHINX = """
    Find things.

    :param str query: What to
        look for: anything.
    :param limit: How many.
    :type limit: int
    :returns: Matches.
    """


@pytest.mark.parametrize(
    ("docstring", "rest"),
    [
        (GOOGLE, "Returns:\n    Matches."),
        (NUMPY, "Returns\n-------\nMatches."),
        (SPHINX, ":returns: Matches."),
    ],
)
def test_docstrings(serve, docstring, rest):
    tool = serve(f"@server.tool\ndef find(query, limit):\n    {docstring!r}").tools["find"]
    assert tool["description"] == f"Find things.\n\n{rest}"
    assert tool["inputSchema"]["properties"] == {
        "query": {"description": "What to look for: anything."},
        "limit": {"description": "How many."},
    }


def unsupported(worker: list[threading.Thread]): ...
def unsupported_return() -> threading.Thread: ...
def undefined(thing: "Absent"): ...  # noqa: F821
def variadic(*things): ...


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (unsupported, r"unsupported\(\): parameter 'worker': Thread has no JSON form; .* pass input_schema="),
        (unsupported_return, r"unsupported_return\(\): the return type: Thread .* pass output_schema="),
        (undefined, r"undefined\(\): parameter 'thing': name 'Absent' is not defined; define or import"),
        (variadic, r"variadic\(\): parameter 'things' cannot be passed by name"),
        ("name", "pass options by keyword"),
    ],
)
def test_mistakes_fail_at_registration(function, message):
    with pytest.raises(TypeError, match=message):
        Server().tool(function)


def test_a_name_is_registered_once():
    register = Server().tool(name="same")
    register(lambda: 1)
    with pytest.raises(ValueError, match="'same' is registered twice"):
        register(lambda: 2)

"""Converters from parsed JSON to declared types.

The host has checked a tool's arguments already. These check again all the same, because that is how
a union finds its member, and because nobody has checked a prompt's arguments or a form's answers.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from . import _json
from ._errors import BadArgument

Converter = Callable[[Any], Any]


def _expected(what: str, value: Any) -> BadArgument:
    return BadArgument(f"expected {what}, got {value!r:.80}")


def member(key: str | int, convert: Converter, value: Any) -> Any:
    """Convert part of a larger value, so that a failure says which part."""
    try:
        return convert(value)
    except BadArgument as error:
        raise BadArgument(error.reason, (key, *error.path)) from None
    except (ValueError, ArithmeticError) as error:  # From a constructor or a validator.
        raise BadArgument(str(error), (key,)) from None


def unchanged(value: Any) -> Any:
    return value


def exactly(kind: type, what: str) -> Converter:
    def convert(value: Any) -> Any:
        if type(value) is not kind:
            raise _expected(what, value)
        return value

    return convert


def integer(value: Any) -> int:
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise _expected("an integer", value)


def number(value: Any) -> float:
    if type(value) in (int, float):
        return float(value)
    raise _expected("a number", value)


def parsed(parse: Callable[[str], Any], what: str, numbers: bool = False) -> Converter:
    """Convert a string, and perhaps the digits of a number, with `parse`."""

    def convert(value: Any) -> Any:
        if type(value) is not str and not (numbers and type(value) in (int, float)):
            raise _expected(what, value)
        try:
            return parse(str(value))
        except (ValueError, ArithmeticError):
            raise _expected(what, value) from None

    return convert


def choice(options: Iterable[Any]) -> Converter:
    pairs = [(_json.plain(option), option) for option in options]

    def convert(value: Any) -> Any:
        for encoded, option in pairs:
            if encoded == value and isinstance(encoded, bool) == isinstance(value, bool):
                return option
        raise _expected(f"one of {_json.text([encoded for encoded, _ in pairs])}", value)

    return convert


def union(members: Sequence[Converter], as_is: Collection[Any]) -> Converter:
    """Keep a value whose type is in `as_is`; give any other to the first member that takes it."""

    def convert(value: Any) -> Any:
        if type(value) in as_is:
            return value
        errors = []
        for attempt in members:
            try:
                return attempt(value)
            except ValueError as error:
                errors.append(error)
        # The member that got furthest into the value is probably the one that was meant.
        raise max(errors, key=lambda error: len(getattr(error, "path", ())))

    return convert


def array(build: Callable[[Any], Any], item: Converter) -> Converter:
    def convert(value: Any) -> Any:
        if type(value) is not list:
            raise _expected("an array", value)
        return build([member(index, item, entry) for index, entry in enumerate(value)])

    return convert


def fixed_tuple(items: Sequence[Converter]) -> Converter:
    def convert(value: Any) -> Any:
        if type(value) is not list or len(value) != len(items):
            raise _expected(f"an array of {len(items)}", value)
        return tuple(member(index, items[index], entry) for index, entry in enumerate(value))

    return convert


def mapping(key: Converter, item: Converter) -> Converter:
    def convert(value: Any) -> Any:
        if type(value) is not dict:
            raise _expected("an object", value)
        return {member(name, key, name): member(name, item, entry) for name, entry in value.items()}

    return convert


def members(known: Mapping[str, Converter], required: Sequence[str], rest: Converter | None) -> Converter:
    """Convert an object to a dict. `rest` takes members that are not known; None refuses them."""

    def convert(value: Any) -> Any:
        if type(value) is not dict:
            raise _expected("an object", value)
        for name in required:
            if name not in value:
                raise BadArgument(f"{name!r} is required")
        converted = {}
        for name, entry in value.items():
            converter = known.get(name, rest)
            if converter is None:
                raise BadArgument(f"{name!r} is not expected")
            converted[name] = member(name, converter, entry)
        return converted

    return convert


def from_text(convert: Converter) -> Converter:
    """Adapt a converter to where all values are strings: URIs, prompt arguments and object keys."""

    def convert_text(value: Any) -> Any:
        try:
            return convert(value)
        except ValueError as error:
            try:
                decoded = _json.loads(value.encode()) if value else value
            except (ValueError, AttributeError):
                raise error from None
            return convert(decoded)

    return convert_text

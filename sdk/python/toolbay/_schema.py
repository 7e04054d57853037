"""From a type hint to a JSON Schema, and to a converter for the values that match it."""

from __future__ import annotations

import collections
import os
import sys
from collections import abc
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from . import _convert, _docstring, _json
from ._convert import Converter
from ._errors import BadArgument
from ._json import Object, loaded

Shape = tuple[Object, Converter]

# Stands for a default that does not exist.
MISSING: Any = object()

_SCALARS: dict[Any, tuple[str, Converter]] = {
    str: ("string", _convert.exactly(str, "a string")),
    bool: ("boolean", _convert.exactly(bool, "true or false")),
    int: ("integer", _convert.integer),
    float: ("number", _convert.number),
    NoneType: ("null", _convert.exactly(NoneType, "null")),
}
_ARRAYS: dict[Any, Callable[[Any], Any]] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], list),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], set),
    frozenset: frozenset,
    tuple: tuple,
    collections.deque: collections.deque,
}
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
_DEFS = "#/$defs/"


class Unsupported(TypeError):
    """A type hint that has no JSON form."""


def is_union(hint: Any) -> bool:
    return get_origin(hint) in (Union, UnionType)


def annotate(schema: Object, description: str | None, default: Any = MISSING) -> Object:
    """Return a member's schema with its documentation, and its default if JSON can show that."""
    schema = dict(schema)
    if description:
        schema["description"] = description
    if default is not MISSING:
        with suppress(TypeError, ValueError):
            schema["default"] = _json.loads(_json.dumps(default))
    return schema


def object_schema(properties: Object, required: list[str], rest: Object | bool = True) -> Object:
    schema: Object = {"type": "object", "properties": properties}
    if required:
        schema["required"] = required
    if rest is not True and rest != {}:
        schema["additionalProperties"] = rest
    return schema


class Schemas:
    """Builds the parts of one schema document, and collects the `$defs` that they refer to.

    Types are written in place, which more models understand; only recursive ones need `$defs`.
    """

    def __init__(self, scope: Mapping[str, Any] | None = None, *, output: bool = False) -> None:
        self._scope = scope or {}
        self._output = output
        self._defs: Object = {}
        self._open: list[Any] = []
        self._names: dict[Any, str] = {}
        self._converters: dict[Any, Converter] = {}

    def document(self, root: Object) -> Object:
        root = self.resolve(root)  # MCP wants to see "type" at the top.
        return {**root, "$defs": self._defs} if self._defs else root

    def resolve(self, schema: Object) -> Object:
        """Return a schema with its `$ref` written out."""
        target = self._defs.get(schema.get("$ref", "").removeprefix(_DEFS))
        if target is None:
            return schema
        return {**target, **{key: value for key, value in schema.items() if key != "$ref"}}

    def member(self, hint: Any, description: str | None, default: Any = MISSING) -> Shape:
        """Return the shape of a parameter or field. A description in the hint wins over the docstring's."""
        schema, convert = self.shape(hint)
        if get_origin(hint) is Annotated and any(isinstance(note, str) for note in hint.__metadata__):
            description = None
        return annotate(schema, description, default), convert

    def shape(self, hint: Any) -> Shape:
        origin, arguments = get_origin(hint) or hint, get_args(hint)
        if hint is None:
            return self.shape(NoneType)
        if hint is Any or hint is object:
            return {}, _convert.unchanged
        if origin is Annotated:
            return self._annotated(arguments[0], arguments[1:])
        if _is_qualifier(origin):
            return self.shape(arguments[0])
        if is_union(hint):
            return self._union(arguments)
        if origin is Literal:
            return _choice(arguments)
        if isinstance(hint, TypeVar):
            return self.shape(hint.__bound__ or Any)
        if hasattr(hint, "__supertype__"):  # NewType
            return self.shape(hint.__supertype__)
        if type(origin).__name__ == "TypeAliasType":
            return self._named(hint, lambda: self.shape(_substitute(origin.__value__, hint)))
        if isinstance(origin, type) and (shape := self._class(hint, origin, arguments)):
            return shape
        raise Unsupported(f"{getattr(hint, '__qualname__', hint)} has no JSON form")

    def _class(self, hint: Any, cls: type, arguments: tuple[Any, ...]) -> Shape | None:
        if cls in _SCALARS:
            name, convert = _SCALARS[cls]
            return {"type": name}, convert
        if cls is tuple and arguments and arguments[-1] is not ...:
            schemas, converters = zip(*map(self.shape, arguments), strict=True)
            size = {"minItems": len(arguments), "maxItems": len(arguments)}
            return {"type": "array", "prefixItems": list(schemas), **size}, _convert.fixed_tuple(converters)
        if cls in _ARRAYS:
            items, convert = self.shape(arguments[0] if arguments else Any)
            unique = {"uniqueItems": True} if issubclass(cls, abc.Set) else {}
            return {"type": "array", "items": items, **unique}, _convert.array(_ARRAYS[cls], convert)
        if cls in _MAPPINGS:
            return self._mapping(*(arguments or (str, Any)))
        if issubclass(cls, Enum):
            return _choice(list(cls))
        if hasattr(cls, "__get_pydantic_core_schema__") or hasattr(cls, "__pydantic_validator__"):
            return self._pydantic(hint)
        if hasattr(cls, "__dataclass_fields__"):
            return self._named(hint, lambda: self._dataclass(hint, cls))
        if hasattr(cls, "__required_keys__"):
            return self._named(hint, lambda: self._typed_dict(hint, cls))
        return _textual(cls)

    def _annotated(self, base: Any, notes: tuple[Any, ...]) -> Shape:
        foreign = [
            note for note in notes if type(note).__module__.startswith(("pydantic", "annotated_types"))
        ]
        constrained = (base, *foreign)
        schema, convert = self._pydantic(Annotated[constrained]) if foreign else self.shape(base)
        for note in notes:
            if isinstance(note, str):
                schema = {**schema, "description": note}
            elif isinstance(note, dict):
                schema = {**schema, **note}
        return schema, convert

    def _union(self, members: tuple[Any, ...]) -> Shape:
        schemas, converters = zip(*map(self.shape, members), strict=True)
        as_is = [member for member in members if isinstance(member, type) and member in _SCALARS]
        return {"anyOf": list(schemas)}, _convert.union(converters, as_is)

    def _mapping(self, key: Any, value: Any) -> Shape:
        (keys, convert_key), (values, convert_value) = self.shape(key), self.shape(value)
        if keys.get("type") in ("object", "array"):
            raise Unsupported(f"{key} cannot be the key of a JSON object")
        schema: Object = {"type": "object"}
        if keys.get("type") == "string" and len(keys) > 1:
            schema["propertyNames"] = keys
        if values:
            schema["additionalProperties"] = values
        return schema, _convert.mapping(_convert.from_text(convert_key), convert_value)

    def _named(self, hint: Any, build: Callable[[], Shape]) -> Shape:
        """Build a type that may contain itself."""
        if hint in self._open or hint in self._names:
            if hint not in self._names:
                self._names[hint] = name = self._free_name(hint.__name__)
                self._defs[name] = {}
            return {"$ref": _DEFS + self._names[hint]}, lambda value: self._converters[hint](value)
        self._open.append(hint)
        try:
            schema, convert = build()
        finally:
            self._open.pop()
        if hint not in self._names:
            return schema, convert
        self._defs[self._names[hint]], self._converters[hint] = schema, convert
        return {"$ref": _DEFS + self._names[hint]}, convert

    def _free_name(self, name: str) -> str:
        while name in self._defs:
            name += "_"
        return name

    def _hints(self, hint: Any, cls: type) -> dict[str, Any]:
        nested = {name: value for name, value in vars(cls).items() if isinstance(value, type)}
        parameters = {parameter.__name__: parameter for parameter in getattr(cls, "__type_params__", ())}
        scope = {**self._scope, **nested, **parameters, cls.__name__: cls}
        hints = get_type_hints(cls, localns=scope, include_extras=True)
        return {name: _substitute(field, hint) for name, field in hints.items()}

    def _dataclass(self, hint: Any, cls: Any) -> Shape:
        import dataclasses

        hints, required, defaults = {}, [], {}
        declared, stored = self._hints(hint, cls), dataclasses.fields(cls)
        for name, field in cls.__dataclass_fields__.items():
            if isinstance(declared[name], dataclasses.InitVar) and not self._output:
                hints[name] = declared[name].type
            elif field in stored and (field.init or self._output):
                hints[name] = declared[name]
            else:
                continue
            if self._output or field.default is field.default_factory is dataclasses.MISSING:
                required.append(name)
            elif field.default is not dataclasses.MISSING:
                defaults[name] = field.default
            elif field.default_factory in (list, dict, set):  # Any other may give a new value each time.
                defaults[name] = field.default_factory()
        schema, convert = self._record(cls, hints, required, defaults)
        return schema, lambda value: cls(**convert(value))

    def _typed_dict(self, hint: Any, cls: Any) -> Shape:
        hints = self._hints(hint, cls)
        required = [name for name in hints if _is_required(hints[name], name in cls.__required_keys__)]
        return self._record(cls, hints, required, {})

    def _record(self, cls: type, hints: Object, required: list[str], defaults: Object) -> Shape:
        # A dataclass without a docstring is given its signature as one.
        generated = (cls.__doc__ or "").startswith(f"{cls.__name__}(")
        description, docs = _docstring.parse(None if generated else cls.__doc__)
        properties, converters = {}, {}
        for name, field in hints.items():
            try:
                shape = self.member(field, docs.get(name), defaults.get(name, MISSING))
            except Unsupported as error:
                raise Unsupported(f"{error} (in {cls.__name__}.{name})") from None
            properties[name], converters[name] = shape
        # A subclass that is returned may well have more members.
        schema = object_schema(properties, required, rest=self._output)
        return annotate(schema, description), _convert.members(converters, required, None)

    def _pydantic(self, hint: Any) -> Shape:
        pydantic = sys.modules.get("pydantic")
        if pydantic is None:
            raise Unsupported(f"{hint} has constraints that need pydantic")
        mode, prefix = "serialization" if self._output else "validation", ""
        try:
            adapter = pydantic.TypeAdapter(hint)
            while True:  # Until no name clashes with a different type's.
                schema = adapter.json_schema(mode=mode, ref_template=_DEFS + prefix + "{model}")
                defs = {prefix + name: entry for name, entry in schema.pop("$defs", {}).items()}
                if all(self._defs.get(name, entry) == entry for name, entry in defs.items()):
                    break
                prefix += "_"
        except pydantic.PydanticUserError as error:
            raise Unsupported(error.message) from None
        self._defs.update(defs)

        def convert(value: Any) -> Any:
            try:
                return adapter.validate_json(_json.dumps(value))  # Strict models take dates only from JSON.
            except pydantic.ValidationError as error:
                first, *others = error.errors()
                more = "".join(f"; {'.'.join(map(str, other['loc']))}: {other['msg']}" for other in others)
                raise BadArgument(first["msg"] + more, first["loc"]) from None

        return schema, convert


def _is_qualifier(origin: Any) -> bool:
    # By name, because they come from `typing` or `typing_extensions`, depending on the version of Python.
    return getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly", "Final")


def _is_required(hint: Any, default: bool) -> bool:
    """Read Required and NotRequired, which a TypedDict itself misses when its annotations are strings."""
    while (origin := get_origin(hint)) is Annotated or _is_qualifier(origin):
        if (name := getattr(origin, "_name", None)) in ("Required", "NotRequired"):
            return bool(name == "Required")
        hint = get_args(hint)[0]
    return default


def _substitute(hint: Any, owner: Any) -> Any:
    """Fill in a hint's type variables from the arguments of a generic such as `Page[User]`."""
    bound = dict(zip(getattr(get_origin(owner), "__parameters__", ()), get_args(owner), strict=False))
    if isinstance(hint, TypeVar):
        return bound.get(hint, hint)
    if bound and get_origin(hint) and (free := getattr(hint, "__parameters__", ())):
        return hint[tuple(bound.get(variable, variable) for variable in free)]
    return hint


def _choice(options: abc.Sequence[Any]) -> Shape:
    values = _json.plain(options)
    kinds = {type(value) for value in values}
    kind = kinds.pop() if len(kinds) == 1 else None
    typed = {"type": _SCALARS[kind][0]} if kind in _SCALARS else {}
    return {**typed, "enum": values}, _convert.choice(options)


def _textual(cls: Any) -> Shape | None:
    """Return the shape of a standard class that travels as a string."""
    for name, form in (("datetime", "date-time"), ("date", "date"), ("time", "time")):
        if issubclass(cls, loaded("datetime", name)):
            convert = _convert.parsed(lambda text: cls.fromisoformat(_iso(text)), f"an ISO 8601 {name}")
            return {"type": "string", "format": form}, convert
    if issubclass(cls, loaded("uuid", "UUID")):
        return {"type": "string", "format": "uuid"}, _convert.parsed(cls, "a UUID")
    if issubclass(cls, loaded("decimal", "Decimal")):
        return {"type": ["string", "number"]}, _convert.parsed(cls, "a decimal number", numbers=True)
    if issubclass(cls, os.PathLike) and cls is not os.PathLike:
        return {"type": "string"}, _convert.parsed(cls, "a path")
    if cls is bytes:
        from base64 import b64decode

        convert = _convert.parsed(lambda text: b64decode(text, validate=True), "base64")
        return {"type": "string", "contentEncoding": "base64"}, convert
    return None


def _iso(text: str) -> str:
    """Rewrite RFC 3339 for Python 3.10, which knows no "Z" and wants three or six decimals."""
    import re

    text = re.sub(r"\.(\d+)", lambda match: f".{match[1]:0<6.6}", text)
    return re.sub("[Zz]$", "+00:00", text)

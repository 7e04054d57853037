"""A function's parameters as one JSON object."""

from __future__ import annotations

from typing import Any

from . import _convert, _json
from ._json import Object
from ._schema import MISSING, Schemas, Shape, Unsupported, object_schema
from ._signature import Signature

_SUPPORTED = "a JSON type, a dataclass, a TypedDict, an enum or a pydantic model"


def explain(signature: Signature, what: str, error: Exception, option: str | None) -> TypeError:
    """Return the error for an annotation that cannot be used. `option` would bypass the annotation."""
    if isinstance(error, NameError):
        fix = "define or import that name, at run time, before the function is registered"
    else:
        fix = f"annotate it with {_SUPPORTED}" + (f", or pass {option}=" if option else "")
    return TypeError(f"{signature.name}(): {what}: {error}; {fix}")


class Parameters:
    """The schema of a function's arguments, and their conversion.

    Args:
        textual: Every value arrives as a string.
        lenient: The schema comes from elsewhere, so pass on as it is what has an unusable annotation.
    """

    def __init__(self, signature: Signature, *, textual: bool = False, lenient: bool = False) -> None:
        self._signature = signature
        self._textual = textual
        self._lenient = lenient
        self._schemas = Schemas(signature.scope)
        self.properties: Object = {}
        self.required = [name for name, default in signature.defaults.items() if default is MISSING]
        converters = {}
        for name, default in signature.defaults.items():
            self.properties[name], converters[name] = self._shape(name, default)
        rest, convert_rest = self._shape(signature.rest, MISSING) if signature.rest else (False, None)
        self.schema = self._schemas.document(object_schema(self.properties, self.required, rest))
        self.convert = _convert.members(converters, self.required, convert_rest)

    def choices(self, name: str) -> list[str]:
        """Return the values of a Literal or enum parameter, as text."""
        schema = self.properties.get(name, {})
        options = map(self._schemas.resolve, schema.get("anyOf", [schema]))
        values = [value for option in options for value in option.get("enum", ())]
        return [value if isinstance(value, str) else _json.text(value) for value in values]

    def _shape(self, name: str, default: Any) -> Shape:
        signature = self._signature
        if isinstance(default, _json.loaded("pydantic.fields", "FieldInfo")):
            raise TypeError(
                f"{signature.name}(): parameter {name!r} has a Field as its default; "
                f"write `{name}: Annotated[..., Field(...)]`"
            )
        try:
            schema, convert = self._schemas.member(signature.hint(name), signature.docs.get(name), default)
        except (Unsupported, NameError) as error:
            if self._lenient:
                return {}, _convert.unchanged
            option = None if self._textual else "input_schema"
            raise explain(signature, f"parameter {name!r}", error, option) from None
        return schema, _convert.from_text(convert) if self._textual else convert

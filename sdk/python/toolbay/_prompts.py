"""Prompts, and the completion of their arguments and of URI templates'."""

from __future__ import annotations

from typing import Any

from . import _json, _wire
from ._call import Call
from ._content import messages
from ._handler import Handler, Reply
from ._json import Object
from ._parameters import Parameters
from ._signature import Signature

# MCP's limit on the values in one completion.
_MAX_VALUES = 100


class Prompt(Handler):
    def __init__(self, signature: Signature, definition: Object) -> None:
        super().__init__(signature)
        self.inputs = inputs = Parameters(signature, textual=True)
        arguments = [
            _json.present(name=name, description=schema.get("description"), required=name in inputs.required)
            for name, schema in inputs.properties.items()
        ]
        derived = _json.present(name=signature.name, description=signature.description or None)
        self.definition = {**derived, "arguments": arguments, **definition}
        self.entry = _wire.blob(4, _json.dumps(self.definition))

    def invoke(self, call: Call) -> Any:
        return self.signature.call(call, self.inputs.convert(_json.loads(call.arguments)))

    def render(self, call: Call, value: Any) -> Reply:
        result = _json.present(description=self.definition.get("description"), messages=messages(value))
        return _json.dumps(result), False


class Completer(Handler):
    def __init__(self, signature: Signature) -> None:
        super().__init__(signature)
        self._names = signature.positions(["value", "arguments"], optional=1)

    def invoke(self, call: Call) -> Any:
        request = _json.loads(call.arguments)
        values = request["argument"].get("value", ""), (request.get("context") or {}).get("arguments") or {}
        return self.signature.call(call, dict(zip(self._names, values, strict=False)))

    def render(self, call: Call, value: Any) -> Reply:
        if isinstance(value, str):
            raise TypeError("a completer returns a list of strings, not one string")
        values = [str(item) for item in _json.plain(list(value or ()))]
        completion = {
            "values": values[:_MAX_VALUES],
            "total": len(values),
            "hasMore": len(values) > _MAX_VALUES,
        }
        return _json.dumps({"completion": completion}), False


def choices_completer(choices: list[str]) -> Completer:
    def complete(value: str) -> list[str]:
        return [choice for choice in choices if choice.casefold().startswith(value.casefold())]

    return Completer(Signature(complete))

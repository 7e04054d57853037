"""Resources, at a fixed URI or behind a URI template."""

from __future__ import annotations

from typing import Any

from . import _json, _wire
from ._call import Call
from ._content import Resource
from ._errors import NO_SUCH_RESOURCE, Fault
from ._handler import Handler, Reply
from ._json import Object
from ._parameters import Parameters
from ._signature import Signature
from ._template import Template


class ResourceReader(Handler):
    may_stream = True

    def __init__(self, signature: Signature, uri: str, definition: Object) -> None:
        super().__init__(signature)
        self.pattern = Template(uri)
        self.is_template = bool(self.pattern.names)
        self.mime_type = definition.get("mimeType")
        self.inputs = Parameters(signature, textual=True)
        for name in self.inputs.required:
            if name not in self.pattern.names:
                raise TypeError(
                    f"{signature.name}(): parameter {name!r} needs a default, or {{{name}}} in {uri}"
                )
        for name in self.pattern.names:
            if name not in signature.defaults and not signature.rest:
                raise TypeError(f"{signature.name}() needs a parameter {name!r} for {{{name}}} in {uri}")
        field, key = (3, "uriTemplate") if self.is_template else (2, "uri")
        derived = _json.present(name=signature.name, description=signature.description or None)
        self.entry = _wire.blob(field, _json.dumps({key: uri, **derived, **definition}))

    def invoke(self, call: Call) -> Any:
        arguments = {}
        if self.is_template and (values := self.pattern.fullmatch(call.name)):
            from urllib.parse import unquote

            arguments = {name: unquote(value) for name, value in values.items()}
        return self.signature.call(call, self.inputs.convert(arguments))

    def render(self, call: Call, value: Any) -> Reply:
        uri = call.name
        if value is None:
            raise Fault(NO_SUCH_RESOURCE, f"no such resource: {uri}", {"uri": uri})
        if isinstance(value, str):
            parts = [Resource(uri, value, mime_type=self.mime_type or "text/plain")]
        elif isinstance(value, (bytes, bytearray, memoryview)):
            parts = [Resource(uri, blob=bytes(value), mime_type=self.mime_type or "application/octet-stream")]
        elif isinstance(value, Resource):
            parts = [value]
        elif isinstance(value, list) and value and all(isinstance(item, Resource) for item in value):
            parts = value
        else:
            parts = [Resource(uri, _json.text(value), mime_type=self.mime_type or "application/json")]
        return _json.dumps({"contents": [part.to_json()["resource"] for part in parts]}), False

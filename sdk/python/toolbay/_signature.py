"""What a function takes and returns, and how to call it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any, get_args, get_type_hints

from . import _docstring
from ._call import Call
from ._context import Context
from ._schema import MISSING

# Flags of a code object. `inspect` has them too, but importing it would double this package's start-up.
_VARARGS, _VARKEYWORDS, _GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x04, 0x08, 0x20, 0x80, 0x200


class Signature:
    """A function's parameters by name, apart from the one that takes the Context.

    Attributes:
        defaults: Each named parameter's default, or MISSING.
        rest: The name of the `**` parameter, if any.
        scope: The local names around the function's definition.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {function!r}; pass options by keyword")
        self.function = function
        source = _unwrap(function, decorators=True)
        named = function if hasattr(function, "__name__") else source
        self.name: str = getattr(named, "__name__", type(function).__name__)
        self.description, self.docs = _docstring.parse(named.__doc__)

        flags = getattr(getattr(_unwrap(function, decorators=False), "__code__", None), "co_flags", 0)
        self.is_async = bool(flags & (_COROUTINE | _ASYNC_GENERATOR))
        self.is_generator = bool(flags & _GENERATOR)

        self._globals = getattr(source, "__globals__", {})
        self.scope = _enclosing_scope(source)
        self.defaults: dict[str, Any] = {}
        self.rest: str | None = None
        self._annotations: dict[str, Any] = {}
        if not self._read_code(function):
            self._inspect(function)
        self._contexts = [name for name in self.defaults if self._is_context(name)]
        for name in self._contexts:
            del self.defaults[name]

    def hint(self, name: str) -> Any:
        """Evaluate the annotation of a parameter, or of "return". Without one, it is Any."""
        holder = SimpleNamespace(__annotations__={name: self._annotations.get(name, Any)})
        return get_type_hints(holder, self._globals, self.scope, include_extras=True)[name]

    def call(self, call: Call, arguments: dict[str, Any]) -> Any:
        if self._contexts:
            arguments.update(dict.fromkeys(self._contexts, Context(call)))
        return self.function(**arguments)

    def positions(self, wanted: Sequence[str], optional: int = 0) -> list[str]:
        """Return the parameters that take these values in order. The last `optional` may be left out."""
        names = list(self.defaults)
        unfilled = [name for name in names[len(wanted) :] if self.defaults[name] is MISSING]
        if unfilled or len(names) < len(wanted) - optional:
            raise TypeError(f"{self.name}() must take ({', '.join(wanted)}), and may take a Context")
        return names[: len(wanted)]

    def _read_code(self, function: Any) -> bool:
        """Read an ordinary function from its code object. Return False for anything else."""
        if not isinstance(function, FunctionType) or {"__wrapped__", "__signature__"} & vars(function).keys():
            return False
        code = function.__code__
        if code.co_posonlyargcount or code.co_flags & _VARARGS:
            return False
        count = code.co_argcount + code.co_kwonlyargcount
        defaults = dict(zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1]))  # noqa: B905
        defaults.update(function.__kwdefaults__ or {})
        self.defaults = {name: defaults.get(name, MISSING) for name in code.co_varnames[:count]}
        self.rest = code.co_varnames[count] if code.co_flags & _VARKEYWORDS else None
        try:
            self._annotations = function.__annotations__
        except NameError:  # Since Python 3.14, this is when they are evaluated.
            return False
        return True

    def _inspect(self, function: Callable[..., Any]) -> None:
        import inspect

        if sys.version_info >= (3, 14):
            from annotationlib import Format

            signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        else:
            signature = inspect.signature(function)
        annotations = {"return": signature.return_annotation}
        for name, parameter in signature.parameters.items():
            annotations[name] = parameter.annotation
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise TypeError(
                    f"{self.name}(): parameter {name!r} cannot be passed by name; "
                    "make it an ordinary parameter, or a list"
                )
            if parameter.kind is parameter.VAR_KEYWORD:
                self.rest = name
            else:
                self.defaults[name] = MISSING if parameter.default is parameter.empty else parameter.default
        self._annotations = {name: hint for name, hint in annotations.items() if hint is not signature.empty}

    def _is_context(self, name: str) -> bool:
        if name not in self._annotations:
            return name == "ctx"
        try:
            hint = self.hint(name)
        except Exception:  # Perhaps imported only for type checkers.
            annotation = self._annotations[name]
            return str(getattr(annotation, "__forward_arg__", annotation)) in ("Context", "toolbay.Context")
        return hint is Context or Context in get_args(hint)


def _unwrap(function: Any, decorators: bool) -> Any:
    """Return the plain function behind partials, methods, callable objects and, if asked, decorators."""
    while True:
        if decorators and hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif isinstance(function, partial):
            function = function.func
        elif hasattr(function, "__func__"):
            function = function.__func__
        elif isinstance(type(function).__call__, FunctionType):
            function = type(function).__call__
        else:
            return function


def _enclosing_scope(function: Any) -> dict[str, Any]:
    """Return the locals of the running function that defined this one, which its annotations may name."""
    if "<locals>" not in getattr(function, "__qualname__", "") or not hasattr(function, "__code__"):
        return {}
    frame: Any = sys._getframe()
    while frame and not any(constant is function.__code__ for constant in frame.f_code.co_consts):
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}

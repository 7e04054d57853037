"""Splits a docstring into its description and what it says of each parameter."""

from __future__ import annotations

_PARAMETER_SECTIONS = frozenset(
    ["args", "arguments", "attributes", "keyword args", "keyword arguments", "other parameters", "parameters"]
)
_SPHINX_PARAMETERS = frozenset(["param", "parameter", "arg", "argument", "key", "keyword", "ivar", "var"])
_SPHINX_TYPES = frozenset(["type", "vartype", "rtype"])


def parse(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Read Google, NumPy or Sphinx style. All but the parameter sections stays in the description."""
    lines = _dedent(docstring or "")
    description: list[str] = []
    parameters: dict[str, str] = {}
    at = 0
    while at < len(lines):
        line = lines[at].strip()
        role, _, rest = line[1:].partition(":") if line.startswith(":") else ("", "", "")
        words = role.split() or [""]
        if line.lower() in _PARAMETER_SECTIONS and _is_numpy_heading(lines, at):
            end = _numpy_section_end(lines, at + 2)
            for head, body in _entries(lines[at + 2 : end]):
                for name in head.partition(":")[0].split(","):
                    parameters[name.strip(" *")] = body
        elif line.endswith(":") and line[:-1].lower() in _PARAMETER_SECTIONS:
            end = _block_end(lines, at)
            if at == 0 and end == 1:  # A heading on the opening line has no indentation to go by.
                end = [*lines, ""].index("")
            for head, body in _entries(lines[at + 1 : end]):
                name, first = _split_google(head)
                parameters[name] = f"{first} {body}".strip()
        elif words[0] in _SPHINX_PARAMETERS or words[0] in _SPHINX_TYPES:
            end = _block_end(lines, at)
            if words[0] in _SPHINX_PARAMETERS:
                parameters[words[-1].lstrip("\\*")] = _join([rest, *lines[at + 1 : end]])
        else:
            end = at + 1
            if line or (description and description[-1]):
                description.append(lines[at])
        at = end
    return "\n".join(description).strip(), parameters


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _dedent(docstring: str) -> list[str]:
    first, *rest = (line.rstrip() for line in docstring.expandtabs().split("\n"))
    margin = min((_indent(line) for line in rest if line), default=0)
    return [first.lstrip(), *(line[margin:] for line in rest)]


def _join(lines: list[str]) -> str:
    return " ".join(" ".join(lines).split())


def _block_end(lines: list[str], start: int) -> int:
    """Return where the lines indented under `lines[start]` end, not counting blank ones after them."""
    end = start + 1
    for at in range(start + 1, len(lines)):
        if lines[at]:
            if _indent(lines[at]) <= _indent(lines[start]):
                break
            end = at + 1
    return end


def _entries(lines: list[str]) -> list[tuple[str, str]]:
    """Return each entry's first line, and the text indented under it."""
    entries = []
    at = 0
    while at < len(lines):
        end = _block_end(lines, at) if lines[at] else at + 1
        if lines[at]:
            entries.append((lines[at].strip(), _join(lines[at + 1 : end])))
        at = end
    return entries


def _split_google(head: str) -> tuple[str, str]:
    """Split `name (type): text`, where the type may hold colons."""
    name, _, text = head.partition(":")
    if "(" in name:
        name, text = head.partition("(")[0], head.partition("):")[2]
    return name.strip(" *"), text.strip()


def _is_numpy_heading(lines: list[str], at: int) -> bool:
    return at + 1 < len(lines) and set(lines[at + 1].strip()) == {"-"}


def _numpy_section_end(lines: list[str], start: int) -> int:
    return next((at for at in range(start, len(lines)) if _is_numpy_heading(lines, at)), len(lines))

"""RFC 6570's `{name}`, which stays within a segment, and `{+name}`."""

from __future__ import annotations

import re


class Template:
    """A fixed URI is a template without variables."""

    def __init__(self, template: str) -> None:
        self._prefix, *parts = re.split(r"\{([^{}]*)\}", template)
        self.names: list[str] = []
        # For each variable, the characters that its value cannot hold, and the literal text behind it.
        self._variables: list[tuple[str, str]] = []
        for part, suffix in zip(parts[::2], parts[1::2], strict=True):
            name = part.removeprefix("+")
            if not name.isidentifier() or name in self.names:
                raise ValueError(
                    f"cannot use {{{part}}} in {template}; write {{name}} or {{+name}}, each name once"
                )
            self.names.append(name)
            self._variables.append(("/?#" if name == part else "\n", suffix))

    def fullmatch(self, uri: str) -> dict[str, str] | None:
        """Return the raw values, if the URI fits. Earlier variables take as much as they can."""
        if not uri.startswith(self._prefix):
            return None
        # Backtracking would let a long URI stall the server. So work from the last variable to the first,
        # and note for each place where the variable would end if it started there, or 0 if it cannot.
        size, start = len(uri), len(self._prefix)
        tables: list[list[int]] = []
        rest_fits = [0] * size + [1]
        for stops, suffix in reversed(self._variables):
            ends, furthest = [0] * (size + 1), 0
            for end in range(size - len(suffix), start, -1):
                if uri[end - 1] in stops:
                    furthest = 0
                elif not furthest and rest_fits[end + len(suffix)] and uri.startswith(suffix, end):
                    furthest = end
                ends[end - 1] = furthest
            tables.insert(0, ends)
            rest_fits = ends
        if not rest_fits[start]:
            return None

        values = {}
        for name, (_, suffix), ends in zip(self.names, self._variables, tables, strict=True):
            values[name] = uri[start : ends[start]]
            start = ends[start] + len(suffix)
        return values

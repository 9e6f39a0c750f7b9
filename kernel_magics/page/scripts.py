"""Joining JavaScript modules into one script, as a file that stands alone needs them."""

from __future__ import annotations

import re
from pathlib import Path

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([./\w-]+\.js)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async )?(?:function|class|const) (\w+))", re.MULTILINE)


def bundle(first: Path) -> str:
    """Return a module and those that it imports, each in a scope of its own."""
    numbers: dict[Path, int] = {}
    scopes: list[str] = []

    def add(path: Path) -> str:
        def imported(found: re.Match[str]) -> str:
            names = found[1].replace(" as ", ": ")
            return f"const {names} = {add((path.parent / found[2]).resolve())};"

        if path not in numbers:
            text = _IMPORT.sub(imported, path.read_text(encoding="utf-8"))
            exports = ", ".join(_EXPORT.findall(text))
            numbers[path] = len(scopes)
            body = f"{_EXPORT.sub('', text)}return {{ {exports} }};"
            scopes.append(f"const module{len(scopes)} = (() => {{\n{body}\n}})();")
        return f"module{numbers[path]}"

    add(first.resolve())
    return "\n".join(['"use strict";', *scopes])

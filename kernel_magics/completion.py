"""Tab completion in a `%%diffsl` cell and after `%diffsl_load`, in place of Python's."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from IPython.core.completer import CompletionContext, SimpleCompletion, context_matcher

from diffsl_lab import Model, inspection
from kernel_magics.options import FLAGS, SWITCHES

_IDENTIFIER = "diffsl"
_CELL_MAGIC = re.compile(r"\s*%%diffsl(?!\S)(.*)\n?((?s:.*))")
_LINE_MAGIC = re.compile(r"""\s*%diffsl_load\s+("[^"]*"|'[^']*'|\S+)(\s.*)""")
_WORD = re.compile(r"(?:[^`]*`[^`]*`)*[^`]*?(`[^`]*|\w*)")

Kinds = dict[str, str]


def install(shell: Any) -> None:
    matchers = shell.Completer.custom_matchers
    others = [each for each in matchers if getattr(each, "matcher_identifier", "") != _IDENTIFIER]
    matchers[:] = [*others, _matcher(shell.user_ns)]


def _matcher(namespace: Mapping[str, Any]) -> Any:
    @context_matcher(identifier=_IDENTIFIER, priority=100)  # type: ignore[untyped-decorator]
    def complete(context: CompletionContext) -> Any:
        if not (found := _candidates(context.full_text, context.text_until_cursor, namespace)):
            return {"completions": []}
        word, known = found
        names = sorted(name for name in known if name.startswith(word))
        return {
            "completions": [SimpleCompletion(name, type=known[name]) for name in names]
            # IPython lets a matcher silence the others only if it has something to offer.
            or [SimpleCompletion(word, type="text")],
            "matched_fragment": word,
            "suppress": True,
        }

    return complete


def _candidates(cell: str, before: str, namespace: Mapping[str, Any]) -> tuple[str, Kinds] | None:
    """Return the word at the cursor and all that may stand there, or None if it is not ours."""
    if load := _LINE_MAGIC.fullmatch(before):
        return _on_the_line(load[2], load[2], _file_text(load[1], namespace), namespace)
    if not (magic := _CELL_MAGIC.fullmatch(cell)) or re.fullmatch(r"\s*%%\w*", before):
        return None
    line, body = magic.groups()
    if typed := _CELL_MAGIC.fullmatch(before):
        return _on_the_line(typed[1], line, body, namespace)
    if placeholder := re.search(r"\{\{[^{}]*?(\w*)$", before):
        return placeholder[1], _variables(namespace)
    word = _WORD.fullmatch(before)
    return word[1] if word else "", inspection.known_names(_base(line, namespace), body)


def _on_the_line(
    before: str, line: str, text: str, namespace: Mapping[str, Any]
) -> tuple[str, Kinds]:
    """Complete the options: `before` is the part of `line` up to the cursor."""
    *earlier, word = re.split(r"\s+", re.sub(r"\s*=\s*", "=", before))
    flag = next((each for each in reversed(earlier) if each.startswith("--")), "")
    flags = dict.fromkeys(FLAGS, "keyword")
    if "=" in word:
        flag, _, word = word.rpartition("=")
    elif word.startswith("-"):
        return word, flags
    elif flag == "--set":
        inputs = inspection.known_inputs(_base(line, namespace), text)
        return word, {f"{name}=": "param" for name in inputs}
    elif flag in SWITCHES or earlier[-1:] != [flag] or not flag:
        models = _variables({name: x for name, x in namespace.items() if isinstance(x, Model)})
        lacks_a_name = "--extend" in line and not _name(before.removesuffix(word))
        return word, models if lacks_a_name else flags
    if flag == "--method":
        return word, dict.fromkeys(inspection.METHODS, "keyword")
    return word.lstrip("${"), _variables(namespace)


def _name(line: str) -> str:
    """Return the first word that is no flag, nor a flag's value."""
    words = re.sub(r"\s*=\s*", "=", line).split()
    for previous, word in zip(["", *words], words, strict=False):
        if word.isidentifier() and (previous in SWITCHES or previous not in FLAGS):
            return word
    return ""


def _base(line: str, namespace: Mapping[str, Any]) -> Model | None:
    """Return the model that the cell extends, if it does."""
    bound = namespace.get(_name(line) or "model")
    return bound if "--extend" in line and isinstance(bound, Model) else None


def _variables(namespace: Mapping[str, Any]) -> Kinds:
    return {name: "instance" for name in namespace if name[0] != "_"}


def _file_text(written: str, namespace: Mapping[str, Any]) -> str:
    path = namespace.get(written.strip("${}")) if written[0] in "${" else written.strip("\"'")
    try:
        return inspection.read_model(Path(str(path)).expanduser())[0]
    except (OSError, ImportError, ValueError):  # Running the line will say what is wrong.
        return ""

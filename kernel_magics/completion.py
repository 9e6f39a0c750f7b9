"""Tab completion inside a `%%diffsl` cell, in place of Python's."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from IPython.core.completer import CompletionContext, SimpleCompletion, context_matcher

from diffsl_lab import Model, inspection
from kernel_magics.options import FLAGS

_IDENTIFIER = "diffsl"
_HEADER = re.compile(r"\s*%%diffsl(?!\S)[ \t]*(\w*)")
_COMMENT = re.compile(r"(?://|#)[^\n]*|/\*.*?\*/", re.DOTALL)
_DEFINED = re.compile(r"\b([A-Za-z][A-Za-z0-9]*)(?:_[A-Za-z0-9]+)?\s*(?:\{(?!\{)|=|\{\{\{)")
_BUILT_IN = "in u dudt M F out stop reset t N pi read".split()


def install(shell: Any) -> None:
    matchers = shell.Completer.custom_matchers
    others = [each for each in matchers if getattr(each, "matcher_identifier", "") != _IDENTIFIER]
    matchers[:] = [*others, _matcher(shell.user_ns)]


def _matcher(namespace: Mapping[str, Any]) -> Any:
    @context_matcher(identifier=_IDENTIFIER, priority=100)  # type: ignore[untyped-decorator]
    def complete(context: CompletionContext) -> Any:
        header = _HEADER.match(context.full_text)
        before = context.text_until_cursor
        if not header or re.fullmatch(r"\s*%%\w*", before):
            return {"completions": []}
        if before.lstrip().startswith("%%"):
            word, known = before.split(" ")[-1], dict.fromkeys(FLAGS, "keyword")
        else:
            word = re.split(r"\W", before)[-1]
            if re.search(r"\{\{[^{}]*$", before):
                known = {name: "instance" for name in namespace if name[0] != "_"}
            else:
                known = _model_names(context.full_text, namespace.get(header[1] or "model"))
        names = sorted(name for name in known if name.startswith(word))
        return {
            "completions": [SimpleCompletion(name, type=known[name]) for name in names]
            # IPython lets a matcher silence the others only if it has something to offer.
            or [SimpleCompletion(word, type="text")],
            "matched_fragment": word,
            "suppress": True,
        }

    return complete


def _model_names(cell: str, bound: object) -> dict[str, str]:
    """Return the kind of each name. The cell is still being typed, so it is not parsed."""
    header, _, body = cell.lstrip().partition("\n")
    base = bound if isinstance(bound, Model) and "--extend" in header else None
    known = dict.fromkeys(_BUILT_IN, "keyword")
    for name, is_function in inspection.known_names(base).items():
        known[name] = "function" if is_function else "instance"
    return known | dict.fromkeys(_DEFINED.findall(_COMMENT.sub("", body)), "instance")

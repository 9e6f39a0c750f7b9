"""Models in other formats, turned into DiffSL."""

from __future__ import annotations

import os
import re

from diffsl_lab.syntax import read_text

# No DiffSL text starts with `<`.
_XML = re.compile(r"\s*<[?!A-Za-z_]")


def read_model(path: str | os.PathLike[str]) -> tuple[str, str]:
    """Return the DiffSL text of a DiffSL or SBML file, and what messages should call that text."""
    return as_diffsl(read_text(path), os.fsdecode(path))


def as_diffsl(text: str, filename: str) -> tuple[str, str]:
    """Do what `read_model` does, for a file that has been read."""
    if not _XML.match(text):
        return text, filename
    from diffsl_lab.importing import sbml

    return sbml.to_diffsl(text, filename), f"{filename} as DiffSL"

"""From XML to one flat libSBML document, without fetching anything."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any
from xml.parsers import expat

from diffsl_lab.importing.sbml.library import libsbml
from diffsl_lab.importing.sbml.refusals import Refusal, reporting
from diffsl_lab.syntax import read_text
from diffsl_lab.syntax.source import Source

# libSBML recurses on the elements, and on the operands of a sum, and would overflow its stack.
_DEEPEST = 500
_MOST_OPERANDS = 5000

_DECLARATION = re.compile(r"\s*<\?xml\s[^>]*\?>")
_PACKAGE = re.compile(r"http://www\.sbml\.org/sbml/level3/version\d+/(\w+)/version\d+")
_REMOTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:|[/\\]{2}")
# Faults of notes, annotations, metaids, SBO terms and units, which no result depends on.
_HARMLESS = {
    *range(10307, 10310),
    10311,
    *range(10401, 10405),
    *range(10501, 10600),
    *range(10701, 10806),
    *range(20401, 20422),
}


def read_document(text: str, filename: str) -> Any:
    """Return the SBML in `text`, with its submodels merged, or raise `CompileError`."""
    return _read(Source(text, filename), (), {})


def _read(source: Source, readers: tuple[Path, ...], seen: dict[Path, Any]) -> Any:
    """`readers` are the files that led to this one, and `seen` holds those that are sound."""
    with reporting(source):
        _Screen().check(source.text)
        document = libsbml.readSBMLFromString(_declared_as_unicode(source.text))
        _raise_errors(document)
        if document.getLevel() < 2:
            raise Refusal(document.getLine(), "SBML level 1 is not supported: use level 2 or 3")
        if not readers and document.getModel() is None:
            raise Refusal(document.getLine(), "the file holds no model")
        if comp := document.getPlugin("comp"):
            path = Path(os.path.abspath(source.filename))
            for external in comp.getListOfExternalModelDefinitions():
                _check_external(external, (*readers, path), seen)
            if not readers:
                document.setLocationURI(f"file:{path.as_posix()}")
                _flatten(document)
        return document


def _declared_as_unicode(text: str) -> str:
    """The text is decoded already, whatever its declaration says. Lines keep their numbers."""
    found = _DECLARATION.match(text)
    rest = "\n" * found[0].count("\n") + text[found.end() :] if found else text
    return '<?xml version="1.0" encoding="UTF-8"?>' + rest


class _Screen:
    """Refuses XML that is malformed, is not SBML, or would harm libSBML."""

    def __init__(self) -> None:
        self._parser = expat.ParserCreate(namespace_separator=" ")
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.StartDoctypeDeclHandler = self._doctype
        self._children: list[int] = []

    def check(self, text: str) -> None:
        try:
            self._parser.Parse(_declared_as_unicode(text), True)
        except expat.ExpatError as error:
            message = f"the XML is malformed: {expat.ErrorString(error.code)}"
            raise Refusal(error.lineno, message) from None

    def _refusal(self, message: str, hint: str = "") -> Refusal:
        return Refusal(self._parser.CurrentLineNumber, message, hint)

    def _doctype(self, name: str, system: str | None, public: str | None, subset: bool) -> None:
        if system or subset:
            message = "a DOCTYPE, which can define entities or name other files, is not supported"
            raise self._refusal(message, "remove it: SBML needs none")

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if not self._children:
            self._check_root(name.rpartition(" ")[2], attributes)
        elif len(self._children) > _DEEPEST:
            raise self._refusal(f"the XML is nested more than {_DEEPEST} deep")
        else:
            self._children[-1] += 1
        self._children.append(0)

    def _end(self, name: str) -> None:
        if self._children.pop() > _MOST_OPERANDS and name.endswith(" apply"):
            raise self._refusal(f"an operator has more than {_MOST_OPERANDS:,} operands")

    def _check_root(self, tag: str, attributes: dict[str, str]) -> None:
        if tag != "sbml":
            raise self._refusal(f"this is XML, but not SBML: it starts with `<{tag}>`")
        for attribute, value in attributes.items():
            namespace, _, name = attribute.rpartition(" ")
            package = found[1] if (found := _PACKAGE.fullmatch(namespace)) else namespace
            is_required = name == "required" and value.strip() in ("true", "1")
            if is_required and package != "comp":
                raise self._refusal(f"the SBML package `{package}` is not supported")


def _raise_errors(document: Any) -> None:
    logged = (document.getError(at) for at in range(document.getNumErrors()))
    errors = [e for e in logged if (e.isError() or e.isFatal()) and e.getErrorId() not in _HARMLESS]
    # The first error of a flattening says no more than that it failed.
    errors.sort(key=lambda error: error.getErrorId() == libsbml.CompModelFlatteningFailed)
    if errors:
        summary = errors[0].getShortMessage().rstrip(".")
        # The last line is about this instance, unless it cites the specification.
        last = errors[0].getMessage().strip().split("\n")[-1]
        detail = "" if last.startswith("Reference:") else last[:400]
        raise Refusal(errors[0].getLine(), f"the SBML is invalid: {summary}. {detail}")


def _check_external(external: Any, readers: tuple[Path, ...], seen: dict[Path, Any]) -> None:
    """Screen a file that libSBML will open."""
    line, written = external.getLine(), external.getSource()
    location = written.removeprefix("file:")
    if _REMOTE.match(location):
        message = f"the external model `{written}` is remote, and is not fetched"
        raise Refusal(line, message, "save it beside this file, and give its name as the `source`")
    path = Path(os.path.abspath(readers[-1].parent / location))
    if path in readers or path in seen:
        return  # libSBML tells whether the models in them make a cycle.
    if not os.path.isfile(path):
        raise Refusal(line, f"the external model `{written}` is not a file beside this one")
    try:
        seen[path] = _read(Source(read_text(path), str(path)), readers, seen)
    except OSError as error:
        message = f"the external model `{written}` cannot be read: {error.strerror}"
        raise Refusal(line, message) from None


def _flatten(document: Any) -> None:
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)
    document.getErrorLog().clearLog()
    status = document.convert(options)
    if status != libsbml.LIBSBML_OPERATION_SUCCESS:
        _raise_errors(document)
        raise Refusal(document.getLine(), "the submodels of the package `comp` cannot be merged")

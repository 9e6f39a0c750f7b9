"""From a model's text to its abstract syntax tree."""

from diffsl_lab.syntax.files import read_text
from diffsl_lab.syntax.names import spell
from diffsl_lab.syntax.parser import ParseError, parse

__all__ = ["ParseError", "parse", "read_text", "spell"]

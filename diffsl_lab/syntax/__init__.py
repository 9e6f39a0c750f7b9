"""From a model's text to its abstract syntax tree, and back."""

from diffsl_lab.syntax.files import read_text
from diffsl_lab.syntax.names import spell
from diffsl_lab.syntax.parser import ParseError, parse
from diffsl_lab.syntax.unparsing import unparse

__all__ = ["ParseError", "parse", "read_text", "spell", "unparse"]

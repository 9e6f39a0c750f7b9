"""Save the parser's table after a change to the grammar: `python -m tools.parser_table`."""

import json

from diffsl_lab.syntax.grammar import GRAMMAR
from diffsl_lab.syntax.lalr import SAVED_TABLE, make_table

if __name__ == "__main__":
    text = json.dumps(make_table(GRAMMAR), separators=(",", ":"))
    SAVED_TABLE.write_text(text.replace("},{", "},\n{") + "\n", encoding="ascii", newline="\n")

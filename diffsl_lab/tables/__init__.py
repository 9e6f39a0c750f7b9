"""Tables as people have them: in memory or in a file, with text where numbers belong."""

from diffsl_lab.tables.columns import FileColumn, is_missing, named_columns, numbers, row_name
from diffsl_lab.tables.files import read_table

__all__ = ["FileColumn", "is_missing", "named_columns", "numbers", "read_table", "row_name"]

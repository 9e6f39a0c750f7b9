from diffsl_lab.tables import named_columns, numbers

__all__ = ["named_columns", "numbers"]

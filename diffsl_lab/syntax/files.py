"""Reading text files as people save them."""

from __future__ import annotations

import codecs
import os

from diffsl_lab.limits import MAX_SOURCE_LENGTH

# UTF-32 comes first: its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: str | os.PathLike[str], *, limit: int = MAX_SOURCE_LENGTH) -> str:
    """Return a file's text, with no byte-order mark and with `\\n` ending its lines.

    The file may be in UTF-8, UTF-16 or Latin-1. Raises `ValueError`, before reading it all, if it
    has more than `limit` characters.
    """
    most = 4 * (limit + 2)  # A character takes 4 bytes at most.
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size  # A pipe has none.
        text = decode(file.read(size or most)) if size <= most else None
    if text is None or len(text) > limit:
        raise ValueError(f"`{os.fspath(path)}` is too large: the limit is {limit:,} characters")
    return normalize(text)


def normalize(text: str) -> str:
    """Drop a byte-order mark, and end every line with `\\n`."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def decode(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return content.decode(encoding, errors="replace")
    # UTF-16 without a mark: most characters are ASCII, so every other byte is zero.
    head = content[:256]
    for encoding, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if 2 * high_bytes.count(0) > len(high_bytes):
            return content.decode(encoding, errors="replace")
    content = content.removeprefix(codecs.BOM_UTF8)
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError:
        # Windows' superset of Latin-1, which adds curly quotes and dashes.
        return content.decode("cp1252", errors="replace")

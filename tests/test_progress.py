"""The progress bar promises only what it knows, and only where someone looks."""

import io

import pytest

from diffsl_lab import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    "stream, is_even, wanted",
    [(io.StringIO, True, ""), (Terminal, False, "00:00"), (Terminal, True, "left")],
)
def test_what_the_bar_ends_with(stream, is_even, wanted, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr", written := stream())
    bar = progress.Progress("solving", is_even=is_even)
    bar(1e-12)
    shown = written.getvalue()
    bar.close()
    assert shown[-5:].strip() == wanted

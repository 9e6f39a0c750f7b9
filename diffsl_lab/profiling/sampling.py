"""A thread that wakes again and again, and counts the values that it finds in a word."""

from __future__ import annotations

import ctypes
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Thread, get_ident
from typing import Any

from diffsl_lab.arrays import IntArray
from diffsl_lab.native import Ints, Record, atomic_load, build, native


class _Watch(Record):
    word: Ints
    counts: Ints
    is_over: Ints
    sleep: Callable[[int], None]
    pause: int
    has_clock: bool
    clock: int
    """That of the watched thread's processor time."""
    read_clock: Callable[[int, Ints], None]


@native
def _sample(watch: _Watch) -> None:
    """Native, as a Python thread could look only while the solve did not hold the GIL."""
    now, before = Ints.zeros(2), -1
    while not atomic_load(watch.is_over, 0):
        value = atomic_load(watch.word, 0)
        if watch.has_clock:
            watch.read_clock(watch.clock, now)
        if not watch.has_clock or now[1] != before:  # It may be waiting for a core.
            watch.counts[value] += 1
        before = now[1]
        watch.sleep(watch.pause)


@contextmanager
def sampling(word: Ints, values: int) -> Iterator[IntArray]:
    """Yield the growing counts of each of the `values`, from 0, that `word[0]` may have."""
    watch = _Watch(word=word, counts=Ints.zeros(values), is_over=Ints.zeros(1), **_system_calls())
    thread = Thread(target=build(_sample), args=(watch,), name="diffsl-lab profile", daemon=True)
    try:
        thread.start()
        yield watch.counts.numpy
    finally:
        watch.is_over[0] = 1
        thread.join()


def _system_calls() -> dict[str, Any]:
    if sys.platform == "win32":
        return {"sleep": _address(ctypes.windll.kernel32.Sleep), "pause": 1}  # In milliseconds.
    library = ctypes.CDLL(None)
    calls = {"sleep": _address(library.usleep), "pause": 50}
    if sys.platform == "linux":
        clock = time.pthread_getcpuclockid(get_ident())
        calls |= {"has_clock": True, "clock": clock, "read_clock": _address(library.clock_gettime)}
    return calls


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0

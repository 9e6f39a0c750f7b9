"""Find functions in memory or on disk, and compile the rest as one batch."""

import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from weakref import WeakValueDictionary

from diffsl_lab.jit import disk
from diffsl_lab.jit.aside import is_aside
from diffsl_lab.jit.library import Library
from diffsl_lab.jit.pipeline import check_level, translate
from diffsl_lab.jit.targets import host

# How much code that nobody is using stays linked, in case it is wanted again.
MAX_IDLE_LIBRARIES = 128
MAX_IDLE_BYTES = 16 * 2**20

LONG_MODULE = 100_000  # Characters of IR that may keep LLVM busy for a noticeable time.


@dataclass(frozen=True, slots=True)
class LinkedFunction:
    """A function in memory. `address` is good for as long as `library` is alive."""

    address: int
    library: Library
    reused: bool  # Whether it came from a cache.


class _Memory:
    """Every library that is alive, and a hold on those that were used last."""

    def __init__(self) -> None:
        self._alive: WeakValueDictionary[tuple[str, int], Library] = WeakValueDictionary()
        self._recent: OrderedDict[Library, None] = OrderedDict()
        self.reset_locks()

    def reset_locks(self) -> None:
        """Start with no lock held, as a forked child must: the holders did not come along."""
        self._lock = threading.RLock()
        self._builds: WeakValueDictionary[object, threading.RLock] = WeakValueDictionary()

    def build_lock(self, keys: Sequence[str], level: int) -> "threading.RLock":
        """Return the lock that keeps two threads from compiling the same batch."""
        with self._lock:
            return self._builds.setdefault((level, *keys), threading.RLock())

    def get(self, key: str, level: int) -> Library | None:
        with self._lock:
            library = self._alive.get((key, level))
            if library is not None and library in self._recent:
                self._recent.move_to_end(library)
            return library

    def add(self, library: Library) -> None:
        released = []  # Freeing code waits for LLVM, so it must happen outside our lock.
        with self._lock:
            for key in library.addresses:
                self._alive[key, library.level] = library
            self._recent[library] = None
            size = sum(held.size for held in self._recent)
            while len(self._recent) > MAX_IDLE_LIBRARIES or size > MAX_IDLE_BYTES:
                released.append(self._recent.popitem(last=False)[0])
                size -= released[-1].size


_memory = _Memory()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _memory.reset_locks())


def load(
    keys: Sequence[str],
    build: Callable[[list[str]], str],
    *,
    level: int,
    needs: Sequence[Library] = (),
) -> dict[str, LinkedFunction]:
    """Return the functions named `keys`, compiling only those that no cache holds.

    Parameters
    ----------
    keys
        Symbol names. Each must include a hash of all that its function's code depends on.
    build
        Given the missing keys, returns one LLVM module that defines them, with no target triple
        or data layout. It may call the system's C library, and the keys of `needs`.
    level
        0 compiles fastest, 1 adds a good back end, and 2 adds LLVM's O2 passes.
    needs
        Libraries that the module calls. The result keeps them alive.
    """
    check_level(level)
    keys = list(dict.fromkeys(keys))
    offered = {name: library for library in needs for name in library.addresses}
    with _memory.build_lock(keys, level):
        found = {key: library for key in keys if (library := _find(key, level, offered))}
        libraries = dict(found)
        if missing := [key for key in keys if key not in found]:
            ir = build(missing)
            work = functools.partial(_compile, ir, missing, level, offered)
            built = _interruptibly(work) if len(ir) >= LONG_MODULE else work()
            libraries |= dict.fromkeys(missing, built)
    return {
        key: LinkedFunction(libraries[key].addresses[key], libraries[key], key in found)
        for key in keys
    }


def is_cached(key: str, level: int) -> bool:
    """Tell whether `load` would find `key` without compiling."""
    return _find(key, level, {}) is not None


def _find(key: str, level: int, offered: Mapping[str, Library]) -> Library | None:
    if library := _memory.get(key, level):
        return library
    batch = disk.read(key, level)
    if batch is None:
        return None
    # The other functions of the batch may call libraries that today's caller has no use for.
    imports = {}
    for name, its_level in batch.imports.items():
        provider = offered.get(name) or _find(name, its_level, offered)
        if provider is None:
            return None
        imports[name] = provider
    return _link(batch, imports)


def _compile(ir: str, keys: list[str], level: int, offered: Mapping[str, Library]) -> Library:
    imports = {name: found for name, found in offered.items() if name not in keys and name in ir}
    batch = disk.ObjectCode(b"", level, keys, {name: each.level for name, each in imports.items()})
    if is_aside():
        from diffsl_lab.jit.child import compile_in_child

        if code := compile_in_child(ir, batch):
            return _link(replace(batch, code=code), imports)
    batch = replace(batch, code=translate(ir, "object", level, host()))
    library = _link(batch, imports)
    disk.write(batch)
    return library


def _interruptibly(work: Callable[[], Library]) -> Library:
    """Wait for `work` in a way that Ctrl-C can end, as a call into LLVM cannot be.

    The work itself goes on, and its result is cached.
    """
    outcome: SimpleQueue[Library | Exception] = SimpleQueue()

    def run() -> None:
        try:
            outcome.put(work())
        except Exception as error:
            outcome.put(error)

    if threading.current_thread() is not threading.main_thread():
        return work()
    try:
        threading.Thread(target=run, name="diffsl-lab-compile", daemon=True).start()
    except RuntimeError:  # The system allows no more threads, or Python is shutting down.
        return work()
    while True:
        with suppress(Empty):  # Not every system lets a signal end a wait.
            result = outcome.get(timeout=0.1)
            if isinstance(result, Exception):
                raise result
            return result


def _link(batch: disk.ObjectCode, imports: Mapping[str, Library]) -> Library:
    library = Library(batch.code, batch.exports, imports, batch.level)
    _memory.add(library)
    return library

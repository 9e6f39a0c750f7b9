"""The cache of object code on disk. Whatever goes wrong with it costs only time.

A batch of functions is one `.batch` file, named after the hash of its bytes, so that the name is
also its checksum. Each function has a `.key` file that holds its batch's name. Files appear by
renaming and are checked as they are read, so processes need no lock.
"""

import functools
import hashlib
import json
import os
import random
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from diffsl_lab.jit.targets import host
from diffsl_lab.version import __version__

MAX_BYTES = 256 * 2**20
_BLOCK = 4096  # What even the smallest file takes up.
_OUR_FILES = re.compile(r"[0-9a-f]{32}\.(key|batch|partial)")
_dice = random.SystemRandom()  # Leaves the user's seeded stream alone.


@dataclass(frozen=True, slots=True)
class ObjectCode:
    """Object code, with what it takes to link it."""

    code: bytes
    level: int
    exports: list[str]
    imports: dict[str, int]  # The functions of other batches that it calls, and their levels.


def digest(*parts: str | bytes) -> str:
    """Return 32 hexadecimal digits that identify this sequence of parts."""
    state = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()[:32]


def folder() -> Path:
    """Return where object code is kept."""
    if chosen := os.environ.get("DIFFSL_LAB_CACHE"):
        return Path(os.path.expanduser(chosen), "objects")
    import platformdirs

    return Path(platformdirs.user_cache_dir("diffsl-lab", appauthor=False), "objects")


def read(key: str, level: int) -> ObjectCode | None:
    """Return the batch that defines `key`, if it is there, intact, and made for this machine."""
    root = folder()
    pointer = root / _key_file(key, level)
    try:
        name = pointer.read_bytes()[:32].decode("ascii")
        if not _OUR_FILES.fullmatch(f"{name}.batch"):
            return None
        path = root / f"{name}.batch"
        content = path.read_bytes()
    except (OSError, ValueError):
        return None
    if digest(toolchain(), content) != name:
        return None
    header, _, code = content.partition(b"\n")
    batch = ObjectCode(code, *json.loads(header))
    if batch.level != level or key not in batch.exports:
        return None
    with suppress(OSError):  # The times of last use decide what `_trim` removes.
        os.utime(pointer)
        os.utime(path)
    return batch


def write(batch: ObjectCode) -> None:
    """Store `batch` so that each of its functions can be found, if the folder lets us."""
    header = json.dumps([batch.level, batch.exports, batch.imports])
    content = header.encode() + b"\n" + batch.code
    name = digest(toolchain(), content)
    root = folder()
    with suppress(OSError):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = root / f"{os.urandom(16).hex()}.partial"
        partial.write_bytes(content)
        try:
            partial.replace(root / f"{name}.batch")
        except PermissionError:  # On Windows, somebody is reading that file, which equals ours.
            partial.unlink()
        for key in batch.exports:  # A reader that finds one half written takes it for a miss.
            (root / _key_file(key, batch.level)).write_bytes(name.encode())
        # Listing the folder is slow, and no process knows what the others have written. By
        # chance, then, we look about once for each sixteenth of the limit that anyone writes.
        if _dice.random() * MAX_BYTES < 16 * (len(content) + _BLOCK * (1 + len(batch.exports))):
            _trim(root)


def _trim(root: Path) -> None:
    """Remove the least recently used of our files, until they fill at most 3/4 of the limit."""
    files = []
    for entry in os.scandir(root):
        if _OUR_FILES.fullmatch(entry.name):
            with suppress(OSError):  # Another process may be trimming too.
                status = entry.stat()
                files.append((status.st_mtime_ns, max(status.st_size, _BLOCK), entry.path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > MAX_BYTES * 3 // 4:
            with suppress(OSError):
                os.unlink(path)


def _key_file(key: str, level: int) -> str:
    return f"{digest(toolchain(), str(level), key)}.key"


@functools.cache
def toolchain() -> str:
    """Identify everything but the IR and the level that shapes object code."""
    versions = (__version__, llvmlite.__version__)
    recipe = [Path(__file__).with_name(name).read_bytes() for name in ("pipeline.py", "disk.py")]
    return digest(repr((host(), llvm.llvm_version_info, versions)), *recipe)

"""Finding the functions of the system's C library."""

import ctypes
import functools
import struct
import sys

import llvmlite.binding as llvm

# A Windows process has several C libraries, which round differently. This one is Python's own;
# the others supply `Sleep` and `__chkstk`, which a function with a large stack frame calls.
_LIBRARIES = ("ucrtbase", "kernel32", "ntdll") if sys.platform == "win32" else (None,)


@functools.cache
def c_address(name: str) -> int | None:
    """Return where a C function is, or None if the system has none of that name."""
    for library in _LIBRARIES:
        if function := getattr(ctypes.CDLL(library), name, None):
            return ctypes.cast(function, ctypes.c_void_p).value
    return None


def c_imports(code: bytes) -> dict[str, int]:
    """Return the addresses of the C functions that a 64-bit ELF object calls."""
    with llvm.ObjectFileRef.from_data(code) as file:
        sections = {section.name(): section.data() for section in file.sections()}
    strings = sections[b".strtab"]
    undefined = (
        strings[start : strings.index(0, start)].decode()
        for start, section in struct.iter_unpack("<I2xH16x", sections[b".symtab"])
        if start and not section
    )
    return {name: address for name in undefined if (address := c_address(name))}

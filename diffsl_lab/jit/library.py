"""Object code, linked into this process."""

import functools
import itertools
import sys
from collections.abc import Iterable, Mapping

import llvmlite.binding as llvm

from diffsl_lab.jit.c_library import c_imports
from diffsl_lab.jit.pipeline import target_machine
from diffsl_lab.jit.targets import host

_serial_numbers = itertools.count()
_LIBRARIES_PER_LINKER = 64


class Library:
    """One batch of functions. Their code stays in memory for as long as this object does.

    Attributes
    ----------
    addresses
        Where each exported function is.
    level
        The optimisation level that they were compiled at.
    size
        The object code's length in bytes.
    """

    def __init__(
        self, code: bytes, exports: Iterable[str], imports: Mapping[str, "Library"], level: int
    ) -> None:
        exports = list(exports)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        called = {name: library.addresses[name] for name, library in imports.items()}
        if sys.platform == "win32":  # LLVM would take `sin` from whichever DLL was loaded last.
            called = c_imports(code) | called
        for name, address in called.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        number = next(_serial_numbers)
        self._linker = _linker(number // _LIBRARIES_PER_LINKER)
        self._tracker = builder.link(self._linker, f"library{number}")
        # LLVM frees a library when its tracker goes, even if another one still calls it.
        self._needs = set(imports.values())
        self.addresses: dict[str, int] = {name: self._tracker[name] for name in exports}
        self.level = level
        self.size = len(code)


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> llvm.LLJIT:
    """A linker keeps kilobytes for each library that it ever had, until its last one has gone."""
    # JITLink keeps an object's sections together, which the small code model relies on.
    machine = target_machine(host(), optimising=False)
    return llvm.create_lljit_compiler(machine, use_jit_link=not host().scattered)

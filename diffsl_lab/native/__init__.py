"""A small typed subset of Python, translated to LLVM IR. The same functions run under CPython.

    class Sum(Record):
        n: int
        values: Floats

    @native
    def add_up(job: Sum, start: float) -> float:
        for i in range(job.n):
            start += job.values[i]
        return start

    job = Sum(n=3, values=np.ones(3))
    add_up(job, 0.0)            # CPython, with bounds checks
    build(add_up)(job, 0.0)     # machine code, without the GIL; also `.address`
    llvm_ir(add_up)             # its text

Types (annotate every parameter and result; a local takes the type of its first value)
    float, int (64 bits), bool; `Int32` for C's int in signatures; tuples of these as results.
    `Floats`, `Ints`, `Int32s`: pointers. `a[i]`; `a[k:]` is the view from k on. No length and no
        negative positions. In Python, `Floats(ndarray)` wraps and `.numpy` unwraps.
        `Floats.zeros(n)` allocates; in native code n is constant and the memory is on the stack.
    `Record` subclasses: passed and nested by reference; fields are 8 bytes each, in order, and zero
        unless given. A record keeps alive the arrays, records and code that Python put in it. Its
        constructor takes NumPy arrays for array fields and addresses for function fields. In native
        code the constructor makes a record on the stack, which lasts until the function returns.
        A field of type `Embedded[Inner]` holds the record itself; assigning to it copies.
    `Address`: an opaque pointer, false when 0. `address_of(x)` and `Address(i)` make one;
        `Floats.at(a)`, `SomeRecord.at(a)` and `function_at(a, Signature)` cast it. LLVM is told
        that different fields and element types never share memory, so view each place one way.
    `Callable[[...], ...]`: a C function pointer. The name of a native function is one, and so is
        a module-level `c_function("name", Signature)`.
    `Lanes`: four floats at once. `a.load(i)`, `a.gather(i)`, `a.store(i, v)`, `splat(x)`, `v[k]`,
        `total(v)`, arithmetic (also with floats), `abs`, `fma`, `sqrt`, `larger`, `smaller`.
    `Number` is `Lanes`, in a formula that `lockstep.py` may also apply to floats.

Statements
    Assignment (augmented, annotated, tuple), `if`, `while`, `for` over `range` or
    `reversed(range(...))`, `break`, `continue`, `return`, `pass`, calls (with keywords, defaults).

Expressions
    Arithmetic but `**`, bit operations, comparisons, `and`, `or`, `not`, `a if c else b`, `abs`,
    `min`, `max`, `int`, `float`, `bool`: all as in Python, so `//` floors, and `max(a, b)` is `a`
    if either is NaN. The functions exported here: `sqrt`, `fma`, `isfinite`, the atomics...
    Module-level numbers, `IntEnum` members and tuples of numbers (tables) are constants.

One block of memory
    A field `Annotated[Floats, "rows * width"]` declares its length, in the fields of some record of
    sizes. `place(Job, sizes, memory)` puts a record and all its arrays, those of embedded records
    too, in `footprint(Job, sizes)` zeroed bytes, such as a `MemoryBlock`. `Embed(rows="n + 1")`
    in place of `Embedded` defines names for the inner record.

Specialisation
    `SIZE = Setting("size", 0)` at module level; `SIZE.value` is a constant, chosen by
    `build(f, {SIZE: 3})`, or under CPython by `with using({SIZE: 3})`. A branch on a constant is
    not translated when dead: `n = SIZE.value or job.n`, `if WITH_EVENTS.value: ...`.
    A `Binding` likewise stands for a function, a record class, a table, or a named tuple of those.

`@native(inline=True)` forces inlining and `inline=False` forbids it. `disjoint=True` promises that
no array parameter that is written overlaps another. `rolled=True` keeps LLVM from vectorising a
function's `for` loops, or unrolling those of unknown length: short loops then run faster, and all
compile faster. No fast-math flag is ever set, so every optimisation level gives the same bits.
Anything else raises `TranslationError`, with file and line.

The files
    Under CPython: `memory`, `blocks`, `lanes`, `calls`, `primitives`. Types and marks: `kinds`,
    `definitions`, `inlined`. The translator, from the bottom up: `values`, `intrinsics`,
    `expressions`, `statements`; then `masks` and `lockstep`, for several runs at once. Its output
    goes to this process through `compiled`, and to C or a browser through `libraries`.
"""

from diffsl_lab.native.blocks import MemoryBlock, footprint, place
from diffsl_lab.native.calls import address_of, function_at
from diffsl_lab.native.compiled import Compiled, build, build_all, is_built, llvm_ir
from diffsl_lab.native.definitions import Binding, Setting, c_function, native, using
from diffsl_lab.native.kinds import Address, Int32, TranslationError
from diffsl_lab.native.lanes import Lanes
from diffsl_lab.native.memory import Embed, Embedded, Floats, Int32s, Ints, Record, copy_record
from diffsl_lab.native.primitives import (
    Number,
    atomic_add,
    atomic_compare_exchange,
    atomic_load,
    atomic_store,
    bits_to_float,
    copysign,
    float_to_bits,
    floor,
    fma,
    isfinite,
    isnan,
    larger,
    smaller,
    spin_hint,
    splat,
    sqrt,
    thread_yield,
    total,
)
from diffsl_lab.simd import LANES

__all__ = [
    "LANES",
    "Address",
    "Binding",
    "Compiled",
    "Embed",
    "Embedded",
    "Floats",
    "Int32",
    "Int32s",
    "Ints",
    "Lanes",
    "MemoryBlock",
    "Number",
    "Record",
    "Setting",
    "TranslationError",
    "address_of",
    "atomic_add",
    "atomic_compare_exchange",
    "atomic_load",
    "atomic_store",
    "bits_to_float",
    "build",
    "build_all",
    "c_function",
    "copy_record",
    "copysign",
    "float_to_bits",
    "floor",
    "fma",
    "footprint",
    "function_at",
    "is_built",
    "isfinite",
    "isnan",
    "larger",
    "llvm_ir",
    "native",
    "place",
    "smaller",
    "spin_hint",
    "splat",
    "sqrt",
    "thread_yield",
    "total",
    "using",
]

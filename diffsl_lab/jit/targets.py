"""The machines that we generate code for."""

import functools
from dataclasses import dataclass, replace

import llvmlite.binding as llvm


@dataclass(frozen=True, slots=True)
class Target:
    """A processor and its calling convention, in LLVM's terms."""

    triple: str
    cpu: str
    features: str = ""
    abi: str = ""
    scattered: bool = False
    """Whether the linker may put an object's sections any distance apart."""


# The list is fixed because LLVM ends the process over a name that it does not know.
FOREIGN_TARGETS = {
    "aarch64": Target("aarch64-unknown-linux-gnu", "generic", "+neon"),
    "nvptx64": Target("nvptx64-nvidia-cuda", "sm_70"),
    "riscv64": Target("riscv64-unknown-linux-gnu", "generic-rv64", "+m,+a,+f,+d,+c", "lp64d"),
    "wasm32": Target("wasm32-unknown-unknown", "generic", "+simd128"),
    "x86_64": Target("x86_64-unknown-linux-gnu", "x86-64-v3"),
}

_ALIASES = {"arm64": "aarch64", "ptx": "nvptx64", "x86-64": "x86_64"} | {
    target.triple: name for name, target in FOREIGN_TARGETS.items()
}


@functools.cache
def host() -> Target:
    """Return the target of the code that we link into this process."""
    target = standalone_host()
    if "windows" not in target.triple:
        return target
    # llvmlite has no JITLink on Windows. Its older linker scatters sections, and then ends the
    # process over the 32-bit offsets that every COFF object has.
    return replace(target, triple=f"{target.triple}-elf", scattered=True)


@functools.cache
def standalone_host() -> Target:
    """Return this processor, with all of its features, as the system's own linker expects it."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies most.
        features = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def find_target(name: str | None) -> Target:
    """Return the target with this short name or triple; None and "host" mean this machine."""
    if name is None or name == "host":
        return host()
    target = FOREIGN_TARGETS.get(_ALIASES.get(name, name))
    if target is None:
        choices = ", ".join(f"{short} ({known.triple})" for short, known in FOREIGN_TARGETS.items())
        raise ValueError(f"unknown target {name!r}: choose host, {choices}")
    return target

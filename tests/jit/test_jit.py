"""Compiling, caching, linking and rendering."""

import ctypes
import gc
import math
import os
import subprocess
import sys
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from diffsl_lab import jit
from diffsl_lab.jit import disk, library, loader
from diffsl_lab.jit.pipeline import translate
from diffsl_lab.jit.targets import host

SCALE = """
define void @scale(ptr noalias %out, ptr noalias %in, i64 %n) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %from = getelementptr inbounds double, ptr %in, i64 %i
  %to = getelementptr inbounds double, ptr %out, i64 %i
  %x = load double, ptr %from
  %y = fmul double %x, 2.5
  store double %y, ptr %to
  %next = add nsw i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %exit
exit:
  ret void
}
"""


def key(addend):
    """Return a new name for the function that `adders` makes x -> callee(x) + addend."""
    return f"add_{uuid.uuid4().hex}_{addend}"


def adders(keys, callee="exp"):
    return f"declare double @{callee}(double)\n" + "".join(
        f"""define double @{name}(double %x) {{
          %y = call double @{callee}(double %x)
          %sum = fadd double %y, {name.rpartition("_")[2]}.0
          ret double %sum
        }}
        """
        for name in keys
    )


def never(keys):
    raise AssertionError(f"{keys} should have been cached")


def call(symbol, x=0.0):
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(symbol.address)(x)


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DIFFSL_LAB_CACHE", str(tmp_path))
    return tmp_path / "objects"


@pytest.fixture
def forget(monkeypatch):
    """Return a function that empties the memory cache, as a new process would."""
    return lambda: monkeypatch.setattr(loader, "_memory", loader._Memory())


@pytest.mark.parametrize("level", [0, 1, 2])
def test_only_missing_keys_are_built(level):
    a, b, c = key(1), key(2), key(3)
    batches = []

    def build(keys):
        batches.append(keys)
        return adders(keys)

    jit.load([a, b, a], build, level=level)
    symbols = jit.load([c, b], build, level=level)
    assert batches == [[a, b], [c]]
    assert [(call(s, 1.0), s.reused) for s in symbols.values()] == [
        (math.e + 3, False),
        (math.e + 2, True),
    ]
    assert [jit.is_cached(a, other) for other in range(3)] == [level == n for n in range(3)]
    assert jit.load([], never, level=level) == {}


def test_one_key_of_a_batch_is_found_on_disk_with_what_the_batch_calls(forget):
    inner, a, b = key(10), key(1), key(2)
    needs = [jit.load([inner], adders, level=1)[inner].library]
    jit.load([a, b], lambda keys: adders(keys, inner), level=0, needs=needs)
    forget()
    assert call(jit.load([b], never, level=0)[b]) == 13


def test_a_batch_whose_dependency_is_gone_is_a_miss(forget, cache):
    inner, outer = key(10), key(1)
    needs = [jit.load([inner], adders, level=1)[inner].library]
    for path in cache.iterdir():
        path.unlink()
    jit.load([outer], lambda keys: adders(keys, inner), level=0, needs=needs)
    forget()
    assert not jit.is_cached(outer, 0)
    assert call(jit.load([outer], never, level=0, needs=needs)[outer]) == 12


def test_a_library_keeps_what_it_needs_alive_and_no_longer(monkeypatch):
    monkeypatch.setattr(loader, "MAX_IDLE_LIBRARIES", 0)
    inner, outer = key(10), key(1)
    needs = [jit.load([inner], adders, level=0)[inner].library]
    watched = weakref.ref(needs[0])
    symbol = jit.load([outer], lambda keys: adders(keys, inner), level=0, needs=needs)[outer]
    del needs
    gc.collect()
    assert call(symbol) == 12
    del symbol
    assert watched() is None


def test_idle_code_is_bounded(monkeypatch):
    monkeypatch.setattr(loader, "MAX_IDLE_LIBRARIES", 5)
    names = [key(n) for n in range(12)]
    watched = [weakref.ref(jit.load([name], adders, level=0)[name].library) for name in names]
    assert [library() is not None for library in watched] == [False] * 7 + [True] * 5


@pytest.mark.parametrize("suffix", ["key", "batch"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-20] + bytes([data[-20] ^ 1]) + data[-19:],
        lambda data: b"\xff\0" * len(data),
    ],
    ids=["empty", "truncated", "one bit", "garbage"],
)
def test_a_damaged_cache_is_rebuilt(forget, cache, suffix, damage):
    name = key(1)
    jit.load([name], adders, level=0)
    (path,) = cache.glob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    forget()
    symbol = jit.load([name], adders, level=0)[name]
    assert (call(symbol), symbol.reused) == (2, False)
    forget()
    assert jit.is_cached(name, 0)


def test_a_key_file_that_points_at_another_batch_is_a_miss(forget, cache):
    names = [key(1), key(2)]
    for name in names:
        jit.load([name], adders, level=0)
    first, second = cache.glob("*.key")
    first.write_bytes(second.read_bytes())
    forget()
    assert sorted(jit.is_cached(name, 0) for name in names) == [False, True]


def test_code_from_another_machine_or_version_is_not_used(forget, monkeypatch):
    name = key(1)
    jit.load([name], adders, level=0)
    forget()
    monkeypatch.setattr(disk, "toolchain", lambda: "another")
    assert not jit.is_cached(name, 0)


def test_an_unwritable_cache_costs_only_time(cache):
    cache.write_text("a file where the folder should be")
    name = key(1)
    assert call(jit.load([name], adders, level=0)[name]) == 2


def test_the_disk_cache_drops_its_oldest_files_and_only_its_own(forget, cache, monkeypatch):
    monkeypatch.setattr(disk, "MAX_BYTES", 20 * 4096)
    cache.mkdir()
    (cache / "thesis.key").write_text("not ours")
    names = [key(n) for n in range(30)]
    for name in names:
        jit.load([name], adders, level=0)
    forget()
    assert len(list(cache.iterdir())) <= 20
    assert (cache / "thesis.key").exists()
    assert (jit.is_cached(names[0], 0), jit.is_cached(names[-1], 0)) == (False, True)


def test_threads_that_want_the_same_batch_build_it_once():
    names = [key(n) for n in range(20)]
    with ThreadPoolExecutor(8) as executor:
        results = list(executor.map(lambda _: jit.load(names, adders, level=2), range(8)))
    assert sum(not symbols[names[0]].reused for symbols in results) == 1
    assert all(call(symbols[names[7]]) == 8 for symbols in results)


@pytest.mark.parametrize("padding", [0, loader.LONG_MODULE])
@pytest.mark.parametrize("ir", ["nonsense", "", "define void @f() { %a = add i8 %a, 1 ret void }"])
def test_a_bad_module_raises_and_is_not_cached(ir, padding):
    name = key(1)
    with pytest.raises(RuntimeError):
        jit.load([name], lambda _: ir + " " * padding, level=0)
    assert not jit.is_cached(name, 0)


def test_digest_tells_where_parts_end():
    assert jit.digest("ab", "c") != jit.digest("a", "bc")
    assert jit.digest("é") == jit.digest("é".encode())


def test_only_level_two_runs_the_vectoriser():
    assert [" x double>" in jit.render(SCALE, "optimized", n) for n in range(3)] == [0, 0, 1]
    assert " x double>" not in jit.render(SCALE, "llvm", 2)
    assert jit.render(SCALE, "bitcode", 2)[:4] in (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")


def test_the_rendered_object_is_the_one_that_runs():
    name = key(1)
    jit.load([name], adders, level=2)
    assert disk.read(name, 2).code == jit.render(adders([name]), "object", 2)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("aarch64", "fmul\tv"),
        ("riscv64-unknown-linux-gnu", "fmul.d"),
        ("wasm32", "f64x2.mul"),
        ("nvptx64", "mul.rn.f64"),
        ("x86_64", "vmulpd"),
    ],
)
def test_foreign_targets_use_their_own_floating_point(target, instruction):
    assert instruction in jit.render(SCALE, "asm", 2, target)


@pytest.mark.parametrize(
    ("target", "instruction"), [("x86_64", "pause"), ("aarch64", "yield"), ("riscv64", "ret")]
)
def test_the_spin_hint_follows_the_target(target, instruction):
    hint = f"void @{jit.SPIN_HINT}()"
    ir = f"declare {hint} define void @f() {{ call {hint} ret void }}"
    assert f"\t{instruction}" in jit.render(ir, "asm", 2, target)


def test_a_fatal_llvm_error_is_only_an_exception():
    ir = "define double @f(double %x) { %y = call double @llvm.exp.f64(double %x) ret double %y }"
    with pytest.raises(RuntimeError, match="could not build this code for nvptx64"):
        jit.render(ir, "asm", 2, "nvptx64")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("asm", 2, "z80"), "unknown target 'z80'.*aarch64"),
        (("binary", 2), "unknown stage 'binary'"),
        (("asm", 3), "0, 1 or 2"),
        (("object", 2, "nvptx64"), "PTX has no object files"),
    ],
)
def test_bad_choices_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        jit.render(SCALE, *arguments)


PRELUDE = """
import os, signal, sys, threading, time
sys.path.insert(0, "tests/jit")
from test_jit import adders, call, jit, key, loader

def compile_for_ever():
    while True:
        jit.load([key(n) for n in range(50)], adders, level=2)

def works(name, level=0):
    return call(jit.load([name], adders, level=level)[name]) == 2
"""


def start(script):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + script]
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], stderr=subprocess.PIPE)


def assert_clean(*processes):
    for process in processes:
        try:
            assert (process.communicate(timeout=120)[1].decode(), process.returncode) == ("", 0)
        finally:
            process.kill()


def test_processes_share_a_cache_while_they_write_and_trim_it():
    script = """
jit.disk.MAX_BYTES = 60 * 4096
assert all(works(f"shared{n}_1") for n in range(100))
"""
    assert_clean(start(script), start(script))
    assert call(jit.load(["shared99_1"], never, level=0)["shared99_1"]) == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_and_exit_are_clean_while_another_thread_compiles():
    script = """
threading.Thread(target=compile_for_ever, daemon=True).start()
for _ in range(5):
    time.sleep(0.02)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(not works(key(1)))
    assert os.waitpid(child, 0)[1] == 0
"""
    assert_clean(start(script))


def test_ctrl_c_need_not_wait_for_llvm():
    script = """
import _thread
translate, finish = loader.translate, threading.Event()

def held_up(*arguments):
    assert threading.current_thread() is not threading.main_thread()
    _thread.interrupt_main()
    finish.wait()
    return translate(*arguments)

loader.translate, name = held_up, key(1)
try:
    jit.load([name], lambda keys: adders(keys) + " " * loader.LONG_MODULE, level=0)
    sys.exit("not interrupted")
except KeyboardInterrupt:
    loader.translate = translate
    finish.set()
assert works(name)
"""
    assert_clean(start(script))


def test_a_linker_goes_with_its_last_library(monkeypatch):
    """It keeps memory for each library that it ever had. Calls may cross from one to another."""
    monkeypatch.setattr(library, "_LIBRARIES_PER_LINKER", 1)

    def link(name, callee, imports):
        code = translate(adders([name], callee), "object", 0, host())
        return library.Library(code, [name], imports, 0)

    inner, outer = key(1), key(2)
    called = link(inner, "exp", {})
    caller = link(outer, inner, {inner: called})
    linkers = [weakref.ref(each._linker) for each in (called, caller)]
    del called
    link(key(3), "exp", {})
    gc.collect()
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(caller.addresses[outer])(0.0) == 4.0
    del caller
    gc.collect()
    assert [linker() for linker in linkers] == [None, None]

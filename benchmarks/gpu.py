"""A million runs on a GPU and on the CPU, at equal bits: `python -m benchmarks.gpu [RUNS]`."""

import sys

import numpy as np

import diffsl_lab as dl
from benchmarks.timing import timed
from diffsl_lab.gpu.cuda import find_gpu
from diffsl_lab.threads import available_cores

LORENZ = """in { rho = 28 } u_i { x = 1, y = 0, z = 0 }
F_i { 10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z }"""
ROBERTSON = """in { k = 0.04 } u_i { x = 1, y = 0, z = 0 }
F_i { 1e4 * y * z - k * x, k * x - 1e4 * y * z - 3e7 * y * y, 3e7 * y * y }"""
# The text, the range of its input, the final time, and the options.
CASES = {
    "Lorenz": (LORENZ, (0, 40), 10, {"method": "tsit5", "rtol": 1e-8, "atol": 1e-8}),
    "Robertson": (ROBERTSON, (0.02, 0.08), 1e5, {"method": "rodas5p", "atol": 1e-10}),
}
REPEATS = 3


def result_and_time(sweep):
    """The first call compiles, so it is not timed."""
    return sweep(), min(timed(sweep)[0] for _ in range(REPEATS))


def compare(text, limits, times, options, count):
    model, table = dl.compile(text), np.linspace(*limits, count)[:, None]
    on_gpu, gpu_seconds = result_and_time(
        lambda: model.sweep(times, table, device="cuda", **options)
    )
    on_cpu, cpu_seconds = result_and_time(lambda: model.sweep(times, table, **options))
    is_same = np.array_equal(on_gpu.y, on_cpu.y, equal_nan=True)
    print(
        f"GPU {gpu_seconds:.3f} s, CPU {cpu_seconds:.3f} s, {cpu_seconds / gpu_seconds:.1f} times; "
        f"{'the same' if is_same else 'DIFFERENT'} bits",
        *(note for note in next(iter(on_gpu.notes.values()), ()) if "handed back" in note),
    )
    return is_same


def main(count=1_000_000):
    print(f"{count:,} runs: {find_gpu().name} against {available_cores()} cores")
    are_same = []
    for name, (text, limits, end, options) in CASES.items():
        for rows in (1, 21):  # With many rows, copying them back is most of the GPU's time.
            print(f"{name}, {rows} output times: ", end="", flush=True)
            times = np.linspace(0, end, rows + 1)[1:]
            are_same.append(compare(text, limits, times, options, count))
    return int(not all(are_same))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

"""Time `Model.branch` on Bratu's problem, u'' + k exp(u) = 0: `python -m benchmarks.bratu`."""

from __future__ import annotations

import sys
import time

import diffsl_lab as dl

FOLD = 3.513830719
"""That of the continuous problem on the unit interval, with u = 0 at both ends."""
CELLS = 1000
TARGET_SECONDS = 2.0

# Numerov's weights on the source make the differences fourth order, so that their own error, which
# would be 2e-6 on this grid, does not hide that of locating the fold.
SOURCE = """
in { k = 1 }
A_ij { (0..{{n}}, 0..{{n}}): -2, (1..{{n}}, 0..{{n-1}}): 1, (0..{{n-1}}, 1..{{n}}): 1 }
u_i { (0:{{n}}): c = 0 }
rise_i { expm1(c_i) }
spread_i { A_ij * c_j }
blur_i { A_ij * rise_j }
F_i { {{(n + 1) ** 2}} * spread_i + k * (1 + rise_i + blur_i / 12) }
"""


def main() -> int:
    print(f"Bratu's problem on {CELLS:,} cells, from k = 0 round the fold until u runs away")
    for run in ("first", "again"):
        wall, cpu = time.perf_counter(), time.process_time()
        branch = dl.compile(SOURCE, data={"n": CELLS}).branch("k", (0, 4))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"{run}: {wall:.2f} s ({cpu:.2f} s of CPU), compiling included, {len(branch)} points")
    (fold,) = branch.points
    print(f"{fold.kind} at {fold.value:.10f}, {fold.value - FOLD:+.0e} from the published value")
    return int(abs(fold.value - FOLD) > 1e-8 or wall > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())

"""A sweep of the Lorenz system over rho, against heyoka's batch mode on as many threads.

python -m benchmarks.orbit_sweeps [--method NAME] [--threads COUNT]

Each run gives its last state. heyoka gets one integrator for each thread, which it reuses, where
its own ensembles copy one for every batch. The fastest of several batch sizes counts.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import diffsl_lab as dl
from benchmarks.curves import mean_ratio
from benchmarks.orbits import LORENZ, TOLERANCES, Orbit, error_of, parser_for, race, ratios, show
from diffsl_lab.threads import available_cores

RUNS = 2048
ORBIT = Orbit(LORENZ, 10.0)
RHO = np.linspace(20, 35, RUNS)
_CHECKED = range(0, RUNS, RUNS // 8)
_VECTORS_TO_A_BATCH = (1, 2, 4, 8)


def measure(effort, method="auto", threads=None, clock=time.perf_counter):
    import heyoka

    threads = threads or available_cores()
    model = dl.compile("in { rho = 28 }\n" + ORBIT.source(), threads=threads)
    times, table = ORBIT.times[-1:], RHO[:, None]

    def ours(rtol):
        return model.sweep(times, table, method=method, rtol=rtol, atol=rtol).y

    def theirs(tolerance, size):
        system = ORBIT.for_heyoka(rho=heyoka.par[0])
        start = np.repeat(ORBIT.start[:, None], size, 1)
        integrators = [
            heyoka.taylor_adaptive_batch(system, start, tol=tolerance, fast_math=True)
            for _ in range(threads)
        ]
        y = np.empty((RUNS // size, len(start), size))

        def work(thread):
            integrator = integrators[thread]
            state, inputs = integrator.state, integrator.pars[0]
            for batch in range(thread, len(y), threads):
                integrator.set_time(0.0)
                state[:], inputs[:] = start, RHO[batch * size : (batch + 1) * size]
                integrator.propagate_until(ORBIT.end)
                y[batch] = state

        def run():
            list(pool.map(work, range(threads)))
            return y.transpose(0, 2, 1).reshape(RUNS, len(start), -1)

        return run

    answers = [ORBIT.answer(rho=RHO[run])[:, -1:] for run in _CHECKED]

    def error(run):
        """Return the geometric mean over some runs: the largest would be the most chaotic one's."""
        return float(np.exp(np.log(list(map(error_of, run()[_CHECKED], answers))).mean()))

    sizes = [count * heyoka.recommended_simd_size() for count in _VECTORS_TO_A_BATCH]
    with ThreadPoolExecutor(threads) as pool:
        peers = {each: [theirs(each, size) for size in sizes] for each in TOLERANCES}
        return race(ours, peers, error, effort, clock)


def main():
    parser = parser_for("orbit_sweeps", __doc__)
    parser.add_argument("--threads", type=int, help="for both (default: one to a core)")
    options = parser.parse_args()
    found = measure(options.effort, options.method, options.threads, options.clock)
    show(f"{RUNS:,} runs", found)
    print(f"geometric mean: {mean_ratio(ratios([found])):.2f}×")


if __name__ == "__main__":
    main()

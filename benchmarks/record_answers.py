"""Write the answers that have no closed form, from SUNDIALS at a tight tolerance."""

import numpy as np

from benchmarks import problems, symbolic
from benchmarks.problems.answers import recorded_path


def record(name):
    problem = problems.load(name)

    def solve(tolerance, sensitivities):
        options = tolerance, tolerance, "qr", sensitivities
        return symbolic.integrator(problem.source, problem.t_eval, *options)(problem.params).full()

    sens = np.array(np.hsplit(solve(1e-10, True), len(problem.params)), dtype=np.float32)
    np.savez_compressed(recorded_path(name), y=solve(1e-11, False), sens=sens)


if __name__ == "__main__":
    record("foodweb(20)")
    record("brusselator2d(32)")

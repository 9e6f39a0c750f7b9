"""A C program solves exported models, to the bits of Python."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import diffsl_lab as dl
from benchmarks import problems
from benchmarks.problems import scalable

slow = pytest.mark.slow

# It reads rtol, atol, the number of times, the times and the inputs, and has no memory to spare.
MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include "m.h"
static double *read_numbers(long n) {
  double *x = malloc(n * sizeof *x);
  for (long i = 0; i < n; i++) if (scanf("%la", x + i) != 1) abort();
  return x;
}
static void show(const char *name, const double *y, long n) {
  printf("%s", name);
  for (long i = 0; i < n; i++) printf(" %a", y[i]);
  printf("\n");
}
static void report(const char *name, int status, m_result r) {
  printf("%s %s %ld %a %ld %ld\n", name, m_status_name(status), (long)r.rows, r.t, (long)r.stop,
         (long)r.steps);
}
int main(void) {
  double *head = read_numbers(3);
  long count = head[2];
  double *times = read_numbers(count), *p = read_numbers(M_INPUTS);
  double *y = malloc(count * M_OUTPUTS * sizeof *y);
  char *memory = malloc(m_solve_bytes(count) + 1);
  m_options options;
  m_result result;
  m_default_options(&options);
  options.rtol = head[0], options.atol = head[1];
  m_solve(memory + 1, NULL, NULL, NULL, &options.t0, 1, y, NULL);  /* Leaves nothing behind. */
  int status = m_solve(memory + 1, &options, p, NULL, times, count, y, &result);
  report("plain", status, result);
  show("y", y, result.rows * M_OUTPUTS);
  free(memory);
#if M_SENSITIVITIES
  double *sens = malloc(count * M_SENSITIVITIES * M_OUTPUTS * sizeof *sens);
  memory = malloc(m_solve_sens_bytes(count));
  status = m_solve_sens(memory, &options, p, NULL, times, count, y, sens, &result);
  report("varied", status, result);
  show("varied_y", y, result.rows * M_OUTPUTS);
  show("sens", sens, result.rows * M_SENSITIVITIES * M_OUTPUTS);
  free(memory), free(sens);
#endif
  free(head), free(times), free(p), free(y);
}
"""
DOSED = """
in_i { k = 0.3, weight = 70, delay = 0.4, length = 2 }
amount { 1.5 * weight }
u_i { gut = 0, blood = 0 }
F_i { -gut, gut - k * blood }
stop { blood - 400 }
"""
DOSES = [
    {"t": 0, "to": "gut", "amount": "amount", "lag": "delay", "every": 3, "count": 3},
    {"t": 1, "to": "blood", "amount": "weight", "duration": "length", "fraction": "k"},
    {"t": 3, "to": "blood", "amount": 5},
    {"t": 0, "to": "blood", "amount": 0.1, "duration": 0.5, "every": 0.5, "count": 20},
    {"t": -1, "to": "gut", "amount": 5, "duration": "length"},
]
CHANGES = {"t": [3, 5], "weight": [80, None], "k": [None, 0.1]}


def need(program):
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip(f"needs {program}")
    return program


class Program:
    def __init__(self, folder, source, target=None, compiler="gcc", **options):
        need(compiler)
        self.model, self.options, self.command = dl.compile(source), options, [folder / "main"]
        self.model.export(folder / "m.o", target, **options)
        (folder / "main.c").write_text(MAIN)
        flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-std=c99"]
        flags += ["-static"] if compiler != "gcc" else []
        link = [compiler, *flags, "main.c", "m.o", "-lm", "-o", "main"]
        subprocess.run(link, cwd=folder, check=True)

    def run(self, times, params, rtol=1e-6, atol=1e-9, under=()):
        given = " ".join(float(x).hex() for x in (rtol, atol, len(times), *times, *params))
        done = subprocess.run([*under, *self.command], input=given, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return {name: rest for name, *rest in map(str.split, done.stdout.splitlines())}

    def check(self, times, params, under=(), **tolerances):
        got = self.run(times, params, under=under, **tolerances)
        numbers = {name: [float.fromhex(x) for x in got[name]] for name in got if "y" in name}
        plain = self.model.solve(times, params, **self.options, **tolerances)
        assert_array_equal(numbers["y"], plain.y.T.ravel())
        assert got["plain"][:2] == ["OK", str(len(plain.t))]
        assert float.fromhex(got["plain"][2]) == plain.t[-1]
        assert got["plain"][4] == str(plain.stats.steps)
        if len(params):
            varied = self.model.solve(
                times, params, sensitivities=True, **self.options, **tolerances
            )
            assert_array_equal(numbers["varied_y"], varied.y.T.ravel())
            sens = [float.fromhex(x) for x in got["sens"]]
            assert_array_equal(sens, varied.sens.transpose(2, 0, 1).ravel())
        return got


@pytest.fixture(scope="module")
def dosed(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("dosed"), DOSED, doses=DOSES, changes=CHANGES)


@pytest.mark.parametrize("params", [[0.3, 70, 0.4, 2], [0.5, 60, 0, 0], [0.2, 50, 3, 7]])
def test_doses_that_name_inputs_and_tensors_follow_them(dosed, params):
    assert dosed.check(np.linspace(0, 12, 25), params)["plain"][3] == "-1"


def test_a_stop_ends_the_rows_at_its_own_time(dosed):
    got = dosed.check(np.linspace(0, 12, 25), [0.3, 900, 0.4, 2])
    assert got["plain"][3] == "0"
    assert int(got["plain"][1]) < 25


@pytest.mark.parametrize(
    ("times", "params", "rtol", "status"),
    [
        ([2, 1], [0.3, 70, 0.4, 2], 1e-6, "BAD_ARGUMENT"),
        ([1, np.nan, 2], [0.3, 70, 0.4, 2], 1e-6, "BAD_ARGUMENT"),
        ([-1], [0.3, 70, 0.4, 2], 1e-6, "BAD_ARGUMENT"),
        ([1], [np.nan, 70, 0.4, 2], 1e-6, "BAD_ARGUMENT"),
        ([1], [0.3, 70, 0.4, 2], 0, "BAD_ARGUMENT"),
        ([1], [0.3, 70, 0.4, -2], 1e-6, "BAD_ACTION"),
    ],
)
def test_what_cannot_be_solved_has_a_status(dosed, times, params, rtol, status):
    got = dosed.run(times, params, rtol)
    assert got["plain"][:2] == got["varied"][:2] == [status, "0"]


@slow
@pytest.mark.parametrize(
    "name", ["robertson", "bouncing_ball", "pk_dosing", "transistor_amplifier", "battery_spme"]
)
def test_the_reference_problems_have_pythons_bits_and_are_clean_under_valgrind(tmp_path, name):
    problem = problems.load(name)
    # Valgrind knows no AVX-512.
    program = Program(
        tmp_path, problem.source, "x86_64" if os.uname().machine == "x86_64" else None
    )
    under = [need("valgrind"), "-q", "--error-exitcode=1", "--leak-check=full"]
    program.check(problem.t_eval, 1.05 * program.model._core.params(problem.params), under)


@slow
@pytest.mark.parametrize(
    ("source", "options"),
    [
        (scalable.foodweb(6), {}),
        ("in { a = 1 } u_i { x = 1, v = 0 } F_i { v, -a * x - 0.1 * sign(v) }", {"method": "auto"}),
        ("in { a = 9 } u { x = 0 } F { a } stop { x - 0.1 } reset { 0 }", {"method": "vern9"}),
        (
            "in { a = 9 } u_i { x = 1, v = 0 } F_i { v, -a * sin(x) * sqrt(1 + t) }",
            {"method": "auto"},
        ),
    ],
    ids=["sparse", "sliding", "more events than their table holds", "a Taylor series"],
)
def test_other_kinds_of_model(tmp_path, source, options):
    program = Program(tmp_path, source, **options)
    program.check(np.linspace(0, 20, 5), 1.01 * program.model._core.defaults)


@slow
def test_a_failure_leaves_the_rows_before_it(tmp_path):
    got = Program(tmp_path, "u { x = 1 } F { x * x }").run([0.5, 0.9, 2], [])
    assert got["plain"][:2] == ["COLLAPSED", "2"]
    assert float.fromhex(got["plain"][2]) == pytest.approx(1, abs=1e-3)


@slow
def test_the_object_for_aarch64_has_the_same_bits(tmp_path):
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64-static")):
        pytest.skip("needs the packages gcc-aarch64-linux-gnu and qemu-user-static")
    problem = problems.load("robertson_dae")
    program = Program(tmp_path, problem.source, "aarch64", "aarch64-linux-gnu-gcc")
    program.check(problem.t_eval, program.model._core.defaults, ["qemu-aarch64-static"])

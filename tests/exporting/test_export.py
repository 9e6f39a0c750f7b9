import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffsl_lab as dl
from diffsl_lab.analysis.functions import SIGNATURES
from diffsl_lab.jit import rendering
from ptxas import ARCHITECTURES, assemble

MODEL = """
in_i { k = 0.5, (1:3): c = 2 }
g_i { 1, 3 }
S_ij { (0, 1): 2, (4, 3): -k }
u_i { (0:5): x = k * k, z = c[1] }
dudt_i { (0:5): dx = 0, dz = 0 }
w_i { S_ij * x_j[0:4] }
M_i { k * dx_i, 0 }
F_i { g[N] * tanh(x_i) + w_i * sin(t) - pow(x_i, c[0]), z - interp1d(g_k, g_k * g_k, x[1]) }
stop_i { z - k, t - 2, t - 3 }
reset_i { x_i * c[0], z + N }
out_i { exp(k * z), x_j }
"""
U = np.array([0.3, 1.4, 0.5, 0.6, 0.7, 2.0])
P = np.array([0.7, 1.5, 3.0])
V = np.array([1.0, -2.0, 0.5, 0.25, 3.0, -1.0])
DP = np.array([0.5, -1.0, 2.0])

MAIN = r"""
#include <stdio.h>
#include "my-model.h"
static void show(const char *name, const double *y, int n) {
  printf("%s", name);
  for (int i = 0; i < n; i++) printf(" %a", y[i]);
  printf("\n");
}
#define ALL(f, n) \
  my_model_##f(work, 0.4, u, y); show(#f, y, n); \
  my_model_##f##_jvp(work, 0.4, u, v, dp, y); show(#f "_jvp", y, n); \
  my_model_##f##_vjp(work, 0.4, u, v, y, bar); show(#f "_u", y, 6); show(#f "_p", bar, 3);
int main(void) {
  double work[MY_MODEL_WORK], y[32], bar[3], u[] = {@U}, p[] = {@P}, v[] = {@V}, dp[] = {@D};
  for (int i = 0; i < MY_MODEL_WORK; i++) work[i] = 1e300;
  my_model_init(work);
  my_model_get_inputs(work, y); show("defaults", y, MY_MODEL_INPUTS);
  my_model_algebraic(work, y); show("algebraic", y, MY_MODEL_STATES);
  my_model_set_inputs(work, p);
  my_model_u0(work, 0, y); show("u0", y, 6);
  my_model_u0_jvp(work, 0, dp, y); show("u0_jvp", y, 6);
  my_model_u0_vjp(work, 0, v, bar); show("u0_p", bar, 3);
  y[0] = my_model_set_mode(work, 1); y[1] = my_model_set_mode(work, 2);
  y[2] = my_model_tensor_size("S"); y[3] = my_model_tensor(work, "nothing", 0, u, bar);
  show("codes", y, 4);
  ALL(rhs, 6) ALL(mass, 6) ALL(out, MY_MODEL_OUTPUTS) ALL(stop, MY_MODEL_STOPS) ALL(reset, 6)
  show("S", y, my_model_tensor(work, "S", 0.4, u, y));
  show("w", y, my_model_tensor(work, "w", 0.4, u, y));
  show("c", y, my_model_tensor(work, "c", 0.4, u, y));
  show("F", y, my_model_tensor(work, "F", 0.4, u, y));
}
"""


def run_c(folder, main, code):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    (folder / "main.c").write_text(main)
    command = [
        "gcc",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-std=c99",
        "main.c",
        code,
        "-lm",
        "-o",
        "main",
    ]
    subprocess.run(command, cwd=folder, check=True)
    output = subprocess.run([folder / "main"], capture_output=True, text=True, check=True).stdout
    rows = map(str.split, output.splitlines())
    return {name: np.array([float.fromhex(x) for x in values]) for name, *values in rows}


@pytest.fixture(scope="module")
def model():
    return dl.compile(MODEL)


@pytest.fixture(scope="module")
def from_c(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    model.export(folder / "my-model.o", solver=False)
    main = MAIN
    for mark, values in {"@U": U, "@P": P, "@V": V, "@D": DP}.items():
        main = main.replace(mark, ", ".join(map(repr, values.tolist())))
    return run_c(folder, main, "my-model.o")


def function_of(model, name):
    if name == "mass":
        return lambda u, p: model.mass(0.4, p, N=1) @ u
    if name == "u0":
        return lambda u, p: model.y0(p)
    return lambda u, p: getattr(model, name)(0.4, u, p, N=1)


def test_c_sees_the_defaults_the_algebraic_states_and_bad_arguments(from_c):
    assert_array_equal(from_c["defaults"], [0.5, 2, 2])
    assert_array_equal(from_c["algebraic"], [0, 0, 0, 0, 0, 1])
    assert_array_equal(from_c["codes"], [0, -1, 20, -1])


@pytest.mark.parametrize("name", ["u0", "rhs", "mass", "out", "stop", "reset"])
def test_c_gets_the_same_bits_and_the_derivatives_of_differences(model, from_c, name):
    f, h = function_of(model, name), 1e-6
    assert_array_equal(from_c[name], f(U, P))
    by_u = np.transpose([(f(U + h * e, P) - f(U - h * e, P)) / (2 * h) for e in np.eye(6)])
    by_p = np.transpose([(f(U, P + h * e) - f(U, P - h * e)) / (2 * h) for e in np.eye(3)])
    w = V[: len(by_u)]
    # Central differences are good to about eps / h.
    assert_allclose(from_c[f"{name}_jvp"], by_u @ V + by_p @ DP, atol=1e-7)
    assert_allclose(from_c[f"{name}_p"], w @ by_p, atol=1e-7)
    if name != "u0":
        assert_allclose(from_c[f"{name}_u"], w @ by_u, atol=1e-7)


@pytest.mark.parametrize("name", ["S", "w", "c", "F"])
def test_c_gets_any_tensor_by_name(model, from_c, name):
    assert_array_equal(from_c[name], model.tensor(name, 0.4, U, P, N=1).ravel())


def test_a_model_without_inputs_mass_or_out_exports_as_assembly(tmp_path):
    dl.compile("u_i { 1, 2 } F_i { -u_i }").export(tmp_path / "2.s", solver=False)
    main = r"""
    #include <stdio.h>
    #include "2.h"
    int main(void) {
      double work[MODEL_2_WORK], u[] = {3, 4}, y[2];
      model_2_init(work);
      model_2_rhs(work, 0, u, y); printf("rhs %a %a\n", y[0], y[1]);
      model_2_mass(work, 0, u, y); printf("mass %a %a\n", y[0], y[1]);
      model_2_out_vjp(work, 0, u, u, y, NULL); printf("out %a %a\n", y[0], y[1]);
    }"""
    got = {name: list(values) for name, values in run_c(tmp_path, main, "2.s").items()}
    assert got == {"rhs": [-3, -4], "mass": [3, 4], "out": [3, 4]}


@pytest.mark.parametrize(
    ("name", "target", "mark"),
    [
        ("m.ll", None, b"define void @m_rhs_vjp("),
        ("m.bc", None, b"BC\xc0\xde"),
        ("m.o", "aarch64-unknown-linux-gnu", b"\x01\x00\xb7\x00"),  # ELF: relocatable, AArch64.
        ("m.s", "riscv64", b"fmul.d"),
        ("m.o", "wasm32", b"\0asm"),
        ("m.ptx", None, b".visible .func m_rhs("),
    ],
)
def test_the_ending_and_the_target_choose_the_format(tmp_path, name, target, mark):
    model = dl.compile("in { k = 1 } u { 1 } F { -k * exp(u) }")
    model.export(tmp_path / name, target, solver=name.endswith(".ptx"))
    assert mark in (tmp_path / name).read_bytes()
    assert "void m_rhs(" in (tmp_path / "m.h").read_text()
    if name.endswith(".ptx"):
        assemble((tmp_path / name).read_text() + CALLER)


# ptxas drops what no kernel calls.
CALLER = """
.visible .entry caller(.param .u64 given) {
  .reg .b64 %at; ld.param.u64 %at, [given];
  { .param .b64 a; .param .b64 b; .param .b64 c; .param .b64 d; .param .b64 e; .param .b64 r;
    st.param.b64 [a], %at; st.param.b64 [b], %at; st.param.b64 [c], %at;
    st.param.b64 [d], %at; st.param.b64 [e], %at;
    call.uni (r), m_tensor, (a, b, c, d, e); }
  ret;
}"""


@pytest.mark.slow
def test_ptx_with_every_function_links_by_itself(tmp_path):
    arguments = {1: "u", 2: "u, k"}
    calls = [
        f"{name}({arguments[signature.count(',') + 1]})"
        for name, signature in SIGNATURES.items()
        if name not in ("interp1d", "piecewise")
    ]
    calls += ["interp1d(X_k, X_k, u)", "piecewise(u - 1, k, u)"]
    model = dl.compile(f"in {{ k = 1 }} X_i {{ 0, 1 }} u {{ 1 }} F {{ {' + '.join(calls)} }}")
    model.export(tmp_path / "m.ptx")
    for architecture in ARCHITECTURES:
        report = assemble((tmp_path / "m.ptx").read_text() + CALLER, architecture)
        assert "rare_pow" in report


@pytest.mark.parametrize(("name", "target"), [("m.exe", None), ("m.o", "z80")])
def test_an_unknown_ending_or_target_writes_nothing(model, tmp_path, name, target):
    with pytest.raises(ValueError, match=r"m\.exe|z80"):
        model.export(tmp_path / name, target)
    assert not list(tmp_path.iterdir())


def test_a_header_that_we_did_not_write_is_left_alone(model, tmp_path):
    (tmp_path / "pk.h").write_text("#define MINE 1\n")
    with pytest.raises(FileExistsError, match=r"pk\.h is not a header that `export` wrote"):
        model.export(tmp_path / "pk.o")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["#define MINE 1\n"]
    for _ in range(2):
        model.export(tmp_path / "ours.ll", solver=False)
    assert "There is no solver" in (tmp_path / "ours.h").read_text()


def test_options_for_a_solver_that_is_left_out_are_refused(model, tmp_path):
    with pytest.raises(ValueError, match="the solver cannot be exported: PTX cannot hold it"):
        model.export(tmp_path / "m.ptx", rtol=1e-3)


def test_pydiffsol_reads_a_saved_model_and_agrees(tmp_path):
    pytest.importorskip("pydiffsol")
    sparse = pytest.importorskip("scipy.sparse")
    matrix = sparse.diags_array([1.0, -2.0, 0.5], offsets=[-1, 0, 1], shape=(4, 4))
    data = {"A": matrix, "n": 4, "start": [1, -2, 3.5, 1e-3], "rate": -0.25}
    text = """in_i { k = 1 }  // a comment
    A_ij { {{A}} } c_i { {{start}} } u_i { (0:{{n}}): x = c_i }
    y_i { A_ij * x_j } F_i { k * y_i + {{rate}} * x_i }"""
    model = dl.compile(text, data=data)
    model.save(tmp_path / "m.ds")
    assert "// a comment" in (tmp_path / "m.ds").read_text()
    ours = model.solve([1.0], [0.5], rtol=1e-10, atol=1e-12).y
    assert_array_equal(
        dl.load(tmp_path / "m.ds").solve([1.0], [0.5], rtol=1e-10, atol=1e-12).y, ours
    )
    script = """import numpy as np, pydiffsol
ode = pydiffsol.Ode(open("m.ds").read()); ode.rtol, ode.atol = 1e-10, 1e-12
np.save("y.npy", ode.solve_dense(np.array([0.5]), np.array([0.0, 1.0])).ys[:, 1:])"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "y.npy"), ours, rtol=1e-7)


def test_a_second_model_of_one_kind_optimises_no_solver(monkeypatch, tmp_path):
    dl.compile("u { 1 } F { -u }").export(tmp_path / "first.ll")
    optimised, translate = [], rendering.translate
    monkeypatch.setattr(
        rendering,
        "translate",
        lambda ir, stage, level, target: (
            optimised.extend([ir] if level == 2 else []) or translate(ir, stage, level, target)
        ),
    )
    dl.compile(f"u {{ 1 }} F {{ -{random.random()} * u * u }}").export(tmp_path / "second.ll")
    assert optimised
    assert not any("advance" in ir for ir in optimised)
    assert "@second_solve(" in (tmp_path / "second.ll").read_text()

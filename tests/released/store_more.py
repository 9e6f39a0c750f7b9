"""Write more.pickle, with what program.py leaves out. Run it only with release 6d926e2."""

import pickle
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

import diffsl_lab as dl

warnings.simplefilter("ignore")
stored = {}
with tempfile.TemporaryDirectory() as folder:
    (table := Path(folder, "a.tns")).write_text("1 1 -1\n2 2 -2\n")
    stored["read"] = dl.compile(
        f"A_ij {{ (0:2, 0:2): read('{table}') }} B_ij {{ {{{{B}}}} }} u_i {{ (0:2): 1 }}"
        " a_i { A_ij * u_j } b_i { B_ij * u_j } F_i { a_i + b_i }",
        data={"B": sparse.eye_array(2, format="csr") * -0.5},
    )
try:
    dl.compile("u { x = 1 } F { x * x }").solve(2)
except dl.SolveError as error:
    stored["failure"] = error
try:
    dl.compile("u { x = 1 } F { y }")
except dl.CompileError as error:
    stored["refusal"] = error
jumping = dl.compile("in { k = 1 } u { x = 0 } F { k + heaviside(x - 1) } stop { x - 2 }")
stored["noted"] = jumping.solve(5, sensitivities=True, u0={"x": 0}, atol={"x": 1e-8})
stored["failed runs"] = dl.compile("in { k = 1 } u { x = 1 } F { k * x * x }").sweep(2, [0, 1])
t = np.array([0.5, 1, 2, 3])
decay = dl.compile("in_i { k = 1, c = 1 } u { x = c } rate { k * x } F { -rate }")
data = {"x": 2 * np.exp(-0.5 * t) + [0.01, -0.01, np.nan, 0], "rate": np.exp(-0.5 * t)}
stored["fit"] = decay.fit(t, data, weights={"x": 2})
# A fit's pickle held the analysis of the inputs' defaults, and so named a class for each form.
with tempfile.TemporaryDirectory() as folder:
    (table := Path(folder, "a.tns")).write_text("1 1 -1\n2 2 -2\n")
    stored["every form"] = dl.compile(
        f"A_ij {{ (0:2, 0:2): read('{table}') }}"
        """ X_i { 0, 1, 2 } Y_i { {{Y}} } B_ij { {{B}} } v_i { 1, 2 } a_i { A_ij * B_jk * v_k }
        in_i { k = interp1d(X_i, Y_i, 0.5), c = -a_i[0:1] * exp(0), (2:4): rest = a_i / 2 }
        u { x = c } F { -k * x }""",
        data={"B": sparse.eye_array(2, format="csr"), "Y": np.array([0.0, 2, 6])},
    ).fit(t, {"x": data["x"]}, free=["k", "c"])
Path(__file__).with_name("more.pickle").write_bytes(pickle.dumps(stored))

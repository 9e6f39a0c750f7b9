"""Write format2.pickle, with every kind of thing that users can store in that format.

Never run it again once the format is released: a new format gets a script and a pickle of its own.
"""

import pickle
from contextlib import chdir
from pathlib import Path

import numpy as np

import diffsl_lab as dl

HERE, stored = Path(__file__).parent, {}
decay = dl.compile("in_i { k = 0.5, c = 2 } u { x = c } rate { k * x } F { -rate }")
doses = {"t": [1], "to": "x", "amount": "c"}
stored["model"] = decay
stored["dosed"] = decay.solve(3, doses=doses, changes={"t": [2], "k": [1]}, sensitivities=True)
stored["slid"] = dl.compile("u { x = 1 } push { -sign(x) } F { push + 0.5 }").solve([1, 3])
stored["runs"] = decay.sweep([2], {"k": [0.5, 1], "x": [1, 3]}, sensitivities=True)
stored["check"] = decay.check_derivatives(2)
stored["time profile"] = decay.profile(2)

t = np.tile([0.5, 1, 2, 3], 2)
noise = np.exp([0.01, -0.01, -0.01, 0.01] * 2)
data = {"t": t, "id": ["a"] * 4 + ["b"] * 4, "x": np.repeat([2, 5], 4) * np.exp(-t / 2) * noise}
stored["fit"] = decay.fit("t", data, by="id", each=["c"], error="log")
stored["profile"] = stored["fit"].profile("k")
with chdir(HERE.parent / "fitting" / "isomers"):  # A model keeps the name of its file.
    stored["petab"] = dl.load_petab("problem.yaml")
stored["petab fit"] = stored["petab"].fit()

fold = dl.compile("in { a = 4 } u { x = 1 } F { a - x^2 }")
stored["equilibrium"] = fold.steady_state()
stored["branch"] = fold.branch("a", (4, -1))
stored["bifurcation"] = stored["branch"].points[0]
(HERE / "format2.pickle").write_bytes(pickle.dumps(stored))

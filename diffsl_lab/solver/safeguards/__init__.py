"""What the textbook methods lack for real models, each apart from them.

docs/solver-notes.md says what each is worth. To measure that, a build can leave any of them out.
"""

from diffsl_lab.native import Setting

POSITIVITY = Setting("positivity", 1)
STABILITY_LIMIT = Setting("stability_limit", 1)
STALE_JACOBIAN = Setting("stale_jacobian", 1)
HUGE_RESIDUAL = Setting("huge_residual", 1)
FULL_NEWTON_AT_KINKS = Setting("full_newton_at_kinks", 1)
FULL_NEWTON_AFTER_DIVERGENCE = Setting("full_newton_after_divergence", 1)
CURVATURE = Setting("curvature", 1)
SENSITIVITY_JUMPS = Setting("sensitivity_jumps", 1)
SMALL_INPUTS = Setting("small_inputs", 1)
SUBFLOAT_STEPS = Setting("subfloat_steps", 1)
CROWDS = Setting("crowds", 1)
FORCING = Setting("forcing", 1)
EDGE_ROOT = Setting("edge_root", 1)
CONSTRAINT_RESTART = Setting("constraint_restart", 1)
CONSTRAINT_NOISE = Setting("constraint_noise", 1)

SAFEGUARDS = {value.name: value for value in tuple(globals().values()) if type(value) is Setting}

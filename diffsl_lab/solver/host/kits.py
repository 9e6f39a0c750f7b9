"""Doing beforehand what a host would be asked for during a solve."""

from __future__ import annotations

from diffsl_lab.solver.host.workspace import Workspace
from diffsl_lab.solver.kit import Kit, SolvePlan
from diffsl_lab.solver.methods.method import METHOD
from diffsl_lab.solver.report.explain import explain_failure
from diffsl_lab.solver.settings import MASS, SPARSE, STRIDE
from diffsl_lab.threads.sharing import WITH_THREADS


def make_kit(ws: Workspace, rows: int, events: int, attempts: int) -> Kit:
    """Make a kit from a workspace that is prepared for a solve of no length, and use it up."""
    program, blueprint, mass = ws.program, ws.blueprint, ws.run.mass
    sizes = blueprint.sizes
    sizes.output_rows, sizes.event_rows, sizes.trace_rows = rows, events, attempts
    for mode in range(sizes.stops):
        blueprint.traits.valid_modes[mode] = not program.system.mode_error(mode, resetting=True)
    plan = SolvePlan(blueprint=blueprint)
    designs = [program.matrices.newton] if program.method.is_implicit else []
    settings = {**program.settings, **dict(program.method.bindings), METHOD: program.method}
    if settings[MASS]:
        mass.is_analysed = False
        status = ws.advance()
        if not mass.is_analysed or ws.constraints is None:
            raise ValueError(explain_failure(ws.scene, status).message)
        plan.rank = mass.rank
        # With no dependent rows, other values can only lower the rank, which a solve notices.
        plan.rank.by_pattern |= ws.constraints.rows_are_independent
        designs += [ws.constraints.rates, ws.constraints.mover]
        settings[STRIDE] = 0  # The driver shares the build, and its matrices have other sizes.
    if any(not design.recipe.pitch and design.plan.scheme is None for design in designs):
        raise ValueError("its matrices are large and nearly full, so they need LAPACK")
    settings |= {SPARSE: any(not design.recipe.pitch for design in designs), WITH_THREADS: 0}
    return Kit(plan, settings, program.entries)

"""Working out the sizes and traits of one kind of solve."""

from __future__ import annotations

import numpy as np

from diffsl_lab.solver.algebra.recipes import Matrices
from diffsl_lab.solver.blueprint import Blueprint
from diffsl_lab.solver.host.program import Program
from diffsl_lab.solver.model import FrameSlots, Traits
from diffsl_lab.solver.sizes import Sizes, padded
from diffsl_lab.solver.system import System


def draw_up(
    system: System, matrices: Matrices, program: Program, columns: int, keep_states: bool
) -> Blueprint:
    """Return a blueprint whose tables have no room yet."""
    n, outputs, method = system.n_states, system.size("out"), program.method
    stride, stops, switches = padded(n), system.size("stop"), system.size("switch")
    sizes = Sizes(
        n=n,
        stride=stride,
        columns=columns,
        width=columns * stride,
        params=system.n_params,
        outputs=outputs,
        block=outputs + (n if keep_states or not outputs else 0),
        stops=stops,
        switches=switches,
        longest_result=max(stride, outputs, stops, switches),
        frame=program.linked.frame_size,
        has_mass=system.size("mass") > 0,
        mass_entries=matrices.mass.count,
        depth=method.degree + 1,
        stages=method.stages,
        longest_pass=max(columns * stride, matrices.mass.count),
    )
    slots = FrameSlots(**program.linked.slots._asdict())
    blueprint = Blueprint(sizes=sizes, traits=_traits(system), slots=slots, mass=matrices.mass)
    if method.is_implicit:
        blueprint.newton = matrices.newton.recipe
        blueprint.sizes.jacobian_entries = len(matrices.jacobian_pattern.indices)
        blueprint.sizes.longest_pass = max(sizes.longest_pass, blueprint.newton.count)
    return blueprint


def _traits(system: System) -> Traits:
    has_stops, has_switches = system.size("stop") > 0, system.size("switch") > 0
    return Traits(
        can_start=system.mode_error(0, resetting=False) is None,
        has_reset=system.size("reset") > 0,
        has_kinks=system.has_kinks,
        is_forced=system.depends_on("rhs", "time"),
        stops_read_time=has_stops and system.depends_on("stop", "time"),
        switches_are_curved=has_switches and not system.affine_switches.all(),
        switches_move=has_switches and system.depends_on("switch", "params"),
        valid_modes=np.zeros(system.size("stop"), np.int64),
    )

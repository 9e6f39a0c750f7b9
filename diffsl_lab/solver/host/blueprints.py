"""Working out the sizes and traits of one kind of solve."""

from __future__ import annotations

import numpy as np

from diffsl_lab.solver.blueprint import Blueprint
from diffsl_lab.solver.host.program import Program
from diffsl_lab.solver.model import FrameSlots, Traits
from diffsl_lab.solver.settings import TIMETABLE
from diffsl_lab.solver.sizes import Sizes, padded
from diffsl_lab.solver.system import System


def draw_up(program: Program, columns: int, keep_states: bool) -> Blueprint:
    """Return a blueprint whose tables have no room yet."""
    system, matrices = program.system, program.matrices
    n, outputs, method = system.n_states, system.size("out"), program.method
    stride, stops, switches = padded(n), system.size("stop"), system.size("switch")
    surfaces, pulses = system.size("surface"), system.size("pulse")
    sizes = Sizes(
        n=n,
        stride=stride,
        columns=columns,
        width=columns * stride,
        params=system.n_params,
        outputs=outputs,
        block=outputs + (n if keep_states or not outputs else 0),
        stops=stops,
        has_timetable=program.settings[TIMETABLE],
        switches=switches,
        surfaces=surfaces,
        has_surfaces=surfaces > 0,
        most_sliding=min(surfaces, n, _most_sliding(max(stride, system.n_params))),
        pulses=pulses,
        longest_result=max(stride, outputs, stops, switches, surfaces, pulses),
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


def _most_sliding(row: int) -> int:
    """Each surface takes a few dense rows, and the work grows with the square of their number."""
    return min(max(2**19 // row, 8), 500)


def _traits(system: System) -> Traits:
    return Traits(
        can_start=system.mode_error(0, resetting=False) is None,
        has_reset=system.size("reset") > 0,
        has_kinks=system.has_kinks,
        has_cusps=system.has_cusps,
        has_exponentials=system.has_exponentials,
        is_forced=system.depends_on("rhs", "time"),
        reset_reads_mode=system.depends_on("reset", "mode"),
        stops_read_time=system.depends_on("stop", "time"),
        stops_move=system.depends_on("stop", "params"),
        out_reads_surfaces=system.out_reads_surfaces,
        pulses_read_states=system.depends_on("pulse", "state"),
        switches_move=system.depends_on("switch", "params"),
        n_bends=system.n_bends,
        stop_flags=system.flags("stop"),
        switch_flags=system.flags("switch"),
        surface_flags=system.flags("surface"),
        valid_modes=np.zeros(system.size("stop"), np.int64),
    )

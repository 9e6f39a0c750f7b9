"""Laying a solve out in one block of memory: the method's part, the `Run`, the Newton matrix."""

from diffsl_lab.native import Address, Embedded, Record, address_of, footprint, native, place
from diffsl_lab.solver.algebra.mass import MassPattern, set_up_mass
from diffsl_lab.solver.algebra.matrix import Matrix, MatrixRecipe, place_matrix, set_up_algebra
from diffsl_lab.solver.events.watch import has_flag, set_up_watch
from diffsl_lab.solver.methods.method import METHOD
from diffsl_lab.solver.model import STOP, SURFACE, SWITCH, FrameSlots, Traits, set_up_model
from diffsl_lab.solver.report.tables import set_up_tables
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.safeguards.sensitivity_jumps import set_up_jumps
from diffsl_lab.solver.sizes import Sizes
from diffsl_lab.solver.system import Flag


class Blueprint(Record):
    """The data that all solves of one kind share. It holds no code."""

    sizes: Embedded[Sizes]
    traits: Embedded[Traits]
    slots: Embedded[FrameSlots]
    mass: Embedded[MassPattern]
    newton: MatrixRecipe
    """Only for an implicit method."""


@native
def run_bytes(blueprint: Blueprint) -> int:
    """Return how much memory `lay_out` takes."""
    size = footprint(METHOD.value.memory, blueprint.sizes) + footprint(Run, blueprint.sizes)
    return size + footprint(Matrix, blueprint.newton) if METHOD.value.is_implicit else size


@native
def lay_out(blueprint: Blueprint, memory: Address) -> Run:
    """Fill zeroed `memory` with a solve that lacks only its code, its factors and its request."""
    sizes = blueprint.sizes
    own = place(METHOD.value.memory, sizes, memory)
    s = place(Run, sizes, Address(memory + footprint(METHOD.value.memory, sizes)))
    s.sizes, s.history.depth = sizes, sizes.depth
    s.stepper.own, s.stepper.is_implicit = own, METHOD.value.is_implicit
    set_up_model(s.model, blueprint.traits, blueprint.slots)
    set_up_mass(s.mass, blueprint.mass)
    set_up_algebra(s.algebra)
    set_up_tables(s.tables, sizes)
    set_up_jumps(s.tolerances.jumps, s.mass)
    _set_up_watches(s)
    if METHOD.value.is_implicit:
        rest = Address(address_of(s) + footprint(Run, sizes))
        s.algebra.newton = place_matrix(blueprint.newton, rest)
    return s


@native
def _set_up_watches(s: Run) -> None:
    model, sizes = s.model, s.sizes
    set_up_watch(s.stops, STOP, sizes.stops, model.stop_flags)
    set_up_watch(s.switches, SWITCH, sizes.switches, model.switch_flags)
    set_up_watch(s.surfaces, SURFACE, sizes.surfaces, model.surface_flags)
    s.switches.side, s.firings.is_exact = model.held, has_flag(s.stops, Flag.DIRECTED)
    model.is_sliding, model.stand_ins.run = s.sliding.is_on, address_of(s)

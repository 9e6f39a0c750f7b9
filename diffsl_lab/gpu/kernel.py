"""The kernel: each thread calls the small stepper, at one lane, for the run of its number."""

from collections.abc import Callable
from functools import cached_property
from weakref import WeakKeyDictionary

from diffsl_lab import jit
from diffsl_lab.native import Binding, Embedded, Floats, Record, address_of, native
from diffsl_lab.native.inlined import inline_ir
from diffsl_lab.native.statements import translate
from diffsl_lab.solver import Options, Solver
from diffsl_lab.solver.ensemble.course import SMALL_METHOD, SmallMethod, solve_runs
from diffsl_lab.solver.ensemble.job import MODEL, EnsembleJob
from diffsl_lab.solver.ensemble.member import Member, hand_back
from diffsl_lab.solver.ensemble.table import UnsuitedError
from diffsl_lab.solver.host.lanes import LaneTier

NAME = "sweep"
TARGET = "nvptx64"
DEFAULT_METHOD = "auto"
"""BDF, which is the default elsewhere, has no small stepper."""

_LINES_BETWEEN_POLLS = 2_000_000
"""The flag lies across the bus, so it is read about once for so many lines of IR that are run."""

_ENTRY = f"""\
define ptx_kernel void @{NAME}(ptr noalias readonly %launch, i64 %count) nounwind {{
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %threads = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %first = mul i32 %block, %threads
  %number = add i32 %first, %thread
  %run = zext i32 %number to i64
  %has.run = icmp ult i64 %run, %count
  br i1 %has.run, label %solve, label %done
solve:
  %next = add i64 %run, 1
  call i64 @solve_runs(ptr %launch, i64 %run, i64 %next)
  br label %done
done:
  ret void
}}
"""

_READ_AFRESH = """\
define internal void @read_afresh(ptr %source, ptr %target) alwaysinline nounwind {
  %value = load volatile double, ptr %source
  store double %value, ptr %target
  ret void
}"""
_read_afresh = inline_ir("read_afresh", Callable[[Floats, Floats], None], _READ_AFRESH)


class Launch(Record):
    job: Embedded[EnsembleJob]
    stop: Floats
    """Once the host makes it other than 0, the runs that are under way are handed back."""
    poll_mask: int
    """One less than a power of two: how many attempts go by between two readings of `stop`."""


_METHOD: Binding[SmallMethod] = Binding("polled_method")


@native
def _step_and_poll(m: Member, is_on: bool) -> bool:
    launch, stop = Launch.at(address_of(m.job)), Floats.zeros(1)
    is_accepted = _METHOD.value.step(m, is_on)
    if m.attempts & launch.poll_mask == launch.poll_mask:
        _read_afresh(launch.stop, stop)
    if stop[0] != 0.0:
        hand_back(m)
    return is_accepted


class SweepKernel:
    """For one model, method and shape of result. Its `ir` calls no library."""

    def __init__(self, tier: LaneTier) -> None:
        settings, self.method_name = tier.settings(lanes=1), tier.method.name
        method, model = settings[SMALL_METHOD], settings[MODEL]
        polled = {_METHOD: method, SMALL_METHOD: method._replace(step=_step_and_poll)}
        stepper = translate({"solve_runs": solve_runs}, {**settings, **polled})
        self.ir = _ENTRY + stepper.replace(" = alias ", " = internal alias ", 1)
        self.states: int = model.n
        attempts = _LINES_BETWEEN_POLLS // (self.ir.count("\n") * model.columns)
        self.poll_mask: int = (1 << attempts.bit_length()) - 1
        self.is_checked = False
        """Whether the GPU has been seen to agree with the CPU."""

    @cached_property
    def ptx(self) -> str:
        return jit.render_cached(self.ir, "asm", 2, TARGET).decode()


_kernels: WeakKeyDictionary[LaneTier, SweepKernel] = WeakKeyDictionary()


def kernel_for(solver: Solver, options: Options, *, has_actions: bool) -> SweepKernel:
    """Raise ValueError, with the reason, if the small stepper does not take the solve."""
    tier = solver.lane_tier(options, has_actions=has_actions)
    if tier not in _kernels:
        try:
            _kernels[tier] = SweepKernel(tier)
        except UnsuitedError as error:
            raise ValueError(f"this sweep cannot run on a GPU, since {error}") from None
    return _kernels[tier]

"""The kernel: each thread calls the small stepper, at one lane, for the run of its number."""

from collections.abc import Callable
from functools import cached_property
from weakref import WeakKeyDictionary

from diffsl_lab import jit
from diffsl_lab.native import Embedded, Floats, Record, address_of, native
from diffsl_lab.native.inlined import inline_ir
from diffsl_lab.native.statements import translate
from diffsl_lab.solver import Options, Solver
from diffsl_lab.solver.ensemble.course import follow_runs
from diffsl_lab.solver.ensemble.job import MODEL, EnsembleJob
from diffsl_lab.solver.ensemble.member import new_member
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
  call void @solve_run(ptr %launch, i64 %run)
  br label %done
done:
  ret void
}}
"""

_IS_RAISED = """\
define internal i1 @is_raised(ptr %flag) alwaysinline nounwind {
  %value = load volatile double, ptr %flag
  %raised = fcmp une double %value, 0.0
  ret i1 %raised
}"""
_is_raised = inline_ir("is_raised", Callable[[Floats], bool], _IS_RAISED)


class Launch(Record):
    job: Embedded[EnsembleJob]
    stop: Floats
    """Once the host makes it other than 0, the runs that are under way are handed back."""


@native
def _solve_run(launch: Launch, run: int) -> None:
    follow_runs(new_member(launch.job), run, run + 1, _is_stopped)


@native
def _is_stopped(job: EnsembleJob) -> bool:
    return bool(_is_raised(Launch.at(address_of(job)).stop))


class SweepKernel:
    """For one model, method and shape of result. Its `ir` calls no library."""

    def __init__(self, tier: LaneTier) -> None:
        settings, self.method_name = tier.settings(lanes=1), tier.method.name
        stepper, model = translate({"solve_run": _solve_run}, settings), settings[MODEL]
        # PTX has no use for an alias, and LLVM removes one that is internal.
        self.ir = _ENTRY + stepper.replace(" = alias ", " = internal alias ", 1)
        self.states: int = model.n
        lines_per_attempt = self.ir.count("\n") * model.columns
        self.attempts_between_polls: int = max(1, _LINES_BETWEEN_POLLS // lines_per_attempt)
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

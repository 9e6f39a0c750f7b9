"""The small stepper in place of `driver.advance`, as the fastest tier of a single solve."""

from diffsl_lab.native import Address, Floats, Ints, address_of, isnan, native
from diffsl_lab.solver.ensemble.course import follow_runs
from diffsl_lab.solver.ensemble.job import MODEL, EnsembleJob, RunResults
from diffsl_lab.solver.ensemble.member import Member, new_member
from diffsl_lab.solver.methods.switching import Switching
from diffsl_lab.solver.report.notes import reset_notes
from diffsl_lab.solver.report.tables import ROW_FIELDS
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.status import Status
from diffsl_lab.solver.stepping.tolerances import reset_tolerances

_MOST_ATTEMPTS = 200_000
"""Ctrl-C must wait for so many."""


@native
def solve_whole(run: Address) -> int:
    """Give DONE; or GOING if the request does not suit, and REJECTED if the run is handed back."""
    s = Run.at(run)
    request, agenda, output = s.request, s.agenda, s.tables.output
    has_actions = agenda.count != 0 or agenda.has_notes
    if not request.is_new or request.tracing or request.n_times == 0:
        return Status.GOING
    if has_actions and (agenda.count < 0 or agenda.has_notes or not MODEL.value.has_actions):
        return Status.GOING
    reset_tolerances(s.tolerances, request, s.sizes, MODEL.value.has_exponentials)
    reset_notes(s.notes, s.sizes)
    spans, u0_sens = Ints.zeros(2), Floats.zeros(MODEL.value.columns * MODEL.value.n)
    spans[1] = agenda.count * agenda.width
    for i in range((s.sizes.columns - 1) * s.sizes.n if request.has_u0_sens else 0):
        u0_sens[i] = request.u0_sens[i]
    job = EnsembleJob(
        t0=request.t0,
        t_end=request.t_end,
        rtol=request.rtol,
        max_step=request.max_step,
        mode=request.mode,
        n_times=request.n_times,
        has_u0=request.has_u0,
        times=request.times,
        params=request.params,
        varied=request.varied,
        u0=request.u0,
        u0_sens=u0_sens,
        atols=s.tolerances.atol,
        most_attempts=min(request.max_steps, _MOST_ATTEMPTS),
        actions=agenda.rows,
        action_spans=spans,
        results=RunResults(
            y=output.data[ROW_FIELDS:],
            sens=output.data[ROW_FIELDS + MODEL.value.block :],
            per_column=MODEL.value.block,
            per_output=1,
            per_time=output.width,
            finished=Ints.zeros(1),
            stiff_at=Floats.zeros(1),
        ),
    )
    m = new_member(job)
    follow_runs(m, 0, 1, _never)
    if not job.results.finished[0]:
        return Status.REJECTED
    _report(s, m)
    return Status.DONE


@native
def _never(job: EnsembleJob) -> bool:
    return False


@native
def _report(s: Run, m: Member) -> None:
    request, output, counts = s.request, s.tables.output, s.counts
    for row in range(request.n_times):
        own = output.data[row * output.width :]
        own[0], own[1] = request.times[row], request.mode
    output.count, request.is_new, s.clock.t = request.n_times, False, request.t_end
    s.notes.stiff_at, s.notes.noteworthy = m.stiff_at, not isnan(m.stiff_at)
    counts.steps, counts.rejected = m.counts.steps, m.counts.rejected
    counts.rhs_calls, counts.jacobians = m.counts.rhs_calls, m.counts.jacobians
    counts.factorizations = m.counts.factorizations
    for member in range(3 if MODEL.value.is_automatic else 0):
        Switching.at(address_of(s.stepper.own)).steps[member] = m.switching.steps[member]

"""The native side of a team: handing out the shares of a loop.

A team is a block of words. The caller writes a job into it and then publishes a new ticket. A
thread claims a share by raising that share's word to the ticket, so a worker that wakes late, with
an old ticket, can claim nothing. Only after a claim does it read the job, which then cannot change
until it has reported the share done.
"""

import sys
from collections.abc import Callable

from diffsl_lab.native import (
    Address,
    Int32,
    Ints,
    Record,
    Setting,
    address_of,
    atomic_add,
    atomic_compare_exchange,
    atomic_load,
    atomic_store,
    c_function,
    native,
    spin_hint,
    thread_yield,
)

Task = Callable[[Address, Address, int, int], None]

WITH_THREADS = Setting("with_threads", 1)
"""0 builds code for a machine that has none."""

GRAIN = 8  # A cache line of doubles, and two SIMD vectors.
MAX_SIZE = 1024

# Words that different threads write lie 128 bytes apart, since caches fetch lines in pairs.
LINE = 16
TICKET = 0  # The job's serial number times `_TICKET_STEP`, plus its number of shares.
SESSION = 1  # Workers leave when this changes.
_JOB = 2
SIZE = LINE
_IN_USE = LINE + 1
_DONE = 2 * LINE  # Counts the shares that workers have finished, over all jobs.
CLAIMS = 3 * LINE  # One line for each share.
_TICKET_STEP = 2 * MAX_SIZE

# A waiting thread spins for some microseconds, then yields for a millisecond or so, then naps.
_SPINS = 200
_YIELDS = 2000
_NAP = 1 if sys.platform == "win32" else 50  # In milliseconds there, and microseconds elsewhere.
_sleep = c_function("Sleep" if sys.platform == "win32" else "usleep", Callable[[Int32], None])


class _Job(Record):
    task: Task
    a: Address
    b: Address
    count: int


@native
def run_parallel(team: Address, task: Task, a: Address, b: Address, count: int) -> None:
    """Call `task(a, b, lo, hi)` over a partition of range(count), and return when all is done.

    Ranges start at multiples of 8 and hold at least 8 items; below 16 items, or if `team` is 0,
    there is just one. The same goes if the team is already at work, as it is inside a task.
    """
    if not WITH_THREADS.value:
        task(a, b, 0, count)
    elif team and count >= 2 * GRAIN and atomic_compare_exchange(Ints.at(team), _IN_USE, 0, 1):
        _lead(Ints.at(team), task, a, b, count)
    else:
        task(a, b, 0, count)


@native(inline=False)
def _lead(words: Ints, task: Task, a: Address, b: Address, count: int) -> None:
    job = _Job.at(address_of(words[_JOB:]))
    shares = min(words[SIZE], count // GRAIN)
    ticket = (atomic_load(words, TICKET) // _TICKET_STEP + 1) * _TICKET_STEP + shares
    done_before = atomic_load(words, _DONE)
    job.task, job.a, job.b, job.count = task, a, b, count
    atomic_store(words, TICKET, ticket)
    _run_share(job, 0, shares)
    done_after = done_before + shares - 1 - _take_shares(words, ticket, 1)
    waited = 0
    while atomic_load(words, _DONE) != done_after:
        _wait(min(waited, _SPINS))  # A worker is in the middle of a share: never nap on that.
        waited += 1
    atomic_store(words, _IN_USE, 0)


@native
def serve(words: Ints, session: int, home: int) -> None:
    """Help with each job, starting at share `home`, until the session ends."""
    last = 0
    waited = 0
    while atomic_load(words, SESSION) == session:
        ticket = atomic_load(words, TICKET)
        if ticket != last and home < ticket % _TICKET_STEP:
            taken = _take_shares(words, ticket, home)
            if taken:
                atomic_add(words, _DONE, taken)
            last = ticket
            waited = 0
        else:
            _wait(waited)
            waited += 1


@native
def _take_shares(words: Ints, ticket: int, first: int) -> int:
    """Run each share that nobody has claimed, and count them. Share 0 is always the caller's."""
    shares = ticket % _TICKET_STEP
    taken = 0
    share = first
    for _ in range(shares - 1):
        claim = CLAIMS + share * LINE
        seen = atomic_load(words, claim)
        if seen < ticket and atomic_compare_exchange(words, claim, seen, ticket):
            _run_share(_Job.at(address_of(words[_JOB:])), share, shares)
            taken += 1
        share = share + 1 if share + 1 < shares else 1
    return taken


@native
def _run_share(job: _Job, share: int, shares: int) -> None:
    grains = job.count // GRAIN
    lo = grains * share // shares * GRAIN
    hi = grains * (share + 1) // shares * GRAIN if share + 1 < shares else job.count
    job.task(job.a, job.b, lo, hi)


@native
def _wait(waited: int) -> None:
    if waited < _SPINS:
        spin_hint()
    elif waited < _SPINS + _YIELDS:
        thread_yield()
    else:
        _sleep(_NAP)

"""Share loops in native code among a team of threads.

with Team(available_cores()) as team:
    solve(..., team.address)    # Native code, which calls `run_parallel(team, task, a, b, n)`.
"""

from diffsl_lab.threads.cores import available_cores
from diffsl_lab.threads.sharing import Task, run_parallel
from diffsl_lab.threads.team import Team

__all__ = ["Task", "Team", "available_cores", "run_parallel"]

"""Thread teams: every item is done once, whatever the threads get up to."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from diffsl_lab.native import (
    Address,
    Ints,
    address_of,
    atomic_add,
    atomic_load,
    build,
    native,
    thread_yield,
)
from diffsl_lab.threads import Team, available_cores, cores, run_parallel
from diffsl_lab.threads import team as team_module


@native
def tally(visits: Address, ends: Address, lo: int, hi: int) -> None:
    Ints.at(ends)[lo] = hi
    for i in range(lo, hi):
        Ints.at(visits)[i] += 1


@native
def tally_once(team: Address, visits: Ints, ends: Ints, count: int) -> None:
    run_parallel(team, tally, address_of(visits), address_of(ends), count)


@native
def count_mistakes(team: Address, visits: Ints, ends: Ints, jobs: int) -> int:
    """Run jobs of changing size back to back, checking each as soon as it returns."""
    mistakes = 0
    for job in range(jobs):
        count = job * 37 % 200
        tally_once(team, visits, ends, count)
        for i in range(200):
            mistakes += int(visits[i] != int(i < count))
            visits[i] = 0
    return mistakes


@native
def meet(words: Address, unused: Address, lo: int, hi: int) -> None:
    """Wait until `words[1]` shares are running at once, or give up and say so in `words[2]`."""
    atomic_add(Ints.at(words), 0, 1)
    for _ in range(20_000_000):
        if atomic_load(Ints.at(words), 0) >= Ints.at(words)[1]:
            return
        thread_yield()
    atomic_add(Ints.at(words), 2, 1)


@native
def all_meet(team: Address, size: int) -> bool:
    words = Ints.zeros(3)
    words[1] = size
    run_parallel(team, meet, address_of(words), address_of(words), 8 * size)
    return words[0] == size and words[2] == 0


@native
def tally_within(team: Address, visits: Address, lo: int, hi: int) -> None:
    tally_once(team, Ints.at(visits)[lo:], Ints.zeros(64), hi - lo)


@native
def tally_nested(team: Address, visits: Ints) -> None:
    run_parallel(team, tally_within, team, address_of(visits), 64)


def mistakes(team, jobs):
    return build(count_mistakes)(team.address, Ints.zeros(200), Ints.zeros(200), jobs)


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(team_module, "available_cores", lambda: 16)


@pytest.mark.parametrize("size", [1, 2, 3, 8])
@pytest.mark.parametrize("count", [0, 1, 15, 16, 17, 23, 24, 63, 64, 1001])
@pytest.mark.parametrize("compiled", [True, False], ids=["native", "cpython"])
def test_ranges_partition_the_loop_on_multiples_of_eight(many_cores, size, count, compiled):
    visits, ends = Ints.zeros(count + 1), Ints.zeros(count + 1)
    with Team(size) as team:
        (build(tally_once) if compiled else tally_once)(team.address, visits, ends, count)
    assert visits.numpy.tolist() == [1] * count + [0]
    starts = np.flatnonzero(ends.numpy)
    assert len(starts) == (min(size, count // 8) or min(count, 1))
    assert (starts % 8 == 0).all()
    assert (ends.numpy[starts] - starts >= min(count, 8)).all()


@pytest.mark.parametrize("size", [2, 5])
def test_shares_really_run_at_the_same_time(many_cores, size):
    team = Team(size)
    for _ in range(3):
        with team:
            assert build(all_meet)(team.address, size)


def test_workers_come_back_from_a_nap(many_cores):
    with Team(3) as team:
        time.sleep(0.05)
        assert build(all_meet)(team.address, 3)


@pytest.mark.parametrize("size", [2, 8])
def test_late_workers_never_touch_a_later_job(many_cores, size):
    with Team(size) as team:
        assert mistakes(team, 100_000) == 0


def test_the_caller_needs_no_workers():
    assert mistakes(Team(8), 200) == 0


def test_a_task_may_use_its_own_team(many_cores):
    visits = Ints.zeros(64)
    with Team(2) as team:
        build(tally_nested)(team.address, visits)
    assert (visits.numpy == 1).all()


def test_several_teams_work_at_once_and_share_one_pool(many_cores):
    def use_teams(_):
        total = 0
        for _ in range(100):
            with Team(3) as team:
                total += mistakes(team, 50)
        return total

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(use_teams, range(4))) == [0] * 4
    assert sum(thread.name == "diffsl-lab" for thread in threading.enumerate()) < 16


def test_a_team_needs_a_thread():
    with pytest.raises(ValueError, match="at least one thread"):
        Team(0)


USER = "system.slice/jupyter-ada.service"
QUOTAS = {
    "a container's": ("0::/", {"cpu.max": "250000 100000"}, 2),
    "under one core": ("0::/", {"cpu.max": "50000 100000"}, 1),
    "none": ("0::/", {"cpu.max": "max 100000"}, 64),
    "one user's": (f"0::/{USER}", {"cpu.max": "8 1", f"{USER}/cpu.max": "3 1"}, 3),
    "a parent's": (f"0::/{USER}", {"system.slice/cpu.max": "2 1", f"{USER}/cpu.max": "3 1"}, 2),
    "another user's": ("0::/system.slice/other", {f"{USER}/cpu.max": "3 1"}, 64),
    "a container that hides its path": ("0::/docker/abc", {"cpu.max": "4 1"}, 4),
    "no list of groups": (None, {"cpu.max": "4 1"}, 4),
    "version 1": (
        f"5:cpuset:/\n4:cpu,cpuacct:/{USER}\n0::/",
        {
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100",
            f"cpu/{USER}/cpu.cfs_quota_us": "500",
            f"cpu/{USER}/cpu.cfs_period_us": "100",
        },
        5,
    ),
}


@pytest.mark.parametrize("name", QUOTAS)
def test_the_tightest_quota_limits_the_cores(monkeypatch, tmp_path, name):
    memberships, files, limit = QUOTAS[name]
    for path, text in (files | ({"self": memberships} if memberships else {})).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(f"{text}\n".encode())
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    monkeypatch.setattr(cores, "_MEMBERSHIPS", tmp_path / "self")
    monkeypatch.setattr(cores, "_quota", cores._quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert available_cores() == limit


PRELUDE = """
import os, signal, sys, threading, time
sys.path.insert(0, "tests/threads")
from test_threads import Team, all_meet, build, mistakes, team_module
team_module.available_cores = lambda: 4

def workers_are_parked():
    for _ in range(6000):
        stacks = sys._current_frames()
        frames = [stacks[t.ident] for t in threading.enumerate() if t.name == "diffsl-lab"]
        lines = [open(f.f_code.co_filename).readlines()[f.f_lineno - 1] for f in frames]
        if lines and all("calls.get()" in line for line in lines):
            return team_module._pool.calls.empty() and not team_module._pool.reserved
        time.sleep(0.01)
"""

SCRIPTS = {
    "workers park after Ctrl-C": """
try:
    with Team(4) as team:
        assert build(all_meet)(team.address, 4)
        signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    assert workers_are_parked()
team = Team(4).__enter__()
assert build(all_meet)(team.address, 4)
del team
assert workers_are_parked()
""",
    "a forked child gets workers of its own": """
with Team(4) as team:
    assert build(all_meet)(team.address, 4)
    child = os.fork() if hasattr(os, "fork") else None
    assert mistakes(team, 1000) == 0
with Team(4) as team:
    assert build(all_meet)(team.address, 4)
if child:
    assert os.waitpid(child, 0)[1] == 0
""",
    "exit is clean in the middle of a job": """
team = Team(4).__enter__()
assert mistakes(team, 10) == 0
threading.Thread(target=mistakes, args=(team, 10**12), daemon=True).start()
time.sleep(0.05)
""",
}


@pytest.mark.parametrize("claim", SCRIPTS)
def test_process_life_cycle(claim):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + SCRIPTS[claim]]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")

"""How many threads start, and how they wait, where the cores aren't all ours."""

import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from edgefuse.common import cores
from edgefuse.engine.backends.cpu import crowding


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """One with 64 cores. It takes the files of /proc and /sys that describe the process, and its environment."""
    monkeypatch.setattr(cores, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "GROUPS", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)

    def describe(files, environment):
        monkeypatch.setattr(os, "environ", dict(environment))
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return describe


VERSION_1 = {"own": "3:cpuset:/\n2:cpu,cpuacct:/docker/a\n0::/\n", "cpu/cpu.cfs_period_us": "50000\n"}


@pytest.mark.parametrize(
    ("files", "environment", "threads"),
    [
        ({}, {}, None),
        ({"own": "0::/\n", "cpu.max": "max 100000\n"}, {}, None),
        ({"own": "0::/\n", "cpu.max": "250000 100000\n"}, {}, "3"),
        ({"own": "0::/\n", "cpu.max": "1000 100000\n"}, {}, "1"),
        ({"own": "0::/a/b:c\n", "a/cpu.max": "400000 100000\n", "a/b:c/cpu.max": "800000 100000\n"}, {}, "4"),
        (VERSION_1 | {"cpu/cpu.cfs_quota_us": "100000\n"}, {}, "2"),
        (VERSION_1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, {}, None),
        ({}, {"SLURM_CPUS_PER_TASK": "6"}, "6"),
        ({}, {"NSLOTS": "0", "PBS_NUM_PPN": "many", "LSB_DJOB_NUMPROC": "512"}, None),
        ({}, {"SLURM_CPUS_PER_TASK": "6", "OMP_NUM_THREADS": "8"}, "8"),
        ({}, {"SLURM_CPUS_PER_TASK": "6", "MKL_NUM_THREADS": "8"}, None),
    ],
)
def test_threads_keep_to_a_limit(files, environment, threads, machine):
    if sys.platform == "win32" and any(":" in name for name in files):
        pytest.skip("no file has such a name there")
    machine(files, environment)
    cores.limit_threads()
    assert os.environ.get("OMP_NUM_THREADS") == threads


def test_threads_keep_to_the_cores_that_they_may_run_on(machine, monkeypatch):
    machine({}, {})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3, 9})
    assert cores.usable_cores() == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only there is crowding noticed")
@pytest.mark.parametrize("policy", [{}, {"OMP_WAIT_POLICY": "active"}])
def test_an_idle_team_lives_while_a_thread_waits_for_its_core(policy, machine, tmp_path, monkeypatch):
    now, teams, has_team = 0.0, [], threading.Event()
    monkeypatch.setattr(crowding, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(crowding, "THREADS", tmp_path)
    watch, others = crowding.Crowding(lambda *call: teams.append(call[2]) or has_team.set()), threading.enumerate()

    def after_a_second(queued):
        nonlocal now
        now += 1
        machine({"1/schedstat": "5 0 5", "2/schedstat": f"5 {int(queued * 1e9)} 5"}, policy)
        watch.check()
        return [thread for thread in threading.enumerate() if thread not in others and "edgefuse" in thread.name]

    assert not after_a_second(0.05)
    if policy:
        assert not after_a_second(0.6)
        return
    (keeper,) = after_a_second(0.6)
    assert has_team.wait(60) and teams[0] - 1 + crowding.torch.get_num_threads() > 64
    for _ in range(crowding.CALM_LOOKS):
        assert keeper.is_alive()
        after_a_second(0.6)
    keeper.join(60)
    assert not keeper.is_alive() and len(teams) == 1


def test_no_team_is_tried_where_threads_are_refused(monkeypatch):
    start, allowed = threading.Thread.start, [True, True]

    def limited(thread):
        if not allowed:
            raise RuntimeError("can't start new thread")
        allowed.pop()
        start(thread)

    assert crowding._can_start(3)
    monkeypatch.setattr(threading.Thread, "start", limited)
    assert not crowding._can_start(3)


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="only there is crowding noticed")
def test_results_and_exit_are_the_same_on_a_crowded_machine():
    script = """
import threading, torch
from edgefuse.engine.backends.cpu import crowding
from tests.backends.test_threads import assert_identical, results
torch.set_num_threads(2)
crowding.SECONDS_BETWEEN_LOOKS, crowding.CROWDED_SHARE = 0, 1e9
calm = results("attention")
crowding.CROWDED_SHARE = -1
assert_identical(results("attention"), calm)
assert "edgefuse-idle" in [thread.name for thread in threading.enumerate()]
"""
    subprocess.run([sys.executable, "-c", script], check=True)

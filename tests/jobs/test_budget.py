"""The shared budget, and the container's limits that it comes from."""

import pytest
import sqlalchemy as sa

from service_core import machine
from service_core.jobs import scratch
from service_core.jobs.budget import Abandoned, Budget
from service_core.jobs.config import Config
from service_core.jobs.neighbours import Neighbours


def take(budget, megabytes, processes=1):
    """A share that does not wait for room."""
    return budget.reserve(megabytes, processes, is_wanted=lambda: False)


def test_large_work_waits_for_room():
    budget = Budget(1000, cores=2)
    with take(budget, 500), pytest.raises(Abandoned), take(budget, 500):
        pass


def neighbouring_budgets(root):
    return [Budget(1000, 2, Neighbours(scratch.create_locked_folder(root))) for _ in range(2)]


def test_large_work_waits_for_the_work_of_another_process_on_the_machine(tmp_path):
    ours, theirs = neighbouring_budgets(tmp_path)
    with take(theirs, 500), pytest.raises(Abandoned), take(ours, 500):
        pass
    with take(ours, 700) as reservation:
        assert reservation.reserved_mb > 700


def test_the_child_that_overdraws_a_shared_budget_is_the_one_that_stops(tmp_path):
    ours, theirs = neighbouring_budgets(tmp_path)
    with take(ours, 300) as modest, take(theirs, 300) as greedy:
        modest.used_mb, greedy.used_mb = 350, 800
        assert [ours.should_preempt(modest), theirs.should_preempt(greedy), ours.should_preempt(modest)] == [
            False,
            True,
            False,
        ]


def test_the_reservations_of_a_dead_process_do_not_count(tmp_path):
    (tmp_path / "unlocked").mkdir()
    Neighbours(tmp_path / "unlocked").publish([(900, 900)])
    with take(neighbouring_budgets(tmp_path)[0], 700) as reservation:
        assert reservation.reserved_mb > 700


def test_memory_may_be_overstated_only_while_half_of_the_budget_stays_free():
    budget = Budget(1000, cores=2)
    with take(budget, 40) as first:
        assert budget.harmless_overestimate_mb(first) == 500
        with take(budget, 240):
            assert budget.harmless_overestimate_mb(first) == 200
        with take(budget, 640):
            assert budget.harmless_overestimate_mb(first) == first.reserved_mb


def test_an_explicit_budget_is_not_shared():
    assert not Config(memory_mb=500).shares_memory


def test_room_comes_back_when_work_ends():
    budget = Budget(1000, cores=2)
    with take(budget, 700):
        pass
    with take(budget, 700) as reservation:
        assert reservation.reserved_mb >= 700


def test_small_work_starts_beside_work_that_wants_everything():
    budget = Budget(1000, cores=2)
    with take(budget, 5000) as large, take(budget, 10) as small:
        assert large.reserved_mb + small.reserved_mb <= 1000


def test_children_share_the_cores():
    budget = Budget(10_000, cores=4)
    with take(budget, 1, processes=3) as first, take(budget, 1, processes=3) as second:
        assert (first.processes, second.processes) == (3, 1)


def test_the_child_furthest_over_its_estimate_gives_way():
    budget = Budget(1000, cores=2)
    with take(budget, 600) as honest, take(budget, 10) as grown:
        honest.used_mb, grown.used_mb = 600, 450
        assert (budget.should_preempt(honest), budget.should_preempt(grown)) == (False, True)


@pytest.mark.parametrize(
    "own_groups, files",
    [
        (
            "0::/pod/box",
            {"pod/memory.max": "536870912", "pod/box/memory.max": "max", "pod/box/cpu.max": "50000 100000"},
        ),
        (
            "3:memory:/\n2:cpu,cpuacct:/",
            {
                "memory/memory.limit_in_bytes": "536870912",
                "cpu/cpu.cfs_quota_us": "500",
                "cpu/cpu.cfs_period_us": "1000",
            },
        ),
    ],
)
def test_a_containers_limits_are_seen(tmp_path, monkeypatch, own_groups, files):
    for name, text in (files | {"own": own_groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    assert (machine.usable_megabytes(), machine.usable_cores()) == (512, 1)


@pytest.mark.parametrize("written", ["p@ss/1", "p%40ss%2F1"])
def test_a_password_may_be_pasted_as_it_is(written):
    url = sa.make_url(Config(database_url=f"postgres://me:{written}@db:5432/foldwise").database)
    assert (url.password, url.host) == ("p@ss/1", "db")

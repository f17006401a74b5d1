"""The times that shards are balanced by, through pushes to a real remote."""

import random
import time
from types import SimpleNamespace

import pytest

from tfci import record
from tfci.events import Listener
from tfci.runs import shared, timings

from support.shared_histories import files_in, new_record, new_remote, push, write_file

DAY = 24 * 3600


@pytest.fixture
def remote(tmp_path):
    return new_remote(tmp_path / "remote.git")


@pytest.fixture
def clock(monkeypatch):
    """The clock of whoever pushes."""
    clock = SimpleNamespace(now=1_800_000_000, monotonic=time.monotonic, sleep=time.sleep)
    clock.time = lambda: clock.now
    monkeypatch.setattr(shared, "time", clock)
    return clock


def timed(number, job="test", **seconds):
    made = new_record(
        number, {f"//:{name}": record.TestRuns("passed", 1, seconds=s) for name, s in seconds.items()}
    )
    made.invocation = record.Invocation(job)
    return made


def times_at(remote, moment, job="test"):
    return shared.read_times(remote.parent, str(remote), timings.JobKey.of(timed(0, job)), moment)


def tables_in(remote):
    return [name for name in files_in(remote) if timings.table_named(name)]


@pytest.mark.parametrize("seed", range(2))
def test_no_push_changes_what_a_commit_of_the_last_month_gets(remote, clock, seed):
    rng, seen = random.Random(seed), {}
    for number in range(1, 22):
        seen[clock.now] = times_at(remote, clock.now)
        clock.now += rng.choice([1, 600, DAY, 9 * DAY])
        seconds = {name: rng.uniform(1, 10) * 2**number for name in rng.sample("abcdef", 4)}
        push(remote, [timed(number, rng.choice(["test", "test", "asan"]), **seconds)])
        recent = [moment for moment in seen if clock.now - moment < 30 * DAY]
        for moment in {recent[0], recent[-1]}:
            assert times_at(remote, moment) == seen[moment]
    assert len({str(times) for times in seen.values()}) > 5
    assert len(tables_in(remote)) < 20
    assert len(shared.read(remote.parent, str(remote), Listener())) == 21


def test_a_job_gets_its_own_medians_or_else_those_of_another_job(remote, clock):
    push(remote, [timed(1, a=1), timed(2, a=90), timed(3, a=2)])
    clock.now += 1
    push(remote, [timed(4, "asan", a=7)])
    assert times_at(remote, clock.now) == {"//:a": 2}
    assert times_at(remote, clock.now, "new") == {"//:a": 7}
    assert times_at(remote, clock.now - 2) == {}


def test_times_that_have_hardly_moved_take_no_room(remote, clock):
    for number in range(1, 4):
        clock.now += DAY
        push(remote, [timed(number, a=100 + number / 10, b=50)])
    assert len(tables_in(remote)) == 1


def test_with_no_room_the_old_table_stays(remote, clock, monkeypatch):
    monkeypatch.setattr(timings, "MOST_BYTES", 20)
    for number in (1, 2):
        clock.now += DAY
        push(remote, [timed(number, a=10**number)])
    assert times_at(remote, clock.now) == {"//:a": 10}


@pytest.mark.parametrize("content", [b'{"//:a": 1', b'{"//:a": -1}', b'{"//:a": NaN}', b"[]"])
def test_a_damaged_table_has_no_times_and_spoils_no_record(remote, clock, content):
    push(remote, [timed(1, a=1)])
    write_file(remote, tables_in(remote)[0], content)
    assert times_at(remote, clock.now) == {}
    assert len(shared.read(remote.parent, str(remote), Listener())) == 1

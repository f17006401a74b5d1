"""The policy against a simulated scheduler, on seeded random builds."""

import random
import statistics
from typing import NamedTuple

import pytest

from tfci.execution.memory.policy import Call, Policy

LIMIT, CALL_SECONDS = 100, 0.5


class Action(NamedTuple):
    size: int
    seconds: float


class Machine:
    """Starts actions in order. When they outgrow the limit, the largest is killed a moment later."""

    def __init__(self, actions, keeps_going):
        self.actions, self.keeps_going = actions, keeps_going
        self.done, self.seconds, self.kills, self.calls = set(), 0.0, 0, []

    def run(self, call):
        """Return the victims, and the number of actions that finished."""
        self.calls.append(call)
        self.seconds += CALL_SECONDS
        queue = [name for name in call.only or self.actions if name not in {*self.done, *call.without}]
        running, victims, before = {}, [], len(self.done)
        while queue or running:
            while queue and len(running) < call.jobs:
                name = queue.pop(0)
                running[name] = self.seconds
            # An action has its memory from a third of its time on.
            events = [(start + self.actions[name].seconds, name, True) for name, start in running.items()]
            events += [(self._grown_at(name, running), name, False) for name in running]
            self.seconds, name, has_ended = min(one for one in events if one[2] or one[0] > self.seconds)
            if has_ended:
                self.done.add(name)
                del running[name]
            while self._used(running) > LIMIT:
                victims.append(max(running, key=lambda name: (self.actions[name].size, -running[name])))
                del running[victims[-1]]
            if victims and not self.keeps_going:
                break
        self.kills += len(victims)
        return victims, len(self.done) - before

    def _grown_at(self, name, running):
        return running[name] + self.actions[name].seconds / 3

    def _used(self, running):
        grown = (name for name in running if self._grown_at(name, running) <= self.seconds)
        return sum(self.actions[name].size for name in grown)

    def follow(self, policy):
        """Return whether the build was finished."""
        call = policy.main_call()
        while True:
            victims, finished = self.run(call)
            call = (
                policy.after_kill(call, victims, finished, can_wait=len(self.actions) % 2 == 0)
                if victims
                else policy.after_success(call, finished)
            )
            if call is None:
                return not victims


def random_build(seed, kind):
    chance = random.Random(seed)
    size, count = chance.choice([18, 23, 30, 45, 60]), chance.randint(150, 300)
    large = count if kind == "all" else chance.randint(3, 12)
    actions = [Action(size, chance.uniform(20, 30)) for _ in range(large)]
    actions += [Action(1, chance.uniform(1, 5)) for _ in range(count - large)]
    chance.shuffle(actions)
    return {f"//:{n}": one for n, one in enumerate(actions)}, chance.choice([8, 16]), chance.random() < 0.5


def best_fixed_seconds(actions, width):
    for jobs in range(width, 0, -1):
        machine = Machine(actions, keeps_going=False)
        if not machine.run(Call(jobs))[0]:
            break
    return machine.seconds


@pytest.mark.parametrize("kind", ["all", "few"])
def test_every_build_that_can_fit_is_finished_in_good_time(kind):
    ratios, first_kills, second_kills = [], 0, 0
    for seed in range(40):
        actions, width, keeps_going = random_build(seed, kind)
        machine, policy = Machine(actions, keeps_going), Policy(width, width)
        assert machine.follow(policy), seed
        assert machine.done == set(actions), seed
        assert machine.calls[-1].is_whole, seed
        assert max(call.jobs for call in machine.calls) == width, seed
        ratios.append(machine.seconds / best_fixed_seconds(actions, width))

        habit, second = policy.habit(actions), Machine(actions, keeps_going)
        assert second.follow(Policy(habit.jobs, habit.large_jobs, habit.large)), seed
        assert second.done == set(actions), seed
        first_kills, second_kills = first_kills + bool(machine.kills), second_kills + bool(second.kills)
    assert statistics.median(ratios) <= 1.2
    assert max(ratios) <= 1.7
    assert second_kills <= first_kills / 4


@pytest.mark.parametrize("seed", range(20))
def test_it_stops_at_an_action_that_does_not_fit_alone(seed):
    actions, width, keeps_going = random_build(seed, "few")
    actions[huge := random.Random(seed).choice(list(actions))] = Action(LIMIT + 1, 10)
    machine = Machine(actions, keeps_going)
    assert not machine.follow(Policy(width, width))
    assert (machine.calls[-1].jobs, huge in machine.done) == (1, False)
    assert len(machine.calls) < 40


def test_a_killed_server_halves_the_jobs_until_there_is_one():
    policy, widths = Policy(16, 16), []
    call = policy.main_call()
    while call := policy.after_kill(call, (), 0):
        widths.append(call.jobs)
    assert widths == [8, 4, 2, 1]


def test_a_kill_among_three_jobs_leaves_the_large_targets_two():
    policy = Policy(3, 3)
    policy.after_kill(policy.main_call(), ["//:large"], finished=20, can_wait=True)
    assert policy.habit(["//:large"]) == (3, ("//:large",), 2)

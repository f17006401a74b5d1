"""Choosing each call of a step that lacks memory. It knows nothing of Bazel, so it can be simulated.

Where large actions are rare, what was killed is built apart with few jobs, and the rest keeps its width.
Where they are common, kills come before much has finished, and then the whole step gets fewer jobs.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple


class Call(NamedTuple):
    """A call of Bazel. With neither list, it has all of the step's targets."""

    jobs: int
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()

    @property
    def is_whole(self) -> bool:
        return not (self.only or self.without)


class Habit(NamedTuple):
    """How to run a step so that nothing is killed: all but the large targets, and then those."""

    jobs: int
    large: tuple[str, ...]
    large_jobs: int


@dataclass
class Policy:
    """The widths of one step. Each kill lowers one or sets a target apart, so the step always ends."""

    jobs: int  # For the step as a whole.
    large_jobs: int  # For what is built apart.
    waiting: tuple[str, ...] = ()  # The large targets that are built last, together.
    large: dict[str, None] = field(default_factory=dict)  # That, and what has been built apart.
    is_last_part: bool = False  # Only the large targets are left.
    _killed: set[str] = field(default_factory=set)
    _untried: list[str] = field(default_factory=list)  # Killed targets, on which to try a width.
    _built_apart: set[str] = field(default_factory=set)
    _chances: int = 2  # How many early kills may still be put down to bad luck.
    _proven: int = 0  # How many large actions have been seen to fit together.

    def __post_init__(self) -> None:
        self.large |= dict.fromkeys(self.waiting)

    def main_call(self) -> Call:
        """Return the call with which the step begins, and to which it comes back."""
        return Call(self.jobs, without=self.waiting)

    def after_success(self, call: Call, finished: int) -> Call | None:
        """Return what follows a call in which nothing was killed, or None if the step is done."""
        if self._untried:
            self._untried = []
            return self.main_call()
        if call.only:
            self._proven = max(self._proven, min(call.jobs, finished, len(call.only)))
            return self.main_call()
        if call.without:
            self.is_last_part = True
            return Call(self.large_jobs)
        if self.is_last_part:
            self._proven = max(self._proven, min(call.jobs, finished, len(self.waiting)))
        return None

    def after_kill(
        self, call: Call, victims: Collection[str], finished: int, *, can_wait: bool = False
    ) -> Call | None:
        """Return what follows a kill, or None if one action does not fit alone.

        `victims` is empty if they cannot be built apart, as when Bazel itself was killed. `finished` is the
        number of the call's actions that ran to their end. `can_wait` says that the victims can be left out.
        """
        if call.jobs == 1:
            return None
        if self._untried:
            return self._lowered(_fewer(call.jobs), self._untried)
        if call.only:
            is_alone = len(call.only) == 1 and not finished
            self.large_jobs = 1 if is_alone else call.jobs // 2
            return Call(self.large_jobs, only=call.only)
        if self.is_last_part:
            is_alone = len(self.waiting) == 1 and not finished
            self.large_jobs = 1 if is_alone else _fewer(call.jobs)
            return Call(self.large_jobs)
        has_returned = len(victims) < call.jobs and self._killed.issuperset(victims)
        self._killed.update(victims)
        # One that is killed again at a lower width may need the machine for itself.
        is_apart = bool(victims) and (self._is_rare(call, len(victims), finished) or has_returned)
        # If building it apart has not helped, another target needs it in another configuration.
        if not is_apart or not self._built_apart.isdisjoint(victims):
            return self._lowered(_fewer(call.jobs) if victims else call.jobs // 2, list(victims))
        # One that is killed although it was left out is needed by another target, and so cannot wait.
        can_wait = can_wait and self.large.keys().isdisjoint(victims)
        self.add_large(victims, call)
        if can_wait:
            self.waiting += tuple(victims)
            return self.main_call()
        self._built_apart.update(victims)
        return Call(self.large_jobs, only=tuple(victims))

    def add_large(self, labels: Collection[str], call: Call) -> None:
        """Note targets that were killed in a call. They get at most half of its jobs, rounded up."""
        self.large |= dict.fromkeys(labels)
        self.large_jobs = min(self.large_jobs, (call.jobs + 1) // 2)

    def habit(self, can_wait: Collection[str]) -> Habit:
        """Return how the next run should begin. Only the targets in `can_wait` can be left to the end."""
        needed = self._built_apart.intersection(self.waiting)
        large = tuple(label for label in self.large if label in can_wait and label not in needed)
        jobs = self.jobs if len(large) == len(self.large) else max(1, self.jobs // 2)
        large_jobs = min(self.large_jobs, self._proven or self.large_jobs, jobs)
        return Habit(jobs, large, large_jobs) if large and large_jobs < jobs else Habit(jobs, (), jobs)

    def _lowered(self, jobs: int, victims: list[str]) -> Call:
        """Give the step fewer jobs.

        A call that keeps going at too great a width has nearly all of its actions killed. So if there are
        many victims, the new width is first tried on a few of them.
        """
        self.jobs, self.large_jobs = jobs, min(self.large_jobs, jobs)
        sample, self._untried = victims[: 2 * jobs], victims[2 * jobs :]
        return Call(jobs, only=tuple(sample)) if self._untried else self.main_call()

    def _is_rare(self, call: Call, victims: int, finished: int) -> bool:
        """Return whether kills cost less than fewer jobs would. Each costs about one round of the jobs."""
        if finished >= 2 * call.jobs * victims:
            return True
        self._chances -= 1
        return self._chances >= 0 and finished >= victims and 2 * victims <= call.jobs


def _fewer(jobs: int) -> int:
    """Go down in small steps, since the width that is found serves for later runs too."""
    return max(1, jobs * 3 // 4)

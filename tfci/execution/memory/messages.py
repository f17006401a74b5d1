"""What the user is told of kills, and of the calls that follow them."""

from collections.abc import Sequence

from tfci.execution.memory.policy import Call
from tfci.execution.memory.victims import Victims
from tfci.plan import Command
from tfci.result import Kill
from tfci.system.memory import MemoryLimit
from tfci.util.units import format_names, format_size

_BAZEL = "Bazel itself"


class Messages:
    """The texts of one step."""

    def __init__(self, step: Command, limit: MemoryLimit) -> None:
        self._step, self._limit = step, limit
        self._size = format_size(limit.size) if limit.size else "the memory"

    def kills(self, found: Victims, jobs: int) -> list[Kill]:
        """Return a call's entries for the result."""
        name = self._step.name
        kills = [Kill(name, action.label, action.mnemonic, jobs) for action in found.actions]
        for label, attempts in found.attempts.items():
            kills += (Kill(name, label, "TestRunner", jobs) for _ in attempts)
        if found.has_bazel:
            kills.append(Kill(name, "", _BAZEL, jobs))
        return kills

    def unknown_kill(self, jobs: int) -> Kill:
        return Kill(self._step.name, "", "a process", jobs)

    def retrying(self, found: Victims, tests: Sequence[str]) -> str:
        return f"The kernel killed {_names(found, tests)}, because {self._size} is too little."

    def not_retried(self, found: Victims, tests: Sequence[str]) -> str:
        text = self._ran_out(f"the kernel killed {_names(found, tests)}, at {self._size}.")
        if not found.is_certain:
            text += " More died than it killed, so some may have failed for themselves."
        return text

    def does_not_fit(self, found: Victims, tests: Sequence[str]) -> str:
        return self._ran_out(f"{_names(found, tests)} does not fit in {self._size}, even with one job.")

    def suspects(self, labels: Sequence[str], jobs: int) -> str:
        text = (
            f"The kernel killed a process at {self._size}, which may be why {format_names(labels)} failed. "
            "No exit code shows it, so that is not retried."
        )
        return f"{text} A lower --jobs may help." if jobs > 1 else text

    def stray_kill(self) -> str:
        return (
            f"The kernel killed a process for lack of memory during the step '{self._step.name}'. "
            "No failure shows that it was its own, so nothing was retried."
        )

    def remedy(self, *, could_fit: bool) -> str:
        """Say how to get more memory. `could_fit` means that tfci was not allowed to try fewer jobs."""
        in_container = self._step.where == "container"
        if self._limit.is_machines and in_container:
            remedy = "That is all that the engine's machine has. Give that more memory, or add swap."
        elif self._limit.is_machines:
            remedy = "That is all of the machine's memory. Use a larger machine, or add swap."
        elif in_container:
            remedy = "Give the container more, with --memory in docker.args."
        else:
            remedy = "Raise the limit of the CI job, the container or the cgroup that tfci runs in."
        if could_fit:
            remedy += " Or lower --jobs, or turn on bazel.fit_memory, which does that for you."
        return remedy

    def _ran_out(self, how: str) -> str:
        return f"The step '{self._step.name}' ran out of memory: {how}"


def running(call: Call, *, is_first: bool) -> str:
    """Announce a call that differs from the plan."""
    what = "the step" if is_first else "the rest"
    if call.only:
        what = format_names(call.only)
    if call.without:
        what += f", apart from {format_names(call.without)},"
    reason = ", since an earlier run lacked memory" if is_first else ""
    return f"Running {what} with {call.jobs} {'job' if call.jobs == 1 else 'jobs'}{reason}."


def unneeded_errors(labels: Sequence[str]) -> str:
    return (
        f"{format_names(labels)} failed while dependencies were built apart, for lack of memory. "
        "The step's own targets did not ask for that part, so it does not count."
    )


def _names(found: Victims, tests: Sequence[str]) -> str:
    names = [f"{action.mnemonic or 'an action'} of {action.label}" for action in found.actions]
    names += (f"the test {label}" for label in tests)
    if found.has_bazel:
        names.append(_BAZEL)
    return format_names(list(dict.fromkeys(names)))

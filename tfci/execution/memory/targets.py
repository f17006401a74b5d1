"""A step's own targets, and which of them a call can leave out."""

from tfci.bazel.build_events import Build
from tfci.execution.memory.ledger import Ledger
from tfci.execution.memory.policy import Call

_ASPECT_OPTIONS = ("aspects", "experimental_use_validation_aspect", "use_validation_aspect")
_PASSED = ("passed", "flaky")


class Targets:
    """What a step's patterns and its calls so far tell of its targets."""

    def __init__(self, verb: str, patterns: list[str]) -> None:
        self.patterns = patterns  # Empty if tfci cannot see them.
        # Coverage chooses what it instruments by its targets, so a part would be built for nothing.
        self.can_split = verb in ("build", "test")
        self.can_wait: set[str] = set()  # Those that a negative pattern can leave for the end.
        self._requested: set[str] = set()
        self._needs_passed_tests = verb == "coverage"  # Its report has only the last call's.

    def note(self, call: Call, build: Build) -> None:
        """Learn from a call that has ended."""
        # A test can pass while an aspect of it has not finished.
        if any(option.name in _ASPECT_OPTIONS and option.value not in ("", "0") for option in build.options):
            self._needs_passed_tests = True
        if call.only:
            return
        self._requested.update(build.requested)
        if self.can_split and self.patterns:
            self.can_wait.update(build.requested.difference(build.patterns))
            self.can_wait.update(label for label in build.tests if not self._is_sole(label))

    def can_begin_without(self, labels: tuple[str, ...]) -> bool:
        """Return whether the step's first call can leave some targets for the end."""
        return self.can_split and bool(self.patterns) and not any(map(self._is_sole, labels))

    def has_dependency(self, call: Call) -> bool:
        """Return whether a call names a target that is none of the step's own."""
        return not self._requested.issuperset(call.only)

    def of_call(self, call: Call, ledger: Ledger) -> list[str]:
        """Return a call's patterns, or none if it has the step's own."""
        if call.only:
            return list(call.only)
        left_out = dict.fromkeys([*call.without, *self._settled(ledger)])
        if not (self.patterns and left_out):
            return []
        return [*self.patterns, *(f"-{label}" for label in left_out)]

    def _is_sole(self, label: str) -> bool:
        # If the only target waited, all that it needs would be built with few jobs too.
        return self.patterns == [label]

    def _settled(self, ledger: Ledger) -> list[str]:
        """Return the targets that have their result, and that Bazel would try again."""
        tests = [test for test in ledger.tests.values() if not test.cached]
        if self._needs_passed_tests:
            tests = [test for test in tests if test.status not in _PASSED]
        return sorted([*ledger.unbuilt, *(test.label for test in tests)])


def has_lost_a_pattern(call: Call, build: Build) -> bool:
    """Return whether a target that an earlier run found to be large is gone, or does not load."""
    packages = {label.partition(":")[0].lstrip("/") for label in call.without}
    names = [*(f"'{label}'" for label in call.without), *(f" package '{one}'" for one in packages)]
    return any(name in error for error in build.other_errors for name in names)

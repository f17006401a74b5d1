"""Making one result of a step's calls.

Each call is recorded as it ends, because the next one overwrites its logs. So its build is first cut down to
what is final: what passed, and what failed for itself. No later call can take a failure back.
"""

import re
from dataclasses import replace

from tfci.bazel import exit_codes, messages
from tfci.bazel.build_events import Build
from tfci.execution.memory.victims import Victims
from tfci.record import TARGET_STATUSES
from tfci.result import Result, Target

_FAILED_TEST = re.compile(r"(?m)^(?:FAIL|TIMEOUT): (@*[\w.~+-]*//\S+)")
_FAILED_ACTION = re.compile(r".* failed: \((?!Killed)")
_OWN_FAILURES = ("FAILED", "TIMEOUT", "REMOTE_FAILURE")


class Ledger:
    """What the calls of one step have settled so far."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self.tests: dict[str, Target] = {}  # Those that have their result.
        self.unbuilt: set[str] = set()  # The requested targets that an error of the code blocks.
        self.errors: set[str] = set()  # The targets that have those errors.
        self.killed_tests: set[str] = set()  # As they ran, in any call.
        self.has_failed_test = False
        self._killed_actions: set[str] = set()  # By label.
        self._suspects: set[str] = set()  # Their failures stand, but a kill may have caused them.
        self._unfinished: set[str] = set()  # The tests that have been seen, and have no result yet.
        self._reported: set[str] = set()  # Of the errors.
        self._actions = 0

    def exit_code(self, last: int) -> int:
        """Return the code that one call would have had, if it had done the work of all."""
        if last not in exit_codes.ENDS_IN_ORDER or last == exit_codes.BUILD_FAILED:
            return last
        if self.errors:
            return exit_codes.BUILD_FAILED
        if self.has_failed_test:
            return exit_codes.TESTS_FAILED
        # The last call has no test if they have all run before.
        has_passed = any(test.status in ("passed", "flaky") for test in self.tests.values())
        return 0 if last == exit_codes.NO_TESTS and has_passed else last

    def sort_out(self, build: Build, victims: Victims, output: str) -> list[str]:
        """Note what failed for itself in a call, and return the tests that only a kill kept from passing."""
        self._suspects.update(victims.suspects)
        self._killed_actions.update(action.label for action in victims.actions)
        if victims.has_bazel:
            self._add_lost_failures(build, output)
        own = {action.label for action in build.failed_actions if action not in victims.actions}
        self.errors |= own | (build.failures.keys() - {action.label for action in victims.actions})
        self.unbuilt.update(
            label for label, causes in build.unbuilt.items() if not self.errors.isdisjoint([label, *causes])
        )
        killed = [test.label for test in build.tests.values() if _is_only_killed(test, victims)]
        self.has_failed_test |= any(
            test.status in ("failed", "timeout") and test.label not in killed for test in build.tests.values()
        )
        self.killed_tests.update(victims.attempts)
        return killed

    def _add_lost_failures(self, build: Build, output: str) -> None:
        """Add what a killed server has printed, but has not written to its events any more."""
        # The output still has the lines of what failed or was killed in earlier calls.
        for label in set(_FAILED_TEST.findall(output)) - self.killed_tests - self.tests.keys():
            test = build.tests.setdefault(label, Target(label, "skipped"))
            if not test.attempts:
                test.status = "failed"
                self._suspects.add(label)
        known = {"", *self._killed_actions, *self.errors, *build.failures}
        for message in messages.errors(output):
            label = messages.subject(message)
            if label not in known and _FAILED_ACTION.match(message):
                build.failures[label] = Target(label, "unbuilt", error=message)
                self._suspects.add(label)

    def keep_final(
        self, build: Build, killed_tests: list[str], *, is_last: bool, has_all_targets: bool
    ) -> None:
        """Take out of a build what an earlier call has reported, and what a later one will."""
        for label, test in list(build.tests.items()):
            is_open = label in killed_tests or test.status == "skipped"
            is_open |= test.status == "unbuilt" and label not in self.unbuilt
            earlier = self.tests.get(label)
            if (is_open and not is_last) or (earlier and (is_open or not _is_worse(test, earlier))):
                del build.tests[label]
                self._unfinished.add(label)
                continue
            if earlier:
                self._result.tests = [one for one in self._result.tests if one is not earlier]
            self.tests[label] = test
        build.failures = {label: one for label, one in build.failures.items() if label not in self._reported}
        build.possible_tests -= self._reported
        self._reported |= self.errors
        # A call with all targets tells of each test that the step runs. The others are only built.
        if is_last and not has_all_targets:
            build.tests |= {label: Target(label, "skipped") for label in self._unfinished - self.tests.keys()}
        if not is_last:
            build.failures = {label: one for label, one in build.failures.items() if label in self.errors}
            build.unbuilt = {
                label: causes for label, causes in build.unbuilt.items() if label in self.unbuilt
            }
            build.coverage_report, build.succeeded = "", not (self.errors or self.has_failed_test)
        cache = build.cache
        if build.is_servers_first:  # A new server counts what the earlier calls did as hits.
            cache.local_hits = max(0, cache.local_hits - self._actions)
        self._actions += cache.hits + cache.executed

    def mark_killed(self, build: Build, victims: Victims, killed_tests: list[str]) -> None:
        """Mark what a step's last call leaves unfinished for lack of memory."""
        own = self.errors | self.unbuilt
        for target in (*build.failures.values(), *build.tests.values()):
            is_blocked = target.status == "unbuilt" and target.label not in own
            if target.label in killed_tests or (is_blocked and victims):
                target.killed = True

    def mark_suspects(self, build: Build) -> list[str]:
        """Mark the failures that a kill may have caused, and what only those block. Return the former."""
        certain, labels = self.errors - self._suspects, set()
        for target in (*build.failures.values(), *build.tests.values()):
            causes = {target.label, *build.unbuilt.get(target.label, ())}
            if target.status in ("failed", "unbuilt") and causes & self._suspects and not causes & certain:
                target.killed = True
                labels.update(causes & self._suspects)
        return sorted(labels)


def _is_only_killed(test: Target, victims: Victims) -> bool:
    """Return whether a test lacks a result only because of a kill. If not, drop its killed attempts."""
    killed = victims.attempts.get(test.label, [])
    others = [attempt for attempt in test.attempts if not any(attempt is one for one in killed)]
    has_failed = any(attempt.status in _OWN_FAILURES for attempt in others)
    if has_failed and test.status == "skipped":  # Bazel stopped before it summed the test up.
        test.status = "failed"
    if not killed or not (has_failed or victims.is_certain):
        return bool(killed)
    if not has_failed and any(attempt.is_last for attempt in killed):
        test.status = "failed"
        return True
    if has_failed and test.status != "flaky":
        others = [replace(one, is_last=True) if one.status in _OWN_FAILURES else one for one in others]
    elif not has_failed and test.status == "flaky":  # Bazel's own retry has passed.
        test.status = "passed"
    test.attempts = others
    return False


def _is_worse(test: Target, earlier: Target) -> bool:
    # Bazel keeps a killed attempt in its cache, and calls the test flaky from then on.
    return not all(one.cached for one in test.attempts) and (
        TARGET_STATUSES.index(test.status) < TARGET_STATUSES.index(earlier.status)
    )

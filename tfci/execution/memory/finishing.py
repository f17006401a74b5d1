"""Taking a Bazel step to its end after a kill, or in the way that an earlier run has learnt."""

import re
from dataclasses import replace

from tfci.bazel import arguments, exit_codes
from tfci.bazel.build_events import Build
from tfci.diagnostics.scanner import Scanner
from tfci.errors import CannotRun, OutOfMemory
from tfci.execution.context import RunContext
from tfci.execution.launching import write_files_of
from tfci.execution.memory import calls, lessons, messages, victims
from tfci.execution.memory.dependencies import HeldErrors
from tfci.execution.memory.ledger import Ledger
from tfci.execution.memory.policy import Call, Policy
from tfci.execution.memory.targets import Targets, has_lost_a_pattern
from tfci.execution.memory.victims import Victims
from tfci.plan import Command, Plan
from tfci.profiles.config import Config
from tfci.result import MemoryUse, StepResult
from tfci.system import cores

# The output of a tool, or of another transition. Its label alone would be built in another configuration.
_OTHER_CONFIGURATION = re.compile(r"bazel-out/[^/]*-(?:exec|ST-)")


class Finisher:
    """The calls of one step."""

    def __init__(
        self, config: Config, plan: Plan, context: RunContext, step: Command, *, may_retry: bool
    ) -> None:
        config = replace(config)  # A copy reads the rc files again, which an earlier step may have written.
        self._config, self._context, self._step, self._may_retry = config, context, step, may_retry
        self._is_probe = plan.options.is_probe
        self._executor = context.executors[step.where]
        self._limit = self._executor.memory_limit()
        in_container = step.where == "container"
        self._cores = cores.in_container(config.settings.docker.args) if in_container else cores.on_host()
        self._lesson_key = lessons.key_of(context.record, step.id, self._limit.size, self._cores)
        self._earlier_calls = len(context.bazel_times)
        self._messages = messages.Messages(step, self._limit)
        self._targets = Targets(step.line.verb, calls.patterns_of(config, step, context.environment.fill))
        self._ledger = Ledger(context.result)
        self._held = HeldErrors(context, step.bazel.events if step.bazel else None)

        self._in_force = config.rc.flags_in_force(step.line.verb, step.line.words)
        self._begin_at(self._full_width)
        self._is_as_planned = True  # The latest call has the step's own targets and flags.
        self._had_kill = False
        self._had_stray_kill = False  # In the latest call, and of nothing that Bazel tells of.
        self._obstacle = ""  # Why something that was killed has not finished.

    def first_call(self) -> Command:
        """Return the step as it is, or as earlier runs have found that it fits."""
        habit = lessons.recall(self._context.record, self._lesson_key, self._full_width)
        if habit is None:
            return self._step
        self._targets.can_wait.update(habit.large)
        may_wait = self._may_retry and not self._is_probe and self._targets.can_begin_without(habit.large)
        waiting = habit.large if may_wait else ()
        self._policy = Policy(habit.jobs, habit.large_jobs, waiting, dict.fromkeys(habit.large))
        self._call = self._policy.main_call()
        self._use.remembered = True
        return self._command(is_first=True)

    def settle(self, code: int | None, build: Build) -> Command | None:
        """Cut a call's build down to what is final, and return the next call, if there is one."""
        if self._is_as_planned and build.options:  # These have the flags of an image's rc files too.
            self._in_force = [f"--{option.name}={option.value}" for option in build.options]
            self._begin_at(self._full_width)
        self._targets.note(self._call, build)
        found = self._find_victims(code, build)
        if code is not None:
            self._held.follow(build)
        self._drop_errors_of_other_targets(build, found)
        self._held.release(build)
        killed_tests = self._ledger.sort_out(build, found, self._context.events.tail)
        self._mark_suspects(build, found)

        following = self._choose_next(code, build, found, killed_tests)
        self._keep_final(build, found, killed_tests, is_last=following is None)
        if self._had_kill and self._may_retry:
            self._learn()
        if following is None:
            return None
        self._call = following
        if self._had_kill:
            self._use.retries += 1
        return self._command(is_first=False)

    def discard(self, build: Build) -> None:
        """Take note of a call that is made again for another reason than memory."""
        self._held.follow(build)

    def conclude(self, code: int, record: StepResult) -> int:
        """Return the step's exit code, given its last call's. Raise if only memory kept it from passing."""
        ledger, events = self._ledger, self._context.events
        if self._had_kill and self._may_retry and self._policy.large:
            self._learn_lookalikes()
        if unneeded := self._held.labels - ledger.errors:
            events.warn(messages.unneeded_errors(sorted(unneeded)))
        if self._obstacle:
            could_fit = self._call.jobs > 1 and not self._config.settings.bazel.fit_memory
            error = CannotRun(self._obstacle, self._messages.remedy(could_fit=could_fit))
            if ledger.errors or ledger.has_failed_test:
                events.warn(str(error))
                return ledger.exit_code(0)
            record.exit_code = code
            raise error
        if code and self._had_stray_kill:
            is_of_a_build = record.code_is_bazels and self._step.bazel and self._step.bazel.events
            if self._step.where == "container" and not is_of_a_build:
                raise OutOfMemory(code)
            events.warn(self._messages.stray_kill())
        return ledger.exit_code(code) if record.code_is_bazels else code

    # What a call has done.

    def _find_victims(self, code: int | None, build: Build) -> Victims:
        """Return what the kernel has killed in the latest call, and add that to the result."""
        context, found = self._context, Victims()
        kills = 0 if code is None else self._executor.memory_kills
        has_started_program = self._step.line.verb == "run" and build.succeeded
        if code is not None and not has_started_program:
            scanner = Scanner(context.root, context.events.masker)
            found = victims.find(build, code, context.events.tail, kills, scanner)
        self._had_stray_kill = bool(kills and not found)
        if found:
            self._had_kill = True
            self._use.kills += self._messages.kills(found, self._call.jobs)
        return found

    def _drop_errors_of_other_targets(self, build: Build, found: Victims) -> None:
        """Take out what has failed only because tfci has changed the step's patterns."""
        if has_lost_a_pattern(self._call, build):  # Any other such error comes again in the next call.
            build.failures = {
                label: one for label, one in build.failures.items() if label in build.action_logs
            }
        if self._targets.has_dependency(self._call):
            self._held.hold(build, found)

    def _mark_suspects(self, build: Build, found: Victims) -> None:
        """Keep the failures that a kill may have caused from being evidence against the code."""
        labels = self._ledger.mark_suspects(build)
        if not labels:
            return
        self._use.gave_up = True
        if not found:
            self._use.kills.append(self._messages.unknown_kill(self._call.jobs))
        self._had_stray_kill = False
        remedy = self._messages.remedy(could_fit=False)
        self._context.events.warn(f"{self._messages.suspects(labels, self._call.jobs)} {remedy}")

    def _keep_final(self, build: Build, found: Victims, killed_tests: list[str], *, is_last: bool) -> None:
        """Leave in a build only what the run's result takes from this call."""
        if self._obstacle:
            self._ledger.mark_killed(build, found, killed_tests)
            self._use.gave_up = True
        has_all_targets = self._call.is_whole and build.complete
        self._ledger.keep_final(build, killed_tests, is_last=is_last, has_all_targets=has_all_targets)
        if found.has_bazel or not self._call.is_whole:
            build.is_cut_short = True
        if not self._is_as_planned:
            build.patterns = []  # They are tfci's own, and no surprise.

    # The next call.

    def _choose_next(self, code: int | None, build: Build, found: Victims, tests: list[str]) -> Call | None:
        """Return the next call, if any. The tests are those that only a kill has kept from passing."""
        call = self._call
        if code == exit_codes.BUILD_FAILED and found.is_certain and has_lost_a_pattern(call, build):
            self._policy = Policy(call.jobs, call.jobs)
            self._learn()
            return self._policy.main_call()
        if found.actions or found.has_bazel or tests:
            return self._after_kill(code, build, found, tests)
        if not self._may_go_on(code, build):
            return None
        following = self._policy.after_success(call, build.cache.executed)
        # Bazel has retried a killed test itself, and the next run should not need to.
        if found.attempts and call.jobs > 1:
            self._policy.add_large(found.attempts, call)
        return following

    def _after_kill(self, code: int | None, build: Build, found: Victims, tests: list[str]) -> Call | None:
        """Return the call that takes up what was killed, or else note why there is none."""
        is_in_order = found.has_bazel or code in exit_codes.ENDS_IN_ORDER
        if not (self._may_retry and found.is_certain and is_in_order) or self._stops_at_failure():
            self._obstacle = self._messages.not_retried(found, tests)
            return None
        labels = list(dict.fromkeys([*(action.label for action in found.actions), *tests]))
        killed_attempts = sum(map(len, found.attempts.values()))
        following = self._policy.after_kill(
            self._call,
            labels if self._can_build_apart(labels, found) else (),
            finished=max(0, build.cache.executed - killed_attempts),
            can_wait=bool(self._targets.patterns) and self._targets.can_wait.issuperset(labels),
        )
        if following is None:
            self._obstacle = self._messages.does_not_fit(found, tests)
        else:
            self._context.events.info(self._messages.retrying(found, tests))
        return following

    def _can_build_apart(self, labels: list[str], found: Victims) -> bool:
        if found.has_bazel or not self._targets.can_split:
            return False
        if any(_OTHER_CONFIGURATION.match(action.output) for action in found.actions):
            return False
        failed = self._ledger.errors | self._ledger.unbuilt
        # An action of no target has its output in place of a label.
        return all(label.startswith(("//", "@")) and label not in failed for label in labels)

    def _may_go_on(self, code: int | None, build: Build) -> bool:
        """Return whether a call that left nothing killed may be followed by the rest of the step."""
        # A part that passes never ends the step, even without its events. And the last call has every
        # target, so it meets an error that belongs to none of them again.
        has_passed = code in (0, exit_codes.NO_TESTS)
        is_in_order = has_passed or (code in exit_codes.ENDS_IN_ORDER and build.complete)
        return is_in_order and not self._stops_at_failure()

    def _stops_at_failure(self) -> bool:
        """Return whether Bazel itself would go no further, after what has failed for itself."""
        flags = ["--keep_going" if word == "-k" else word for word in self._in_force]
        if self._ledger.errors and not arguments.is_on(flags, "--keep_going", default=False):
            return True
        return self._ledger.has_failed_test and not arguments.is_on(flags, "--test_keep_going", default=True)

    def _command(self, *, is_first: bool) -> Command:
        """Word the chosen call, and announce it."""
        call, context, verb = self._call, self._context, self._step.line.verb
        flags = calls.width_flags(self._in_force, call.jobs, self._cores) + self._held.flags
        if call.only:
            # It may be only a dependency of what the filters let through.
            flags += ["--nobuild_tests_only", "--build_tag_filters="]
            # Any other test may be one that the step only builds, and naming it would run it.
            if not self._ledger.killed_tests.issuperset(call.only):
                verb = "build"
        targets, folder = self._targets.of_call(call, self._ledger), context.new_folder("memory")
        command = calls.command_for(
            self._config, self._step, flags, targets=targets, verb=verb, folder=folder
        )
        write_files_of(command)
        self._is_as_planned = False
        self._use.jobs = min(self._use.jobs, call.jobs)
        context.events.info(messages.running(call, is_first=is_first))
        return command

    # Widths, and what is remembered of them.

    @property
    def _full_width(self) -> int:
        return calls.full_width(self._in_force, self._cores)

    @property
    def _use(self) -> MemoryUse:
        """The run's account of its memory. A run that never asks for it has none."""
        result = self._context.result
        result.memory = result.memory or MemoryUse(self._limit.size, jobs=self._call.jobs)
        return result.memory

    def _begin_at(self, jobs: int) -> None:
        self._policy, self._call = Policy(jobs, jobs), Call(jobs)

    def _learn(self) -> None:
        habit = self._policy.habit(self._targets.can_wait)
        if self._obstacle and self._call.jobs == 1:
            # No width helps, and once the action is mended, one job would be far too few.
            habit = Policy(self._full_width, self._full_width).habit(())
        lessons.learn(self._context.record, self._lesson_key, habit)

    def _learn_lookalikes(self) -> None:
        own_calls = self._context.bazel_times[self._earlier_calls :]
        for label in lessons.lookalikes(own_calls, self._policy.large):
            if label in self._targets.can_wait:
                self._policy.large[label] = None
        self._learn()

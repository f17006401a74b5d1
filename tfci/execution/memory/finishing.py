"""Taking a Bazel step to its end after a kill, or in the way that an earlier run has learnt."""

import re
from dataclasses import replace

from tfci.bazel import arguments, exit_codes
from tfci.bazel.build_events import Build
from tfci.diagnostics.scanner import Scanner
from tfci.errors import CannotRun, OutOfMemory
from tfci.execution.context import RunContext
from tfci.execution.launching import write_files_of
from tfci.execution.memory import calls, lessons, victims
from tfci.execution.memory.ledger import Ledger
from tfci.execution.memory.policy import Call, Policy
from tfci.execution.memory.victims import Victims
from tfci.plan import Command, Plan
from tfci.profiles.config import Config
from tfci.result import Kill, MemoryUse, StepResult
from tfci.system import cores
from tfci.util.units import format_names, format_size

# The output of a tool, or of another transition. Its label alone would be built in another configuration.
_OTHER_CONFIGURATION = re.compile(r"bazel-out/[^/]*-(?:exec|ST-)")
_ASPECT_OPTIONS = ("aspects", "experimental_use_validation_aspect", "use_validation_aspect")
_PASSED = ("passed", "flaky")
_BAZEL = "Bazel itself"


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
        self._key = lessons.key_of(context.record, step.id, self._limit.size, self._cores)
        self._in_force = config.rc.flags_in_force(step.line.verb, step.line.words)
        width = calls.full_width(self._in_force, self._cores)
        self._policy, self._call = Policy(width, width), Call(width)
        self._ledger = Ledger(context.result)
        self._earlier_calls = len(context.bazel_times)
        self._kills: list[Kill] = []
        self._patterns = calls.patterns_of(config, step, context.environment.fill)
        self._requested: set[str] = set()  # The step's own targets, as far as they have been seen.
        self._needs_passed_tests = step.line.verb == "coverage"  # Its report has only the last call's.
        self._can_wait: set[str] = set()  # The targets that a negative pattern can leave out.
        self._is_as_planned = True  # The call has the step's own targets and flags.
        self._obstacle = ""  # Why something that was killed has not finished.
        self._has_stray_kill = False

    @property
    def _use(self) -> MemoryUse:
        result = self._context.result
        result.memory = result.memory or MemoryUse(self._limit.size, jobs=self._call.jobs)
        return result.memory

    @property
    def _can_split(self) -> bool:
        # Coverage chooses what it instruments by its targets, so a part would be built for nothing.
        return self._step.line.verb in ("build", "test")

    def first_call(self) -> Command:
        habit = lessons.recall(self._context.record, self._key, self._policy.jobs)
        if habit is None:
            return self._step
        self._can_wait.update(habit.large)
        may_wait = self._can_split and self._may_retry and not self._is_probe and bool(self._patterns)
        # If the only target waited, all that it needs would be built with few jobs too.
        may_wait &= not (len(self._patterns) == 1 and self._patterns[0] in habit.large)
        waiting = habit.large if may_wait else ()
        self._policy = Policy(habit.jobs, habit.large_jobs, waiting, dict.fromkeys(habit.large))
        self._call = self._policy.main_call()
        self._use.remembered = True
        return self._command()

    def settle(self, code: int | None, build: Build) -> Command | None:
        """Cut a call's build down to what is final, and return the next call, if there is one."""
        context, call, ledger = self._context, self._call, self._ledger
        if self._is_as_planned and build.options:  # These have the flags of an image's rc files too.
            self._in_force = [f"--{option.name}={option.value}" for option in build.options]
            width = calls.full_width(self._in_force, self._cores)
            self._policy, self._call = Policy(width, width), (call := Call(width))
        self._note_targets(build)
        has_lost_a_pattern = _has_lost_a_pattern(build, call)
        if has_lost_a_pattern:  # It is tfci's own. Any other such error comes again in the next call.
            build.failures = {
                label: one for label, one in build.failures.items() if label in build.action_logs
            }
        kills = 0 if code is None else self._executor.memory_kills
        found = Victims()
        if code is not None and not (self._step.line.verb == "run" and build.succeeded):
            scanner = Scanner(context.root, context.events.masker)
            found = victims.find(build, code, context.events.tail, kills, scanner)
        self._has_stray_kill = bool(kills and not found)
        self._note_kills(found)
        if not self._requested.issuperset(call.only):
            self._drop_errors_of_dependencies(build, found)
        killed_tests = ledger.sort_out(build, found, context.events.tail)
        following = None
        if has_lost_a_pattern and code == exit_codes.BUILD_FAILED and found.is_certain:
            self._policy = Policy(call.jobs, call.jobs)
            following = self._policy.main_call()
            self._learn()
        elif found.actions or found.has_bazel or killed_tests:
            following = self._after_kill(code, build, found, killed_tests)
        elif self._may_go_on(code, build):
            following = self._policy.after_success(call, build.cache.executed)
            # Bazel has retried a killed test itself, and the next run should not need to.
            if found and call.jobs > 1:
                self._policy.large |= dict.fromkeys(found.attempts)
                self._policy.large_jobs = min(self._policy.large_jobs, call.jobs // 2)
        if self._obstacle:
            ledger.mark_killed(build, found, killed_tests)
            self._use.gave_up = True
        has_all = call.is_whole and build.complete
        ledger.keep_final(build, killed_tests, is_last=following is None, has_all_targets=has_all)
        build.is_cut_short |= not call.is_whole or found.has_bazel
        if not self._is_as_planned:
            build.patterns = []  # They are tfci's own, and no surprise.
        if self._kills and self._may_retry:
            self._learn()
        if following is None:
            return None
        self._call = following
        if self._kills:
            self._use.retries += 1
        return self._command(announce=True)

    def conclude(self, code: int, record: StepResult) -> int:
        """Return the step's exit code, given its last call's. Raise if only memory kept it from passing."""
        ledger, events = self._ledger, self._context.events
        if self._kills and self._may_retry and self._policy.large:
            own_calls = self._context.bazel_times[self._earlier_calls :]
            alike = lessons.lookalikes(own_calls, self._policy.large)
            self._policy.large |= dict.fromkeys(label for label in alike if label in self._can_wait)
            self._learn()
        if not self._obstacle:
            if code and self._has_stray_kill:
                if self._step.where == "container" and not (record.code_is_bazels and self._step_builds):
                    raise OutOfMemory(code)
                events.warn(
                    f"The kernel killed a process for lack of memory during the step '{self._step.name}'. "
                    "No failure shows that it was its own, so nothing was retried."
                )
            return ledger.exit_code(code) if record.code_is_bazels else code
        error = CannotRun(self._obstacle, self._remedy())
        if ledger.errors or ledger.has_failed_test:
            events.warn(str(error))
            return ledger.exit_code(0)
        record.exit_code = code
        raise error

    @property
    def _step_builds(self) -> bool:
        return bool(self._step.bazel and self._step.bazel.events)

    def _after_kill(self, code: int | None, build: Build, found: Victims, tests: list[str]) -> Call | None:
        """Return the call that takes up what was killed, or else note why there is none."""
        labels = list(dict.fromkeys([*(action.label for action in found.actions), *tests]))
        names = [f"{action.mnemonic or 'an action'} of {action.label}" for action in found.actions]
        names += [*(f"the test {label}" for label in tests), *([_BAZEL] if found.has_bazel else [])]
        what = format_names(list(dict.fromkeys(names)))
        size = format_size(self._limit.size) if self._limit.size else "the memory"
        self._obstacle = (
            f"The step '{self._step.name}' ran out of memory: the kernel killed {what}, at {size}."
        )
        if not found.is_certain:
            self._obstacle += " More died than it killed, so some may have failed for themselves."
            return None
        if not (self._may_retry and (found.has_bazel or code in exit_codes.ENDS_IN_ORDER)):
            return None
        if self._stops_at_failure():
            return None
        is_apart = self._can_split and not found.has_bazel and self._ledger.unbuilt.isdisjoint(labels)
        is_apart &= self._ledger.errors.isdisjoint(labels)
        is_apart &= all(label.startswith(("//", "@")) for label in labels)
        is_apart &= not any(_OTHER_CONFIGURATION.match(action.output) for action in found.actions)
        finished = build.cache.executed - sum(map(len, found.attempts.values()))
        following = self._policy.after_kill(
            self._call,
            labels if is_apart else (),
            max(0, finished),
            can_wait=bool(self._patterns) and self._can_wait.issuperset(labels),
        )
        if following is None:
            self._obstacle = (
                f"The step '{self._step.name}' ran out of memory: {what} does not fit in {size}, "
                "even with one job."
            )
            return None
        self._obstacle = ""
        self._context.events.info(f"The kernel killed {what}, because {size} is too little.")
        return following

    def _may_go_on(self, code: int | None, build: Build) -> bool:
        """Return whether a call that left nothing killed may be followed by the rest of the step."""
        # A part that passes never ends the step, even without its events. And the last call has every
        # target, so it meets an error that belongs to none of them again.
        has_passed = code in (0, exit_codes.NO_TESTS)
        is_in_order = has_passed or (code in exit_codes.ENDS_IN_ORDER and build.complete)
        return is_in_order and not self._stops_at_failure()

    def _drop_errors_of_dependencies(self, build: Build, found: Victims) -> None:
        """Leave it to the step's own targets whether an error counts.

        A dependency that is named is built whole, and in the top configuration. The step may need neither.
        """
        killed = {action.label for action in found.actions}
        if others := [label for label in build.failures if label not in killed]:
            self._context.events.warn(
                f"{format_names(others)} failed while dependencies were built apart, for lack of memory. "
                "That counts only if the step's own targets meet it too."
            )
        build.failures = {label: one for label, one in build.failures.items() if label in killed}
        build.failed_actions = list(found.actions)

    @property
    def _keeps_going(self) -> bool:
        flags = ["--keep_going" if word == "-k" else word for word in self._in_force]
        return arguments.is_on(flags, "--keep_going", default=False)

    def _stops_at_failure(self) -> bool:
        """Return whether Bazel itself would go no further, after what has failed for itself."""
        if self._ledger.errors and not self._keeps_going:
            return True
        goes_on = arguments.is_on(self._in_force, "--test_keep_going", default=True)
        return self._ledger.has_failed_test and not goes_on

    def _note_targets(self, build: Build) -> None:
        # A test can pass while an aspect of it has not finished.
        self._needs_passed_tests |= any(
            option.name in _ASPECT_OPTIONS and option.value not in ("", "0") for option in build.options
        )
        if self._call.only:
            return
        self._requested |= build.requested
        if self._can_split and self._patterns:
            # One that is named may be all that there is, and then its dependencies would wait too.
            tests = build.tests.keys() - set(self._patterns if len(self._patterns) == 1 else ())
            self._can_wait |= (build.requested - set(build.patterns)) | tests

    def _note_kills(self, found: Victims) -> None:
        name, jobs = self._step.name, self._call.jobs
        kills = [Kill(name, action.label, action.mnemonic, jobs) for action in found.actions]
        kills += (
            Kill(name, label, "TestRunner", jobs) for label, some in found.attempts.items() for _ in some
        )
        kills += [Kill(name, "", _BAZEL, jobs)] if found.has_bazel else []
        if kills:
            self._kills += kills
            self._use.kills += kills

    def _learn(self) -> None:
        record = self._context.record
        if self._obstacle and self._call.jobs == 1:
            # No width helps, and once the action is mended, one job would be far too few.
            width = calls.full_width(self._in_force, self._cores)
            lessons.learn(record, self._key, Policy(width, width).habit(()))
        else:
            lessons.learn(record, self._key, self._policy.habit(self._can_wait))

    def _settled(self) -> list[str]:
        """Return the targets that have their result, and that Bazel would try again."""
        ran = (test for test in self._ledger.tests.values() if not test.cached)
        tests = (one.label for one in ran if not (self._needs_passed_tests and one.status in _PASSED))
        return sorted([*self._ledger.unbuilt, *tests])

    def _command(self, *, announce: bool = False) -> Command:
        call, context, verb = self._call, self._context, self._step.line.verb
        flags, targets = calls.width_flags(self._in_force, call.jobs, self._cores), list(call.only)
        if call.only:
            # Any other test may be one that the step only builds, and naming it would run it.
            verb = verb if self._ledger.killed_tests.issuperset(call.only) else "build"
            # It may be only a dependency of what the filters let through.
            flags += ["--nobuild_tests_only", "--build_tag_filters="]
        elif self._patterns and (left_out := dict.fromkeys([*call.without, *self._settled()])):
            targets = [*self._patterns, *(f"-{label}" for label in left_out)]
        command = calls.command_for(
            self._config, self._step, flags, targets=targets, verb=verb, folder=context.new_folder("memory")
        )
        write_files_of(command)
        self._is_as_planned, self._use.jobs = False, min(self._use.jobs, call.jobs)
        what = format_names(call.only) if call.only else "the rest" if announce else "the step"
        if call.without:
            what += f", apart from {format_names(call.without)},"
        reason = "" if announce else ", since an earlier run lacked memory"
        context.events.info(f"Running {what} with {call.jobs} {'job' if call.jobs == 1 else 'jobs'}{reason}.")
        return command

    def _remedy(self) -> str:
        if self._limit.is_machines:
            remedy = "That is all of the machine's memory. Use a larger machine, or add swap."
            if self._step.where == "container":
                remedy = "That is all that the engine's machine has. Give that more memory, or add swap."
        elif self._step.where == "container":
            remedy = "Give the container more, with --memory in docker.args."
        else:
            remedy = "Raise the limit of the CI job, the container or the cgroup that tfci runs in."
        if not self._config.settings.bazel.fit_memory and self._call.jobs > 1:
            remedy += " Or lower --jobs, or turn on bazel.fit_memory, which does that for you."
        return remedy


def _has_lost_a_pattern(build: Build, call: Call) -> bool:
    """Return whether a target that an earlier run found to be large is gone, or does not load."""
    packages = {label.partition(":")[0].lstrip("/") for label in call.without}
    names = [*(f"'{label}'" for label in call.without), *(f" package '{one}'" for one in packages)]
    return any(name in error for error in build.other_errors for name in names)

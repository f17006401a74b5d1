"""Watching a Bazel step for kills. Until there is one, or an earlier run has had one, it loads nothing."""

from typing import TYPE_CHECKING

from tfci.bazel.build_events import Build
from tfci.execution.context import RunContext
from tfci.plan import Command, Plan
from tfci.profiles.config import Config
from tfci.result import StepResult
from tfci.runs import memory_lessons

if TYPE_CHECKING:
    from tfci.execution.memory.finishing import Finisher


class MemoryGuard:
    """What the loop in `bazel_calls.py` asks before its first call, after each, and at its end."""

    def __init__(
        self, config: Config, plan: Plan, context: RunContext, step: Command, *, may_repeat: bool
    ) -> None:
        self._config, self._plan, self._context, self._step = config, plan, context, step
        self._builds = bool(step.bazel and step.bazel.events)
        self._may_retry = may_repeat and self._builds and config.settings.bazel.fit_memory
        self._finisher: Finisher | None = None

    def first_call(self) -> Command:
        """Return the step as it is, or as earlier runs have found that it fits."""
        if self._builds and self._config.settings.bazel.fit_memory:
            self._recall_lessons()
            if self._context.record.memory:
                self._finisher = self._new_finisher()
                return self._finisher.first_call()
        return self._step

    def settle(self, code: int | None, build: Build) -> Command | None:
        """Cut a call's build down to what is final, and return the next call, if there is one."""
        if not self._finisher and code is not None and self._context.executors[self._step.where].memory_kills:
            self._finisher = self._new_finisher()
        return self._finisher.settle(code, build) if self._finisher else None

    def discard(self, build: Build) -> None:
        """Take note of a call that is made again for another reason than memory."""
        if self._finisher:
            self._finisher.discard(build)

    def conclude(self, code: int, record: StepResult) -> int:
        """Return the step's exit code, given its last call's. Raise if only memory kept it from passing."""
        return self._finisher.conclude(code, record) if self._finisher else code

    def _recall_lessons(self) -> None:
        context, record = self._context, self._context.record
        if context.has_recalled_lessons:
            return
        context.has_recalled_lessons = True
        earlier = memory_lessons.earlier_runs(
            self._config, self._plan.fingerprint, context.events, may_fetch=not self._plan.options.is_probe
        )
        record.memory = memory_lessons.joined(earlier)

    def _new_finisher(self) -> "Finisher":
        from tfci.execution.memory.finishing import Finisher

        return Finisher(self._config, self._plan, self._context, self._step, may_retry=self._may_retry)

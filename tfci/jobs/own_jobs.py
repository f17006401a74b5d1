"""Turning the steps that a project describes in TOML into a plan's steps."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from tfci.errors import UsageError, did_you_mean
from tfci.jobs.builder import BUILDING_VERBS, Builder, JobFunction, Steps
from tfci.jobs.builtin import common, wheel
from tfci.plan import ActionStep, Command, Step
from tfci.profiles.specs import ActionName, JobSpec, StepSpec, reachable_steps
from tfci.request import ANY

MAX_STEPS = 1000
MAX_DEPTH = 32
_WHEEL_ACTIONS: dict[ActionName, Callable[[Builder, str], ActionStep]] = {
    "collect-wheels": wheel.collect,
    "repair-wheels": wheel.repair,
    "check-wheels": wheel.check,
    "install-wheels": wheel.install,
}


class OwnJobs:
    """Plans a project's steps. A step may stand for another of its jobs, or for a built-in one."""

    def __init__(self, jobs: Mapping[str, JobSpec], built_in: Mapping[str, JobFunction]) -> None:
        self._jobs, self._built_in = jobs, built_in
        self._count = 0

    def job(self, builder: Builder, name: str) -> Steps:
        """Yield the steps of one of the project's jobs."""
        specs = self._jobs[name].steps
        yield from self._steps(builder, specs, (name,), takes_arguments=self._shares_arguments(name))
        if not self._has_work(name):
            # A job that does nothing would pass.
            raise UsageError(
                f"The job '{name}' has no step whose `if` holds with these profiles.",
                "Choose other profiles. In a matrix, pass --exclude.",
            )

    def setup(self, builder: Builder, job: str) -> Steps:
        """Yield the steps of `host.setup`, for a run of a job."""
        specs = builder.settings.host.setup
        return self._steps(builder, specs, (), takes_arguments=self._shares_arguments(job))

    def _reachable(self, job: str) -> Iterator[StepSpec]:
        return reachable_steps(self._jobs, self._jobs[job].steps if job in self._jobs else ())

    def _has_work(self, job: str) -> bool:
        """Return whether the conditions have left a job any step but those that run its other jobs."""
        return any(spec.job not in self._jobs or spec.job in self._built_in for spec in self._reachable(job))

    def _shares_arguments(self, job: str) -> bool:
        """Return whether every Bazel step gets the arguments after `--`, as no step asks for them."""
        return not any(spec.args for spec in self._reachable(job))

    def _steps(
        self, builder: Builder, specs: Sequence[StepSpec], trail: tuple[str, ...], *, takes_arguments: bool
    ) -> Steps:
        for spec in specs:
            self._count += 1
            if self._count > MAX_STEPS:
                raise UsageError(f"The job has more than the limit of {MAX_STEPS:,} steps.")
            if spec.publishes and not builder.may_publish:
                continue  # The plan would drop it, so the settings that it needs do not matter.
            if spec.run and spec.junit and builder.request.mode == "build":
                continue  # It runs tests.
            group = (builder.new_group(),) if spec.always else ()
            takes = takes_arguments or spec.args
            if spec.job:
                steps = self._other_job(builder, spec.job, trail, takes_arguments=takes)
            else:
                steps = _steps_of(builder if takes else builder.without_arguments(), spec)
            yield from (_with_keys(step, spec, group) for step in steps)

    def _other_job(
        self, builder: Builder, name: str, trail: tuple[str, ...], *, takes_arguments: bool
    ) -> Steps:
        # A job that names itself means the built-in one that it replaces.
        is_own = name in self._jobs and not (trail[-1:] == (name,) and name in self._built_in)
        if is_own:
            if name in trail:
                raise UsageError(f"Jobs run each other in a cycle: {' -> '.join([*trail, name])}.")
            if len(trail) >= MAX_DEPTH:
                raise UsageError(f"Jobs run each other deeper than the limit of {MAX_DEPTH}.")
            return self._steps(
                builder, self._jobs[name].steps, (*trail, name), takes_arguments=takes_arguments
            )
        if name == ANY.name:
            raise UsageError("The job `any` cannot be a step.", 'Write { bazel = ["test", TARGET] }.')
        if name not in self._built_in:
            owner = f"The job '{trail[-1]}'" if trail else "host.setup"
            advice = did_you_mean(name, [*self._jobs, *self._built_in])
            raise UsageError(f"{owner} runs the job '{name}', and there is no such job.{advice}")
        builder.built_in_jobs.append(name)
        return self._built_in[name](builder if takes_arguments else builder.without_arguments())


def _steps_of(builder: Builder, spec: StepSpec) -> Iterator[Step]:
    if spec.bazel:
        verb, *words = spec.bazel
        if verb in BUILDING_VERBS:
            yield builder.build(f"bazel {builder.verb_for(verb)}", verb, *words)
        else:
            arguments = builder.take_arguments() if spec.args else ()
            yield builder.bazel(f"bazel {verb}", verb, (*words, *arguments))
    elif spec.action is None:
        yield builder.run_step(spec)
    elif spec.action == "bump-nightly":
        yield from common.bump_nightly(builder)
    elif spec.action == "stage":
        yield from common.stage(builder, spec.files)
    else:
        yield _WHEEL_ACTIONS[spec.action](builder, "the wheels")


def _with_keys(step: Step, spec: StepSpec, group: tuple[int, ...]) -> Step:
    """Apply the keys that any kind of step may have."""
    if spec.job and spec.always and step.publishes and not step.always:
        raise UsageError(
            f"With `always`, the job '{spec.job}' would publish after a failure, in its step '{step.name}'.",
            "Take `always` off the job step, or give it to that step too.",
        )
    step = replace(
        step,
        name=spec.name or step.name,
        publishes=spec.publishes or step.publishes,
        always=(*group, *step.always),
    )
    if isinstance(step, Command):
        return replace(step, env={**spec.env, **step.env}, junit=spec.junit_patterns or step.junit)
    return step

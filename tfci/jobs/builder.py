"""The builder with which jobs make their steps."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel import arguments
from tfci.bazel.narrowing import as_build, narrow
from tfci.jobs import bazel_flags, inner_cache
from tfci.plan import TESTING_VERBS, Action, ActionStep, BazelCall, Command, CommandLine, Step, Where
from tfci.profiles.config import Config
from tfci.profiles.specs import StepSpec
from tfci.request import ANY, Request, RunOptions, StepTargets

BUILDING_VERBS = ("build", "test", "run", "coverage")
Steps = Iterator[Step]
JobFunction = Callable[["Builder"], Steps]
_LONGEST_STEP_NAME = 60


class Builder:
    """Makes steps for one request, and collects the settings that they need but that are unset."""

    def __init__(
        self,
        config: Config,
        request: Request,
        options: RunOptions,
        *,
        may_publish: bool,
        narrowed: Mapping[str, StepTargets] | None = None,
    ) -> None:
        self.config = config
        self.request = request
        self.options = options
        self.may_publish = may_publish
        self.settings = config.settings
        self.output = config.output.as_posix()
        self.scratch = config.checkout.scratch.as_posix()
        self.where: Where = "container" if self.settings.docker.enable else "host"
        self.missing_settings: list[str] = []
        self.warnings: list[str] = []
        self.built_in_jobs: list[str] = []  # Those that a project's job runs as steps.
        self.has_taken_arguments = False
        self._narrowed = narrowed or {}  # The targets that take the place of the job's own, by verb.
        self._groups = itertools.count()

    def without_arguments(self) -> "Builder":
        """Return a builder for steps that do not get the arguments after `--`. It shares this one's lists."""
        other = copy.copy(self)
        other.request = replace(self.request, arguments=())
        return other

    def take_arguments(self) -> tuple[str, ...]:
        """Return the arguments after `--`, and note that a step has taken them."""
        self.has_taken_arguments = True
        return self.request.arguments

    def new_group(self) -> int:
        """Return the number for another step or job that says `always`."""
        return next(self._groups)

    def verb_for(self, verb: str) -> str:
        """Return the verb that a step runs with under the request's mode."""
        if self.request.mode == "build" and verb in TESTING_VERBS:
            return "build"
        return "coverage" if (verb, self.request.mode) == ("test", "coverage") else verb

    def require(self, key: str) -> None:
        """Refuse the plan if a setting is unset or off. The job goes on, so that all are reported at once."""
        if not self.settings.get(key):
            self.missing_settings.append(key)

    def required_text(self, key: str) -> str:
        """Require a setting that is text or a path, and return it."""
        self.require(key)
        value: str | Path | None = self.settings.get(key)
        return value.as_posix() if isinstance(value, Path) else value or ""

    def required_words(self, key: str) -> tuple[str, ...]:
        """Require a setting that is a list of words, and return it."""
        self.require(key)
        return tuple(self.settings.get(key))

    def action(self, name: str, action: Action, where: Where = "host") -> ActionStep:
        """Make a step of an action. `where` is where its commands run, if it has any."""
        return ActionStep(name, action, where, action.publishes)

    def command(self, name: str, *argv: str, root: bool = False) -> Command:
        """Make a step that runs a program where the job runs."""
        return Command(name, argv, self.where, root=root)

    def run_step(self, spec: StepSpec) -> Command:
        """Make the step that a `run` table describes."""
        argv = ("sh", "-ec", spec.run) if isinstance(spec.run, str) else spec.run
        if spec.args:
            shell_name = ("sh",) if isinstance(spec.run, str) else ()  # That is $0.
            argv = (*argv, *shell_name, *self.take_arguments())
        text = spec.run if isinstance(spec.run, str) else " ".join(spec.run)
        name = (spec.name or text.strip()).partition("\n")[0]
        if len(name) > _LONGEST_STEP_NAME:  # Half a secret could not be masked.
            name = self.config.new_masker(self.request.words).text(name)[:_LONGEST_STEP_NAME]
        return Command(
            name,
            argv,
            "host" if spec.host else self.where,
            spec.env,
            root=spec.root,
            publishes=spec.publishes,
            capture=spec.capture,
            secret=spec.secret,
            tap_suite=name if text.split()[:1] == ["bats"] and not spec.junit else "",
        )

    def build(self, name: str, verb: str, *words: str) -> Command:
        """Make a Bazel step with the common flags, and with the arguments that followed `--`."""
        own = (*bazel_flags.from_settings(self.config), *words)
        self._warn_of_added_targets(verb, own)
        return self.bazel(name, verb, _merge(own, self.take_arguments()))

    def bazel(
        self, name: str, verb: str, words: Sequence[str], env: Mapping[str, str] | None = None
    ) -> Command:
        """Make a Bazel step with only these words, the startup flags, and the flags for reporting."""
        request = self.request
        only_builds = request.mode == "build" and verb in TESTING_VERBS
        if not only_builds:
            verb = self.verb_for(verb)
        if verb != "run":
            words = arguments.protect_negatives(words)
        line = CommandLine(inner_cache.startup_args(self.config), verb, words)
        folder = self.config.checkout.scratch
        if targets := self._narrowed.get(verb):
            only_builds = only_builds or not targets.tests  # `bazel test` fails when it has no test.
            line = narrow(
                self.config.rc, line, targets.labels, verb="build" if only_builds else verb, folder=folder
            )
        elif only_builds:
            line = as_build(self.config.rc, line, folder=folder)
        call, words = BazelCall(line.verb), line.words
        if line.verb in BUILDING_VERBS:
            call, words = self._with_reporting(line)
        if only_builds:
            call = replace(call, stands_for=verb)
        return Command(name, replace(line, words=words).argv, self.where, env or {}, call)

    def _with_reporting(self, line: CommandLine) -> tuple[BazelCall, Sequence[str]]:
        """Return what the runner must know of a build, and its words with tfci's own flags added."""
        config = self.config
        given = arguments.add_flags(line.words, self.options.extra_bazel_flags)
        words = bazel_flags.with_private_cache(config, line.verb, given, self.options.mounts)
        in_force = config.rc.flags_in_force(line.verb, words)
        flags = [*bazel_flags.for_outputs(line.verb, in_force), *bazel_flags.for_kept_cache(config, in_force)]
        if self.options.terminal:
            flags += bazel_flags.for_terminal(self.options.terminal, in_force)
        events = bazel_flags.path_of(config, in_force, "--build_event_json_file")
        if events is None:
            events = config.checkout.build_events_file
            flags += [f"--build_event_json_file={events}", "--build_event_json_file_path_conversion=false"]
        disk_cache = bazel_flags.path_of(config, in_force, "--disk_cache")
        profile = bazel_flags.path_of(config, in_force, "--profile")
        if profile and profile.parent != config.output:
            profile = None
        log = None
        # A program that `run` starts may have the terminal, and then a refusal of the flag would go unseen.
        if not (self.options.is_probe or line.verb == "run"):
            log = bazel_flags.own_execution_log(config, in_force)
            flags += bazel_flags.for_explaining(in_force, log)
        call = BazelCall(line.verb, events, disk_cache, line.files, profile, log)
        return call, arguments.add_flags(words, flags)

    def _warn_of_added_targets(self, verb: str, own_words: Sequence[str]) -> None:
        request = self.request
        if request.subset.labels or request.job == ANY or verb == "run":
            return
        added = [word for word in arguments.split(request.arguments)[1] if not word.startswith("-")]
        if added and self.config.rc.names_targets(verb, own_words):
            self.warnings.append(
                f"The targets after -- are added to the job's own. To run only those, pass --only {added[0]}"
            )


def _merge(words: Sequence[str], extra: Sequence[str]) -> tuple[str, ...]:
    """Append the user's words to a step's. Their flags go before the step's own `--`, if it has one."""
    if arguments.separator_index(words) == len(words):
        return (*words, *extra)
    flags, patterns = arguments.split(extra)
    return (*arguments.add_flags(words, flags), *patterns)

"""The builder with which jobs make their steps."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tfci.bazel import arguments
from tfci.plan import Action, ActionStep, BazelCall, Command, Step, Where
from tfci.profiles.config import Config
from tfci.profiles.specs import StepSpec
from tfci.request import Request, RunOptions

BUILDING_VERBS = ("build", "test", "run", "coverage")
Steps = Iterator[Step]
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
        narrowed_verb: str = "",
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
        self._narrowed_verb = narrowed_verb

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
        text = spec.run if isinstance(spec.run, str) else " ".join(spec.run)
        return Command(
            (spec.name or text.strip()).partition("\n")[0][:_LONGEST_STEP_NAME],
            argv,
            "host" if spec.host else self.where,
            root=spec.root,
            publishes=spec.publishes,
            capture=spec.capture,
        )

    def build(self, name: str, verb: str, *words: str) -> Command:
        """Make a Bazel step with the common flags, and with the arguments that followed `--`."""
        common = (*self.settings.bazel.args, *self._remote_flags())
        return self.bazel(name, verb, (*common, *_merge(words, self.request.arguments)))

    def bazel(
        self, name: str, verb: str, words: Sequence[str], env: Mapping[str, str] | None = None
    ) -> Command:
        """Make a Bazel step with only these words, the startup flags, and the flags for build events."""
        if self.request.narrowing and verb == self._narrowed_verb:
            words = (*self.config.rc.without_patterns(verb, words), "--", *self.request.narrowing.targets)
            if self.request.mode == "build":
                verb = "build"
        elif verb != "run":
            words = arguments.protect_negatives(words)
        call = BazelCall(verb)
        if verb in BUILDING_VERBS:
            words = arguments.add_flags(words, self.options.extra_bazel_flags)
            in_force = self.config.rc.flags_in_force(verb, words)
            events = self._path_flag(in_force, "--build_event_json_file")
            if events is None:
                events = self.config.checkout.build_events_file
                reporting = (
                    f"--build_event_json_file={events}",
                    "--build_event_json_file_path_conversion=false",
                )
                words = arguments.add_flags(words, reporting)
            call = BazelCall(verb, events, self._path_flag(in_force, "--disk_cache"))
        argv = ("bazel", *self.settings.bazel.startup_args, verb, *words)
        return Command(name, argv, self.where, env or {}, call)

    def _path_flag(self, flags: Sequence[str], name: str) -> Path | None:
        """Return the host's path for the last value of a flag, if it has one."""
        values = arguments.values(flags, name)
        if not values or not values[-1]:
            return None
        root = self.config.checkout.root
        value = values[-1].replace("%workspace%", str(root))
        if value.startswith("~") and self.where == "container":
            return None  # That home is the container's own.
        return Path(os.path.abspath(root / os.path.expanduser(value)))

    def _remote_flags(self) -> Iterator[str]:
        remote = self.settings.remote
        flags = {
            "--remote_cache": remote.cache,
            "--remote_executor": remote.executor,
            "--remote_instance_name": remote.instance,
            "--credential_helper": remote.credential_helper,
            "--google_credentials": remote.google_key_file,
            "--remote_upload_local_results": "false" if remote.read_only else "",
        }
        yield from (f"{flag}={value}" for flag, value in flags.items() if value)
        yield from (f"--remote_header={header}" for header in remote.headers)


def _merge(words: Sequence[str], extra: Sequence[str]) -> tuple[str, ...]:
    """Append the user's words to a step's. Their flags go before the step's own `--`, if it has one."""
    if "--" not in words:
        return (*words, *extra)
    flags, patterns = arguments.split(extra)
    return (*arguments.add_flags(words, flags), *patterns)

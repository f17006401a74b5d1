"""What jobs make their steps with."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfci.bazel import arguments
from tfci.plan import Action, BazelCall, Command, Request, Step, Where
from tfci.profiles.config import Config
from tfci.profiles.records import StepSpec
from tfci.profiles.settings import SETTINGS
from tfci.profiles.values import gap

BUILDING_VERBS = ("build", "test", "run", "coverage")
Steps = Iterator[Step]


class Builder:
    def __init__(self, config: Config, request: Request, narrowed_verb: str = "") -> None:
        self.config = config
        self.request = request
        self.settings = config.settings
        self.output = config.output.as_posix()
        self.scratch = config.checkout.scratch.as_posix()
        self.where: Where = "container" if self.settings.docker.enable else "host"
        self._narrowed_verb = narrowed_verb

    def need(self, key: str) -> Any:
        """A setting that the step cannot do without. If it is unset, the plan is refused."""
        if value := self.settings.get(key):
            return value.as_posix() if isinstance(value, Path) else value
        return (gap(key),) if SETTINGS[key].form.is_list else gap(key)

    def command(self, name: str, *argv: str, root: bool = False) -> Command:
        return Command(name, argv, self.where, root=root)

    def build(self, name: str, verb: str, *words: str) -> Command:
        """A Bazel command with the common flags, and the arguments that followed `--`."""
        common = (*self.settings.bazel.args, *self._remote_flags())
        return self.bazel(name, verb, (*common, *_merged(words, self.request.arguments)))

    def bazel(
        self, name: str, verb: str, words: Sequence[str], env: Mapping[str, str] | None = None
    ) -> Command:
        if verb == self._narrowed_verb:
            words = (*self.config.rc.without_patterns(verb, words), "--", *self.request.only)
            verb = "build" if self.request.mode == "build" else verb
        elif verb != "run":
            words = arguments.protect_negatives(words)
        call = BazelCall(verb)
        if verb in BUILDING_VERBS:
            words = arguments.add_flags(words, self.request.last_flags)
            in_force = self.config.rc.flags_in_force(verb, words)
            events = self._path_flag(in_force, "--build_event_json_file")
            if events is None:
                events = self.config.checkout.run_dir / "events.json"
                reporting = (
                    f"--build_event_json_file={events}",
                    "--build_event_json_file_path_conversion=false",
                )
                words = arguments.add_flags(words, reporting)
            call = BazelCall(verb, events, self._path_flag(in_force, "--disk_cache"))
        argv = ("bazel", *self.settings.bazel.startup_args, verb, *words)
        return Command(name, argv, self.where, env or {}, call)

    def _path_flag(self, flags: Sequence[str], name: str) -> Path | None:
        root = self.config.checkout.root
        value = ["", *arguments.values(flags, name)][-1].replace("%workspace%", str(root))
        if value.startswith("~") and self.where == "container":
            return None  # That home is the container's own.
        return Path(os.path.abspath(root / os.path.expanduser(value))) if value else None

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

    def shell_or_words(self, spec: StepSpec) -> Command:
        argv = ("sh", "-ec", spec.run) if isinstance(spec.run, str) else spec.run
        name = spec.name or (spec.run if isinstance(spec.run, str) else " ".join(spec.run)).strip()
        return Command(
            name.partition("\n")[0][:60],
            argv,
            "host" if spec.host else self.where,
            root=spec.root,
            publishes=spec.publishes,
            capture=spec.capture,
        )

    def gpu_check(self) -> Steps:
        if self.settings.host.nvidia_smi:
            yield self.command("show the GPUs", "nvidia-smi")
        if self.settings.host.rocm_smi:
            yield self.command("show the GPUs", "rocm-smi")

    def nightly_bump(self) -> Steps:
        if self.settings.version.nightly:
            fields = self.settings.version.fields
            files = dict.fromkeys(field.file for field in fields) or self.need("version.fields")
            yield Action("bump to a nightly version", "bump-nightly", destinations=tuple(files))

    def numpy1_locks(self) -> Steps:
        if self.settings.wheel.numpy == 1:
            inputs = {"source": self.need("requirements.swap_from")}
            yield Action(
                "swap in the NumPy 1 lock files", "swap-lock-files", inputs=inputs, destinations=(".",)
            )

    def stage(self, patterns: Sequence[str] = ()) -> Steps:
        """With no patterns, the wheels that this run collected."""
        if self.settings.staging.enable:
            uri = self.need("staging.uri")
            yield Action("stage", "stage", inputs={"files": patterns}, destinations=(uri,), publishes=True)


def _merged(words: Sequence[str], extra: Sequence[str]) -> tuple[str, ...]:
    """Extra flags go before the step's own `--`, if it has one."""
    if "--" not in words:
        return (*words, *extra)
    flags, patterns = arguments.split(extra)
    return (*arguments.add_flags(words, flags), *patterns)

"""What the user selected, and the validated configuration that it gives."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tfci import masking
from tfci.bazel.rc import BazelRc
from tfci.checkout import Checkout
from tfci.profiles.catalog import Catalog
from tfci.profiles.layers import Profile
from tfci.profiles.records import JobSpec
from tfci.profiles.resolver import Change
from tfci.profiles.settings import SETTINGS, Settings, setting

PUBLISHING_SWITCHES = ("staging.enable", "upload.storage", "upload.index", "docker.push")


@dataclass(frozen=True)
class Selection:
    """What the user asked for."""

    profiles: tuple[str, ...]
    sets: tuple[str, ...]
    environ: Mapping[str, str]
    added: tuple[str, ...] = ()  # follow the list, or the project's default list
    may_publish: bool = True


@dataclass(frozen=True)
class Config:
    settings: Settings
    catalog: Catalog
    environ: Mapping[str, str]
    profiles: tuple[str, ...]
    overrides: tuple[str, ...]  # as --set takes them
    system: str
    may_publish: bool
    jobs: Mapping[str, JobSpec]
    history: Mapping[str, list[Change]]
    warnings: tuple[str, ...]
    shell_sets_path: bool

    @property
    def checkout(self) -> Checkout:
        return self.catalog.checkout

    @cached_property
    def rc(self) -> BazelRc:
        return BazelRc(self.checkout.root, self.settings.bazel.startup_args)

    @property
    def output(self) -> Path:
        folder = self.settings.output.dir or SETTINGS["output.dir"].default
        return Path(os.path.abspath(self.checkout.root / os.path.expanduser(folder)))

    @cached_property
    def masker(self) -> masking.Masker:
        return masking.Masker(self.secrets())

    def variables(self) -> dict[str, str]:
        """What commands get. Switches that publish are off where nothing may be, for scripts' sake."""
        off = {} if self.may_publish else {SETTINGS[key].variable: "" for key in PUBLISHING_SWITCHES}
        return self.settings.variables() | {"TFCI_OUTPUT_DIR": str(self.output)} | off

    def secrets(self) -> Iterator[str]:
        yield from masking.in_variables({**self.environ, **self.settings.variables()})
        yield from masking.in_lines(self.rc.lines)
        own_steps = (step for job in self.jobs.values() for step in job.steps)
        for step in (*own_steps, *self.settings.host.setup, *self.settings.wheel.setup):
            yield from masking.in_arguments(
                [*step.bazel, *([step.run] if isinstance(step.run, str) else step.run)]
            )
        for key in self.history:
            # Values that were overridden still show in --explain.
            for value in (change.value for change in self.history[key]):
                if setting(key).form.spelling == "words":
                    words = ["--password" if word == "-p" and "index_args" in key else word for word in value]
                    yield from masking.in_arguments(words)
                elif key == "remote.headers":
                    yield from masking.in_arguments(f"--remote_header={header}" for header in value)
                elif isinstance(value, str):
                    yield from masking.in_variables({setting(key).variable: value})

    def providers(self, key: str) -> list[str]:
        """The profiles that set a key."""
        chains = {name: self.catalog.chain(name, name) for name in self.catalog.names()}
        return [name for name, chain in chains.items() if any(self._sets(profile, key) for profile in chain)]

    def _sets(self, profile: Profile, key: str) -> bool:
        if profile.forbids_publishing:
            return False
        if profile.script is None:
            return any(assignment.key == key and assignment.value for assignment in profile.assignments)
        lines = (self.checkout.text(str(profile.script)) or "").splitlines()
        return any(line.strip().startswith(f"{setting(key).variable}=") for line in lines)

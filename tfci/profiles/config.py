"""What the user selected, and the validated configuration that it gives."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tfci import log, masking
from tfci.bazel.arguments import PATTERN_FILE, last_value
from tfci.bazel.rc import BazelRc
from tfci.profiles.catalog import Catalog
from tfci.profiles.layers import Profile
from tfci.profiles.resolver import Change
from tfci.profiles.settings import SETTINGS, Settings, setting
from tfci.profiles.specs import JobSpec
from tfci.tree import Tree
from tfci.workspace.checkout import Checkout


@dataclass(frozen=True)
class Selection:
    """The profiles and overrides that the user chose."""

    profiles: tuple[str, ...]
    sets: tuple[str, ...]
    environ: Mapping[str, str]
    added: tuple[str, ...] = ()  # Profiles that follow the list, or the project's default list.
    use_replacements: bool = False  # Obey `replaced_by`, as `any` and `bisect` do.
    reads_variables: bool = True  # Take overrides from TFCI_* variables. A rerun has its own among `sets`.


@dataclass(frozen=True)
class Config:
    """The validated settings and jobs of a checkout under one selection."""

    settings: Settings
    catalog: Catalog
    environ: Mapping[str, str]
    profiles: tuple[str, ...]
    overrides: tuple[str, ...]  # As --set takes them.
    system: str
    no_publish_profile: str | None  # A selected profile that says `publishes = false`.
    jobs: Mapping[str, JobSpec]
    changes: Mapping[str, list[Change]]  # Every assignment that applied, by key.
    warnings: tuple[str, ...]
    shell_sets_path: bool  # A shell profile assigned PATH.

    @property
    def checkout(self) -> Checkout:
        return self.catalog.checkout

    @cached_property
    def rc(self) -> BazelRc:
        home = None if self.settings.docker.enable else Path(self.environ.get("HOME") or Path.home())
        return BazelRc(self.checkout.root, self.settings.bazel.startup_args, home=home, system=self.system)

    @property
    def output(self) -> Path:
        """The output folder, as an absolute path."""
        folder = self.settings.output.dir or SETTINGS["output.dir"].default
        return self._absolute(folder)

    @property
    def history(self) -> Path:
        """The history's folder, as an absolute path."""
        folder = self.settings.history.dir
        return self._absolute(folder) if folder else self.checkout.default_history

    def _absolute(self, folder: Path) -> Path:
        return Path(os.path.abspath(self.checkout.root / os.path.expanduser(folder)))

    def tree(self) -> Tree:
        """Read the working tree's state, apart from the output folder and the history."""
        return self.checkout.tree((self.output, self.history))

    def build_files(self) -> list[Path]:
        """Return the rc files and package lists, which a build in another worktree needs too."""
        return [*self.rc.files.paths, *(self.checkout.root / name for name in self.settings.docker.packages)]

    def target_patterns(self, verb: str, words: Sequence[str]) -> list[str]:
        """Return a Bazel command's patterns: its own, those of the rc files, and those of a pattern file."""
        file = last_value(self.rc.flags_in_force(verb, words), PATTERN_FILE)
        lines = (self.checkout.text(file) or "").splitlines() if file else []
        return [
            *self.rc.patterns(verb, words),
            *filter(None, (line.partition("#")[0].strip() for line in lines)),
        ]

    def variables(self) -> dict[str, str]:
        """Return the settings as variables, with an absolute output folder."""
        return self.settings.variables() | {"TFCI_OUTPUT_DIR": str(self.output)}

    def new_masker(self, arguments: Iterable[str] = ()) -> masking.Masker:
        """Build a masker for the secrets here and in some arguments. The debug log learns them too."""
        secrets = [*self.secrets(), *masking.in_arguments(arguments)]
        log.masker.add(secrets)
        return masking.Masker(secrets)

    def secrets(self) -> Iterator[str]:
        """Yield the secrets in the environment, the rc files, the jobs' steps and the settings."""
        yield from masking.in_variables({**self.environ, **self.settings.variables()})
        yield from masking.in_lines(self.rc.files.lines)
        job_steps = (step for job in self.jobs.values() for step in job.steps)
        for step in (*job_steps, *self.settings.host.setup, *self.settings.wheel.setup):
            yield from masking.in_arguments(step.bazel)
            yield from masking.in_arguments([step.run] if isinstance(step.run, str) else step.run)
        for key, changes in self.changes.items():
            # Values that were overridden still show in --explain.
            for value in (change.value for change in changes):
                if setting(key).form.style == "words":
                    yield from masking.in_arguments(
                        map(_long_password, value) if "index_args" in key else value
                    )
                elif key == "remote.headers":
                    yield from masking.in_arguments(f"--remote_header={header}" for header in value)
                elif isinstance(value, str):
                    yield from masking.in_variables({setting(key).variable: value})

    def size_limit_origin(self) -> str:
        """Say which setting limits a wheel's size and where it was set, or return an empty string."""
        for key in ("wheel.size_limit", "wheel.limits_by_name"):
            if self.settings.get(key) not in (None, ()):
                return f"{key} ({self.changes[key][-1].origin})"
        return ""

    def profiles_that_set(self, key: str) -> list[str]:
        """Return the available profiles that would give a setting a value."""
        chains = {name: self.catalog.chain(name, name) for name in self.catalog.names()}
        return [name for name, chain in chains.items() if any(self._sets(profile, key) for profile in chain)]

    def _sets(self, profile: Profile, key: str) -> bool:
        if not profile.spec.publishes:
            return False
        if profile.script is None:
            return any(assignment.key == key and assignment.value for assignment in profile.assignments)
        lines = (self.checkout.text(str(profile.script)) or "").splitlines()
        return any(line.strip().startswith(f"{setting(key).variable}=") for line in lines)


def _long_password(twine_word: str) -> str:
    """Spell twine's `-p` and `-pVALUE` as `--password`."""
    if twine_word == "-p":
        return "--password"
    return f"--password={twine_word[2:].removeprefix('=')}" if twine_word.startswith("-p") else twine_word

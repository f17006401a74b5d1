"""What the user selected, and the validated configuration that it gives."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tfci.bazel.arguments import PATTERN_FILE, last_value
from tfci.bazel.rc import BazelRc
from tfci.masking import Finder, Masker
from tfci.profiles import secrets
from tfci.profiles.catalog import Catalog
from tfci.profiles.layers import Profile
from tfci.profiles.resolver import SettingChange
from tfci.profiles.settings import SETTINGS, Settings, setting
from tfci.profiles.specs import JobSpec
from tfci.profiles.values import split_names
from tfci.record import Tree
from tfci.util import log
from tfci.workspace.checkout import Checkout, cache_home, state_home


@dataclass(frozen=True)
class ProfileSelection:
    """The profiles and overrides that the user chose."""

    profiles: tuple[str, ...]
    sets: tuple[str, ...]
    environ: Mapping[str, str]
    added: tuple[str, ...] = ()  # Profiles that follow the list, or the project's default list.
    use_replacements: bool = False  # Obey `replaced_by`, as `any` and `bisect` do.
    reads_variables: bool = True  # Take overrides from TFCI_* variables. A rerun has its own among `sets`.
    rerun_date: str = ""  # The date of the nightly that a rerun repeats. Only `version.date` wins over it.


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
    changes: Mapping[str, list[SettingChange]]  # Every assignment that applied, by key.
    warnings: tuple[str, ...]
    shell_sets_path: bool  # A shell profile assigned PATH.
    rerun_date: str  # As in Selection.

    @property
    def checkout(self) -> Checkout:
        return self.catalog.checkout

    @property
    def _home(self) -> Path:
        return Path(self.environ.get("HOME") or os.path.expanduser("~"))

    @cached_property
    def rc(self) -> BazelRc:
        home = None if self.settings.docker.enable else self._home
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

    def is_shared(self, folder: Path) -> bool:
        """Return whether an output folder holds the checkout or tfci's own folders, and so is not a run's."""
        others = (self.checkout.root, cache_home(), state_home())
        return any(other.is_relative_to(folder.resolve()) for other in others)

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

    def new_masker(self, arguments: Iterable[str] = ()) -> Masker:
        """Build a masker for the secrets here and in some arguments. The debug log learns them too."""
        finder = self._finder
        # Until now the debug log went by the usual rules alone.
        log.masker.finder = finder
        log.masker.remove(value for name, value in self.environ.items() if finder.is_exempt(name))
        return Masker([*self.secrets, *finder.in_arguments(arguments)], finder, log.masker)

    @cached_property
    def _finder(self) -> Finder:
        mask = self.settings.mask
        return Finder(split_names(mask.variables), split_names(mask.exempt), self.checkout.root, self._home)

    @cached_property
    def secrets(self) -> frozenset[str]:
        """The secrets in the environment, the settings, the jobs' steps and the rc files."""
        finder = self._finder
        found = {
            *finder.in_variables(self.environ),
            *secrets.in_settings(finder, self.settings, self.changes),
            *secrets.in_jobs(finder, self.jobs.values()),
            *secrets.in_rc_files(finder, self.rc.files),
        }
        if self.settings.docker.enable:
            found.update(secrets.in_host_rc_files(finder, self.checkout.root, self._home))
        return frozenset(found)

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

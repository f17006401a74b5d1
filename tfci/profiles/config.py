"""What the user selected, the validated configuration that it gives, and the secrets in that."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tfci.bazel.arguments import PATTERN_FILE, last_value
from tfci.bazel.rc import BazelRc, RcFiles
from tfci.errors import UsageError
from tfci.masking import Finder, Masker
from tfci.profiles.catalog import Catalog
from tfci.profiles.layers import Profile
from tfci.profiles.resolver import SettingChange
from tfci.profiles.settings import SETTINGS, Settings, setting
from tfci.profiles.specs import JobSpec, StepSpec
from tfci.profiles.values import VARS_PREFIX, split_names
from tfci.record import Tree
from tfci.util import log
from tfci.workspace.cache_folder import CacheFolder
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
    rerun_date: str  # As in ProfileSelection.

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

    @cached_property
    def wanted_cache(self) -> CacheFolder | None:
        """The folder that `cache.dir` names, whether or not it can be used."""
        folder = self.settings.cache.dir
        return CacheFolder(Path(os.path.realpath(self._absolute(folder)))) if folder else None

    @cached_property
    def cache(self) -> CacheFolder | None:
        """The folder that `cache.dir` names. A run goes without one that cannot be written to."""
        cache = self.wanted_cache
        return None if cache is None or cache.obstacle() else cache

    def own_folders(self) -> list[Path]:
        """Return the folders that tfci writes to, and that are no part of the code."""
        cache = (
            self.wanted_cache if self.wanted_cache and os.path.isdir(self.wanted_cache.top) else self.cache
        )
        homes = self.checkout.homes_inside()
        return [self.output, self.history, *([cache.outermost()] if cache else []), *homes]

    def _absolute(self, folder: Path) -> Path:
        return Path(os.path.abspath(self.checkout.root / os.path.expanduser(folder)))

    def tree(self) -> Tree:
        """Read the working tree's state, apart from tfci's own folders."""
        return self.checkout.tree(self.own_folders())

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
        return [*self.rc.patterns(verb, words), *(self.patterns_in_file(file) if file else ())]

    def patterns_in_file(self, name: str) -> list[str]:
        """Return the patterns of a `--target_pattern_file`, or none if it cannot be read."""
        lines = (self.checkout.text(name) or "").splitlines()
        return list(filter(None, (line.partition("#")[0].strip() for line in lines)))

    def variables(self) -> dict[str, str]:
        """Return the settings as variables, with an absolute output folder."""
        return self.settings.variables() | {"TFCI_OUTPUT_DIR": str(self.output)}

    def new_masker(self, arguments: Iterable[str] = ()) -> Masker:
        """Build a masker for the secrets here and in some arguments. The debug log learns them too."""
        finder = self._finder
        # Until now the debug log went by the usual rules alone.
        log.masker.finder = finder
        log.masker.remove(value for name, value in self.environ.items() if finder.is_exempt(name))
        return Masker([*self.secrets, *finder.in_arguments(arguments)], finder, log.masker, self.environ)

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
            *_secrets_in_settings(finder, self.settings, self.changes),
            *_secrets_in_jobs(finder, self.jobs.values()),
            *_secrets_in_rc_files(finder, self.rc.files),
        }
        if self.settings.docker.enable:
            found.update(_secrets_in_host_rc_files(finder, self.checkout.root, self._home))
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


def _secrets_in_settings(
    finder: Finder, settings: Settings, changes: Mapping[str, Sequence[SettingChange]]
) -> Iterator[str]:
    """Yield the secrets in the settings. Overridden values count too, since `env --explain` shows them."""
    yield from finder.in_variables(settings.variables())
    for step in (*settings.host.setup, *settings.pycpp.setup, *settings.wheel.setup):
        yield from _secrets_in_step(finder, step)
    for key, assignments in changes.items():
        for change in assignments:
            yield from _secrets_in_setting(finder, key, change.value)


def _secrets_in_setting(finder: Finder, key: str, value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from finder.in_variables({setting(key).variable.removeprefix(VARS_PREFIX): value})
    elif isinstance(value, tuple | list):
        words = [word for word in value if isinstance(word, str)]
        if key == "remote.headers":
            words = [f"--remote_header={header}" for header in words]
        elif "index_args" in key:
            words = ["twine", *words]  # To twine, -p is the password.
        yield from finder.in_arguments(words)


def _secrets_in_jobs(finder: Finder, jobs: Iterable[JobSpec]) -> Iterator[str]:
    """Yield the secrets that the steps of some jobs spell out."""
    for job in jobs:
        for step in job.steps:
            yield from _secrets_in_step(finder, step)


def _secrets_in_step(finder: Finder, step: StepSpec) -> Iterator[str]:
    yield from finder.in_variables(step.env)
    yield from finder.in_arguments(step.bazel)
    yield from finder.in_script(step.run) if isinstance(step.run, str) else finder.in_arguments(step.run)


def _secrets_in_rc_files(finder: Finder, files: RcFiles) -> Iterator[str]:
    """Yield the secrets in rc files. A config may go unused, so its headers must look like secrets."""
    for_configs = replace(finder, sends_headers=False)
    for section in files.sections:
        if section.head != "try-import":
            yield from (for_configs if ":" in section.head else finder).in_arguments(section.words)


def _secrets_in_host_rc_files(finder: Finder, root: Path, home: Path) -> Iterator[str]:
    """Yield the secrets in the host's own rc files, which a job with a container may mount or use there."""
    try:
        files = RcFiles(root, ["--noworkspace_rc"], home)
    except UsageError:  # That is no fault of a job which does not read them.
        return
    yield from _secrets_in_rc_files(replace(finder, sends_headers=False), files)

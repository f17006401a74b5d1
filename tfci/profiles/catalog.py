"""Finding profiles by name: in the project, the user's folder, the checkout's shell files, the built-ins."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import platformdirs

from tfci.errors import did_you_mean
from tfci.profiles.file_specs import ARCHES, SYSTEMS, ProfileSpec, arch_named
from tfci.profiles.layers import Condition, Origin, Profile
from tfci.profiles.toml_reader import Table, read_profile, read_project, read_table
from tfci.workspace.checkout import PROJECT_FILE, SHELL_CI, Checkout

SHELL_DEFAULTS = "ci_default"
BASE = "tensorflow"
MAX_EXTENDS = 32
FOR_ANY_PROJECT = ("disk_cache", "no_docker", "no_upload")
_PACKAGE = Path(__file__).parent.parent
# A wheel carries the folder inside the package; a source tree has it beside the package.
BUILT_IN = _PACKAGE / "envs" if (_PACKAGE / "envs").is_dir() else _PACKAGE.parent / "envs"


@dataclass(frozen=True)
class ProfileDirs:
    """The folders that hold TOML profiles, and the path of tfci.toml."""

    project_file: Path
    project: Path
    user: Path
    built_in: Path

    @classmethod
    def of(cls, checkout: Checkout) -> "ProfileDirs":
        """Return the usual locations."""
        user = platformdirs.user_config_path("tfci") / "profiles"
        return cls(checkout.root / PROJECT_FILE, checkout.root / ".tfci", user, BUILT_IN)

    @classmethod
    def within(cls, folder: Path) -> "ProfileDirs":
        """Return the locations of a snapshot in one folder."""
        return cls(folder / PROJECT_FILE, folder / "project", folder / "user", folder / "built-in")

    def copy_to(self, other: "ProfileDirs") -> None:
        """Take a snapshot of every profile."""
        for source, copy in (
            (self.project, other.project),
            (self.user, other.user),
            (self.built_in, other.built_in),
        ):
            copy.mkdir(parents=True)
            for path in source.glob("*.toml"):
                shutil.copyfile(path, copy / path.name)
        if self.project_file.exists():
            shutil.copyfile(self.project_file, other.project_file)


def is_path(name: str) -> bool:
    """Return whether an entry of a profile list is a file's path, not a name."""
    return "/" in name or "\\" in name or is_toml(name)


def is_toml(name: str) -> bool:
    return name.lower().endswith(".toml")


class Catalog:
    """The profiles that a checkout can use. What is wrong with those that it reads goes to `problems`."""

    def __init__(self, checkout: Checkout, dirs: ProfileDirs | None = None) -> None:
        self.checkout = checkout
        self.dirs = dirs or ProfileDirs.of(checkout)
        self.problems: list[str] = []
        self.project = read_project(self.dirs.project_file, self.problems)
        self.shell_dir = checkout.root / SHELL_CI / "envs"

    def base(self) -> list[Profile]:
        """Return the layers that lie under every list."""
        layers = [self.built_in(BASE)] if self._has_base else []
        if not self.reads_scripts:
            converted = self._sources(SHELL_DEFAULTS)[:1]
            return [
                *map(_without_script_searches, layers),
                *(self._read(SHELL_DEFAULTS, s) for s in converted),
            ]
        if (defaults := self.shell_dir / SHELL_DEFAULTS).is_file():
            layers.append(Profile(SHELL_DEFAULTS, Origin(str(defaults)), script=defaults))
        return layers

    @property
    def reads_scripts(self) -> bool:
        """Whether the checkout's shell scripts and profiles count. After a conversion they do not."""
        return self.project.spec.reads_scripts

    def built_in(self, name: str) -> Profile:
        return self._read(name, self.dirs.built_in / f"{name}.toml")

    def names(self) -> list[str]:
        """Return the name of every profile."""
        folders = (self.dirs.project, self.dirs.user, self.dirs.built_in)
        names = {path.stem for folder in folders for path in folder.glob("*.toml")} | set(
            self.project.profiles
        )
        if self.reads_scripts:
            names |= {path.name for path in self.shell_dir.glob("[!.]*") if path.is_file()}
        else:
            names.discard(SHELL_DEFAULTS)
        return sorted((name for name in names if self._sources(name)), key=_natural_sort_key)

    def offered(self) -> list[str]:
        """Return the names to list and complete. Another project is not offered TensorFlow's."""
        return [
            name for name in self.names() if self.is_own(name) or name in FOR_ANY_PROJECT or self._has_base
        ]

    def is_own(self, name: str) -> bool:
        """Return whether a name means a profile of the project or the user, not a built-in one."""
        source = self._sources(name)[0]
        return isinstance(source, Table) or source.parent != self.dirs.built_in

    @property
    def _has_base(self) -> bool:
        if self.project.spec.base:
            return self.project.spec.base == BASE
        return self.checkout.has_shell_ci

    def chain(self, name: str, asked_by: str) -> list[Profile]:
        """Return a profile after all that it extends, or nothing if there is no such profile."""
        done: dict[str, Profile] = {}
        self._extend(name, asked_by, [], done)
        return list(done.values())

    def _extend(self, name: str, asked_by: str, trail: list[Profile], done: dict[str, Profile]) -> None:
        # A profile that extends its own name means the next one down, as when a project adjusts a built-in.
        shadowed = next((n for n, above in enumerate(reversed(trail)) if above.name != name), len(trail))
        sources = self._sources(name)
        if (name in (above.name for above in trail[: len(trail) - shadowed])) or 0 < len(sources) == shadowed:
            cycle = " -> ".join([*(above.name for above in trail), name])
            self.problems.append(f"{asked_by}: profiles extend each other in a cycle: {cycle}.")
        elif not sources:
            self.problems.append(f"{asked_by}: unknown profile '{name}'.{self._advice(name)}")
        elif len(trail) >= MAX_EXTENDS:
            self.problems.append(
                f"{asked_by}: profiles extend each other deeper than the limit of {MAX_EXTENDS}."
            )
        elif (identity := f"{name}\0{shadowed}") not in done:
            profile = self._read(name, sources[shadowed])
            for parent in profile.spec.extends:
                self._extend(parent, str(profile.origin.at("extends")), [*trail, profile], done)
            done[identity] = profile

    def _advice(self, name: str) -> str:
        if is_path(name):
            return " There is no such file."
        return did_you_mean(name, self.names()) or " `tfci profiles list` shows them all."

    def _sources(self, name: str) -> list[Path | Table]:
        """Return every definition of a name, in the order of lookup."""
        if is_path(name):
            return [*islice(_files(Path(name).absolute(), self.checkout.root / name), 1)]
        inline = [self.project.profiles[name]] if name in self.project.profiles else []
        own = _files(self.dirs.project / f"{name}.toml", self.dirs.user / f"{name}.toml")
        shell = [self.shell_dir / name] if self.reads_scripts else []
        stock = _files(*shell, self.dirs.built_in / f"{name}.toml")
        return [*inline, *own, *(() if name in (BASE, SHELL_DEFAULTS) else stock)]

    def _read(self, name: str, source: Path | Table) -> Profile:
        if isinstance(source, Table):
            return read_profile(name, source)
        if is_toml(source.name):
            return read_profile(name, read_table(source, self.problems))
        return Profile(name, Origin(str(source)), self._shell_profile_spec(source.name), script=source)

    def _shell_profile_spec(self, name: str) -> ProfileSpec:
        """Describe a shell file, which cannot describe itself, by its built-in namesake or by its name."""
        if any(_files(self.dirs.built_in / f"{name}.toml")):
            return self.built_in(name).spec.model_copy(update={"extends": (), "needs_config": ""})
        if re.match(r"py\d", name):
            return ProfileSpec.model_construct(kind="python")
        for system in SYSTEMS:
            if name.startswith(f"{system}_"):
                arch = next((word for word in map(arch_named, name.split("_")) if word in ARCHES), None)
                return ProfileSpec.model_construct(kind="platform", os=system, arch=arch)
        return ProfileSpec.model_construct()


def searches_scripts(condition: Condition | None) -> bool:
    """Return whether a condition looks into TensorFlow's shell scripts."""
    return condition is not None and any(name.startswith(f"{SHELL_CI}/") for name in condition.spec.file)


def _without_script_searches(profile: Profile) -> Profile:
    return replace(
        profile,
        assignments=[one for one in profile.assignments if not searches_scripts(one.condition)],
        refusals=[one for one in profile.refusals if not searches_scripts(one.condition)],
    )


def _files(*paths: Path) -> Iterator[Path]:
    for path in paths:
        try:
            if path.is_file():
                yield path
        except OSError:
            continue  # A name too long to be a file is no profile either.


def _natural_sort_key(name: str) -> list[str]:
    return [part.zfill(8) if part.isdigit() else part for part in re.split(r"(\d+)", name)]

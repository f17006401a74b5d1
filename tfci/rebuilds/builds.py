"""Comparing two calls of Bazel as a whole: their images, tools, flags and code."""

import itertools
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tfci.bazel.execution_log import Action
from tfci.bazel.queries import is_build_file
from tfci.rebuilds import hiding
from tfci.rebuilds.stored import IMAGE_SETTING, Flag, StoredLog
from tfci.result import CauseKind
from tfci.util.units import format_names
from tfci.workspace import git

_REPOSITORY_FLAGS = ("repo_env", "override_repository", "override_module")
_VARIABLE_FLAGS = ("action_env", "host_action_env", "test_env")


class Reason(NamedTuple):
    """Why one action was executed. Actions with the same kind and name have one cause."""

    kind: CauseKind
    name: str
    detail: str = ""
    origin: str = ""
    # A generated input that differs. If it is known why that was made again, that is the reason instead.
    follows: str = ""


class BuildComparison:
    """What differs between two calls of Bazel as a whole."""

    def __init__(self, new: StoredLog, old: StoredLog, root: Path) -> None:
        self.new, self.old, self._root = new, old, root
        self._now, self._before = new.header, old.header
        self.has_same_key = self._now.secret_key == self._before.secret_key

    def comparable(self, text: str) -> str:
        """Return a stored text in the form that is the same in both logs if nothing has changed."""
        return text if self.has_same_key else hiding.without_seals(text)

    @cached_property
    def surroundings(self) -> Reason | None:
        """A change of Bazel or of the image. Each has a cache of its own."""
        now, before = self._now, self._before
        images = f"{before.image_name or 'the host'} → {now.image_name or 'the host'}"
        if now.bazel_version and before.bazel_version and now.bazel_version != before.bazel_version:
            origin = now.image_name if now.image != before.image else ""
            versions = (_number(before.bazel_version), _number(now.bazel_version))
            return Reason("bazel-version", f"Bazel {versions[1]}", " → ".join(versions), origin)
        if now.image != before.image:
            detail = "The same name now has other content." if now.image_name == before.image_name else images
            return Reason("image", now.image_name or before.image_name, detail, self.origin(IMAGE_SETTING))
        return None

    @cached_property
    def host_tools(self) -> Reason | None:
        """A change of the tools by which `cache.dir` is divided."""
        if not (self._now.tools and self._before.tools) or self._now.tools == self._before.tools:
            return None
        now, before = self.new.sources.tools, self.old.sources.tools
        names = sorted(name for name in now.keys() | before.keys() if now.get(name) != before.get(name))
        detail = "cache.dir keeps the results of other tools apart."
        return Reason("tool", format_names(names) or "the host's tools", detail)

    @cached_property
    def _flag_changes(self) -> tuple[list[Flag], list[Flag]]:
        """The flags that came, and those that went."""
        now, before = (
            {(flag.name, self.comparable(flag.value)): flag for flag in header.flags}
            for header in (self._now, self._before)
        )
        return [now[key] for key in now if key not in before], [before[k] for k in before if k not in now]

    @cached_property
    def differing_flags(self) -> list[Flag]:
        """The flags that differ and set no action's variable, those that came first."""
        came, went = self._flag_changes
        return [flag for flag in (*came, *went) if flag.name not in _VARIABLE_FLAGS]

    @cached_property
    def changed_flags(self) -> list[Flag]:
        """The same, without those that differ only in the checkout's path, as they do on each runner."""
        pairs = (zip(one.flags, one.flag_values, strict=True) for one in (self._now, self._before))
        portable = dict(itertools.chain(*pairs))
        shared = set(self._now.flag_values) & set(self._before.flag_values)
        return [
            flag
            for flag in self.differing_flags
            if portable[flag] not in shared or hiding.is_sealed(flag.value)
        ]

    def flags_for(self, action: Action) -> list[Flag]:
        """Return the changed flags that can reach an action."""
        return [flag for flag in self.changed_flags if flag.reaches(action.is_test)]

    def flag_reason(self, flags: Sequence[Flag], detail: str = "") -> Reason:
        """Return the reason that names some of the changed flags."""
        came = [flag for flag in flags if flag in self._flag_changes[0]]
        names = {flag.name for flag in came}
        named = [*came, *(flag for flag in flags if flag.name not in names)]
        went = [flag for flag in self._flag_changes[1] if flag.name in names]
        if not came:
            detail = f"It is no longer given. {detail}"
        elif went:
            detail = f"It was {format_names([flag.text for flag in went])}. {detail}"
        kind: CauseKind = "stamping" if {flag.name for flag in named} <= {"stamp", "embed_label"} else "flag"
        return Reason(
            kind, format_names([flag.text for flag in named]), detail.strip(), self.origin(named[0].text)
        )

    @cached_property
    def repository_reason(self) -> Reason | None:
        """What has changed for the repository rules, if their own definitions have not."""
        if "*" in self._changed_build_files:
            return None
        if flags := [flag for flag in self.changed_flags if flag.name in _REPOSITORY_FLAGS]:
            return self.flag_reason(flags, "An external repository has changed with it.")
        for flag in (flag for flag in self._now.flags if flag.name == "repo_env"):
            if self._now.inherited.get(flag.value) != self._before.inherited.get(flag.value):
                origin = f"the environment, through {self.origin(flag.text) or flag.text}"
                return Reason("variable", flag.value, "An external repository has changed with it.", origin)
        return None

    def origin(self, key: str) -> str:
        return self.new.sources.origins.get(key) or self.old.sources.origins.get(key, "")

    def variable_origin(self, name: str) -> str:
        """Say what gave a variable its value, or else what passed it on."""
        changed = [*self._flag_changes[0], *self._flag_changes[1]]
        flags = (flag for flag in (*changed, *reversed(self._now.flags)) if flag.name in _VARIABLE_FLAGS)
        flag = next((flag for flag in flags if flag.value.partition("=")[0] == name), None)
        passed = self.origin(flag.text) if flag else ""
        if flag and ("=" in flag.value or flag in changed):
            return passed
        if own := self.origin(f"${name}"):
            return own
        if strict := [flag for flag in self.changed_flags if flag.name.endswith("strict_action_env")]:
            return self.origin(strict[0].text)
        if name in self._now.inherited or name in self._before.inherited:
            return f"the environment, through {passed}" if passed else "the environment"
        return passed

    @property
    def changed_files(self) -> set[str]:
        """The files that git knows to differ, from the root."""
        return self._edits or set()

    def is_unchanged(self, path: str) -> bool:
        """Return whether git knows a file to be as it was."""
        return self._edits is not None and path not in self._edits

    @cached_property
    def _edits(self) -> set[str] | None:
        """The files that differ, or None outside git and in a shallow clone that lacks the earlier commit."""
        now, before = self.new.sources.tree, self.old.sources.tree
        repository = git.find_repository(self._root)
        commits = [commit for commit in (before.commit, now.commit) if commit and git.is_hash(commit)]
        if isinstance(repository, str) or len(commits) < 2:
            return None
        names = {*now.edits_since(before), *now.untracked_changes_since(before)}
        if now.commit != before.commit:
            listing = git.run(repository.top, "diff", "--name-only", "--no-renames", "-z", *commits)
            if listing.returncode:
                return None
            names.update(filter(None, listing.stdout.split("\0")))
        return {Path(os.path.relpath(repository.top / name, self._root)).as_posix() for name in names}

    @cached_property
    def _changed_build_files(self) -> dict[str, str]:
        """By package, its BUILD file if that has changed. Any other build file is under `*`."""
        found = {}
        names = set(filter(is_build_file, self.changed_files))
        now, before = self.new.sources.build_files, self.old.sources.build_files
        if now and before:
            names.update(name for name, _ in now.items() ^ before.items())
        for name in sorted(names, reverse=True):
            package, _, file = name.rpartition("/")
            if "bazelrc" not in file and file != ".bazelversion":
                found[package if file.startswith("BUILD") else "*"] = name
        return found

    def changed_build_file(self, label: str) -> str:
        """Return a changed build file that may define a target, if there is one."""
        package = label.lstrip("@").removeprefix("//").partition(":")[0]
        return self._changed_build_files.get(package) or self._changed_build_files.get("*", "")


def _number(version: str) -> str:
    return version.partition(" ")[0].removesuffix("-")

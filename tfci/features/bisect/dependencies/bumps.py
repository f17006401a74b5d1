"""Finding the bumps in a commit: the dependencies whose pins it changes."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from tfci.bazel import queries
from tfci.bazel.repositories import Repository
from tfci.errors import Unsure, UsageError
from tfci.features.bisect.dependencies import patching
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.subjects.base import Untestable
from tfci.features.bisect.subjects.commits import Commits
from tfci.workspace import git
from tfci.workspace.checkout import WORKSPACE_FILES

_LINE_WITH_HASH = "[0-9a-f]{40}"
_HASH_OR_CHECKSUM = re.compile(rf"{_LINE_WITH_HASH}|sha\d+-[\w+/]{{43}}")
_LINE_OF_A_PIN = "commit|tag|version|revision|url|sha256|integrity"


@dataclass(frozen=True)
class ChangedPin:
    """A dependency that a commit and its parent have at different revisions."""

    name: str
    other_names: tuple[str, ...]
    old: str
    new: str
    remotes: tuple[str, str]  # Of the old and of the new one. They are empty if that cannot be told.
    submodule: PurePosixPath | None = None  # From the top of the user's repository.
    is_direct: bool = True  # Otherwise it may only follow from another bump.
    can_be_entered: bool = True

    def is_called(self, name: str) -> bool:
        return name in (self.name, *self.other_names)


class Bumps:
    """The pins that one commit of a subject changes. Bazel is asked only if they may have changed."""

    def __init__(
        self, subject: Commits, commit: str, wanted: Collection[str], listener: BisectListener
    ) -> None:
        self.subject, self.commit, self._wanted, self._listener = subject, commit, wanted, listener
        # A first commit has none. It is a culprit if a merge has brought in its history.
        self.parent = next(iter(git.parents(subject.history, commit)), "")
        self._definitions: dict[str, dict[str, Repository]] = {}
        self.pins: list[ChangedPin] = []
        self.obstacle = ""  # Why Bazel did not answer.
        self.has_bazel_step = False  # Whether a probe calls Bazel itself. It is known once Bazel was asked.

    def find(self) -> None:
        """Fill in `pins`."""
        if not self.parent:
            return
        self.pins = list(self._of_submodules())
        is_wanted = any(not any(pin.is_called(name) for pin in self.pins) for name in self._wanted)
        if self._has_workspace and (is_wanted or self._files_with_pins):
            try:
                self.pins += self._of_repositories()
            except Unsure as cause:
                self.obstacle = str(cause)

    def named(self, name: str) -> ChangedPin | None:
        """Return the changed pin with some name, or that of the submodule which that repository is."""
        if pin := next((pin for pin in self.pins if pin.is_called(name)), None):
            return pin
        if any(pin.submodule for pin in self.pins) and (repository := self._any_repository(name)):
            path = self.subject.worktree.from_top(str(repository.attributes.get("path", ".")))
            return next((pin for pin in self.pins if pin.submodule == path), None)
        return None

    def is_known(self, name: str) -> bool:
        """Return whether the commit has a dependency with some name, whether or not it changes its pin."""
        declared = git.submodule_paths(self.subject.history, self.commit)
        if any(name in (own, path, PurePosixPath(path).name) for path, own in declared.items()):
            return True
        return self._any_repository(name) is not None

    @cached_property
    def has_other_changes(self) -> bool:
        """Whether the commit does more than to change one pin's hash and checksum."""
        lines = git.lines_changed_by(self.subject.history, self.commit)
        has_other_lines = not all(_HASH_OR_CHECKSUM.search(line) for line in lines)
        return has_other_lines or sum(pin.is_direct for pin in self.pins) > 1

    def definitions_at(self, commit: str) -> dict[str, Repository]:
        if commit not in self._definitions:
            self._listener.preparing(f"Asking Bazel for the dependencies of {commit[:12]}")
            try:
                asker = self.subject.repository_queries(commit)
            except (UsageError, Untestable) as cause:
                raise Unsure(str(cause)) from None
            self.has_bazel_step = asker.step is not None
            self._definitions[commit] = asker.definitions(self.subject.held, self._is_wanted)
        return self._definitions[commit]

    def _any_repository(self, name: str) -> Repository | None:
        try:
            definitions = self.definitions_at(self.commit) if self._has_workspace else {}
        except Unsure as cause:
            self.obstacle = str(cause)
            return None
        return next((one for key, one in definitions.items() if name in _names_of(key, one)), None)

    def _of_submodules(self) -> Iterator[ChangedPin]:
        history, around = self.subject.history, self.subject.place
        if around is None:
            return  # An archive has no submodules.
        declared = git.submodule_paths(history, self.commit)
        for path, (old, new) in git.moved_submodules(history, self.parent, self.commit).items():
            names = (PurePosixPath(path).name, declared.get(path, path))
            yield ChangedPin(path, names, old, new, ("", ""), around / path)

    def _of_repositories(self) -> Iterator[ChangedPin]:
        before, after = self.definitions_at(self.parent), self.definitions_at(self.commit)
        for name, repository in after.items():
            old, new = before[name].pin if name in before else None, repository.pin
            if old and new and old.revision != new.revision:
                first, *others = _names_of(name, repository)
                yield ChangedPin(
                    first,
                    (name, *others),
                    old.revision,
                    new.revision,
                    (old.remote, new.remote),
                    is_direct=bool(self._changed_files(f"-S{new.revision}")),
                    can_be_entered=not patching.unknown_attributes(repository),
                )

    def repository_at(self, commit: str, pin: ChangedPin) -> Repository:
        return self.definitions_at(commit)[pin.other_names[0]]

    @cached_property
    def _has_workspace(self) -> bool:
        return any((self.subject.config.checkout.root / name).exists() for name in WORKSPACE_FILES)

    @cached_property
    def _files_with_pins(self) -> list[str]:
        """The files in which the commit changes a line that looks like a part of a pin."""
        with_hash = self._changed_files(f"-G{_LINE_WITH_HASH}", "--ignore-submodules=all")
        with_words = self._changed_files(f"-G{_LINE_OF_A_PIN}", "--regexp-ignore-case")
        return [*with_hash, *(name for name in with_words if _can_define_repositories(name))]

    @cached_property
    def _words_near_pins(self) -> set[str]:
        texts = (
            git.committed_text(self.subject.history, name, self.commit) for name in self._files_with_pins
        )
        return set(re.findall(r"[\w.-]+", " ".join([*self._files_with_pins, *texts])))

    def _is_wanted(self, name: str) -> bool:
        return name in self._wanted or name in self._words_near_pins

    def _changed_files(self, *filters: str) -> list[str]:
        return git.files_changed_by(self.subject.history, self.commit, "--no-renames", *filters)


def _can_define_repositories(path: str) -> bool:
    return queries.is_build_file(path) and Path(path).stem != "BUILD"


def _names_of(name: str, repository: Repository) -> list[str]:
    """Return the names of a repository. A module's own comes first."""
    canonical = repository.canonical_name
    module = re.fullmatch(r"([^~+]+)[~+][^~+]*", canonical)
    return list(dict.fromkeys([*([module[1]] if module else []), name, canonical]))

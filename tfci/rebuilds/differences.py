"""Comparing an action with an earlier build of it, and naming what made its key another."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from tfci.bazel.execution_log import Action, is_generated
from tfci.bazel.queries import is_build_file
from tfci.rebuilds import hiding
from tfci.rebuilds.builds import BuildComparison, Reason
from tfci.rebuilds.inputs import Change, InputComparison, InputGraph, is_stamp
from tfci.rebuilds.stored import Flag
from tfci.system import tools
from tfci.util.units import format_names

_SEPARATORS = re.compile(r"[\s;]+")
_SET_BY_FLAG = {
    "test_filter": "TESTBRIDGE_TEST_ONLY",
    "test_runner_fail_fast": "TESTBRIDGE_TEST_RUNNER_FAIL_FAST",
    "test_timeout": "TEST_TIMEOUT",
}
_HOW = {"changed": "", "added": "It is a new input.", "removed": "It is no longer an input."}


class ActionComparison:
    """Compares the actions of two calls."""

    def __init__(
        self, builds: BuildComparison, new: InputGraph, old: InputGraph, latest_edits: Collection[str]
    ) -> None:
        self.builds, self.new, self.old = builds, new, old
        self._for_words: dict[tuple[bool, tuple[str, ...]], Reason | None] = {}
        self._inputs = InputComparison(new, old, latest_edits)
        self._words = _Table(builds, new.log.words, old.log.words)
        self._variables = _Table(builds, new.log.variables, old.log.variables)

    def reasons(self, new: Action, old: Action) -> Iterator[Reason]:
        """Yield what differs. Each is enough for a miss, and a later one may follow from an earlier."""
        builds = self.builds
        has_same_digest = bool(new.digest) and new.digest == old.digest
        if builds.surroundings:
            yield builds.surroundings
        variable = None if has_same_digest else self._variable_reason(new, old)
        if variable and variable.name in tools.VARIABLES:
            yield variable  # Another PATH also leads to other tools.
        if builds.host_tools:
            yield builds.host_tools
        if has_same_digest:
            return
        if variable:
            yield variable
        if not self._words.are_same(new.properties, old.properties):
            yield self._platform_reason(new, old)
        change = self._inputs.change(new, old)
        if not self._words.are_same(new.command, old.command):
            yield self._command_reason(new, old, change)
        has_other_digest = bool(new.digest and old.digest)
        if change and (has_other_digest or not change.is_volatile):
            yield self._input_reason(new, change)
        if has_other_digest and not builds.has_same_key:
            yield from self._secret_reason(new)

    def has_same_inputs(self, new: Action, old: Action) -> bool:
        """Return whether no input differs, not even one that Bazel's server ignores."""
        return self._inputs.change(new, old) is None

    def _variable_reason(self, new: Action, old: Action) -> Reason | None:
        if self._variables.are_same(new.variables, old.variables):
            return None
        came, went = (
            dict(map(_pair, side)) for side in self._variables.difference(new.variables, old.variables)
        )
        if not (came or went):
            return None
        builds = self.builds
        if flags := [flag for flag in builds.changed_flags if _SET_BY_FLAG.get(flag.name) in came | went]:
            return builds.flag_reason(flags)
        name, *others = sorted(came | went, key=lambda one: (one not in tools.VARIABLES, one != "PATH", one))
        if name not in went:
            detail = "It was not set."
        elif name not in came:
            detail = "It is no longer set."
        elif hiding.is_sealed(came[name] + went[name]):
            detail = "It is a secret."
        else:
            detail = _search_path_change(went[name], came[name]) if name in tools.VARIABLES else ""
        if others:
            detail += f" {format_names(others)} changed too."
        origin = builds.variable_origin(name) or builds.changed_build_file(new.label)
        return Reason("variable", name, detail.strip(), origin)

    def _secret_reason(self, action: Action) -> Iterator[Reason]:
        """Yield the secrets of an action. Its key has changed, and nothing else that can be compared has."""
        variables = (self.new.log.variables[number] for number in action.variables)
        detail = "It is a secret, and all else that the key holds is the same."
        if names := [_pair(one)[0] for one in variables if hiding.is_sealed(one)]:
            yield Reason("variable", " or ".join(names), detail, self.builds.variable_origin(names[0]))
        words = (self.new.log.words[number] for number in action.command)
        if sealed := [_tokens([one]) for one in words if hiding.is_sealed(one)]:
            yield Reason("flag", next(token for token in sealed[0] if "***" in token), detail)

    def _platform_reason(self, new: Action, old: Action) -> Reason:
        came, went = self._words.difference(new.properties, old.properties)
        name, value = _pair(next(iter([*came, *went]), "exec_properties="))
        detail = f"It is a property of the execution platform, and was {format_names(went) or 'not set'}."
        return Reason("image", value, detail) if name == "container-image" else Reason("flag", name, detail)

    def _command_reason(self, new: Action, old: Action, change: Change | None) -> Reason:
        builds = self.builds
        now, before = map(_tokens, self._words.difference(new.command, old.command))
        came, went = [one for one in now if one not in before], [one for one in before if one not in now]
        if not (came or went):  # The word of a sealed secret, or the order, or a word that is given twice.
            came = [one for one in now if "***" in one]
        if given := self._flag_behind(new.is_test, (*came, *went)):
            return given
        program = self.new.log.words[new.command[0]] if new.command else ""
        earlier = self.old.log.words[old.command[0]] if old.command else ""
        if program in came and not is_generated(program):
            chosen_by = (builds.origin(flag.text) for flag in builds.changed_flags if program in flag.value)
            return Reason("tool", program, f"It was {earlier}.", next(chosen_by, ""))
        if change and change.how != "changed":
            return self._input_reason(new, change)
        parts = [f"{verb} {format_names(some)}" for verb, some in (("gained", came), ("lost", went)) if some]
        detail = f"The command {' and '.join(parts) or 'has its words in another order or number'}."
        build_file = builds.changed_build_file(new.label)
        flags = builds.flags_for(new)
        if flags and not build_file:
            return builds.flag_reason(flags, detail)
        if flags:
            detail += f" Bazel's flags differ too: {format_names([flag.text for flag in flags])}."
        flags_first = sorted([*came, *went], key=lambda word: not word.startswith("-"))
        word = next(iter(flags_first), "the order of the flags")
        if build_file and (not word.startswith("-") or new.mnemonic == "Genrule"):
            return Reason("source", build_file, detail)
        return Reason("flag", word, detail, build_file)

    def _flag_behind(self, is_test: bool, words: tuple[str, ...]) -> Reason | None:
        """Return the reason that names Bazel's flags for some words. Most commands differ in the same."""
        if (is_test, words) not in self._for_words:
            flags = [
                one for one in self.builds.differing_flags if one.reaches(is_test) and _gives(one, words)
            ]
            self._for_words[is_test, words] = self.builds.flag_reason(flags) if flags else None
        return self._for_words[is_test, words]

    def _input_reason(self, action: Action, change: Change) -> Reason:
        builds, path = self.builds, change.path
        if is_stamp(path):
            stamping = [flag for flag in builds.changed_flags if flag.name in ("stamp", "embed_label")]
            if stamping:
                return builds.flag_reason(stamping)
            status = (flag for flag in builds.new.header.flags if flag.name == "workspace_status_command")
            origin = next((builds.origin(flag.text) for flag in status), "")
            return Reason("stamping", path, "Stamped actions read the workspace's status.", origin)
        if path.startswith(("external/", "../")) and builds.repository_reason:
            return builds.repository_reason
        is_tool = path in self.new.tools or (change.how == "removed" and path in self.old.tools)
        if change.how == "changed" and not is_generated(path):
            return Reason("tool" if is_tool else "source", path)
        # What is left comes of analysis: a list of inputs, or a file that Bazel writes. Or an action made it.
        follows = path if is_generated(path) and change.how != "removed" else ""
        build_file = builds.changed_build_file(action.label)
        if template := change.how == "changed" and self._template_of(action, path):
            return Reason("source", template, f"{path} has changed with it.", "", follows)
        if change.how == "changed" and path in self.old.outputs:
            return Reason(
                "unexplained", path, "It was made again by a build that tfci did not record.", "", follows
            )
        # A command's further words are in a file. Any other could be a glob's new match, or of a template.
        flags = builds.flags_for(action)
        if flags and not build_file and (builds.is_unchanged(path) or path.endswith(".params")):
            return builds.flag_reason(flags)._replace(follows=follows)
        if change.how != "changed" and build_file and is_generated(path):
            return Reason("source", build_file, f"The input {path} was {change.how}.", "", follows)
        if change.how != "changed":
            return Reason("tool" if is_tool else "source", path, _HOW[change.how], build_file, follows)
        if build_file:
            others = format_names(list(self._unread_edits.values()))
            detail = f"Bazel writes {path} from it{f', or from a template among {others}' if others else ''}."
            return Reason("source", build_file, detail, "", follows)
        detail = "No recorded action made it. It comes of a template, a build file, or a build outside a run."
        return Reason("unexplained", path, detail, "", follows)

    def _template_of(self, action: Action, path: str) -> str:
        """Return the edited file from which Bazel itself has written a file. Its log has no such step."""
        edits = self._unread_edits
        if len(edits) == len(self.builds.changed_files) == 1 and not self.builds.flags_for(action):
            return next(iter(edits.values()))
        return "" if path in self.old.outputs else edits.get(posixpath.basename(path), "")

    @cached_property
    def _unread_edits(self) -> dict[str, str]:
        """The changed files that no logged action reads, by their names without the last suffix."""
        unread = (name for name in self.builds.changed_files if name not in self.new.digests)
        return {PurePosixPath(name).stem: name for name in sorted(unread) if not is_build_file(name)}


class _Table:
    """Compares lists of numbers, each of which stands for a text of its own log."""

    def __init__(self, builds: BuildComparison, new: Sequence[str], old: Sequence[str]) -> None:
        numbers: dict[str, int] = {}
        self._new, self._old = (
            [numbers.setdefault(builds.comparable(text), len(numbers)) for text in texts]
            for texts in (new, old)
        )
        self._texts = list(numbers)

    def are_same(self, new: Sequence[int], old: Sequence[int]) -> bool:
        return len(new) == len(old) and [self._new[one] for one in new] == [self._old[one] for one in old]

    def difference(self, new: Sequence[int], old: Sequence[int]) -> tuple[list[str], list[str]]:
        """Return the texts that only the new list has, and those that only the old one has."""
        now, before = set(map(self._new.__getitem__, new)), set(map(self._old.__getitem__, old))
        return [self._texts[n] for n in sorted(now - before)], [self._texts[n] for n in sorted(before - now)]


def _pair(text: str) -> tuple[str, str]:
    return text.partition("=")[::2]


def _tokens(words: Iterable[str]) -> dict[str, None]:
    """Split words further, since a shell's whole script is one."""
    return dict.fromkeys(t for word in words for t in _SEPARATORS.split(hiding.without_seals(word)) if t)


def _gives(flag: Flag, tokens: Sequence[str]) -> bool:
    """Return whether a flag's value is among the words that a command has gained or lost."""
    value = hiding.without_seals(flag.value)
    if flag.name == "define":
        value = _pair(value)[1]
    elif value in ("0", "1"):  # A switch.
        return False
    elif flag.name.endswith("per_file_copt"):
        value = value.partition("@")[2].replace(",", " ")
    parts = [re.compile(rf"(?<!\w){re.escape(part)}(?!\w)") for part in _tokens([value])]
    return any(part.search(token) for part in parts for token in tokens)


def _search_path_change(before: str, now: str) -> str:
    old, new = before.split(os.pathsep), now.split(os.pathsep)
    came, went = [one for one in new if one not in old], [one for one in old if one not in new]
    parts = [f"{verb} {format_names(some)}" for verb, some in (("gained", came), ("lost", went)) if some]
    return f"It {' and '.join(parts) or 'has its folders in another order or number'}."

"""Finding Bazel's rc files, and splitting them into words by Bazel's rules, which are not a shell's."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfci.bazel import arguments, version
from tfci.errors import UsageError

SYSTEM_RC = Path("/etc/bazel.bazelrc")
_MOST_IMPORTS = 1000
# A backslash escapes the next character, also inside quotes. A quote that is left open ends with the line.
_PART = r"""\\.?|"(?:\\.?|[^"\\])*"?|'(?:\\.?|[^'\\])*'?"""
_WORD_OR_COMMENT = re.compile(rf"""#.*|(?:{_PART}|[^ \t\r\\"'#]+)+""")


@dataclass
class Section:
    """The words that consecutive lines of one file give a command. Bazel parses them as one command line."""

    head: str  # Such as `build`, or `test:ci`.
    words: list[str] = field(default_factory=list)


def split_line(line: str) -> list[str]:
    """Split a line into words. Bazel drops an empty one."""
    words = (re.sub(_PART, _unquoted, text) for text in _WORD_OR_COMMENT.findall(line) if text[0] != "#")
    return [word for word in words if word]


def _unquoted(part: re.Match[str]) -> str:
    quote = "" if part[0][0] == "\\" else f"|{part[0][0]}"
    return re.sub(rf"\\(.?){quote}", lambda match: match[1] or "", part[0])


def quote(word: str) -> str:
    """Return a word as an rc file must spell it."""
    return '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'


class RcFiles:
    """The sections of every rc file that Bazel reads, in its order.

    `home` is None when Bazel runs in a container, where the system and home files are not this machine's.
    """

    def __init__(self, root: Path, startup: Sequence[str], home: Path | None) -> None:
        self._root = root
        self._startup = startup
        self._home = home
        self._latest: dict[str, tuple[Path, Section]] = {}
        self.sections: list[Section] = []
        self.paths: list[Path] = []  # Every file that is asked for, present or not.
        for path in dict.fromkeys(self._top_level_files()):
            self._read(path, importers=())

    def startup_for_copy(self, copy: Path) -> list[str]:
        """Return the startup flags with which Bazel reads a copy in place of these files."""
        kept = arguments.words_of(one for one in arguments.parse(self._startup) if one.name != "--bazelrc")
        replaced = ["--nosystem_rc", "--nohome_rc"] if self._home else []
        return [*kept, *replaced, "--noworkspace_rc", f"--bazelrc={copy}"]

    def _top_level_files(self) -> Iterator[Path]:
        startup = self._startup
        if arguments.is_on(startup, "--ignore_all_rc_files", default=False):
            return
        if self._home and arguments.is_on(startup, "--system_rc", default=True):
            yield SYSTEM_RC
        if arguments.is_on(startup, "--workspace_rc", default=True):
            yield self._root / ".bazelrc"
        if self._home and arguments.is_on(startup, "--home_rc", default=True):
            yield self._home / ".bazelrc"
        for name in arguments.values(startup, "--bazelrc"):
            if name == os.devnull:
                return
            yield self._root / name

    def _read(self, path: Path, importers: tuple[Path, ...]) -> None:
        if path in importers:
            return  # Bazel refuses the loop, and says so.
        self.paths.append(path)
        if len(self.paths) > _MOST_IMPORTS or len(importers) > _MOST_IMPORTS // 10:
            raise UsageError(f"{path}: the rc files import each other without end.")
        try:
            text = os.fsdecode(path.read_bytes())
        except (OSError, ValueError):
            # It may exist in the image, so a copy must still ask for it.
            if importers or not self._home:
                self.sections.append(Section("try-import", [str(path)]))
            return
        for line in re.sub(r"\\\r?\n", "", text).split("\n"):
            head, *words = split_line(line.strip()) or [""]
            if not words:
                continue
            if head in ("import", "try-import") or self._is_import_for_this_version(head, words):
                imported = self._root / words[-1].removeprefix("%workspace%/")
                self._read(imported, (*importers, path))
            elif not head.startswith("try-import"):
                self._section(path, head).words += words

    def _is_import_for_this_version(self, head: str, words: Sequence[str]) -> bool:
        return head == "try-import-if-bazel-version" and version.may_satisfy(self._root, words[0])

    def _section(self, path: Path, head: str) -> Section:
        """Return the section that a line continues, or a new one if another file has come between."""
        latest_path, section = self._latest.get(head, (None, None))
        if section is None or latest_path != path:
            section = Section(head)
            self.sections.append(section)
            self._latest[head] = (path, section)
        return section

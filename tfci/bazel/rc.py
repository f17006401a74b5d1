"""Reading Bazel's rc files, by rules that are not a shell's, and finding what they add to a command."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfci.bazel import arguments, flag_table, version
from tfci.bazel.arguments import Argument
from tfci.errors import UsageError
from tfci.system import machine

SYSTEM_RC = Path("/etc/bazel.bazelrc")  # As a container has it.
_MOST_IMPORTS = 1000
# A backslash escapes the next character, also inside quotes. A quote that is left open ends with the line.
_PART = r"""\\.?|"(?:\\.?|[^"\\])*"?|'(?:\\.?|[^'\\])*'?"""
_WORD_OR_COMMENT = re.compile(rf"""#.*|(?:{_PART}|[^ \t\r\\"'#]+)+""")

# The commands whose lines a command reads besides its own, from the most general.
_INHERITS = {
    **dict.fromkeys(
        ("test", "run", "aquery", "clean", "config", "info", "mobile-install", "print_action"), ("build",)
    ),
    **dict.fromkeys(("coverage", "cquery", "fetch", "vendor", "canonicalize-flags"), ("build", "test")),
}
_PLATFORM_SWITCH = "--enable_platform_specific_config"
_MOST_EXPANDED_WORDS = 100_000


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

    def startup_for_copy(self, startup: Sequence[str], copy: Path) -> list[str]:
        """Return a command's startup flags, changed so that Bazel reads a copy in place of these files."""
        kept = arguments.words_of(one for one in arguments.parse(startup) if one.name != "--bazelrc")
        replaced = ["--nosystem_rc", "--nohome_rc"] if self._home else []
        return [*kept, *replaced, "--noworkspace_rc", f"--bazelrc={copy}"]

    def _top_level_files(self) -> Iterator[Path]:
        startup = self._startup
        if arguments.is_on(startup, "--ignore_all_rc_files", default=False):
            return
        if self._home and arguments.is_on(startup, "--system_rc", default=True):
            yield machine.settings_folder() / SYSTEM_RC.name
        if arguments.is_on(startup, "--workspace_rc", default=True):
            yield self._root / ".bazelrc"
        if self._home and arguments.is_on(startup, "--home_rc", default=True):
            yield self._home / ".bazelrc"
        for name in arguments.values(startup, "--bazelrc"):
            if name == "/dev/null":  # On Windows too.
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


class BazelRc:
    """A workspace's rc files, as Bazel applies them on one operating system."""

    def __init__(
        self, root: Path, startup: Sequence[str] = (), *, home: Path | None = None, system: str = "linux"
    ) -> None:
        self.files = RcFiles(root, startup, home)
        self._root = root
        self._startup = startup
        self._system = system
        self._sections: dict[str, list[Section]] = defaultdict(list)
        for section in self.files.sections:
            self._sections[section.head].append(section)

    @property
    def configs(self) -> set[str]:
        """The names of the configs that the files define, for any command."""
        return {head.partition(":")[2] for head in self._sections} - {""}

    def defines(self, verb: str, config: str) -> bool:
        """Return whether a command can use a config."""
        return any(f"{command}:{config}" in self._sections for command in _commands_of(verb))

    def startup_flags(self) -> list[str]:
        """Return the startup flags in force: the files' own, then the command line's."""
        own = (word for section in self._sections.get("startup", ()) for word in section.words)
        return [*own, *self._startup]

    def flags_in_force(self, verb: str, words: Sequence[str]) -> list[str]:
        """Return the flags that Bazel sees, weakest first. A config that no file defines stays a flag."""
        return arguments.words_of(self._apply(verb, words)[0])

    def patterns(self, verb: str, words: Sequence[str]) -> list[str]:
        """Return the target patterns that Bazel sees, in its order."""
        return self._apply(verb, words)[1]

    def names_targets(self, verb: str, words: Sequence[str]) -> bool:
        """Return whether Bazel sees any pattern, or a file of them."""
        flags, patterns = self._apply(verb, words)
        return bool(patterns or arguments.last_value(arguments.words_of(flags), arguments.PATTERN_FILE))

    def expansion(self, verb: str, config: str) -> list[str]:
        """Return the words that a config stands for, with the configs inside it expanded too."""
        expanded = []
        pending = [f"--config={config}"]
        count = 0
        while pending:
            word = pending.pop()
            name = word.removeprefix("--config=")
            if name == word or not self.defines(verb, name):
                expanded.append(word)
                continue
            inner = [word for words in self._word_lists(verb, f":{name}") for word in words]
            count += len(inner)
            if count > _MOST_EXPANDED_WORDS:
                raise UsageError(f"{self._root / '.bazelrc'}: the config '{name}' expands without end.")
            pending += reversed(inner)
        return expanded

    def copy_without_targets(self) -> str:
        """Return the text of one rc file that has every flag of these files, and no pattern."""
        lines = []
        for section in self.files.sections:
            words = section.words
            if section.head not in ("startup", "try-import"):
                words = arguments.without_targets(words)
            # A config that held only patterns must still exist, so it gets a flag that changes nothing.
            if ":" in section.head and not words:
                words = [f"{arguments.PATTERN_FILE}="]
            lines.append(" ".join(map(quote, [section.head, *words])) + "\n")
        return "".join(lines)

    def _apply(self, verb: str, words: Sequence[str]) -> tuple[list[Argument], list[str]]:
        """Return the flags and the patterns. The patterns of configs follow all others."""
        typed = list(arguments.parse(words))
        from_files = [one for listed in self._word_lists(verb, "") for one in arguments.parse(listed)]
        patterns = arguments.words_of(one for one in (*from_files, *typed) if one.kind == "pattern")

        def expand(config: str) -> list[Argument]:
            inner = list(arguments.parse(self.expansion(verb, config)))
            patterns.extend(arguments.words_of(one for one in inner if one.kind == "pattern"))
            return [one for one in inner if one.kind == "flag"]

        flags: list[Argument] = []
        for argument in (*from_files, *typed):
            if argument.name == "--config":
                flags += expand(argument.value)
            elif argument.kind == "flag":
                flags.append(argument)
        is_enabled = arguments.is_on(arguments.words_of(flags), _PLATFORM_SWITCH, default=False)
        if is_enabled and self.defines(verb, self._system):
            after = 1 + max(index for index, flag in enumerate(flags) if flag.name == _PLATFORM_SWITCH)
            flags[after:after] = expand(self._system)
        return flags, patterns

    def _word_lists(self, verb: str, config_suffix: str) -> Iterator[list[str]]:
        """Yield the words of each section that applies. `common` gives only the flags that the verb takes."""
        for command in _commands_of(verb):
            for section in self._sections.get(command + config_suffix, ()):
                if command != "common":
                    yield section.words
                    continue
                parsed = arguments.parse(section.words)
                yield arguments.words_of(
                    one for one in parsed if one.kind != "flag" or flag_table.accepts(verb, one.name)
                )


def _commands_of(verb: str) -> tuple[str, ...]:
    return ("always", "common", *_INHERITS.get(verb, ()), verb)

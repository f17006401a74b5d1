"""Reading a workspace's .bazelrc and its imports."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfci.bazel import arguments
from tfci.errors import UsageError

_INHERITS = {
    "build": ("build",),
    "test": ("build", "test"),
    "run": ("build", "run"),
    "coverage": ("build", "test", "coverage"),
}
_MAX_EXPANSIONS = 10_000


class BazelRc:
    """The flags and configs in a workspace's rc files, and in those that `--bazelrc` adds."""

    def __init__(self, root: Path, startup: Sequence[str] = ()) -> None:
        self._root = root
        self._lines: dict[str, list[tuple[str, str]]] = {}  # Each command and its text, by config.
        self.files: list[Path] = []  # Every file that is asked for, present or not.
        for name in (".bazelrc", *arguments.values(startup, "--bazelrc")):
            self._read(root / name)

    @property
    def configs(self) -> set[str]:
        """The names of the configs that the files define."""
        return set(self._lines) - {""}

    @property
    def lines(self) -> list[str]:
        """The text of every line, after its command."""
        return [text for lines in self._lines.values() for _, text in lines]

    def flags_in_force(self, verb: str, words: Sequence[str]) -> list[str]:
        """Return the flags that Bazel sees: the rc files' own, then `words`, with every config expanded."""
        return self._expand(verb, ["--config=", *arguments.split(words)[0]])[0]

    def without_patterns(self, verb: str, words: Sequence[str]) -> list[str]:
        """Return the flags of `words`, with each config that holds patterns replaced by its own flags."""
        kept: list[str] = []
        for flag in arguments.joined(arguments.split(words)[0], "--config"):
            flags, patterns = self._expand(verb, [flag])
            kept += flags if patterns else [flag]
        return kept

    def patterns(self, verb: str, words: Sequence[str]) -> list[str]:
        """Return the target patterns of `words`, and of their configs."""
        flags, patterns = arguments.split(words)
        return [*self._expand(verb, flags)[1], *patterns]

    def _expand(self, verb: str, flags: Sequence[str]) -> tuple[list[str], list[str]]:
        """Expand each known config, and return the flags and the patterns."""
        expanded: list[str] = []
        config_patterns: list[str] = []
        pending = list(arguments.joined(flags, "--config"))[::-1]
        budget = _MAX_EXPANSIONS
        while pending:
            flag = pending.pop()
            name = flag.removeprefix("--config=")
            if name == flag or (name and name not in self._lines):
                expanded.append(flag)
                continue
            if (budget := budget - 1) < 0:
                raise UsageError(f"{self.files[0]}: the config '{name}' expands without end.")
            inner: list[str] = []
            for words in self._words_of(verb, name):
                own, patterns = arguments.split(words)
                config_patterns += patterns
                inner += arguments.joined(own, "--config")
            pending += inner[::-1]
        return expanded, config_patterns

    def _words_of(self, verb: str, config: str) -> Iterator[list[str]]:
        for wanted in ("always", "common", *_INHERITS.get(verb, (verb,))):
            yield from (_words(text) for command, text in self._lines.get(config, ()) if command == wanted)

    def _read(self, path: Path) -> None:
        if path in self.files:
            return
        self.files.append(path)
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except (OSError, ValueError):
            return
        for head, rest in re.findall(r"(?m)^[ \t]*([^\s#]+)[ \t]+(.*)", text.replace("\\\n", "")):
            if head == "import" or head.startswith("try-import"):
                for name in _words(rest)[-1:]:
                    self._read(self._root / name.replace("%workspace%", str(self._root)))
            else:
                command, _, config = head.partition(":")
                self._lines.setdefault(config, []).append((command, rest))


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text, comments=True)
    except ValueError:
        # Bazel forgives an open quote.
        return text.split()

"""Translating a shell profile's words and tests into references and conditions. Nothing is evaluated."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import groupby

from tfci.features.maintenance.from_shell import conditions
from tfci.features.maintenance.from_shell.conditions import If
from tfci.profiles.settings import KEY_OF_VARIABLE, SETTINGS
from tfci.profiles.shell_syntax import end_of_part

_SUBSTITUTION = re.compile(r"(?s)\$\((.*)\)|`(.*)`")
_REFERENCE = re.compile(r"(?s)\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?::-(.*))?\}")
_TOML_REFERENCE = r"\$\{(?:[^{}]|\{[^{}]*\})*\}"
_TOML_WORD = re.compile(rf"(?:\$\$\{{|{_TOML_REFERENCE}|\S)+")
_COMMANDS = {"git rev-parse HEAD": "${commit}", "pwd": "${host.checkout}"}
_GIVEN = {"PATH": "$PATH", "PWD": "${host.checkout}", "TFCI_GIT_DIR": "${host.checkout}"}
# Bash or tfci gives these their values, so the environment has none to refer to.
_SHELLS_OWN = re.compile(
    r"TFCI|BASH\w*|(OS|HOST|MACH)TYPE|HOSTNAME|S?RANDOM|E?UID|PPID|SECONDS|EPOCH\w+|LINENO"
)
_UNAME = {"linux": "Linux", "macos": "Darwin", "windows": "MSYS_NT-10.0"}
_OSTYPE = {"linux": "linux-gnu", "macos": "darwin", "windows": "msys"}
_UNAME_GREP = re.compile(r"""uname(?: -s)? ?\| ?grep(?: -[PEq]+)* ['"]?([^'"\s]+)['"]?""")


class Untranslatable(Exception):
    """Some shell has no equal in TOML. The message says which."""


def key_of(name: str) -> str:
    """Return the key that a shell variable stands for."""
    return KEY_OF_VARIABLE.get(name, f"export.{name}")


def command_in(word: str) -> str | None:
    """Return the command of a word that is one substitution."""
    text = word[1:-1] if word[:1] == word[-1:] == '"' else word
    found = _SUBSTITUTION.fullmatch(text)
    return (found[1] or found[2] or "").strip() if found and end_of_part(text, 0) == len(text) else None


@dataclass
class Scope:
    """The plain variables that a file has assigned so far, and all that its words have read."""

    # The text of each. It is None where that depends on a branch.
    values: dict[str, str | None] = field(default_factory=dict)
    reads: set[str] = field(default_factory=set)  # Keys.
    # The environment variables that count, each with the values that a test singles out.
    inputs: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    # A condition cannot test a setting's text, so one of `[vars]` mirrors it.
    mirrors: dict[str, str] = field(default_factory=dict)

    def text(self, word: str, assigning: str = "", *, quoted: bool = False) -> str:
        """Return a word as TOML's text, with a reference for each variable."""
        text = ""
        for piece in (self._part(part, assigning, quoted) for part in _parts(word, quoted)):
            if text.endswith("$") and piece.startswith("${"):
                raise Untranslatable("TOML has nothing for a plain $ just before a variable")
            text += f"${piece}" if text.endswith("$") and piece.startswith("{") else piece
        return text

    def split(self, text: str) -> list[str]:
        """Return TOML's text as a list. A variable that stands alone gives any number of words."""
        words = _TOML_WORD.findall(text)
        for at, word in enumerate(words):
            if re.fullmatch(_TOML_REFERENCE, word) and (found := re.match(r"\$\{env\.(\w+)", word)):
                words[at] = f"{found[0]}[@]{word[found.end() :]}"
        return words

    def _part(self, part: str, assigning: str, quoted: bool) -> str:
        if reference := _REFERENCE.fullmatch(part):
            fallback = None if reference[3] is None else self.text(reference[3], assigning, quoted=quoted)
            return self._reference(reference[1] or reference[2], fallback, assigning)
        if part[0] == '"' and len(part) > 1:
            return self.text(part[1:-1], assigning, quoted=True)
        if part[0] == "'" and not quoted:
            return part[1:-1].replace("${", "$${")
        if part[0] == "\\":
            return part if quoted and part[1:] not in '$`"\\\n' else part[1:].strip("\n")
        if (command := command_in(part)) in _COMMANDS:
            return _COMMANDS[command]
        if len(part) > 1 or part == "$" or (part in "~<>" and not quoted):
            raise Untranslatable(f"TOML has nothing for `{part}`")
        return part

    def _reference(self, name: str, fallback: str | None, assigning: str) -> str:
        key = key_of(name)
        self.reads.add(key)
        if name in _GIVEN and name not in self.values:
            return _GIVEN[name]
        if _SHELLS_OWN.fullmatch(name):
            raise Untranslatable(f"TOML has nothing for ${name}")
        if key in SETTINGS:
            if name != assigning:
                # With no fallback, an unset reference stops a job. To the scripts, only these two matter so.
                is_plain = key in ("python.version", "output.dir") or SETTINGS[key].form.is_list
                return f"${{{key}}}" if is_plain and fallback is None else f"${{{key}:-{fallback or ''}}}"
            if fallback is None:
                raise Untranslatable(f"{name} is made from its own value, and not by appending to a list")
            return fallback  # An exported value wins over any profile.
        if name in self.values:
            value = self.values[name]
            if value is None:
                raise Untranslatable(f"the value of {name} depends on a branch above")
            fallback = value or fallback
            if not name.startswith("TFCI_"):  # Only those can be overridden.
                return fallback or ""
        self.inputs[name] |= set()
        return f"${{env.{name}:-{fallback or ''}}}"

    def test(self, words: Sequence[str]) -> If:
        """Return the condition for some tests, such as `[[ A ]] || [[ B && C ]]`."""
        outside = [word for at, word in enumerate(words) if word in ("&&", "||") and words[at - 1] in "]]"]
        if len(set(outside)) > 1 or (outside and {"&&", "||"} <= set(words)):
            raise Untranslatable("this mixes && and || between tests; put them inside one [[ ]]")
        if words[0] == "!" and {"&&", "||"} & set(words):
            raise Untranslatable("this negates several tests at once")
        either = (
            conditions.all_of(*map(self._comparison, _split(group, "&&"))) for group in _split(words, "||")
        )
        return conditions.any_of(*either)

    def _comparison(self, words: Sequence[str]) -> If:
        match [word for word in words if word not in ("[[", "]]", "[", "]")]:
            case ["!", *rest]:
                return conditions.negation(self._comparison(rest))
            case [left, "==" | "=", right]:
                return self.matches(left, right)
            case [left, "!=", right]:
                return conditions.negation(self.matches(left, right))
            case [left, "=~", right] if names := _system_names(left):
                return _systems_with(names, re.sub("[\"']", "", right))
            case ["-z", word]:
                return self.matches(word, '""')
            case ["-n", word] | [word] if word[0] in '"$`':
                if found := _UNAME_GREP.fullmatch(command_in(word) or ""):
                    return _systems_with(_UNAME, found[1])
                return conditions.negation(self.matches(word, '""'))
            case ["-f", word] if "$" not in word:
                return {"file": [self.text(word)]}
        raise Untranslatable(f"TOML has no condition for `{' '.join(words)}`")

    def matches(self, word: str, pattern: str) -> If:
        """Return the condition that a word matches a pattern."""
        parts = [(part, self.text(part)) for part in _parts(pattern, quoted=False)]
        if names := _system_names(word):
            wanted = "".join(text if len(part) == 1 else glob.escape(text) for part, text in parts)
            return conditions.on_systems([one for one, name in names.items() if fnmatchcase(name, wanted)])
        value = "".join(text for _, text in parts)
        reference = _REFERENCE.fullmatch(word.strip('"'))
        is_plain = "${" not in value and not any(part in "*?[" for part, _ in parts)
        if not reference or reference[3] or not is_plain:
            raise Untranslatable(f"TOML has no condition that compares {word} with {pattern}")
        return self._equals(reference[1] or reference[2], value)

    def _equals(self, name: str, value: str) -> If:
        key = key_of(name)
        self.reads.add(key)
        self.inputs[name].add(value)
        if key == "python.version" and value:
            return {"python": [value]}
        if key in SETTINGS and SETTINGS[key].form.label == "switch":
            if value != "1":
                raise Untranslatable(f"{name} is a switch, which can only be compared with 1")
            return {"switch": [key]}
        if key not in SETTINGS and self.values.get(name, "") == "" and not _SHELLS_OWN.fullmatch(name):
            return {f"env.{name}": [value]}
        mirror = f"vars.{name.removeprefix('TFCI_').lower()}"
        self.mirrors[mirror] = self._reference(name, "", "")
        return {mirror: [value]}


def _parts(word: str, quoted: bool) -> Iterator[str]:
    """Yield a word's letters, escapes, quotations, variables and substitutions."""
    at = 0
    while at < len(word):
        variable = re.match(r"\$\w+", word[at:])
        end = at + variable.end() if variable else end_of_part(word, at, quoted=quoted)
        yield word[at:end]
        at = end


def _split(words: Sequence[str], operator: str) -> list[list[str]]:
    return [list(group) for is_operator, group in groupby(words, operator.__eq__) if not is_operator]


def _system_names(word: str) -> dict[str, str]:
    """Return what a word is on each system, if it is one that names the system."""
    if command_in(word) in ("uname", "uname -s"):
        return _UNAME
    return _OSTYPE if word.strip('"') in ("$OSTYPE", "${OSTYPE}") else {}


def _systems_with(names: dict[str, str], pattern: str) -> If:
    try:
        return conditions.on_systems([system for system, name in names.items() if re.search(pattern, name)])
    except re.error:
        raise Untranslatable(f"tfci cannot read the pattern {pattern}") from None

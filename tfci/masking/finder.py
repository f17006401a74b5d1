"""Deciding which values are secrets: in variables, command lines, and the credential files that they name."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from tfci.masking import credentials, heuristics

_LARGEST_FILE = 256 << 10
_DEEPEST_COMMAND = 4
_CREDENTIALS_FILE = r"netrc|pypirc|npmrc|bazelrc|kubeconfig|env[_-]file|credentials"

# The words of a line of shell.
_QUOTED = r"""\\.?|'[^']*+'?|"(?:\\.?|[^"\\])*+"?"""
_WORD_OR_OPERATOR = rf"""(?:[^\s;&|()<>'"\\]++|{_QUOTED})++|[;&|()]"""
_HTTP = {"-H": "--header", "-u": "--login", "-U": "--login", "--user": "--login", "--proxy-user": "--login"}
_PASSWORD = {"-p": "--password"}
# The options that mean a secret only to some programs, by a word of the command. `--login` is USER:PASSWORD.
_LONG_FORMS = {
    "curl": _HTTP | {"-b": "--cookie"},
    "http": {"-a": "--login"},
    "https": {"-a": "--login"},
    "redis-cli": {"-a": "--password"},
    **dict.fromkeys(("login", "twine", "sshpass", "mysql", "mysqldump", "mariadb"), _PASSWORD),
}
_ANYWHERE = {"-H": "--header", "--auth": "--login", "--creds": "--login"}
_PROGRAMS = "|".join(_LONG_FORMS)

# Text that has none of these holds no secret by the usual rules, and most text has none.
_HINT = rf"{heuristics.NAME_HINT}|{_PROGRAMS}|header|-[a-z]*h|env.file|rc\b|config|account|@|[a-z0-9]{{16}}"


@dataclass(frozen=True)
class Finder:
    """Finds secrets by the usual rules, and by the names that a project adds or exempts."""

    added: Sequence[str] = ()
    exempt: Sequence[str] = ()
    root: Path | None = None  # Where a relative path starts. Without it, no file is read.
    home: Path | None = None
    sends_headers: bool = True  # A header that is sent counts as a secret unless it clearly is none.

    def is_secret(self, name: str, value: str) -> bool:
        """Return whether a variable's whole value is a secret."""
        added, exempt = _closeness(name, self.added), _closeness(name, self.exempt)
        if added or exempt:
            return added >= exempt
        return heuristics.holds_secret(name, value) and not ("/" in value and self._file(value))

    def is_secret_name(self, name: str) -> bool:
        """Return whether a variable's name by itself says that it holds a secret."""
        return not self.is_exempt(name) and bool(
            _closeness(name, self.added) or heuristics.is_secret_name(name)
        )

    def is_exempt(self, name: str) -> bool:
        """Return whether the project says that a variable is no secret."""
        return _closeness(name, self.exempt) > _closeness(name, self.added)

    def in_secret(self, value: str) -> Iterator[str]:
        """Yield a secret, and the parts of it that a program may print alone."""
        if re.fullmatch(r"(\w+ )?\{\{\w+\}\}", value):  # A capture is judged once it is known.
            return
        yield from (value, *credentials.parts_of(value), *credentials.in_urls(value))
        for text in (value, credentials.from_base64(value)):
            if "\n" in text or text.lstrip().startswith(("{", "[")):
                yield from credentials.in_credentials_file(text, self.is_secret)

    def in_variables(self, variables: Mapping[str, str]) -> Iterator[str]:
        """Yield the secrets that some variables are, hold, or name the file of."""
        for name, value in variables.items():
            if value:
                yield from self._in_named(name, value)
            if value.startswith("-") or re.search(r"(?i)(args|opts|options|flags|cmd|command)\Z", name):
                yield from self.in_script(value)

    def in_arguments(self, words: Iterable[str], depth: int = 0) -> Iterator[str]:
        """Yield the secrets in a command's words, also inside a word that is itself a command line."""
        for option, word in _option_values(list(words)):
            if not self._has_hint(f"{option} {word}"):
                continue
            yield from self._in_option(option, word)
            name, equals, value = word.partition("=")
            is_assignment = bool(equals and re.fullmatch(r"[\w.-]+", name))
            if is_assignment and name != value:
                yield from self._in_named(name, value)
            # The spaces in a password do not make it a command.
            is_whole = self.is_secret(option, word) or (is_assignment and self.is_secret(name, value))
            if " " in word and depth < _DEEPEST_COMMAND and (not is_whole or re.fullmatch(r"-\w*c", option)):
                yield from self.in_script(word, depth + 1)

    def in_script(self, text: str, depth: int = 0) -> Iterator[str]:
        """Yield the secrets that shell text spells out."""
        found = [*credentials.in_text(text, self.is_secret)]
        for line in filter(self._has_hint, text.replace("\\\n", "").splitlines()):
            piped: list[str] = []
            for words in _shell_commands(line):
                found += self.in_arguments(words, depth)
                if piped[:1] in (["echo"], ["printf"]) and {"--password-stdin", "--with-token"} & set(words):
                    found.append(piped[-1])
                piped = words
        return (one for one in found if not heuristics.is_reference(credentials.without_scheme(one)))

    def _has_hint(self, text: str) -> bool:
        return bool(self.added or re.search(_HINT, text.lower()))

    def _in_option(self, option: str, value: str) -> Iterator[str]:
        if re.search(r"(?i)[_-]headers?\Z", option):
            header = re.fullmatch(r"([\w.-]+) *[:=](?!//)(.*)", value, re.DOTALL)
            if header:
                yield from self._in_header(header[1], header[2].strip())
        elif option == "--login":
            user, colon, password = value.partition(":")
            yield from credentials.in_login(value)
            if heuristics.looks_random(user) or (colon and not password and not heuristics.is_plain(user)):
                yield user
        elif option == "--cookie" and "=" in value:
            yield from credentials.in_header("cookie", value)
        elif option in ("-v", "--volume", "--mount"):
            source = re.search(r"(?:^|,)(?:source|src)=([^,]*)", value)
            yield from self._in_named("", source[1] if source else value.partition(":")[0])
        else:
            yield from self._in_named("" if value.startswith(("//", "@")) else option, value)

    def _in_header(self, name: str, value: str) -> Iterator[str]:
        if self.is_exempt(name):
            return
        if self.is_secret(name, value) and not heuristics.is_reference(credentials.without_scheme(value)):
            yield value
        elif not (
            self.sends_headers or heuristics.looks_random(value) or credentials.without_scheme(value) != value
        ):
            return
        yield from credentials.in_header(name, value)

    def _in_named(self, name: str, value: str) -> Iterator[str]:
        """Yield the secrets in the value of a variable or an option."""
        if self.is_secret(name, value):
            yield from self.in_secret(value)
            return
        if re.search(r"(?i)(proxy|dsn)\Z", name) and "://" not in value:
            value = f"://{value}"
        elif "netrc" in name.lower():
            yield from credentials.in_credentials_file(value, self.is_secret)
        # An assignment may have spaces in its value, which only the caller can know.
        if not (re.match(r"[\w.-]+=[^;&]*\Z", value) and self.is_secret(*value.split("=", 1))):
            yield from credentials.in_text(value, self.is_secret)
        yield from credentials.in_json(value, self.is_secret)
        if not self.is_exempt(name) and _names_credentials(name, value):
            yield from self._in_file(name, value)

    def _in_file(self, name: str, path: str) -> Iterator[str]:
        file = self._file(path)
        try:
            if not file or file.stat().st_size > _LARGEST_FILE:
                return
            text = file.read_text(encoding="utf-8-sig").strip()
        except (OSError, ValueError):
            return
        if "\n" not in text and self.is_secret(heuristics.without_location(name), text):
            yield text
        if "bazelrc" in path:
            yield from replace(self, root=None).in_script(text)  # It may name itself.
        yield from credentials.in_credentials_file(text, self.is_secret)

    def _file(self, path: str) -> Path | None:
        """Return the regular file that a value names, if it names one. Reading a pipe would empty it."""
        if self.root is None or self.home is None:
            return None
        home = re.match(r"(~|\$HOME|\$\{HOME\})/", path)
        file = self.home / path[home.end() :] if home else self.root / path.removeprefix("%workspace%/")
        return file if os.path.isfile(file) else None


def _closeness(name: str, patterns: Sequence[str]) -> int:
    """Return how much of a name its closest pattern spells out, from 1 for `*`. With no match it is 0."""
    matching = (pattern for pattern in patterns if name and fnmatchcase(name, pattern))
    return max((1 + len(pattern.replace("*", "")) + (pattern == name) for pattern in matching), default=0)


def _names_credentials(name: str, value: str) -> bool:
    """Return whether a variable's or an option's value may be the path of a file of credentials."""
    file = os.path.basename(value)
    if heuristics.is_secret_name(heuristics.without_location(name)) or re.search(
        _CREDENTIALS_FILE, name.lower()
    ):
        return True
    if file.endswith(".json"):
        return heuristics.is_secret_name(file.removesuffix(".json").upper()) or "account" in file.lower()
    return "." not in file[-4:] and bool(re.search(_CREDENTIALS_FILE, file))  # Not credentials.py.


def _shell_commands(line: str) -> Iterator[list[str]]:
    """Yield the words of each command in a line of shell. A quote that is left open ends with the line."""
    words: list[str] = []
    for token in re.findall(_WORD_OR_OPERATOR, line):
        if token in ";&|()":
            yield words
            words = []
        else:
            words.append(re.sub(_QUOTED, _unquoted, token))
    yield words


def _unquoted(match: re.Match[str]) -> str:
    first, rest = match[0][0], match[0][1:]
    if first == '"':
        return re.sub(r'\\([\\"$`])|"', lambda inner: inner[1] or "", rest)
    return rest.removesuffix("'") if first == "'" else rest


def _option_values(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each word that may be a value, with the long form of its option or else an empty string."""
    long_forms, previous, before = dict(_ANYWHERE), "", ""
    for word in words:
        if not word.startswith("-"):
            # As in `aws configure set NAME VALUE`.
            is_setting = before == "set" and not previous.startswith("-")
            option = f"--{previous.rpartition(':')[2]}" if is_setting else _open_option(previous)
            yield long_forms.get(option, option), word
            if not option:
                long_forms |= _LONG_FORMS.get(os.path.basename(word), {})
        elif word[:2] in long_forms and word[2:]:
            yield long_forms[word[:2]], word[2:].removeprefix("=")
        elif "=" in word:
            option, _, value = word.partition("=")
            yield long_forms.get(option, option), value
        if word in ("ssh", "scp", "rsync") and previous != "-p":  # The command that sshpass runs.
            long_forms.pop("-p", None)
        before, previous = previous, word


def _open_option(word: str) -> str:
    """Return the option that a word leaves without its value. In `-sSH`, that is the last letter."""
    if not word.startswith("-") or "=" in word or word == "--google_default_credentials":
        return ""
    return f"-{word[-1]}" if re.fullmatch(r"-[fsSLkviI]+[A-Za-z]", word) else word

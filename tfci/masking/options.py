"""Reading command lines: splitting shell text into words, and telling what each option's value is."""

import os
import re
from collections.abc import Iterator, Sequence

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
PROGRAMS = "|".join(_LONG_FORMS)


def commands(line: str) -> Iterator[list[str]]:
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


def with_values(words: Sequence[str]) -> Iterator[tuple[str, str]]:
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

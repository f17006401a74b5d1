"""Splitting a shell file into its simple commands, without running it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

_BLANK = re.compile(r"(?:[ \t]|\\\n)+")
_OPERATOR = re.compile(r";;|&&|\|\||[;|&\n)]")
_REDIRECTION = re.compile(r"\d*[<>]&[\d-]|&>>?")
_HERE_DOCUMENT = re.compile(r"""<<-?[ \t]*['"]?(\w+)['"]?""")
_CLOSERS = {"$(": ")", "${": "}", "(": ")", '"': '"', "`": "`"}
# They come before a command, and are no part of it.
_LEADING_KEYWORDS = ("then", "else", "do", "{")


@dataclass(frozen=True)
class ShellCommand:
    """A simple command, a keyword or the patterns of a `case`. Its words keep their quotes."""

    line: int
    words: tuple[str, ...]
    end: str  # The operator after it, such as `&&`, or a new line.
    comments: tuple[str, ...] = ()  # The lines of comment just above it.


def split_commands(text: str) -> Iterator[ShellCommand]:
    """Yield a file's commands. A here-document's text is left out, and its operator is the word `<<`."""
    text += "\n"
    words: list[str] = []
    comments: list[str] = []
    delimiters: list[str] = []
    at = start = 0
    while at < len(text):
        in_test = "[[" in words and "]]" not in words
        if not words:
            start = at
        end = None
        if blank := _BLANK.match(text, at):
            at = blank.end()
        elif text[at] == "#":
            stop = text.index("\n", at)
            if words:
                at = stop
            else:
                comments.append(text[at:stop].rstrip())
                at = stop + 1
        elif here := _HERE_DOCUMENT.match(text, at):
            words.append("<<")
            delimiters.append(here[1])
            at = here.end()
        elif redirection := _REDIRECTION.match(text, at):
            words.append(redirection[0])
            at = redirection.end()
        elif operator := _OPERATOR.match(text, at):
            at = operator.end()
            if not in_test:
                end = operator[0]
            elif operator[0] != "\n":
                words.append(operator[0])
        else:
            stop = _end_of_word(text, at)
            words.append(text[at:stop])
            at = stop
            end = ";" if len(words) == 1 and words[0] in _LEADING_KEYWORDS else None
        if end is None:
            continue
        if words or end == ";;":
            yield ShellCommand(text.count("\n", 0, start) + 1, tuple(words), end, tuple(comments))
        words, comments = [], []
        while end == "\n" and delimiters:
            last_line = re.compile(rf"^\s*{delimiters.pop(0)}[ \t]*\n", re.MULTILINE).search(text, at)
            at = last_line.end() if last_line else len(text)
    if words:  # A quote or a test was never closed.
        yield ShellCommand(text.count("\n", 0, start) + 1, tuple(words), "")


def all_commands(text: str) -> Iterator[ShellCommand]:
    """Yield a file's commands, and also those in its substitutions, its subshells and its `bash -c '...'`."""
    for command in split_commands(text):
        yield command
        for inner in (one for code in _inner_code(command.words) for one in all_commands(code)):
            yield replace(inner, line=command.line + inner.line - 1)


def _inner_code(words: tuple[str, ...]) -> Iterator[str]:
    for place, word in enumerate(words):
        is_script = word[0] == "'" and words[max(place - 2, 0) : place] in (("bash", "-c"), ("sh", "-c"))
        if is_script or (place == 0 and re.match(r"\((?!\()", word)):
            yield word[1 : end_of_part(word, 0) - 1]
            continue
        at, quoted = 0, False
        while at < len(word):
            quoted ^= word[at] == '"'
            end = at + 1 if word[at] == '"' else end_of_part(word, at, quoted=quoted)
            start = at - (word[:at] == "<")
            if found := re.fullmatch(r"(?s)[$<]\((?!\()(.*)\)|`(.*)`", word[start:end]):
                yield found[1] or found[2] or ""
            at = end


def without_comments(text: str) -> str:
    """Return a script, or TOML, without the lines that are comments."""
    return re.sub(r"(?m)^[ \t]*#.*", "", text)


def end_of_part(text: str, at: int, *, quoted: bool = False) -> int:
    """Return where the letter, escape, quotation or substitution that starts at a place ends."""
    closers = ['"'] if quoted else []
    depth = len(closers)
    while at < len(text):
        closer = closers[-1] if closers else ""
        opener = text[at : at + 2] if text[at : at + 2] in _CLOSERS else text[at]
        if text[at] == "\\":
            at += 2
        elif text[at] == closer and len(closers) > depth:
            closers.pop()
            at += 1
        elif text[at] == "'" and closer != '"':
            at = text.find("'", at + 1) + 1 or len(text)
        elif opener in _CLOSERS and not (opener == "(" and closer in ('"', "}")):
            closers.append(_CLOSERS[opener])
            at += len(opener)
        else:
            at += 1
        if len(closers) == depth:
            break
    return min(at, len(text))


def _end_of_word(text: str, at: int) -> int:
    while at < len(text) and text[at] not in " \t\n;|&)":
        at = end_of_part(text, at)
    return at

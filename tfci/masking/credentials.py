"""Finding credentials by their syntax: in JSON, configuration files, keys, URLs, logins and HTTP headers."""

import base64
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from tfci.masking import heuristics

IsSecret = Callable[[str, str], bool]  # Judges a name and its value.

_NAME = r"(?<![\w.-])([\w.-]++)"
_QUOTED = r""""((?:\\.|[^"\\\n])*+)"|'([^'\n]*+)\'"""
_ASSIGNMENT = rf"""{_NAME}=(?:{_QUOTED}|([^\s"'&;|<>()=]++=*+))"""
_QUOTED_FIELD = rf"""["']([\w.-]++)["'] *+[:=] *+(?:{_QUOTED})"""
_HEADER_NAME = rf"(?<!/){_NAME}:(?!//)"  # After a slash, it would be a target's label.
_SETTING_LINE = r"(?m)^[ \t-]*+(?:export )?(?://\S*:)?([\w.-]++)[ \t]*+[=:][ \t]*+(\S.*)"
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?:[^-]|-(?!----))*+-----END [A-Z0-9 ]+-----"
)
# The tokens of GitHub, GitLab, PyPI, npm, Slack, Hugging Face and Google say what they are.
_KNOWN_TOKEN = r"(?<![\w-])(?:gh[pousr]_|github_pat_|glpat-|pypi-|npm_|xox[abprs]-|hf_|AIza|ya29\.)[\w-]{20,}"
_SIGNATURE = r"(?i)[?&](?:sig|[\w-]{0,20}signature)=([^\s&\"']+)"

_SCHEMES = r"(?i)(bearer|basic|token|apikey|api-key|oauth|negotiate|bot|key) +"
# A short word, first.last, an address, or the name that a service asks for beside a token.
_USER = r"[A-Za-z]?[a-z]{0,7}|[a-z]+\.[a-z]+|.*(@|%40).*|x-access-token|gitlab-ci-token|__token__|oauth2"
# A header with one of these words in its name describes the request, or the machine that is to do the work.
_DESCRIBING = (
    "accept|content|agent|cache|connection|host|origin|referer|range|version|os|osfamily|family|arch|isa"
    "|platform|pool|image|project|region|zone|instance|name|team|branch|commit|repo|priority|type|tags?"
    "|env|environment|requested"
)


def in_text(text: str, is_secret: IsSecret) -> Iterator[str]:
    """Yield what is marked as a secret in any text, such as `?token=...` or `Authorization: ...`."""
    if "://" in text:
        yield from in_urls(text)
        yield from re.findall(_SIGNATURE, text)
    if "PRIVATE KEY" in text:
        yield from re.findall(_PRIVATE_KEY, text)
    if len(text) > 20:
        yield from filter(heuristics.looks_random, re.findall(_KNOWN_TOKEN, text))
    if not re.search(heuristics.NAME_HINT, text.lower()):
        return
    if "=" in text:
        yield from _in_pairs(re.findall(_ASSIGNMENT, text), is_secret)
    if ":" in text:
        yield from _in_pairs(re.findall(_QUOTED_FIELD, text), is_secret)
        yield from _in_headers(text)


def in_json(text: str, is_secret: IsSecret, *, is_all_secret: bool = False) -> Iterator[str]:
    """Yield the secret fields of a text that is JSON. In one that `is_all_secret`, any random string too."""
    if not text.lstrip().startswith(("{", "[")):
        return
    try:
        pending = [("", json.loads(text))]
    except (ValueError, RecursionError):
        return
    while pending:
        name, item = pending.pop()
        if isinstance(item, dict):
            pending += item.items()
        elif isinstance(item, list):
            pending += ((name, one) for one in item)
        elif isinstance(item, str):
            if is_secret(name, item) or (is_all_secret and heuristics.looks_random(item)):
                yield from (item, *parts_of(item))
            yield from in_text(item, is_secret)
            yield from in_json(item, is_secret)


def in_credentials_file(text: str, is_secret: IsSecret) -> Iterator[str]:
    """Yield the secrets in JSON, PEM, INI, YAML, dotenv or netrc text."""
    yield from in_json(text, is_secret, is_all_secret=True)
    yield from in_text(text, is_secret)
    settings = ((name, value.strip().strip("\"'")) for name, value in re.findall(_SETTING_LINE, text))
    yield from _in_pairs(list(settings), is_secret)
    if re.search(r"(?m)^[ \t]*+(machine|default)\s", text):
        yield from (word.strip('"') for word in re.findall(r'\spassword\s++("[^"\n]*"|\S+)', text))


def _in_pairs(pairs: list[tuple[str, ...]], is_secret: IsSecret) -> Iterator[str]:
    """Yield the secret values among names that are each followed by the alternatives of one value."""
    for name, *alternatives in pairs:
        value = "".join(alternatives)
        # `token=token` is a program's argument.
        if value != name and is_secret(name, value) and not heuristics.is_reference(without_scheme(value)):
            yield from (value, *parts_of(value))


def _in_headers(text: str) -> Iterator[str]:
    """Yield the value of each `Name: value` that is a secret header. It ends at a quote, or with its line."""
    for piece in re.split(r"""["'\n\\]""", text):
        found = (match for match in re.finditer(_HEADER_NAME, piece) if heuristics.is_secret_name(match[1]))
        if (match := next(found, None)) and _is_header(match[1].lower(), piece[match.end() :]):
            yield from in_header(match[1], piece[match.end() :])


def _is_header(name: str, rest: str) -> bool:
    """Tell a header from prose, such as "token: not found", and from an image, such as `my-auth:v2-beta`."""
    value = rest.strip()
    if heuristics.looks_random(value) or without_scheme(value) != value:
        return True
    if name.endswith("cookie"):
        return "=" in value
    is_named_so = name.startswith(("x-", "authorization")) or ("-" in name and rest.startswith(" "))
    return is_named_so and " " not in value and not heuristics.is_plain(value)


def in_urls(text: str) -> Iterator[str]:
    """Yield the password of each URL in a text, and a token that stands in the place of its user."""
    for before, piece in itertools.pairwise(text.split("://")):
        # A user or password may have an @, so the last one counts. A slash counts too, unless after a port.
        match = re.match(r"([^\s/]*)@|([^\s/:@]*:(?!\d*/)[^\s@]*)@", piece)
        if not match or piece.startswith("sha256:", match.end()):  # That is an image's tag and digest.
            continue
        user, _, password = (match[1] or match[2] or "").partition(":")
        password = "" if password == "x-oauth-basic" else password
        takes_tokens = before.lower().endswith(("http", "https", "grpc", "grpcs", "redis", "rediss"))
        is_person = re.fullmatch(_USER, user) or f"/{user}/" in piece
        if heuristics.looks_random(user) or (takes_tokens and not (password or is_person)):
            yield from (user, unquote(user))
        yield from in_login(f"{user}:{password}")
        yield from in_login(f"{unquote(user)}:{unquote(password)}")


def in_login(login: str) -> Iterator[str]:
    """Yield the password of `user:password`, and the form in which Basic authentication sends it."""
    password = login.partition(":")[2]
    if password and not heuristics.is_reference(password):
        yield from (password, base64.b64encode(os.fsencode(login)).decode().rstrip("="))


def in_header(name: str, value: str) -> Iterator[str]:
    """Yield a header's value, unless it is clearly no secret. A service can give its key any name."""
    value = value.strip()
    if _is_secret_header(name, value) and not heuristics.is_reference(without_scheme(value)):
        yield value
        yield from parts_of(value)
        if heuristics.is_secret_name(name):  # After a scheme of the service's own.
            yield from (word for word in value.split()[1:][-1:] if not heuristics.is_plain(word))
        if "cookie" in name.lower():
            cookies = (cookie.partition("=")[2].strip() for cookie in value.split(";"))
            yield from (
                one for one in cookies if not (heuristics.is_plain(one) or heuristics.is_reference(one))
            )


def parts_of(value: str) -> Iterator[str]:
    """Yield the parts of a secret that may show alone: a token without `Bearer`, and Basic's password."""
    token = without_scheme(value)
    if token != value:
        yield token
    if re.fullmatch(r"[\w.@-]+:[!-~]+", login := from_base64(token)):
        yield login.partition(":")[2]


def without_scheme(value: str) -> str:
    """Remove a first word such as `Bearer`."""
    match = re.match(_SCHEMES, value)
    return value[match.end() :] if match else value


def from_base64(text: str) -> str:
    """Return the text that some base64 stands for, or an empty string."""
    digits = "".join(text.split())
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True).decode()
    except ValueError:
        return ""


def _is_secret_header(name: str, value: str) -> bool:
    if heuristics.holds_secret(name, value) or without_scheme(value) != value:
        return True
    if any(re.fullmatch(_DESCRIBING, word) for word in heuristics.words_of(name)):
        return False
    means_key = name.lower() in ("k", "key")
    return means_key or not (heuristics.is_plain(value) or heuristics.is_switch(value))

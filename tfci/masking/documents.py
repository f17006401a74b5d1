"""Finding the secrets in JSON, and in the text of configuration and key files."""

import json
import re
from collections.abc import Callable, Iterator

from tfci.masking import logins, names, values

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


def in_text(text: str, is_secret: IsSecret) -> Iterator[str]:
    """Yield what is marked as a secret in any text, such as `?token=...` or `Authorization: ...`."""
    if "://" in text:
        yield from logins.in_urls(text)
        yield from re.findall(_SIGNATURE, text)
    if "PRIVATE KEY" in text:
        yield from re.findall(_PRIVATE_KEY, text)
    if len(text) > 20:
        yield from filter(values.looks_random, re.findall(_KNOWN_TOKEN, text))
    if not re.search(names.HINT, text.lower()):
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
            if is_secret(name, item) or (is_all_secret and values.looks_random(item)):
                yield from (item, *logins.in_credentials(item))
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
        if value != name and is_secret(name, value) and not values.is_reference(logins.without_scheme(value)):
            yield from (value, *logins.in_credentials(value))


def _in_headers(text: str) -> Iterator[str]:
    """Yield the value of each `Name: value` that is a secret header. It ends at a quote, or with its line."""
    for piece in re.split(r"""["'\n\\]""", text):
        found = (match for match in re.finditer(_HEADER_NAME, piece) if names.is_secret_name(match[1]))
        if (match := next(found, None)) and _is_header(match[1].lower(), piece[match.end() :]):
            yield from logins.in_header(match[1], piece[match.end() :])


def _is_header(name: str, rest: str) -> bool:
    """Tell a header from prose, such as "token: not found", and from an image, such as `my-auth:v2-beta`."""
    value = rest.strip()
    if values.looks_random(value) or logins.without_scheme(value) != value:
        return True
    if name.endswith("cookie"):
        return "=" in value
    is_named_so = name.startswith(("x-", "authorization")) or ("-" in name and rest.startswith(" "))
    return is_named_so and " " not in value and not values.is_plain(value)

"""Finding the secrets in URLs, logins and HTTP headers."""

import base64
import itertools
import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from tfci.masking import names, values

_SCHEMES = r"(?i)(bearer|basic|token|apikey|api-key|oauth|negotiate|bot|key) +"
# A short word, first.last, an address, or the name that a service asks for beside a token.
_USER = r"[A-Za-z]?[a-z]{0,7}|[a-z]+\.[a-z]+|.*(@|%40).*|x-access-token|gitlab-ci-token|__token__|oauth2"
# A header with one of these words in its name describes the request, or the machine that is to do the work.
_DESCRIBING = (
    "accept|content|agent|cache|connection|host|origin|referer|range|version|os|osfamily|family|arch|isa"
    "|platform|pool|image|project|region|zone|instance|name|team|branch|commit|repo|priority|type|tags?"
    "|env|environment|requested"
)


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
        if values.looks_random(user) or (takes_tokens and not (password or is_person)):
            yield from (user, unquote(user))
        yield from in_login(f"{user}:{password}")
        yield from in_login(f"{unquote(user)}:{unquote(password)}")


def in_login(login: str) -> Iterator[str]:
    """Yield the password of `user:password`, and the form in which Basic authentication sends it."""
    password = login.partition(":")[2]
    if password and not values.is_reference(password):
        yield from (password, base64.b64encode(os.fsencode(login)).decode().rstrip("="))


def in_header(name: str, value: str) -> Iterator[str]:
    """Yield a header's value, unless it is clearly no secret. A service can give its key any name."""
    value = value.strip()
    if _is_secret_header(name, value) and not values.is_reference(without_scheme(value)):
        yield value
        yield from in_credentials(value)
        if names.is_secret_name(name):  # After a scheme of the service's own.
            yield from (word for word in value.split()[1:][-1:] if not values.is_plain(word))
        if "cookie" in name.lower():
            cookies = (cookie.partition("=")[2].strip() for cookie in value.split(";"))
            yield from (one for one in cookies if not (values.is_plain(one) or values.is_reference(one)))


def in_credentials(value: str) -> Iterator[str]:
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
    if names.holds_secret(name, value) or without_scheme(value) != value:
        return True
    if any(re.fullmatch(_DESCRIBING, word) for word in names.words_of(name)):
        return False
    means_key = name.lower() in ("k", "key")
    return means_key or not (values.is_plain(value) or values.is_switch(value))

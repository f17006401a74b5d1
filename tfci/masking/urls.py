"""Hiding the parts of a URL that can hold a secret, whether or not tfci knows that secret."""

import re

from tfci.masking.masker import MASK

_URL = re.compile(r"://([^\s/?#]*@)?([^\s?]*)(\?\S+)?")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


def mask_urls(text: str) -> str:
    """Mask the login and the query of each URL in a text."""
    return _URL.sub(_masked, text)


def without_logins(text: str) -> str:
    """Remove the login of each URL in a text. What is left is still a URL."""
    return _LOGIN.sub("", text)


def _masked(url: re.Match[str]) -> str:
    login, place, query = url.groups()
    return f"://{f'{MASK}@' if login else ''}{place}{f'?{MASK}' if query else ''}"

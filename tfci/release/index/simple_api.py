"""Asking an index which files it has, through the simple API that pip reads (PEPs 503 and 691)."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from tfci.errors import CannotRun
from tfci.release.file_names import project_of, wheel_version
from tfci.release.index.twine_client import IndexRepository
from tfci.release.release import ReleaseFile, Verb
from tfci.util.units import format_size

SILENCE_SECONDS = 60.0
RETRIES = 3
MAX_PAGE = 128 * 1024**2

_JSON = "application/vnd.pypi.simple.v1+json"
_TRANSIENT_ERRORS = (429, 500, 502, 503, 504)
_HASHES = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")
_MOST_REDIRECTS = 10


class _Link(NamedTuple):
    url: str
    hashes: Mapping[str, str]
    uploaded: str = ""  # In ISO 8601 and UTC, if the index says.


def simple_url(upload_url: str) -> str:
    """Return the address of an index's simple API. It is beside or below that for uploads."""
    base = re.sub(r"/(legacy|upload|simple)$", "", upload_url.rstrip("/"))
    return f"{base.replace('://upload.pypi.org', '://pypi.org')}/simple/"


class SimpleApi:
    """One look at an index. Each project's page is fetched once."""

    def __init__(self, repository: IndexRepository) -> None:
        self._repository = repository
        self._url = simple_url(repository.url)
        self._pages: dict[str, dict[str, _Link] | None] = {}
        self.obstacle = ""  # Why a page could not be had.
        self._session = requests.Session()
        self._session.cert = repository.client_certificate
        retry = Retry(
            RETRIES, backoff_factor=0.5, status_forcelist=_TRANSIENT_ERRORS, respect_retry_after_header=False
        )
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=retry))

    def verb_for(self, wheel: ReleaseFile) -> Verb:
        """Return what an upload of a wheel would do. Raise CannotRun if the index is in trouble."""
        project = project_of(wheel.name)
        if project not in self._pages:
            self._pages[project] = self._links(project)
        links = self._pages[project]
        if links is None:
            return Verb.SEND
        link = links.get(wheel.path.name.lower())
        if link is None:
            return Verb.ADD
        return Verb.KEEP if self._is_same(link, wheel) else Verb.REPLACE

    def first_upload(self, wheel: ReleaseFile) -> str:
        """Return when a wheel's project got its first wheel of that version, or an empty string."""
        links, version = self._pages.get(project_of(wheel.name)) or {}, wheel_version(wheel.name)
        times = (link.uploaded for name, link in links.items() if wheel_version(name) == version)
        return min(filter(None, times), default="")

    def listed_wheels(self) -> dict[str, str]:
        """Return by name, in lower case, the version of each wheel on the pages that have been fetched."""
        names = (name for links in self._pages.values() for name in links or ())
        return {name: version for name in names if (version := wheel_version(name))}

    def _links(self, project: str) -> dict[str, _Link] | None:
        """Return a project's files by name in lower case, or None if the index does not say."""
        url = f"{self._url}{project}/"
        for _ in range(_MOST_REDIRECTS):
            with self._get(url) as response:
                if response.status_code == 200:
                    return self._parse(response)
                target = urljoin(url, response.headers["Location"]) if response.is_redirect else None
            if target is None:
                break
            if urlsplit(target).hostname != urlsplit(url).hostname:
                return {}  # A private index sends pip on to PyPI for a project that it lacks.
            url = target
        if response.status_code == 404 and (self._repository.is_pypi or self._has_root_page()):
            return {}
        self.obstacle = f"{self._url}{project}/ answers {response.status_code}"
        return None

    def _has_root_page(self) -> bool:
        with self._get(self._url) as response:
            return response.status_code == 200

    def _parse(self, response: requests.Response) -> dict[str, _Link] | None:
        page = bytearray()
        for chunk in response.iter_content(1024**2):
            page += chunk
            if len(page) > MAX_PAGE:
                raise CannotRun(
                    f"{response.url} is larger than the limit of {format_size(MAX_PAGE)}.",
                    "Check the index's address.",
                )
        try:
            is_json = "json" in response.headers.get("Content-Type", "")
            found = _from_json(bytes(page)) if is_json else _from_html(page.decode(errors="replace"))
            return {name.lower(): link._replace(url=urljoin(response.url, link.url)) for name, link in found}
        # html.parser raises AssertionError for a declaration that it cannot read.
        except (ValueError, KeyError, TypeError, AttributeError, AssertionError, RecursionError):
            self.obstacle = f"{response.url} is no list of files"
            return None

    def _is_same(self, link: _Link, wheel: ReleaseFile) -> bool:
        """Compare by the best hash that the index gives, or else by downloading its file."""
        if name := next((name for name in _HASHES if link.hashes.get(name)), None):
            with wheel.path.open("rb") as file:
                ours = hashlib.file_digest(file, lambda: hashlib.new(name, usedforsecurity=False))
            return ours.hexdigest() == str(link.hashes[name]).lower()
        theirs = hashlib.sha256()
        with self._get(link.url, follow_redirects=True) as response:
            response.raise_for_status()
            for chunk in response.iter_content(1024**2):
                theirs.update(chunk)
        return theirs.hexdigest() == wheel.sha256

    @contextmanager
    def _get(self, url: str, *, follow_redirects: bool = False) -> Iterator[requests.Response]:
        repository = self._repository
        # The login is for the host that takes uploads, and PyPI's pages need none.
        login = None
        if repository.password and not repository.is_pypi and _origin(url) == _origin(repository.url):
            login = ((repository.username or "").encode(), repository.password.encode(errors="replace"))
        try:
            with self._session.get(
                url,
                auth=login,  # type: ignore[arg-type]  # As bytes, or requests would insist on Latin-1.
                headers={"Accept": f"{_JSON}, text/html;q=0.5, */*;q=0.1", "Cache-Control": "max-age=0"},
                allow_redirects=follow_redirects,
                stream=True,
                timeout=SILENCE_SECONDS,
                verify=repository.ca_bundle or True,
            ) as response:
                yield response
        except OSError as error:  # The errors of requests are among these.
            raise CannotRun(
                repository.mask(f"Cannot ask {repository.url} which files it has: {error}")[:600],
                "Run again once that is fixed.",
            ) from None


def _origin(url: str) -> tuple[str, str]:
    return urlsplit(url).scheme, urlsplit(url).netloc


def _from_json(page: bytes) -> Iterator[tuple[str, _Link]]:
    for file in json.loads(page)["files"]:
        yield (
            file["filename"],
            _Link(file["url"], dict(file.get("hashes") or {}), str(file.get("upload-time") or "")),
        )


def _from_html(page: str) -> Iterator[tuple[str, _Link]]:
    parser = _Anchors()
    parser.feed(page)
    for href, text in parser.anchors:
        url, fragment = urldefrag(href)
        algorithm, _, value = fragment.partition("=")
        # The text is the file's name by the standard, but a plain folder listing may shorten it.
        name = (
            text.strip() if text.strip().endswith(".whl") else unquote(urlsplit(url).path.rpartition("/")[2])
        )
        yield name, _Link(url, {algorithm: value})


class _Anchors(HTMLParser):
    """Collects the address and the text of each link."""

    def __init__(self) -> None:
        super().__init__()
        self.anchors: list[tuple[str, str]] = []
        self._href: str | None = None
        self._text = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self._href, self._text = dict(attrs).get("href"), ""

    def handle_data(self, data: str) -> None:
        if self._href:
            self._text += data

    def handle_endtag(self, tag: str) -> None:
        if tag == "a" and self._href:
            self.anchors.append((self._href, self._text))
            self._href = None

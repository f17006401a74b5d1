"""Reading pip's verbose log, which alone tells what each index had, and which of them pip went on without."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from tfci.masking import without_logins
from tfci.util.files import digest

_USABLE = re.compile(r"Found link .*, version: (\S+)$", re.MULTILINE)
_UNUSABLE = re.compile(
    r"(?:Skipping link: (?!yanked)|Link requires a different Python).*/([^/\s#?]+\.(?:whl|tar\.gz|zip))\b"
)

_INDEX = re.compile(r"Found index url (\S+)")
_ASKED = re.compile(r"Fetching project page and analyzing links: (\S+)")
_FETCHED = re.compile(r"Fetched page (\S+)")
_FOLDER = re.compile(r"Found link (file:\S+)/")
_LACKING = re.compile(r"Could not fetch URL (\S+): 40[34] ")
_PACKAGE_CHOSEN = re.compile(r"^\S+ +(?:Collecting|Processing) ", re.MULTILINE)

_REFUSAL = re.compile(r"Could not fetch URL \S+ 40[17] .*|HTTP error 40[137] .*")
_FORBIDDEN = re.compile(r"Could not fetch URL (\S+): 403 .*")
_NO_ANSWER = re.compile(
    r"Could not fetch URL \S+ (?!40[34] ).*|HTTP error (?!404|410)\d+ .*|Max retries exceeded.*"
    r"|Download failed (?:because|after).*|Failed to connect to.*|Skipping page .*"
)
_IGNORED = re.compile(r"The repository located at \S+ is not a trusted or secure host")

_UNRESOLVABLE = re.compile(
    r"No matching distribution found|ResolutionImpossible|ResolutionTooDeep|resolution-too-deep"
    r"|requires a different Python|HTTP error (?:404|410) |has an invalid wheel|has invalid metadata"
)
_NO_ZIP_FILE = re.compile(r"Wheel '.*' located at .* is invalid")
# pip adds the size if the server states it, and only then notices that a download ended early.
_OF_UNKNOWN_SIZE = re.compile(r"Downloading \S+\.whl(\?\S*)?$", re.MULTILINE)
_SYSTEM_ERROR = re.compile(r"\[Errno \d+\]|MemoryError")


@dataclass(frozen=True)
class PipLog:
    """The log of one call of pip. Its text may hold credentials."""

    text: str = field(repr=False)

    def usable_versions(self) -> set[Version]:
        return set(map(Version, _USABLE.findall(self.text)))

    def unusable_versions(self, package: str) -> set[Version]:
        """Return the versions that have a file which pip cannot use here."""
        versions = (_version_of(unquote(name), package) for name in _UNUSABLE.findall(self.text))
        return {version for version in versions if version}

    def sources(self) -> str:
        """Return a hash of where pip looked for the package itself, and of which places lacked it."""
        text = _PACKAGE_CHOSEN.split(self.text, maxsplit=1)[0]
        places = {*_INDEX.findall(text), *_ASKED.findall(text), *_FOLDER.findall(text)}
        places.update(f"not:{page}" for page in _LACKING.findall(text))
        return digest(" ".join(sorted(places)).encode())

    def refusal(self) -> str:
        """Return the line in which a server clearly refuses pip, if there is one."""
        return self._first(_REFUSAL)

    def forbidden(self) -> dict[str, str]:
        """Return a line for each address that answered 403, by its index. That is empty for `find-links`."""
        indexes = {index.rstrip("/") + "/" for index in _INDEX.findall(self.text)}
        lines = {}
        for match in _FORBIDDEN.finditer(self.text):
            parent = without_logins(match[1]).rstrip("/").rpartition("/")[0] + "/"
            lines[parent if parent in indexes else ""] = match[0]
        return lines

    def has_page_of(self, index: str) -> bool:
        """Return whether an index served any page."""
        return any(without_logins(page).startswith(index) for page in _FETCHED.findall(self.text))

    def no_answer(self) -> str:
        """Return the line in which a server fails to answer, if there is one."""
        return self._first(_NO_ANSWER)

    def ignored_index(self) -> str:
        """Return the line in which pip leaves out an index that has no HTTPS, if there is one."""
        return self._first(_IGNORED)

    def blames_the_package(self) -> bool:
        """Return whether a download failed for what the index has, and so would fail again."""
        if _NO_ZIP_FILE.search(self.text):
            return not _OF_UNKNOWN_SIZE.search(self.text)
        return bool(_UNRESOLVABLE.search(self.text))

    def blames_the_machine(self) -> bool:
        """Return whether an installation failed for something like a full disk, or was killed."""
        return bool(_SYSTEM_ERROR.search(self.text)) or not re.search(r"(?i)\berror: ", self.text)

    def _first(self, pattern: re.Pattern[str]) -> str:
        match = pattern.search(self.text)
        return match[0] if match else ""


def _version_of(file: str, package: str) -> Version | None:
    """Return the version in a file's name, if the file is the package's."""
    try:
        name, version = (parse_wheel_filename if file.endswith(".whl") else parse_sdist_filename)(file)[:2]
    except ValueError:
        return None
    return version if name == canonicalize_name(package) else None

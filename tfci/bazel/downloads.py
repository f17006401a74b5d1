"""Recognising a download that has failed, and telling whether another try could succeed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tfci.bazel import exit_codes
from tfci.masking import mask_urls, without_escapes

# These run no action, so all that they print is Bazel's own.
_QUIET_VERBS = ("aquery", "cquery", "fetch", "info", "mod", "query", "sync", "vendor")
_OF_ONE_MIRROR = re.compile(r"WARNING: Download from (\S+) failed: (?:class \S+ )?(.*)")
_OF_ALL_MIRRORS = re.compile(r"Error downloading \[(\S+(?:, \S+)*)\] to (.+?): (.*)")
_OF_A_REGISTRY = re.compile(r"Failed to fetch registry file (\S+): (.*)")
_OWNER = re.compile(r"/(external|modextwd)/([^/]+)")
_TRANSIENT = re.compile(
    r"GET returned (?:408|429|5(?!01)\d\d)|Connection (?:reset|refused)|timed out"
    r"|Premature EOF|Unexpected end of file from server"
)
_WRONG_CHECKSUM = "Checksum was "
# When a body stops coming, Bazel takes its own timeout for an interrupt. Bazel 7 then crashes.
_STALL = "Read timed out"
_CRASH_OF_STALL = re.compile(rf"InterruptedException: {_STALL}\s+at \S+\.HttpDownloader\.download")
_CRASHED_REPOSITORY = re.compile(r"evaluating node 'REPOSITORY_DIRECTORY:@*([^']+)'")
_REAL_INTERRUPT = re.compile(r"Bazel caught \w+ signal")
_LONGEST_LINE = 8192
_MOST_URLS = 10_000
_MOST_SHOWN = 5


class Download(NamedTuple):
    """A file that Bazel could get from none of its mirrors."""

    causes: dict[str, str]  # By URL.
    owner: str  # Such as "the repository zlib".
    # The server remembers the failure of a module extension, and repeats it without another request.
    is_remembered: bool = False

    @property
    def is_transient(self) -> bool:
        """Whether some mirror may deliver it later. After a wrong checksum, somebody has to look."""
        causes = self.causes.values()
        return any(map(_TRANSIENT.search, causes)) and not any(_WRONG_CHECKSUM in one for one in causes)

    def __str__(self) -> str:
        """Describe it as part of a sentence, without the parts of a URL that can hold a secret."""
        mirrors = (f"{mask_urls(url)} ({mask_urls(cause)})" for url, cause in self.causes.items())
        return f"{self.owner} could not be downloaded from {' or '.join(mirrors)}"


@dataclass
class Fetches:
    """What one Bazel command tells of its downloads."""

    failed_urls: dict[str, None] = field(default_factory=dict)  # From events that no action can forge.
    output_base: str = ""
    has_targets: bool = False  # Until then no action has run.
    _causes: dict[str, str] = field(default_factory=dict)  # By URL.
    _printed: dict[str, tuple[str, Download]] = field(default_factory=dict)  # Each with its destination.

    def add_output(self, output: str) -> None:
        """Note the failures in some whole lines of output."""
        if "ownload" not in output and "registry file" not in output:
            return
        for whole in without_escapes(output).splitlines():
            line = whole[:_LONGEST_LINE]
            if len(self._causes) + len(self._printed) > _MOST_URLS:
                return
            if match := _OF_ONE_MIRROR.match(line):
                self._causes[match[1]] = match[2]
            elif not line.startswith(("ERROR: ", "Error in ")):
                continue
            elif match := _OF_ALL_MIRRORS.search(line):
                self._printed[match[1]] = match[2], self._download(*match.groups())
            elif match := _OF_A_REGISTRY.search(line):
                self._printed[match[1]] = "", Download({match[1]: match[2]}, "a file of the registry")

    def failures(self) -> list[Download]:
        """Return the failures, without those that an action or a test has only printed."""
        return [
            download
            for path, download in self._printed.values()
            if not self.has_targets
            or any(url in self.failed_urls for url in download.causes)
            or (download.is_remembered and self.output_base and path.startswith(self.output_base))
        ]

    def stalls(self, code: int, output: str) -> list[Download]:
        """Return the download whose timeout has ended the command, if any. Bazel prints no error for it."""
        url = next((url for url in self.failed_urls if url not in self._causes), "")
        if url and code == exit_codes.INTERRUPTED and not _REAL_INTERRUPT.search(output):
            return [Download({url: _STALL}, "a dependency")]
        if code == exit_codes.CRASHED and _CRASH_OF_STALL.search(output):
            names = _CRASHED_REPOSITORY.findall(output)
            owner = f"the repository {names[-1]}" if names else "a dependency"
            return [Download({url or "its server": _STALL}, owner)]
        return []

    def _download(self, urls: str, path: str, last_cause: str) -> Download:
        """The error has only the last mirror's cause. The others' are in the warnings before it."""
        causes = {url: self._causes.get(url, last_cause) for url in urls.split(", ")}
        match = _OWNER.search(path.removeprefix(self.output_base))
        if match and match[1] == "modextwd":
            return Download(causes, f"a file of the module extension {match[2]}", is_remembered=True)
        return Download(causes, f"the repository {match[2]}" if match else "a dependency")


def failures(verb: str, code: int, fetches: Fetches, output: str) -> list[Download]:
    """Return the failed downloads of a command, from its events or, if it runs no action, its output."""
    if code == 0:
        return []
    if verb in _QUIET_VERBS:
        return in_output(code, output)
    return [*fetches.failures(), *fetches.stalls(code, output)]


def in_output(code: int, output: str) -> list[Download]:
    """Return the failed downloads of a command that has run no action."""
    fetches = Fetches()
    fetches.add_output(output)
    return [*fetches.failures(), *fetches.stalls(code, output)]


def are_transient(failed: Sequence[Download]) -> bool:
    """Return whether downloads have failed, and another try could get them all."""
    return bool(failed) and all(download.is_transient for download in failed)


def describe(failed: Sequence[Download]) -> str:
    """Name the first few, as part of a sentence. Those that will fail again come first."""
    shown = [str(one) for one in sorted(failed, key=lambda one: one.is_transient)[:_MOST_SHOWN]]
    more = f"; and {len(failed) - _MOST_SHOWN:,} more downloads failed" if len(failed) > _MOST_SHOWN else ""
    return "; ".join(shown) + more


def bazelisk_failed(code: int, output: str) -> bool:
    """Return whether Bazelisk could not fetch Bazel. It then exits as a failed build does."""
    return code == exit_codes.BUILD_FAILED and "could not download Bazel" in output

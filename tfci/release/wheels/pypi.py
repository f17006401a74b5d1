"""The rules that PyPI has, and that a private index need not have."""

from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement

from tfci.findings import Finding, Status
from tfci.release.wheels.archive import Archive
from tfci.release.wheels.metadata import FileName, read_metadata

_LONGEST_SUMMARY = 512
_PLAIN_LINUX_ALLOWED = ("linux_armv6l", "linux_armv7l")


def check_pypi(archive: Archive) -> Finding:
    if problems := [f"PyPI refuses {what}" for what in _refused(archive)]:
        return Finding.of_problems("pypi", problems)
    return Finding("pypi", Status.PASSED, "PyPI takes this name, version and platform")


def _refused(archive: Archive) -> Iterator[str]:
    name, (fields, _) = FileName.of(archive.path), read_metadata(archive)
    if name.version.local:
        yield f"the local version +{name.version.local}"
    if not archive.path.name.startswith(normalized := f"{name.project.replace('-', '_')}-"):
        yield f"a file name that does not start with {normalized}"
    for platform in sorted({tag.platform for tag in name.tags}):
        if platform.startswith("linux_") and platform not in _PLAIN_LINUX_ALLOWED:
            yield f"the platform {platform}; repair the wheel with auditwheel"
    if len(fields.get("summary", "")) > _LONGEST_SUMMARY:
        yield f"a summary of more than {_LONGEST_SUMMARY} characters"
    for requirement in filter(_is_direct, fields.get("requires_dist", ())):
        yield f"the direct dependency {requirement}"


def _is_direct(requirement: str) -> bool:
    try:
        return Requirement(requirement).url is not None
    except (InvalidRequirement, RecursionError):  # The metadata check reports it.
        return False

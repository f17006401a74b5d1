"""The metadata check: the file name, METADATA, WHEEL and the binaries agree, and the fields are valid."""

import io
import re
from collections.abc import Callable, Iterator
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path
from typing import NamedTuple, TypeVar

from packaging.metadata import Metadata, RawMetadata, parse_email
from packaging.tags import Tag, compatible_tags, cpython_tags, parse_tag
from packaging.utils import BuildTag, canonicalize_name, canonicalize_version, parse_wheel_filename
from packaging.version import Version

from tfci.release.cpython import CPython
from tfci.release.wheels.archive import Archive, Malformed
from tfci.release.wheels.binaries import binary_problems
from tfci.util.findings import Finding, Status

MAX_METADATA = 4 * 1024**2

_BEFORE_LICENSE_FILES = ("1.0", "1.1", "1.2", "2.1", "2.2", "2.3")
_EMPTY_RESULT = "the result is empty"
# `[label]: address "title"`, of which Markdown shows nothing.
_LINK_DEFINITION = re.compile(
    r""" {0,3}\[[^][\\\s^][^][\\]{0,200}\]: *[^\x00-\x20\x7f<>()\\]+(?: +(?:"[^"\\]*"|\([^()\\]*\)))?"""
)
_T = TypeVar("_T")


class FileName(NamedTuple):
    """The parts of a wheel's file name."""

    project: str
    version: Version
    build: BuildTag
    tags: frozenset[Tag]

    @classmethod
    def of(cls, path: Path) -> "FileName":
        try:
            return cls(*parse_wheel_filename(path.name))
        except ValueError as error:
            raise Malformed("the file name is not NAME-VERSION-PYTHON-ABI-PLATFORM.whl") from error


def read_metadata(archive: Archive) -> tuple[RawMetadata, dict[str, list[str]]]:
    """Return METADATA's fields, and those that could not be parsed."""
    fields, unparsed = _parse(archive, f"{archive.dist_info()}/METADATA", parse_email)
    # setuptools wrote License-File long before the standard had it, and twine leaves those out.
    if fields.get("metadata_version") in _BEFORE_LICENSE_FILES:
        fields.pop("license_files", None)
    return fields, unparsed


def check_metadata(archive: Archive) -> Finding:
    name, folder = FileName.of(archive.path), archive.dist_info()
    fields, unparsed = read_metadata(archive)
    problems = [
        *_identity_problems(name, folder, fields),
        *_wheel_file_problems(name, _parse(archive, f"{folder}/WHEEL", HeaderParser().parsestr)),
        *_description_problems(fields),
        *(f"METADATA: '{field}' is unknown, repeated or unreadable" for field in unparsed),
    ]
    problems = problems or _invalid_fields(fields)  # It would repeat some of those.
    problems += binary_problems(archive, name.tags)
    if problems:
        return Finding.of_problems("metadata", problems)
    description = "the description renders" if _description(fields) else "there is no long description"
    return Finding("metadata", Status.PASSED, f"name, version and tags match the file name; {description}")


def check_python(archive: Archive, python: str) -> Finding:
    """Check that a version of CPython would install the wheel, on whichever platform it is for."""
    wanted = CPython.parse(python)
    version, interpreter, abi = (wanted.major, wanted.minor), wanted.tag, wanted.abi
    accepted = [*cpython_tags(version, [abi], ["any"]), *compatible_tags(version, interpreter, ["any"])]
    found = {f"{tag.interpreter}-{tag.abi}" for tag in FileName.of(archive.path).tags}
    shown = ", ".join(sorted(found))
    if found & {f"{tag.interpreter}-{tag.abi}" for tag in accepted}:
        return Finding("python", Status.PASSED, f"{shown} is for Python {python}")
    message = f"{shown} is not for Python {python} ({interpreter}-{abi}); check which Python the build used"
    return Finding("python", Status.FAILED, message)


def _parse(archive: Archive, name: str, parser: Callable[[str], _T]) -> _T:
    text = archive.text(name, MAX_METADATA)
    try:
        return parser(text)
    except Exception as error:  # The email package obeys MIME headers, and fails in any way on odd ones.
        raise Malformed(f"{name} cannot be read as headers ({type(error).__name__})") from error


def _identity_problems(name: FileName, folder: str, fields: RawMetadata) -> Iterator[str]:
    folder_project, _, folder_version = folder.removesuffix(".dist-info").rpartition("-")
    for where, project, version in (
        ("METADATA", fields.get("name", ""), fields.get("version", "")),
        (folder, folder_project, folder_version),
    ):
        if canonicalize_name(project) != name.project:
            yield f"{where} has the name '{project}', but the file name has '{name.project}'"
        if not _is_version(version, name.version):
            yield f"{where} has the version '{version}', but the file name has '{name.version}'"


def _is_version(text: str, version: Version) -> bool:
    try:
        return canonicalize_version(text) == canonicalize_version(version)
    except ValueError:  # A number too long for int().
        return False


def _wheel_file_problems(name: FileName, headers: Message) -> Iterator[str]:
    if not headers.get("Wheel-Version", "").startswith("1."):
        yield "WHEEL does not say 'Wheel-Version: 1.x'"
    lines = [line.strip() for line in headers.get_all("Tag", [])]
    if not _are_tags(lines, name.tags):
        expected = ", ".join(sorted(map(str, name.tags)))
        yield f"WHEEL has the tags {', '.join(lines) or '(none)'}, but the file name has {expected}"
    build, expected = headers.get("Build", "").strip(), "".join(map(str, name.build))
    if build.lstrip("0") != expected.lstrip("0"):
        yield f"WHEEL has the build number '{build}', but the file name has '{expected}'"


def _are_tags(lines: list[str], tags: frozenset[Tag]) -> bool:
    # Dotted tags multiply out, so none longer than a file name is expanded.
    if any(len(line) > 255 for line in lines):
        return False
    found: set[Tag] = set()
    for line in set(lines):
        try:
            found |= parse_tag(line)
        except ValueError:
            return False
        if not found <= tags:
            return False
    return found == tags


def _description(fields: RawMetadata) -> str:
    return fields.get("description", "").strip()


def _description_problems(fields: RawMetadata) -> Iterator[str]:
    kind = fields.get("description_content_type", "text/x-rst").partition(";")[0].strip().lower()
    if not _description(fields) or kind == "text/plain":
        return
    if kind == "text/markdown":
        fault = _markdown_fault(fields["description"])
    elif kind == "text/x-rst":
        fault = _rst_fault(fields["description"])
    else:
        yield f"the long description has the type '{kind}'; use text/markdown, text/x-rst or text/plain"
        return
    if fault:
        yield f"the long description does not render as {kind}: {fault}"


def _markdown_fault(text: str) -> str:
    """Return why PyPI would refuse some Markdown. Any text is valid, so it refuses only an empty result."""
    lines = (line.rstrip(" \t") for line in re.split(r"[\r\n]", text.removeprefix("\ufeff")))
    return _EMPTY_RESULT if all(_LINK_DEFINITION.fullmatch(line) for line in lines if line) else ""


def _rst_fault(text: str) -> str:
    """Return why PyPI would refuse some reStructuredText, or an empty string."""
    from readme_renderer.rst import render

    complaints = io.StringIO()
    try:
        if render(text, stream=complaints) is not None:
            return ""
    except Exception as error:  # docutils can fail in any way on odd text, and then PyPI's does too.
        complaints.write(f"{type(error).__name__}: {error}")
    return complaints.getvalue().strip().partition("\n")[0].replace("<string>:", "line ") or _EMPTY_RESULT


def _invalid_fields(fields: RawMetadata) -> list[str]:
    try:
        Metadata.from_raw(fields)
    except ExceptionGroup as group:
        return [
            f"METADATA: {error}. Correct that field, and build the wheel again" for error in group.exceptions
        ]
    except (RecursionError, ValueError) as error:  # Deeply nested markers; numbers too long for int().
        return [f"METADATA: {error}"]
    return []

"""The rules that PyPI has for a wheel's name, zip, files and fields, and that a private index need not have.

The integrity and metadata checks cover the rules that every index and installer shares.
"""

import configparser
import re
import struct
import tarfile
from collections import Counter
from collections.abc import Iterator
from email.utils import getaddresses
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipInfo

import rfc3986
import trove_classifiers
from email_validator import EmailNotValidError, validate_email
from packaging.metadata import RawMetadata
from packaging.requirements import Requirement
from rfc3986.exceptions import ValidationError
from rfc3986.validators import Validator

from tfci.release.wheels.archive import Archive
from tfci.release.wheels.metadata import MAX_METADATA, FileName, read_metadata
from tfci.util.findings import Finding, Status
from tfci.util.units import format_size

_LARGEST_FILE = 1024**3  # No project's limit is raised past this.
_LONGEST_NAME = 255 - len(".metadata")  # PyPI keeps METADATA in a file that is named after the wheel.
_MAX_RATIO, _RATIO_APPLIES_FROM = 50, 64 * 1024**2
_LARGEST_SCANNED = 5 * 1024**2

_LINUX_MACHINES = "x86_64|i686|aarch64|armv7l|ppc64le|s390x"
_MAC_MACHINES = "arm64|x86_64|universal2?|intel|i386|ppc|ppc64|fat|fat3|fat64"
_PLATFORMS = (
    "any",
    "win32|win_(amd64|arm64|ia64)",
    "linux_armv[67]l",
    "manylinux(1|2010)_(x86_64|i686)",
    f"manylinux2014_({_LINUX_MACHINES}|ppc64)",
    rf"manylinux_\d+_\d+_({_LINUX_MACHINES}|ppc64|riscv64)",
    rf"musllinux_\d+_\d+_({_LINUX_MACHINES}|riscv64)",
    rf"macosx_(10_\d+|(1[1-5]|26)_0)_({_MAC_MACHINES})",
    r"ios_\d+_\d+_(arm64|x86_64)_iphone(os|simulator)",
    r"android_\d+_(armeabi_v7a|arm64_v8a|x86|x86_64)",
    r"pyemscripten_\d+_\d+_wasm32",
)
_PLATFORM_FIXES = {
    "linux": "repair the wheel with auditwheel",
    "macosx": "tag it with macOS 10_N, 11_0 to 15_0 or 26_0, and a machine such as arm64 or x86_64",
    "win": "tag it win_amd64, win_arm64 or win32",
}
# Written so that this file does not match them itself.
_PYARMOR = re.compile(rb"__pyarmor_(?:(?:enter|exit|assert|bcc)__|_\(__name__, __file__,)")
_SOURCEDEFENDER = [b"---%b PYE FILE---" % edge for edge in (b"BEGIN", b"END")]

# The fields of METADATA.
_METADATA_VERSIONS = ("1.0", "1.1", "1.2", "2.1", "2.2", "2.3", "2.4", "2.5")
_LONGEST_SUMMARY = 512
_LONGEST_URL_LABEL = 32

# The zip's records.
_LOCAL_HEADER = struct.Struct("<4s2xH10xIIHH")
_DIRECTORY_ENTRY = struct.Struct("<28xHHH12x")  # The lengths of the three parts that follow it.
_END = struct.Struct("<4s4xHHIIH")
_END_64 = struct.Struct("<4sQ12xQQQQ4s16x")  # With the locator that follows it.
_HAS_DATA_DESCRIPTOR = 0x08
_ZIP64_FIELD, _UNICODE_NAME_FIELD = 0x0001, 0x7075
_SEE_ZIP64 = 0xFFFFFFFF


def check_pypi(archive: Archive) -> Finding:
    refused = [*_refused_name(archive), *_refused_zip(archive), *_refused_files(archive)]
    refused += _refused_fields(read_metadata(archive)[0])
    if refused:
        return Finding.of_problems("pypi", [f"PyPI refuses {what}" for what in refused])
    return Finding("pypi", Status.PASSED, "the name, platform, zip and metadata meet PyPI's rules")


def _refused_name(archive: Archive) -> Iterator[str]:
    name, file_name = FileName.of(archive.path), archive.path.name
    if name.version.local:
        yield f"the local version +{name.version.local}; build without it"
    if not file_name.startswith(normalized := f"{name.project.replace('-', '_')}-"):
        yield f"a file name that does not start with {normalized}; spell the name that way in the build"
    if len(file_name.encode(errors="replace")) > _LONGEST_NAME:
        yield f"a file name of more than {_LONGEST_NAME} bytes; give the wheel fewer tags"
    if re.search(r"[\x00-\x1f\x7f\\]", file_name):
        yield "a file name with a backslash or a control character; take it out of the tags"
    for platform in sorted({tag.platform for tag in name.tags}):
        if not any(re.fullmatch(pattern, platform) for pattern in _PLATFORMS):
            fix = _PLATFORM_FIXES.get(platform.partition("_")[0], "correct the tag, or use another index")
            yield f"the platform {platform}; {fix}"


def _refused_zip(archive: Archive) -> Iterator[str]:
    if archive.size > _LARGEST_FILE:
        yield f"a file of more than {format_size(_LARGEST_FILE)}; split the package"
    expanded = sum(member.file_size for member in archive.files)
    if expanded > max(_RATIO_APPLIES_FROM, _MAX_RATIO * archive.size):
        yield f"a wheel that expands to more than {_MAX_RATIO} times its size; compress it less"
    fault = "a tar archive's header" if tarfile.is_tarfile(archive.path) else _layout_fault(archive)
    if fault:
        yield f"a zip with {fault}; `wheel unpack` and `wheel pack` write it afresh"


def _refused_files(archive: Archive) -> Iterator[str]:
    folder, names = archive.dist_info(), {member.filename for member in archive.files}
    # PyPI looks for the folder under the file name's own spelling, with nothing normalized.
    expected = "-".join(archive.path.name.split("-")[:2]) + ".dist-info"
    if folder != expected:
        yield f"the folder {folder}; have the build spell it as the file name does: {expected}"
    for license_file in read_metadata(archive)[0].get("license_files", ()):
        if (path := f"{folder}/licenses/{license_file}") not in names:
            yield f"the License-File {license_file}, since there is no {path}; add it, or drop the field"
    if (entry_points := f"{folder}/entry_points.txt") in names:
        yield from _refused_entry_points(archive.text(entry_points, MAX_METADATA))
    for member in archive.files:
        if member.filename.lower().endswith((".py", ".pye")) and member.file_size <= _LARGEST_SCANNED:
            source = b"".join(archive.chunks(member))
            if _PYARMOR.search(source) or all(mark in source for mark in _SOURCEDEFENDER):
                yield f"the encrypted code in {member.filename}; ship its source, or use another index"


class _EntryPoints(configparser.ConfigParser):
    """The format of entry_points.txt, in which the case of a name counts."""

    def optionxform(self, optionstr: str) -> str:
        return optionstr


def _refused_entry_points(text: str) -> Iterator[str]:
    groups = _EntryPoints(delimiters=("=",))
    try:
        groups.read_string(text)
    except configparser.Error as error:
        yield f"an entry_points.txt that is not valid INI; correct it: {' '.join(str(error).split())}"
        return
    for group in filter(groups.has_section, ("console_scripts", "gui_scripts")):
        for name in groups.options(group):
            if not re.fullmatch(r"[\w.-]+", name):
                yield f"the script name '{name}'; use only letters, digits, '_', '.' and '-'"


def _refused_fields(fields: RawMetadata) -> Iterator[str]:
    """Yield what PyPI refuses in METADATA beyond the standard, each with how to go on."""
    if (version := fields.get("metadata_version")) not in _METADATA_VERSIONS:
        yield f"Metadata-Version {version}; have the build write {_METADATA_VERSIONS[-1]} or an earlier one"
    if len(fields.get("summary", "")) > _LONGEST_SUMMARY:
        yield f"a summary of more than {_LONGEST_SUMMARY} characters; shorten it"
    if _is_given(fields.get("license", "")) and fields.get("license_expression"):
        yield "both License and License-Expression; keep only the second"
    yield from _refused_classifiers(fields)
    yield from _refused_requirements(fields)
    yield from _refused_addresses(fields)
    yield from _refused_urls(fields)


def _is_given(value: str) -> bool:
    """Return whether PyPI looks at a value. Old setuptools wrote UNKNOWN for each one that was missing."""
    return value.strip() not in ("", "UNKNOWN")


def _refused_classifiers(fields: RawMetadata) -> Iterator[str]:
    for classifier in filter(_is_given, fields.get("classifiers", ())):
        if classifier in trove_classifiers.deprecated_classifiers:
            successors = " or ".join(trove_classifiers.deprecated_classifiers[classifier])
            fix = f"use {successors}" if successors else "drop it"
            yield f"the deprecated classifier '{classifier}'; {fix}"
        elif classifier.startswith("Private ::"):
            yield f"the classifier '{classifier}'; drop it if the package is meant to be public"
        elif classifier not in trove_classifiers.classifiers:
            yield (
                f"the unknown classifier '{classifier}'; correct it, or if PyPI has added it lately, "
                "run `pip install --upgrade trove-classifiers` where tfci is installed"
            )


def _refused_requirements(fields: RawMetadata) -> Iterator[str]:
    for field, values in (
        ("Requires-Dist", fields.get("requires_dist", ())),
        ("Provides-Dist", fields.get("provides_dist", ())),
        ("Obsoletes-Dist", fields.get("obsoletes_dist", ())),
    ):
        for value in filter(_is_given, values):
            try:
                if Requirement(value).url:
                    yield f"the direct dependency {value}; name a version in place of the URL"
            except (RecursionError, ValueError):
                if field != "Requires-Dist":  # The metadata check reports that one.
                    yield f"the {field} '{value}'; write it as a requirement"


def _refused_addresses(fields: RawMetadata) -> Iterator[str]:
    for value in filter(_is_given, (fields.get("author_email", ""), fields.get("maintainer_email", ""))):
        try:
            addresses = [address for _, address in getaddresses([value])]
            if len(addresses) == 1 and addresses[0]:  # PyPI lets a list pass unread.
                validate_email(addresses[0], check_deliverability=False)
        except (EmailNotValidError, RecursionError) as error:
            yield f"the email address '{value}'; correct it: {error}"


def _refused_urls(fields: RawMetadata) -> Iterator[str]:
    labelled = fields.get("project_urls", {})
    for label in labelled:
        if not 0 < len(label) <= _LONGEST_URL_LABEL:
            yield f"the Project-URL label '{label}'; give it 1 to {_LONGEST_URL_LABEL} characters"
    validator = Validator().allow_schemes("http", "https").require_presence_of("scheme")
    validator.check_validity_of("scheme", "host", "port", "path", "query")
    others = filter(_is_given, (fields.get("home_page", ""), fields.get("download_url", "")))
    for url in (*others, *labelled.values()):
        try:
            validator.validate(rfc3986.uri_reference(url).normalize())
        except ValidationError:
            yield f"the URL '{url}'; write a valid one that starts with https:// or http://"


class _Irregular(Exception):
    """Something in the zip that two readers could take differently."""


def _layout_fault(archive: Archive) -> str | None:
    """Say why the zip reads differently from its start than from its directory, if it does."""
    members = archive.zip.infolist()
    with archive.path.open("rb") as file:
        try:
            for member in sorted(members, key=lambda member: member.header_offset):
                _read_member(file, member)
            _read_directory(file, len(members), archive.size)
        except _Irregular as fault:
            return str(fault)
        except struct.error:
            return "a header that is cut short"
    return None


def _read_member(file: IO[bytes], member: ZipInfo) -> None:
    """Compare the header at the file's position with the directory's entry, and skip the member's data."""
    name, start = member.orig_filename, file.tell()
    magic, flags, packed, size, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    if start != member.header_offset or magic != b"PK\x03\x04":
        raise _Irregular(f"stray bytes before {name}")
    if flags & _HAS_DATA_DESCRIPTOR:
        raise _Irregular(f"a data descriptor after {name}, as a zip that was written to a pipe has")
    if member.comment:
        raise _Irregular(f"a comment on {name}")
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise _Irregular(f"{name} neither stored nor deflated")
    if file.read(name_bytes) != name.encode() or not _is_plain(name.encode()):
        raise _Irregular(f"a name that is not plain UTF-8, or not the same in both its headers: {name}")
    fields = list(_extra_fields(file.read(extra_bytes), name))
    counts, extra = Counter(kind for kind, _ in fields), dict(fields)
    if counts[_ZIP64_FIELD] > 1 or counts[_UNICODE_NAME_FIELD] > 1:
        raise _Irregular(f"a repeated extra field for {name}")
    if not _is_plain(extra.get(_UNICODE_NAME_FIELD, b"")[5:]):
        raise _Irregular(f"a second name for {name} that is not plain UTF-8")
    if zip64 := extra.get(_ZIP64_FIELD):
        if len(zip64) not in (16, 24, 28) and (len(zip64), member.compress_type) != (8, ZIP_STORED):
            raise _Irregular(f"a ZIP64 field of the wrong length for {name}")
        size = int.from_bytes(zip64[:8], "little") if size == _SEE_ZIP64 else size
        packed = int.from_bytes(zip64[8:16] or zip64, "little")
    if (packed, size) != (member.compress_size, member.file_size):
        raise _Irregular(f"two different sizes for {name}")
    file.seek(packed, 1)


def _extra_fields(data: bytes, name: str) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        kind, length = struct.unpack_from("<HH", data, at)
        at += 4 + length
        if at > len(data):
            raise _Irregular(f"a damaged extra field for {name}")
        yield kind, data[at - length : at]


def _is_plain(name: bytes) -> bool:
    """Return whether a name is UTF-8 with no control character."""
    return name.decode(errors="ignore").encode() == name and not any(c < 32 or c == 127 for c in name)


def _read_directory(file: IO[bytes], members: int, file_size: int) -> None:
    """Check that the directory starts at the file's position, and that only the end records follow it."""
    start = file.tell()
    for _ in range(members):
        file.seek(sum(_DIRECTORY_ENTRY.unpack(file.read(_DIRECTORY_ENTRY.size))), 1)
    end = file.tell()
    expected = [members, members, end - start, start]
    found = None
    if (record := file.read(_END_64.size)).startswith(b"PK\x06\x06"):
        _, length, *found, locator = _END_64.unpack(record)
        if (length, locator) != (44, b"PK\x06\x07"):
            raise _Irregular("extra data in its ZIP64 end record")
    else:
        file.seek(end)
    magic, *numbers, comment_bytes = _END.unpack(file.read(_END.size))
    if magic != b"PK\x05\x06" or (found or numbers) != expected:
        raise _Irregular("a directory that does not match its files or its end record")
    if file.tell() + comment_bytes != file_size:
        raise _Irregular("bytes after its end record")

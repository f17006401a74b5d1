"""The rules that PyPI has for a wheel's name and files, and that a private index need not have.

The integrity and metadata checks cover the rules that every index and installer shares.
"""

import configparser
import re
import tarfile
from collections.abc import Iterator

from tfci.release.wheels.archive import Archive
from tfci.release.wheels.metadata import MAX_METADATA, FileName, read_metadata
from tfci.release.wheels.pypi_fields import refused_fields
from tfci.release.wheels.zip_layout import layout_fault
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


def check_pypi(archive: Archive) -> Finding:
    refused = [*_refused_name(archive), *_refused_zip(archive), *_refused_files(archive)]
    refused += refused_fields(read_metadata(archive)[0])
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
    fault = "a tar archive's header" if tarfile.is_tarfile(archive.path) else layout_fault(archive)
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

"""Finding the machine code in a wheel, and comparing it with the platforms and Pythons that its tags promise.

Python must be able to load each extension module. Other binaries are judged together, since many wheels
carry helpers for several platforms and choose among them as they run.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple
from zipfile import ZipInfo

from packaging.tags import Tag

from tfci.release.wheels.archive import Archive

ELF, MACH_O, PE = "ELF", "Mach-O", "PE"

_HEADER_BYTES = 4096
# By the machine's number, the bits of an address, and the byte order.
_ELF_MACHINES = {
    (3, 32, "<"): "x86",
    (21, 64, ">"): "ppc64",
    (21, 64, "<"): "ppc64le",
    (22, 64, ">"): "s390x",
    (40, 32, "<"): "arm",
    (62, 64, "<"): "x86_64",
    (183, 64, "<"): "arm64",
    (243, 64, "<"): "riscv64",
    (258, 64, "<"): "loongarch64",
}
_MACH_O_MACHINES = {7: "x86", 0x1000007: "x86_64", 0x100000C: "arm64"}
_PE_MACHINES = {0x14C: "x86", 0x8664: "x86_64", 0xAA64: "arm64"}
_MACHINES = frozenset(_ELF_MACHINES.values())

# The bytes that describe each slice of a universal binary, by its magic.
_SLICE_BYTES = {b"\xca\xfe\xba\xbe": 20, b"\xca\xfe\xba\xbf": 32}
# A Java class has the same magic, and its version where the number of slices is.
_FIRST_JAVA_VERSION = 45

_TEST_DATA = re.compile(r"(?:^|/)(?:_?tests?|test[-_]?(?:data|files)|fixtures|samples|examples)/")
_VENDORED = re.compile(r"/_?vendor(?:ed)?/")
_LIBRARY = re.compile(r"\.(?:so(?:\.\d+)*|dylib|dll|pyd)$", re.IGNORECASE)
_SCRIPT = re.compile(r"[^/]+\.data/scripts/")
_IMPORTABLE = re.compile(
    r"(?:[^/]+\.data/(?:pure|plat)lib/)?(?P<module>(?:\w+/)*(?P<last>\w+))"
    r"(?:\.(?P<suffix>abi3t?|(?:cpython-|cp)(?P<python>\d+t?)[\w-]*|(?:pypy|graalpy)[\w-]+))?"
    r"\.(?P<ending>so|pyd)"
)
_FORMATS = {"linux": ELF, "manylinux": ELF, "musllinux": ELF, "android": ELF}
_FORMATS |= {"macosx": MACH_O, "ios": MACH_O, "win": PE}
_OTHER_NAMES = {
    "x86_64": ("amd64", "intel", "fat3", "fat64", "universal", "universal2"),
    "arm64": ("aarch64", "arm64_v8a", "universal2"),
    "x86": ("i386", "i686", "win32"),
    "arm": ("armv6l", "armv7l", "armeabi_v7a"),
}


class Binary(NamedTuple):
    """A file of machine code. `machines` is empty if the header is damaged, or is for a GPU or the like."""

    member: ZipInfo
    format: str
    machines: frozenset[str]

    @property
    def name(self) -> str:
        return self.member.filename

    def __str__(self) -> str:
        return f"{self.name} ({self.format}, {' and '.join(sorted(self.machines)) or 'unknown machine'})"


def find_binaries(archive: Archive) -> Iterator[Binary]:
    """Yield the ELF, Mach-O and PE files. Only the start of each member is unpacked."""
    for member in archive.files:
        header = next(archive.chunks(member, _HEADER_BYTES), b"").ljust(_HEADER_BYTES, b"\0")
        if found := _identify(header):
            yield Binary(member, found[0], frozenset(filter(None, found[1])))


def _search_member(archive: Archive, member: ZipInfo, pattern: bytes) -> re.Match[bytes] | None:
    """Return the first match in a member, of a pattern that matches no more than a few hundred bytes."""
    carried = b""
    for chunk in archive.chunks(member):
        if match := re.search(pattern, carried + chunk):
            return match
        carried = chunk[-1024:]
    return None


def _identify(header: bytes) -> tuple[str, list[str | None]] | None:
    magic = header[:4]
    if magic == b"\x7fELF":
        order = ">" if header[5] == 2 else "<"
        (machine,) = struct.unpack_from(f"{order}H", header, 18)
        return ELF, [_ELF_MACHINES.get((machine, 32 * header[4], order))]
    if magic in (b"\xce\xfa\xed\xfe", b"\xcf\xfa\xed\xfe"):
        return MACH_O, [_MACH_O_MACHINES.get(int.from_bytes(header[4:8], "little"))]
    if magic in _SLICE_BYTES and (slices := int.from_bytes(header[4:8])) < _FIRST_JAVA_VERSION:
        starts = (8 + index * _SLICE_BYTES[magic] for index in range(slices))
        return MACH_O, [_MACH_O_MACHINES.get(int.from_bytes(header[at : at + 4])) for at in starts]
    if magic.startswith(b"MZ"):
        pe = header[int.from_bytes(header[60:64], "little") :]
        if pe.startswith(b"PE\0\0") and not _is_dotnet(pe):
            return PE, [_PE_MACHINES.get(int.from_bytes(pe[4:6], "little"))]
    return None


def _is_dotnet(pe: bytes) -> bool:
    """Return whether a PE header is a .NET assembly's, which is byte code for any platform."""
    runtime_directory = {b"\x0b\x01": 232, b"\x0b\x02": 248}.get(pe[24:26])
    return runtime_directory is not None and any(pe[runtime_directory : runtime_directory + 8])


class _Target(NamedTuple):
    """A kind of computer that a platform tag promises. The machine is None if tfci does not know it."""

    platform: str
    format: str
    machine: str | None

    def runs(self, binary: Binary) -> bool:
        if binary.format != self.format:
            return False
        # Windows runs the programs of its older machines, though no process there loads their libraries.
        is_emulated = (
            self.format == PE and not _LIBRARY.search(binary.name) and "arm64" not in binary.machines
        )
        return is_emulated or self.machine is None or self.machine in binary.machines


def binary_problems(archive: Archive, tags: Collection[Tag]) -> list[str]:
    """Return each way in which the wheel's binaries are at odds with its tags."""
    binaries = _binaries_that_count(archive)
    modules: dict[str, list[Binary]] = defaultdict(list)
    for binary in binaries:
        if match := _IMPORTABLE.fullmatch(binary.name):
            modules[match["module"]].append(binary)
    problems: list[str] = []
    for platform in sorted({tag.platform for tag in tags}):
        if platform == "any":
            problems += _pure_problems(archive, binaries)
        for target in _targets(platform):
            problems += _platform_problems(archive, target, binaries, modules.values())
    if not problems:
        for builds in modules.values():
            problems += _python_problems(archive, tags, builds)
    return list(dict.fromkeys(problems))


def _binaries_that_count(archive: Archive) -> list[Binary]:
    binaries = [
        binary
        for binary in find_binaries(archive)
        if (binary.machines or _LIBRARY.search(binary.name)) and not _TEST_DATA.search(binary.name)
    ]
    vendored = {binary for binary in binaries if _VENDORED.search(binary.name)}
    if len({binary.format for binary in vendored if _LIBRARY.search(binary.name)}) > 1:
        # As in debugpy: a copy of a package for several systems, whose extensions only make it faster.
        return [binary for binary in binaries if binary not in vendored]
    return binaries


def _targets(platform: str) -> list[_Target]:
    """Return what a platform tag promises: nothing if its system is unknown, and two for universal2."""
    system = re.split(r"[\d_]", platform)[0]
    if system not in _FORMATS:
        return []
    ending = "_" + re.sub(r"_iphone\w+$", "", platform)
    machines = [
        machine
        for machine in sorted(_MACHINES)
        if any(ending.endswith(f"_{name}") for name in (machine, *_OTHER_NAMES.get(machine, ())))
    ]
    known = [_Target(platform, _FORMATS[system], machine) for machine in machines]
    return known or [_Target(platform, _FORMATS[system], None)]


def _pure_problems(archive: Archive, binaries: Sequence[Binary]) -> Iterator[str]:
    fix = "give the wheel a platform tag, or leave the file out"
    needed = [binary for binary in binaries if _LIBRARY.search(binary.name) or _SCRIPT.match(binary.name)]
    is_for_one_platform = len({(binary.format, binary.machines) for binary in needed}) == 1
    for binary in needed:
        if is_for_one_platform or _is_extension(archive, binary):
            yield f"the wheel is tagged for any platform, but holds {binary}; {fix}"


def _platform_problems(
    archive: Archive, target: _Target, binaries: Sequence[Binary], modules: Collection[list[Binary]]
) -> Iterator[str]:
    if any(map(target.runs, binaries)):
        unloadable = (builds[0] for builds in modules if not any(map(target.runs, builds)))
        misfits = [binary for binary in unloadable if _is_extension(archive, binary)]
    else:
        misfits = [binary for binary in binaries if not _is_launcher(binary)]
    for binary in misfits:
        yield f"{binary} is not for {target.platform}; build it for that platform, or correct the tag"


def _python_problems(archive: Archive, tags: Collection[Tag], builds: Sequence[Binary]) -> Iterator[str]:
    """Check that one of a module's builds is for each Python that the tags name."""
    built_for = {_python_of(archive, build) for build in builds}
    if None in built_for:
        return
    shown = ", ".join(sorted(map(str, built_for)))
    for tag in sorted(tags, key=str):
        # `cp311-none` names one version too. `cp311-abi3` and `py3-none` promise many.
        if one := re.match(r"cp\d\d+t?|pypy|graalpy", tag.interpreter if tag.abi == "none" else tag.abi):
            fits = one[0] in built_for
        else:
            fits = len(built_for) > 1 or not tag.interpreter.startswith(("cp", "py"))
        if not fits:
            yield (
                f"{builds[0].name} is only for {shown}, but the wheel is tagged {tag.interpreter}-{tag.abi}; "
                "check which Python the build used, or correct the tag"
            )


def _python_of(archive: Archive, binary: Binary) -> str | None:
    """Return the one Python that can load a module, such as `cp314t`, if the file tells."""
    match = _IMPORTABLE.fullmatch(binary.name)
    assert match
    if match["python"]:
        return f"cp{match['python']}"
    if other := re.match("pypy|graalpy", match["suffix"] or ""):
        return other[0]
    # Bazel's extensions have bare names, but on Windows each one names the interpreter's library.
    if binary.format == PE and (library := _search_member(archive, binary.member, rb"python(3\d*t?)\.dll\0")):
        version = library[1].decode()
        return None if version in ("3", "3t") else f"cp{version}"
    return None


def _is_extension(archive: Archive, binary: Binary) -> bool:
    """Return whether Python would import a file. This may unpack all of it, so ask only about suspects."""
    match = _IMPORTABLE.fullmatch(binary.name)
    if not match:
        return False
    if match["suffix"] or match["ending"] == "pyd":
        return True
    return (
        _search_member(archive, binary.member, rb"Py(?:Init|ModExport)_" + match["last"].encode()) is not None
    )


def _is_launcher(binary: Binary) -> bool:
    """Return whether a file is a Windows program that is only data here, as pip's and setuptools' are."""
    return binary.name.lower().endswith(".exe") and not _SCRIPT.match(binary.name)

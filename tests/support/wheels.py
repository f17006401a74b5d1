"""Small wheels for tests: sound by default, and broken on request."""

import base64
import csv
import hashlib
import io
import random
import struct
import subprocess
import zipfile
from collections.abc import Mapping
from pathlib import Path

Files = Mapping[str, bytes | str]


def build_wheel(
    folder: Path,
    name: str = "demo",
    version: str = "1.0",
    tag: str = "py3-none-any",
    files: Files | None = None,
    metadata: str = "",
) -> Path:
    """`metadata` follows the required headers. `files` may replace METADATA and WHEEL too."""
    info = f"{name}-{version}.dist-info"
    pure = "true" if tag.endswith("-any") else "false"
    members = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {pure}\nTag: {tag}\n",
        **({f"{name}/__init__.py": f"__version__ = '{version}'\n"} if files is None else files),
    }
    record = io.StringIO()
    rows = csv.writer(record)
    for path, content in members.items():
        data = content.encode() if isinstance(content, str) else content
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        rows.writerow([path, f"sha256={digest}", len(data)])
    rows.writerow([f"{info}/RECORD", "", ""])
    folder.mkdir(parents=True, exist_ok=True)
    return _write(folder / f"{name}-{version}-{tag}.whl", members | {f"{info}/RECORD": record.getvalue()})


def tamper(wheel: Path, changes: Mapping[str, bytes | str | None]) -> Path:
    """Replace, add or (with None) drop members, leaving RECORD as it was."""
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | dict(changes)
    return _write(wheel, {name: content for name, content in members.items() if content is not None})


def diff_wheels(old: Path, new: Path):
    # The tests' build scripts import this file, and would start slowly with tfci.
    from tfci.release.wheels.archive import open_wheel
    from tfci.release.wheels.diff import compare

    with open_wheel(old) as before, open_wheel(new) as after:
        return compare(before, after)


def noise(size: int, seed: int = 0) -> bytes:
    """Bytes that do not compress."""
    return random.Random(seed).randbytes(size)


def elf(machine: int = 62) -> bytes:
    """The header of a 64-bit Linux library: 62 is x86-64, and 183 is Arm."""
    return b"\x7fELF\x02\x01\x01" + struct.pack("<9xHH44x", 3, machine)


def mach_o(*machines: int) -> bytes:
    """The header of a 64-bit macOS library, universal if it has several machines: 7 is x86-64, 12 is Arm."""
    types = [0x1000000 | machine for machine in machines]
    if len(types) == 1:
        return struct.pack("<II24x", 0xFEEDFACF, *types)
    return struct.pack(">II", 0xCAFEBABE, len(types)) + b"".join(struct.pack(">I16x", one) for one in types)


def pe(machine: int = 0x8664, *, dotnet: bool = False) -> bytes:
    """The header of a Windows binary: 0x8664 is x86-64, 0x14C is x86, and 0xAA64 is Arm."""
    return struct.pack("<2s58xI4sH18xH222xQ", b"MZ", 64, b"PE", machine, 0x20B, dotnet)


def compile_library(output: Path, source: str, *flags: str, language: str = "c") -> bytes:
    command = ["gcc", "-shared", "-fPIC", "-o", output, "-x", language, "-", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return output.read_bytes()


def _write(path: Path, members: Files) -> Path:
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)  # Its date is fixed, so equal input gives equal bytes.
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return path

"""Pack files into the package minitf of a wheel: build_wheel.py WHEEL FILE..."""

import base64
import hashlib
import sys
import zipfile
from pathlib import Path

METADATA = """\
Metadata-Version: 2.1
Name: {name}
Version: {version}
Summary: A very small TensorFlow
Requires-Python: >=3.9
Provides-Extra: and-cuda
Description-Content-Type: text/markdown

An example for **tfci**. It adds two numbers.
"""

WHEEL = """\
Wheel-Version: 1.0
Generator: build_wheel.py
Root-Is-Purelib: {pure}
Tag: {tag}
"""


def build_wheel(wheel: Path, files: list[Path]) -> None:
    """Take the name, version and tag from the wheel's file name."""
    name, version, tag = wheel.stem.split("-", 2)
    info = f"{name}-{version}.dist-info"
    members = {f"minitf/{file.name}": file.read_bytes() for file in files}
    members[f"{info}/METADATA"] = METADATA.format(name=name, version=version).encode()
    members[f"{info}/WHEEL"] = WHEEL.format(pure=str(tag.endswith("-any")).lower(), tag=tag).encode()

    record = ""
    for path, data in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record += f"{path},sha256={digest},{len(data)}\n"
    members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    with zipfile.ZipFile(wheel, "w") as archive:
        for path, data in members.items():
            entry = zipfile.ZipInfo(path)  # Dated 1980, so that equal inputs give equal bytes.
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    wheel, *files = map(Path, sys.argv[1:])
    build_wheel(wheel, files)

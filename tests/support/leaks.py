"""Searching what a command left behind, without tfci's own search."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

TOKEN = "first9Half7x-and-second4Half2y"
IN_CI = {"CI": "true", "DEPLOY_TOKEN": TOKEN}
HALVES = ("first9Half", "second4Half")


def contents(data):
    """Some bytes, and all that they hold if they are an archive."""
    yield data
    for magic, module in ((b"\x1f\x8b", gzip), (b"BZh", bz2), (b"\xfd7zXZ", lzma)):
        if data.startswith(magic):
            yield from contents(module.decompress(data))
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for name in archive.namelist():
                yield from contents(archive.read(name))
    elif data[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                yield from contents(archive.extractfile(member).read())


def leaks(folder, parts=HALVES):
    """The paths below a folder that have a part of a token, in their names or in their bytes."""
    found = []
    for path in sorted(folder.rglob("*")):
        name = str(path.relative_to(folder))
        texts = [name.encode(), *(contents(path.read_bytes()) if path.is_file() else ())]
        if any(part.encode() in text.replace(b"\0", b"") for part in parts for text in texts):
            found.append(name)
    return found


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(name, content):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return data.getvalue()

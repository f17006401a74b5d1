"""The integrity check: every member unpacks, to a safe place, and is what RECORD says it is."""

import base64
import csv
import hashlib
import io
from collections import Counter
from collections.abc import Iterator
from zipfile import ZipInfo

from tfci.release.wheels.archive import MAX_DIRECTORY, MAX_MEMBERS, Archive, Malformed
from tfci.util.findings import Finding, Status

# The wheel format asks for sha256 or better.
_HASHES = {"sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s"}


def check_integrity(archive: Archive) -> Finding:
    if problems := [*_name_problems(archive), *_record_problems(archive)]:
        return Finding.of_problems("integrity", problems)
    return Finding("integrity", Status.PASSED, f"all {len(archive.files):,} files unpack and match RECORD")


def _name_problems(archive: Archive) -> Iterator[str]:
    # zipfile cuts `filename` at a NUL; other installers may not.
    for name, count in Counter(member.orig_filename for member in archive.zip.infolist()).items():
        if count > 1:
            yield f"{name} is in the zip {count} times"
        if name.startswith("/") or name[1:2] == ":" or ".." in name.replace("\\", "/").split("/"):
            yield f"{name} would unpack outside the wheel's folder"
        elif not name or "\\" in name or "\0" in name:
            yield f"'{name}' is not a portable file name"


def _record_problems(archive: Archive) -> Iterator[str]:
    record = f"{archive.dist_info()}/RECORD"
    entries = _read_record(archive, record)
    for member in archive.files:
        if member.filename in (record, f"{record}.jws", f"{record}.p7s"):
            continue  # RECORD cannot hold its own hash, nor its signature's.
        if member.filename not in entries:
            yield f"{member.filename} is not listed in RECORD"
            continue
        try:
            _verify(archive, member, *entries[member.filename])
        except Malformed as problem:
            yield str(problem)
    for name in sorted(entries.keys() - archive.zip.namelist()):
        yield f"{name} is listed in RECORD but missing"


def _read_record(archive: Archive, name: str) -> dict[str, tuple[str, str]]:
    text = archive.text(name, MAX_DIRECTORY)
    # Twice the members, since CRLF counts as two.
    if text.count("\n") + text.count("\r") > 2 * MAX_MEMBERS:
        raise Malformed(f"RECORD has more than {MAX_MEMBERS:,} lines")
    entries: dict[str, tuple[str, str]] = {}
    rows = csv.reader(io.StringIO(text, newline=""))
    try:
        for row in filter(None, rows):
            if len(row) != 3:
                raise Malformed(f"line {rows.line_num} of RECORD is not 'path,hash,size'")
            if entries.setdefault(row[0], (row[1], row[2])) != (row[1], row[2]):
                raise Malformed(f"RECORD has two different entries for {row[0]}")
    except csv.Error as error:
        raise Malformed(f"line {rows.line_num} of RECORD is not CSV: {error}") from error
    return entries


def _verify(archive: Archive, member: ZipInfo, recorded_hash: str, recorded_size: str) -> None:
    algorithm, _, expected = recorded_hash.partition("=")
    if algorithm not in _HASHES:
        raise Malformed(f"{member.filename} has no hash of sha256 or better in RECORD")
    digest, size = hashlib.new(algorithm), 0
    for chunk in archive.chunks(member):
        digest.update(chunk)
        size += len(chunk)
    if base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=") != expected.rstrip("="):
        raise Malformed(f"{member.filename} does not match its hash in RECORD")
    if recorded_size not in ("", str(size)):
        raise Malformed(f"{member.filename} has {size} bytes, but RECORD says {recorded_size}")

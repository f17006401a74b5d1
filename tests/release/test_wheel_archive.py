"""Files that are no wheel, or are past the limits."""

import struct
import time
import zipfile

import pytest

from tfci.errors import UsageError
from tfci.release.wheels import archive
from tfci.release.wheels.check import Rules, check_wheel

from support.wheels import build_wheel, diff_wheels, noise

ENTRY = b"PK\x01\x02"


def end_record(directory_size):
    return struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, directory_size, 0, 0)


def patch_directory(wheel, offset, value):
    """Set a four-byte field in every member's directory entry."""
    head, *entries = wheel.read_bytes().split(ENTRY)
    field = struct.pack("<L", value)
    wheel.write_bytes(ENTRY.join([head, *(e[: offset - 4] + field + e[offset:] for e in entries)]))
    return wheel


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2], "cut off"),
        (lambda data: data[:-1], "cut off"),
        (lambda data: data[:50] + data[150:], "damaged"),
        (lambda data: b"<html>Not found</html>", "not a zip file"),
        (lambda data: b"", "empty"),
    ],
)
def test_a_file_that_is_no_zip_is_bad_input(tmp_path, spoil, cause):
    good, bad = build_wheel(tmp_path), build_wheel(tmp_path, "bad")
    bad.write_bytes(spoil(bad.read_bytes()))
    with pytest.raises(UsageError, match=cause):
        check_wheel(bad, Rules(["size"], size_limit=10**9))
    with pytest.raises(UsageError, match=bad.name):
        diff_wheels(good, bad)


@pytest.mark.parametrize(("name", "cause"), [("absent.whl", "No such file"), (".", "not a file")])
def test_a_path_that_is_no_file_is_bad_input(tmp_path, name, cause):
    with pytest.raises(UsageError, match=cause):
        check_wheel(tmp_path / name, Rules())


def test_size_and_diff_read_only_the_directory(tmp_path):
    old, new = (build_wheel(tmp_path / side, files={"a": noise(9000)}) for side in ("old", "new"))
    data = new.read_bytes()
    new.write_bytes(data[:3000] + bytes(100) + data[3100:])
    assert not diff_wheels(old, new).changes
    (failure,) = check_wheel(new, Rules(size_limit=10**6)).failures
    assert failure.message.startswith("a is damaged")


def test_too_many_members_are_refused_quickly_whatever_the_zip_claims(tmp_path):
    directory = ENTRY.ljust(46, b"\0") * (archive.MAX_MEMBERS + 1)
    (tmp_path / "a.whl").write_bytes(directory + end_record(len(directory)))
    started = time.process_time()
    with pytest.raises(UsageError, match="more than 500,000 members"):
        check_wheel(tmp_path / "a.whl", Rules())
    assert time.process_time() - started < 1


def test_a_huge_directory_is_not_read(tmp_path):
    with (tmp_path / "a.whl").open("wb") as sparse:
        sparse.seek(archive.MAX_DIRECTORY + 1)
        sparse.write(end_record(archive.MAX_DIRECTORY + 1))
    with pytest.raises(UsageError, match="directory is larger"):
        check_wheel(tmp_path / "a.whl", Rules())


@pytest.mark.parametrize(
    ("each", "cause"), [(2**28, "more than 100 times"), (2**32 - 2, "more than 32.0 GiB")]
)
def test_expansion_is_limited(tmp_path, each, cause):
    wheel = build_wheel(tmp_path, files=dict.fromkeys("abcdefg", ""))
    with pytest.raises(UsageError, match=cause):
        check_wheel(patch_directory(wheel, 24, each), Rules())


def test_members_that_overlap_are_damage(tmp_path):
    wheel = build_wheel(tmp_path)
    with pytest.raises(UsageError, match="damaged"):
        check_wheel(patch_directory(wheel, 20, wheel.stat().st_size // 2), Rules())


def test_a_method_whose_expansion_has_no_bound_is_not_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.whl", "w", zipfile.ZIP_BZIP2) as opened:
        opened.writestr("a-1.dist-info/RECORD", "")
    (failure,) = check_wheel(tmp_path / "a.whl", Rules(["integrity"])).failures
    assert "neither stored nor deflated" in failure.message

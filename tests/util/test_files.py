"""The atomic writer."""

import os

import pytest

from tfci.util.files import PARTIAL_PREFIX, NameTaken, atomic_writer, write_atomically


def test_an_error_leaves_the_old_content_and_no_other_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")

    def write_half():
        with atomic_writer(path) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert (os.listdir(tmp_path), path.read_text()) == (["file"], "old")


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    path = tmp_path / "file"
    with atomic_writer(path) as slow:
        slow.write(b"slow")
        write_atomically(path, b"a quicker one")
        assert path.read_text() == "a quicker one"
    assert path.read_text() == "slow"


def test_a_writer_that_may_not_overwrite_loses_to_one_that_finished_first(tmp_path):
    path = tmp_path / "file"
    with pytest.raises(NameTaken, match="file"), atomic_writer(path, overwrite=False):
        path.write_text("first")
    assert (os.listdir(tmp_path), path.read_text()) == (["file"], "first")


def test_a_link_stays_a_link_and_its_file_keeps_its_mode(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o700)
    link.symlink_to(real)
    write_atomically(link, b"new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o700)


def test_only_an_abandoned_partial_file_is_removed(tmp_path):
    abandoned, in_use = tmp_path / f"{PARTIAL_PREFIX}a", tmp_path / f"{PARTIAL_PREFIX}b"
    abandoned.touch()
    in_use.touch()
    os.utime(abandoned, (0, 0))
    write_atomically(tmp_path / "file", b"")
    assert (abandoned.exists(), in_use.exists()) == (False, True)

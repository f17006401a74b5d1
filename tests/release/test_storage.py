"""What holds for every kind of store, and what is particular to a folder."""

import os
import signal
import subprocess
import sys
import time
from contextlib import nullcontext

import pytest

from tfci.errors import CannotRun, CheckFailed, UsageError
from tfci.release.storage import check_credentials, get_bytes, open_store

from support.notices import Heard
from support.releases import download, mirror, stage, stored
from support.servers import BUCKET, gcs_emulator, gcs_environment, strict_gcs
from support.wheels import noise


@pytest.fixture(params=[nullcontext, gcs_emulator, strict_gcs], ids=["folder", "emulator", "strict"])
def root(request, tmp_path, monkeypatch):
    with request.param() as url:
        if url:
            for name, value in gcs_environment(url).items():
                monkeypatch.setenv(name, value)
        yield f"gs://{BUCKET}" if url else (tmp_path / "the store #1").as_uri()


@pytest.fixture
def fill(tmp_path_factory):
    def fill(files):
        folder = tmp_path_factory.mktemp("files")
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder

    return fill


@pytest.fixture
def contents(tmp_path_factory):
    def contents(store):
        into = tmp_path_factory.mktemp("download")
        return {file.name: file.path.read_bytes() for file in download(store, into).files}

    return contents


def test_staged_files_come_back_the_same(root, fill, contents):
    files = {
        "demo-1.0+local.zip": b"a",
        "empty": b"",
        "ü, 'b'.zip": b"b",
        "big": noise(17 * 1024**2),
    }
    store = open_store(f"{root}/staging")
    stage(fill(files).iterdir(), store)
    assert contents(store) == files


def test_a_later_build_of_a_commit_is_the_one_that_is_staged_and_the_earlier_is_kept(root, fill, contents):
    store = open_store(f"{root}/staging/")
    stage(fill({"same": b"one", "other": b"one"}).iterdir(), store)
    stage(fill({"same": b"one", "other": b"two", "new": b"3"}).iterdir(), store)
    assert contents(store) == {"same": b"one", "other": b"two", "new": b"3"}
    assert [get_bytes(store, name) for name in store.files() if "/replaced/" in name] == [b"one"]


def test_other_bytes_from_another_commit_are_an_error(root, fill):
    store = open_store(f"{root}/staging/")
    stage(fill({"a": b"one"}).iterdir(), store, commit="a" * 40)
    stage(fill({"a": b"one"}).iterdir(), store, commit="b" * 40)
    with pytest.raises(CheckFailed, match=r"other bytes, from commit (a{12}|b{12})"):
        stage(fill({"a": b"two"}).iterdir(), store, commit="c" * 40)


def test_a_mirror_adds_then_updates_and_deletes_last(root, fill):
    store, heard = open_store(f"{root}/latest"), Heard()
    mirror(fill({"same": b"1", "changed": b"1", "old/gone": b"1"}), store)
    wanted = {"same": b"1", "changed": b"2", "sub/new": b"3"}
    mirror(fill(wanted), store, heard, "1.1")
    assert stored(store) == wanted
    written = [line.partition("/latest/")[2].split()[0] for line in heard.infos]
    assert written == ["sub/new", "changed", "same", "tfci-manifest.json", "SHA256SUMS", "old/gone"]


def test_a_prefix_is_a_whole_folder_name(root, fill):
    mirror(fill({"ten": b"10"}), open_store(f"{root}/nightly/2.10"))
    mirror(fill({"one": b"1"}), open_store(f"{root}/nightly//2.1"))
    assert stored(open_store(f"{root}/nightly")) == {"2.1/one": b"1", "2.10/ten": b"10"}
    assert open_store(f"{root}/nightly").folders() == ["2.1", "2.10"]


def test_nothing_is_an_error_and_empties_nothing(root, fill, contents):
    latest = open_store(f"{root}/latest")
    mirror(fill({"a": b"1"}), latest)
    with pytest.raises(CannotRun, match="is empty"):
        contents(open_store(f"{root}/staging"))
    with pytest.raises(CannotRun, match="nothing to stage"):
        stage([], latest)
    assert stored(latest) == {"a": b"1"}


def test_two_files_of_one_name_are_refused(tmp_path, fill):
    with pytest.raises(UsageError, match="one name"):
        stage([fill({"a": b"1"}) / "a", fill({"a": b"2"}) / "a"], open_store(tmp_path.as_uri()))


@pytest.mark.parametrize(
    "uri", ["", "/srv/wheels", "s3://x/y", "file://", "file:///", "file://here/x", "gs:///x"]
)
def test_a_bad_address_is_a_usage_error(uri):
    with pytest.raises(UsageError, match="Write"):
        open_store(uri)


def test_checking_a_folder_creates_nothing_and_finds_an_obstacle(tmp_path):
    check_credentials((tmp_path / "a/b").as_uri())
    assert not (tmp_path / "a").exists()
    (tmp_path / "a").touch()
    with pytest.raises(CannotRun, match="not a writable folder"):
        check_credentials((tmp_path / "a/b").as_uri())


@pytest.mark.parametrize("links", [True, False])
def test_a_folder_keeps_a_file_that_appears_during_the_copy(tmp_path, fill, monkeypatch, links):
    def unsupported(*_):
        raise PermissionError

    if not links:
        monkeypatch.setattr(os, "link", unsupported)
    store = open_store(tmp_path.as_uri())
    assert store.put("a", fill({"a": b"1"}) / "a", overwrite=False)
    assert not store.put("a", fill({"a": b"2"}) / "a", overwrite=False)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"1"]


def test_a_copy_that_is_killed_leaves_no_artifact(tmp_path, fill, contents):
    folder, pipe = tmp_path / "store", tmp_path / "a.zip"
    os.mkfifo(pipe)  # Holds the copy half done for as long as the test needs.
    script = (
        "import sys, pathlib; from tfci.release.storage import open_store;"
        "open_store(sys.argv[2]).put('a.zip', pathlib.Path(sys.argv[1]), overwrite=False)"
    )
    with (
        subprocess.Popen([sys.executable, "-c", script, pipe, folder.as_uri()]) as copier,
        pipe.open("wb") as feed,
    ):
        feed.write(noise(3 * 1024**2))
        feed.flush()
        copier.kill()
        assert copier.wait() == -signal.SIGKILL
    (leftover,) = folder.iterdir()
    assert leftover.stat().st_size > 0

    store = open_store(folder.as_uri())
    with pytest.raises(CannotRun, match="is empty"):
        contents(store)
    stage(fill({"a.zip": b"whole"}).iterdir(), store)
    assert contents(store) == {"a.zip": b"whole"}

    os.utime(leftover, (0, time.time() - 7200))
    stage(fill({"b.zip": b""}).iterdir(), store)
    assert not leftover.exists()

"""Races, faults and credentials, against a bucket server that honours preconditions."""

import json
import sys
import time

import pytest

from tfci.errors import CannotRun, CheckFailed, UsageError
from tfci.release.mirrors import version_change
from tfci.release.release import Release
from tfci.release.storage import check_credentials, open_store

from support.notices import Heard
from support.releases import download, mirror, published_in, release_files, stage, stored
from support.servers import BUCKET, Bucket, free_port, gcs_environment, silent_server, strict_gcs
from support.wheels import noise

URI = f"gs://{BUCKET}/x"


@pytest.fixture(autouse=True)
def bucket(monkeypatch):
    bucket = Bucket()
    with strict_gcs(bucket) as url:
        for name, value in gcs_environment(url).items():
            monkeypatch.setenv(name, value)
        yield bucket


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.zip").write_bytes(b"ours")
    return tmp_path / "a.zip"


@pytest.mark.parametrize("size", [10, 9 * 1024**2], ids=["one-request", "resumable"])
def test_the_loser_of_a_race_to_stage_loses_no_bytes(bucket, file, size):
    file.write_bytes(noise(size))
    theirs, heard = noise(size, seed=1), Heard()

    def rival(*request):
        if request == ("put", "x/a.zip"):
            bucket.objects.setdefault("x/a.zip", theirs)

    bucket.before = rival
    stage([file], open_store(URI), heard)
    assert bucket.objects["x/a.zip"] == file.read_bytes()
    assert theirs in bucket.objects.values()
    assert "in place of an earlier build" in heard.infos[0]
    assert bool(bucket.sessions) == (size > 8 * 1024**2)


def test_a_retry_that_meets_its_own_first_attempt_is_no_warning(bucket, file):
    def lose_the_first_answer(action, name):
        if (action, name) == ("put", "x/a.zip") and name not in bucket.objects:
            bucket.objects[name] = b"ours"
            return 503
        return None

    bucket.before, heard = lose_the_first_answer, Heard()
    stage([file], open_store(URI), heard)
    assert heard == Heard(infos=[f"Staged {URI}/a.zip (4 B)"])


def test_a_failed_mirror_deletes_nothing_and_a_rerun_finishes(bucket, tmp_path):
    store = open_store(URI)
    for name in ("old/old.zip", "new/a.zip", "new/b.zip"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    mirror(tmp_path / "old", store, version="0.9")
    bucket.before = lambda *request: 403 if request == ("put", "x/b.zip") else None
    with pytest.raises(CannotRun, match=r"upload gs://.*b\.zip: 403(?s:.*)rights"):
        mirror(tmp_path / "new", store)
    assert list(stored(store)) == ["a.zip", "old.zip"]

    bucket.before = lambda *request: 403 if request == ("put", "x/a.zip") else None
    mirror(tmp_path / "new", store)
    assert list(stored(store)) == ["a.zip", "b.zip"]


def test_an_upload_that_loses_a_race_overwrites_nothing(bucket, file, tmp_path):
    release = Release("1.0", None, release_files([file]))
    change = version_change(published_in(URI, tmp_path), release, replace=False)
    bucket.objects["x/1.0/a.zip"] = b"theirs"
    with pytest.raises(CheckFailed, match="since it was checked"):
        change.apply(Heard())
    assert bucket.objects == {"x/1.0/a.zip": b"theirs"}


def test_bytes_damaged_on_the_way_are_kept_at_neither_end(bucket, file, tmp_path):
    bucket.in_transit = bytes.upper
    with pytest.raises(CannotRun, match="Cannot upload"):
        stage([file], open_store(URI))
    assert not bucket.objects

    bucket.objects["x/a.zip"] = b"ours"
    with pytest.raises(CannotRun, match="Checksum mismatch"):
        download(open_store(URI), tmp_path / "into")
    assert not list((tmp_path / "into").iterdir())


@pytest.mark.parametrize("name", ["../out", "a/../../out", "/out", "..\\out", "C:out", "a\nb"])
def test_a_remote_name_never_escapes_the_folder(bucket, tmp_path, name):
    bucket.objects = {"x/fine": b"", f"x/{name}": b""}
    with pytest.raises(CannotRun, match="no safe file name"):
        download(open_store(URI), tmp_path / "into")
    assert not list(tmp_path.iterdir())


def test_the_consoles_folder_markers_are_no_files(bucket):
    bucket.objects = {"x/": b"", "x/sub/": b"", "x/sub/a": b""}
    assert list(open_store(URI).files()) == ["sub/a"]


def test_a_missing_bucket_is_named(file):
    with pytest.raises(CannotRun, match=r"gs://tfci-absent/x/\S+: 404(?s:.*)bucket's name"):
        stage([file], open_store("gs://tfci-absent/x"))


@pytest.mark.parametrize(("fault", "cause"), [("down", "refused"), ("silent", "timed out"), ("busy", "503")])
def test_a_server_in_trouble_is_an_error_in_bounded_time(bucket, file, monkeypatch, fault, cause):
    monkeypatch.setattr("tfci.release.storage.gcs.SILENCE_SECONDS", 0.5)
    monkeypatch.setattr("tfci.release.storage.gcs.RETRY_SECONDS", 0.1)
    bucket.before = lambda action, name: 503 if action == "put" else None
    started = time.monotonic()
    with silent_server() as silent:
        if url := {"down": f"http://127.0.0.1:{free_port()}", "silent": silent}.get(fault):
            monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        with pytest.raises(CannotRun, match=cause):
            stage([file], open_store(URI))
    assert time.monotonic() - started < 15


@pytest.mark.parametrize("key", [None, b"hunter2", b"[]", b"\xff", b'{"private_key": "hunter2"}'])
def test_a_missing_or_broken_key_is_found_and_not_shown(tmp_path, key):
    if key:
        (tmp_path / "key").write_bytes(key)
    with pytest.raises(CannotRun, match="Cannot use the key file") as raised:
        check_credentials(URI, tmp_path / "key")
    assert "hunter2" not in str(raised.value)


def test_a_sound_key_is_accepted_and_not_sent_to_an_emulator(bucket, file, tmp_path):
    from cryptography.hazmat.primitives.asymmetric.rsa import generate_private_key
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    pem = generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    # Nothing listens at token_uri, so any use of the key would fail.
    key = {"private_key": pem.decode(), "client_email": "a@b.invalid", "token_uri": "http://127.0.0.1:1"}
    (tmp_path / "key").write_text(json.dumps(key))
    check_credentials(URI, tmp_path / "key")
    stage([file], open_store(URI, tmp_path / "key"))
    assert bucket.objects["x/a.zip"] == b"ours"


def test_missing_default_credentials_are_found(monkeypatch):
    from google.auth.exceptions import DefaultCredentialsError

    def none():
        raise DefaultCredentialsError("none found")

    monkeypatch.setattr("google.auth.default", none)
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    with pytest.raises(CannotRun, match="no Google credentials"):
        check_credentials(URI)


def test_an_emulator_address_needs_its_scheme(monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", "127.0.0.1:1")
    with pytest.raises(UsageError, match=r"http://127\.0\.0\.1:1"):
        check_credentials(URI)


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tfci.release.storage.gcs", None)
    with pytest.raises(CannotRun, match=r"tfci\[upload\]"):
        open_store(URI)

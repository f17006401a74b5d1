"""The lock on a storage folder."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tfci.errors import CannotRun
from tfci.release.storage import lock, open_store, put_bytes
from tfci.release.storage.lock import FolderLock

from support.notices import Heard


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.05)
    return open_store((tmp_path / "latest").as_uri())


def test_one_holds_it_at_a_time(store):
    inside, crowds = [], []

    def hold(number):
        with FolderLock(store, Heard()):
            inside.append(number)
            time.sleep(0.01)
            crowds.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(hold, range(24)))
    assert (crowds, store.files()) == ([1] * 24, {})


def test_a_claim_that_one_holder_after_another_removes_is_made_again(store, monkeypatch):
    real, removals = os.fsync, iter(range(10))

    def remove_partial_files(descriptor):
        if next(removals, None) is not None:
            for path in store.root.glob(".tfci-partial-*"):
                path.unlink()
        real(descriptor)

    monkeypatch.setattr(os, "fsync", remove_partial_files)
    with FolderLock(store, Heard()):
        assert next(removals, None) is None


def test_the_claim_of_another_machine_holds_while_it_is_renewed_and_then_expires(store, monkeypatch):
    monkeypatch.setattr(lock, "EXPIRY_SECONDS", 2.0)
    has_died = threading.Event()

    def live_elsewhere():
        for number in range(30):
            put_bytes(store, ".tfci-lock-0123", b"%d" % number, overwrite=True)
            time.sleep(0.1)
        has_died.set()

    put_bytes(store, ".tfci-lock-0123", b"")
    put_bytes(store, "sub/.tfci-partial-0123", b"")
    threading.Thread(target=live_elsewhere).start()
    with FolderLock(store, heard := Heard()):
        assert has_died.is_set()
    assert (store.files(), heard.infos) == ({}, [f"Waiting for another upload to {store.uri}"])


def test_a_holder_that_has_slept_writes_no_more(store, monkeypatch):
    with FolderLock(store, Heard()) as held:
        held.check()
        later = time.time() + lock.EXPIRY_SECONDS
        monkeypatch.setattr(time, "time", lambda: later)
        with pytest.raises(CannotRun, match="could not be kept"):
            held.check()

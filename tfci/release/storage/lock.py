"""A lock on a storage folder, which holds between machines and outlasts no kill for long.

A process writes a claim under a name of its own, and has the lock if a listing then shows no other. It writes
the claim again and again, so one that another process sees unchanged for long is a dead process's. No two
machines' clocks are compared.
"""

import contextlib
import os
import random
import re
import tempfile
import threading
import time
from pathlib import Path
from typing import Self

import filelock

from tfci.errors import CannotRun
from tfci.events import Notifier
from tfci.release import storage
from tfci.release.storage import Store
from tfci.util.files import PARTIAL_PREFIX

RENEWAL_SECONDS = 3.0
EXPIRY_SECONDS = 45.0
_MOST_FAILURES, _MOST_REMOVALS = 4, 100
_PREFIX = ".tfci-lock-"


def is_temporary(name: str) -> bool:
    """Return whether a stored file is a claim, or one that is still being written."""
    last = name.rpartition("/")[2]
    return _is_claim(name) or last.startswith(PARTIAL_PREFIX) or last.endswith(".tfci-partial")


class FolderLock:
    """Waits for a folder's lock, removes what killed holders left there, and holds it for a block."""

    def __init__(self, store: Store, notifier: Notifier) -> None:
        self._store, self._notifier = store, notifier
        self._claim = _PREFIX + os.urandom(12).hex()
        self._renewed, self._failures = 0.0, 0
        self._is_ending = threading.Event()
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            undo.callback(_local_file(self._claim).unlink, missing_ok=True)
            undo.enter_context(filelock.FileLock(_local_file(self._claim)))
            undo.callback(self._withdraw)
            self._acquire()
            for name in filter(is_temporary, self._store.files()):
                if not _is_claim(name):
                    self._store.delete(name)
            renewer = threading.Thread(target=self._keep_renewing, daemon=True)
            renewer.start()
            undo.callback(renewer.join)
            undo.callback(self._is_ending.set)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def check(self) -> None:
        """Raise if another process may have taken this one for dead."""
        if self._has_lapsed():
            raise CannotRun(f"The lock on {self._store.uri} could not be kept.", "Run the upload again.")

    def _acquire(self) -> None:
        seen: dict[str, tuple[bytes, float]] = {}
        while True:
            rivals = self._rivals()
            if not rivals and self._try_claim():
                return
            if rivals and not seen:
                self._notifier.info(f"Waiting for another upload to {self._store.uri}")
            for rival in rivals:
                content = self._read(rival)
                if rival not in seen or seen[rival][0] != content:
                    seen[rival] = (content, time.monotonic())
                if _has_died_here(rival) or time.monotonic() - seen[rival][1] > EXPIRY_SECONDS:
                    self._store.delete(rival)
            time.sleep(random.uniform(0.02, 0.2) * RENEWAL_SECONDS)

    def _try_claim(self) -> bool:
        self._renewed = time.time()
        try:
            self._renew()
        except CannotRun as error:
            # Each new holder removes all partial files, this claim's too.
            was_removed = isinstance(error.__context__, FileNotFoundError)
            self._failures += 1
            if self._failures >= (_MOST_REMOVALS if was_removed else _MOST_FAILURES):
                raise
            return False
        if not self._rivals():
            return True
        self._store.delete(self._claim)
        return False

    def _rivals(self) -> list[str]:
        return [name for name in self._store.files() if _is_claim(name) and name != self._claim]

    def _read(self, claim: str) -> bytes:
        try:
            return storage.get_bytes(self._store, claim)
        except CannotRun:
            if claim in self._rivals():
                raise
            return b""

    def _renew(self) -> None:
        started = time.time()  # Unlike the monotonic clock, this one runs while the machine sleeps.
        storage.put_bytes(self._store, self._claim, f"{started}\n".encode(), overwrite=True)
        if not self._has_lapsed():
            self._renewed = started

    def _keep_renewing(self) -> None:
        while not (self._is_ending.wait(RENEWAL_SECONDS) or self._has_lapsed()):
            with contextlib.suppress(CannotRun):
                self._renew()

    def _has_lapsed(self) -> bool:
        return time.time() - self._renewed > EXPIRY_SECONDS * 2 / 3

    def _withdraw(self) -> None:
        with contextlib.suppress(CannotRun):  # Then it expires.
            self._store.delete(self._claim)


def _is_claim(name: str) -> bool:
    return re.fullmatch(rf"{re.escape(_PREFIX)}[0-9a-f]+", name) is not None


def _local_file(claim: str) -> Path:
    return Path(tempfile.gettempdir(), claim)


def _has_died_here(claim: str) -> bool:
    """Return whether a claim's process ran on this machine, and no longer holds its lock on a local file."""
    file = _local_file(claim)
    try:
        if not file.exists():
            return False
        with filelock.FileLock(file).acquire(blocking=False):
            pass
        file.unlink(missing_ok=True)
    except OSError:  # A lock that is held raises one of these.
        return False
    return True

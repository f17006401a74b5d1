"""Keeping `cache.dir`: making it ready for a run, and trimming it when nothing uses it.

Each run holds a lock file of its own in the folder. A trim holds the gate, which keeps new runs waiting, and
goes ahead only if no such file is held. Trouble with the cache is a warning, and never a run's verdict.
"""

import contextlib
import os
import time
from collections.abc import Iterator

import filelock

from tfci.bazel import exit_codes
from tfci.events import Notifier
from tfci.execution import cache_trimming
from tfci.execution.cache_trimming import StillInUse, Use
from tfci.jobs import portable
from tfci.profiles.config import Config
from tfci.result import Result, SavedCache
from tfci.system.files import changed_ns
from tfci.util.files import read_tail
from tfci.workspace.cache_folder import CacheFolder

_GATE_SECONDS = 600
# With these, git ignores the folder, and no glob of the workspace around it reaches inside.
_MARKERS = {".gitignore": "*\n", "BUILD.bazel": ""}


@contextlib.contextmanager
def using(cache: CacheFolder, notifier: Notifier) -> Iterator[None]:
    """Make the cache ready for Bazel, and keep it from being trimmed during the block."""
    with contextlib.ExitStack() as stack:
        with _warning_of_trouble(cache, notifier):
            _make_folders(cache)
            with _gate(cache):
                if _was_restored(cache) and _is_idle(cache):
                    with _warning_of_trouble(cache, notifier):
                        cache_trimming.repair(cache)
                        _note_ledger(cache)
                stack.enter_context(filelock.FileLock(cache.locks / f"run-{os.urandom(8).hex()}"))
        yield


def trim(
    config: Config, notifier: Notifier, use: Use | None = None, *, dry_run: bool = False
) -> SavedCache | None:
    """Trim the cache, if there is one. Return what is left, or None if that is not known."""
    cache = config.cache
    if cache is None or not cache.top.is_dir():
        return None
    use = use or Use("", time.time(), time.time())
    with _warning_of_trouble(cache, notifier), _gate(cache):
        if not _is_idle(cache):
            notifier.info(f"Another run is using {cache.dir}, so this one does not trim it.")
            return None
        left = cache_trimming.trim(cache, config.settings.cache.max_size, use, dry_run=dry_run)
        if not dry_run:
            _note_ledger(cache)
        return left
    return None


def use_of(config: Config, result: Result, *, began_cold: bool = False, selecting: float = 0) -> Use:
    """Return how a run has used the cache. `selecting` is the time that `--affected` took before it."""
    record = result.record
    if record is None:
        return Use("", time.time(), time.time())
    invocation = config.new_masker(result.arguments).data(record.invocation)
    started = record.started_ns / 1e9 - selecting
    has_run_all = all(
        step.status == "passed" or (step.code_is_bazels and step.exit_code == exit_codes.TESTS_FAILED)
        for step in result.steps
        if step.bazel_verb and not (step.status == "skipped" and step.exit_code)  # That one was optional.
    )
    return Use(
        portable.job_key_of(invocation) + (f" {record.shard}" if record.shard else ""),
        started,
        record.matrix.started_ns / 1e9 if record.matrix else started,
        began_cold
        and result.is_whole_or_its_shard
        and result.verdict in ("passed", "failed")
        and has_run_all,
    )


def _make_folders(cache: CacheFolder) -> None:
    for folder in (cache.disk, cache.downloads, cache.local):
        folder.mkdir(parents=True, exist_ok=True)
    for name, text in _MARKERS.items():
        if not os.path.lexists(cache.top / name):
            (cache.top / name).write_text(text, encoding="utf-8")
    # Where no link can be made, the downloads stay on this machine.
    with contextlib.suppress(OSError):
        (cache.local / "content_addressable").symlink_to(cache.downloads, target_is_directory=True)


def _gate(cache: CacheFolder) -> filelock.BaseFileLock:
    return filelock.FileLock(cache.locks / "gate", timeout=_GATE_SECONDS)


def _is_idle(cache: CacheFolder) -> bool:
    """Return whether no run holds its lock, and delete those that are free. The caller holds the gate."""
    for path in cache.locks.glob("run-*"):
        try:
            with filelock.FileLock(path, blocking=False):
                pass
        except filelock.Timeout:
            return False
        path.unlink(missing_ok=True)
    return True


def _was_restored(cache: CacheFolder) -> bool:
    """Return whether the ledger is another file than this machine last wrote."""
    return not cache.ledger.exists() or read_tail(cache.local / "ledger-stamp", 100) != _ledger_stamp(cache)


def _note_ledger(cache: CacheFolder) -> None:
    cache.local.mkdir(parents=True, exist_ok=True)
    (cache.local / "ledger-stamp").write_bytes(_ledger_stamp(cache))


def _ledger_stamp(cache: CacheFolder) -> bytes:
    return str(changed_ns(cache.ledger)).encode()


@contextlib.contextmanager
def _warning_of_trouble(cache: CacheFolder, notifier: Notifier) -> Iterator[None]:
    try:
        yield
    except StillInUse:
        notifier.warn(f"Another program is using {cache.dir}, so it was not trimmed in full.")
    except OSError as error:
        notifier.warn(f"The cache in {cache.dir} could not be kept in order: {error}")

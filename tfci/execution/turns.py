"""One run at a time in a checkout, which starts by clearing up after a run that was killed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from tfci.checkout import Checkout, state_home
from tfci.errors import UsageError
from tfci.execution import host, signals
from tfci.files import remove_tree, write_atomically
from tfci.release.notices import Notices
from tfci.release.restores import Restores

ORIGIN_FILE = "checkout"


def lock_of(key: str) -> filelock.BaseFileLock:
    (state_home() / "locks").mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(state_home() / "locks" / f"{key}.lock")


@contextmanager
def turn(checkout: Checkout, notices: Notices) -> Iterator[None]:
    lock = lock_of(checkout.key)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        if host.is_nested_in(checkout):
            raise UsageError(
                f"This tfci was started by a run in {checkout.root}, and would wait for that run for ever.",
                "Make the inner command a step of the job.",
            ) from None
        notices.info(f"Waiting for another tfci run in {checkout.root} to finish.")
        lock.acquire(poll_interval=0.1)
    try:
        checkout.run_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        note_origin(checkout)
        _stop_leftovers(checkout, notices)
        with host.marked(checkout):
            yield
    finally:
        lock.release()


def note_origin(checkout: Checkout) -> None:
    """So that `clean` can tell whose cache folder this is."""
    if not (checkout.cache_dir / ORIGIN_FILE).exists():
        write_atomically(checkout.cache_dir / ORIGIN_FILE, os.fsencode(checkout.root))


def finish_restores(checkout: Checkout, notices: Notices) -> list[str]:
    """Undo what a killed run changed."""
    with signals.shielded():
        if names := Restores.pending(checkout).undo(notices):
            notices.info(f"Finished undoing what an earlier run changed: {', '.join(names)}")
    return names


def clear_scratch(checkout: Checkout) -> None:
    remove_tree(checkout.scratch)
    # It holds the environment of the run that wrote it.
    (checkout.run_dir / "events.json").unlink(missing_ok=True)


def step_file(checkout: Checkout) -> Path:
    """Holds the session of the command that is running in the container."""
    return checkout.run_dir / "step.pid"


def _stop_leftovers(checkout: Checkout, notices: Notices) -> None:
    stopped = host.stop_leftovers(checkout)
    if step_file(checkout).exists():
        from tfci.execution.container import stop_leftovers

        stopped |= stop_leftovers(checkout)
    if stopped:
        notices.warn("An earlier run was cut off and left work running, which is now stopped.")

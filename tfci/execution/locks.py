"""The file locks that allow one run, one bisection and one triage at a time in a checkout."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import filelock

from tfci.errors import UsageError
from tfci.events import Notifier
from tfci.execution import recovery
from tfci.system import processes
from tfci.workspace.checkout import Checkout, state_home


@contextmanager
def checkout_lock(checkout: Checkout, notifier: Notifier) -> Iterator[None]:
    """Wait for the checkout's lock and hold it. First stop what a killed holder left running."""

    def before_waiting() -> None:
        if processes.is_nested_in(checkout.marker_file):
            raise UsageError(
                f"This tfci was started by a run in {checkout.root}, and would wait for that run for ever.",
                "Make the inner command a step of the job.",
            )
        notifier.info(f"Waiting for another tfci run in {checkout.root} to finish.")

    with _wait_for_lock(checkout.key, before_waiting):
        checkout.run_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        checkout.claim_cache_dir()
        recovery.stop_leftovers(checkout, notifier)
        with processes.marking_children(checkout.marker_file):
            yield


def wait_until_idle(checkout: Checkout, notifier: Notifier) -> None:
    """Wait for a run that is going on in the checkout, whose result may be the one that is wanted."""
    with checkout_lock(checkout, notifier):
        pass


def bisect_lock(checkout: Checkout) -> AbstractContextManager[None]:
    """Hold the lock on the checkout's bisection, or refuse if another has it."""
    return _lock_or_refuse(
        bisect_lock_name(checkout.key), f"Another bisection is running in {checkout.root}."
    )


def triage_lock(checkout: Checkout) -> AbstractContextManager[None]:
    """Hold the lock on the worktree of the checkout's base, or refuse if another triage has it."""
    return _lock_or_refuse(triage_lock_name(checkout.key), f"Another triage is running in {checkout.root}.")


def base_lock(checkout: Checkout, notifier: Notifier) -> AbstractContextManager[None]:
    """Wait for the lock that a triage takes, and hold it. A selection uses the same worktree."""
    message = f"Waiting for a triage or another selection in {checkout.root} to finish."
    return _wait_for_lock(triage_lock_name(checkout.key), lambda: notifier.info(message))


def all_lock_names(checkout_key: str) -> tuple[str, ...]:
    return checkout_key, bisect_lock_name(checkout_key), triage_lock_name(checkout_key)


def bisect_lock_name(checkout_key: str) -> str:
    return f"{checkout_key}-bisect"


def triage_lock_name(checkout_key: str) -> str:
    return f"{checkout_key}-triage"


@contextmanager
def _wait_for_lock(name: str, before_waiting: Callable[[], None]) -> Iterator[None]:
    lock = _lock(name)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        before_waiting()
        lock.acquire(poll_interval=0.1)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _lock_or_refuse(name: str, refusal: str) -> Iterator[None]:
    with try_locks([name]) as acquired:
        if not acquired:
            raise UsageError(refusal)
        yield


@contextmanager
def try_locks(names: Iterable[str]) -> Iterator[bool]:
    """Take some locks without waiting, and yield whether all were free. A checkout's is named by its key."""
    with ExitStack() as stack:
        acquired = True
        try:
            for name in names:
                stack.enter_context(_lock(name).acquire(blocking=False))
        except filelock.Timeout:
            acquired = False
        yield acquired


def _lock(name: str) -> filelock.BaseFileLock:
    folder = state_home() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(folder / f"{name}.lock")

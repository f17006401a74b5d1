"""Bumping and restoring the version on the user's request, outside any job."""

from collections.abc import Callable

from tfci.events import Notifier
from tfci.execution import locks, recovery
from tfci.profiles.compose import tensorflow_settings
from tfci.profiles.config import Config
from tfci.profiles.specs import VersionField
from tfci.system import signals
from tfci.workspace.checkout import Checkout
from tfci.workspace.undo import Edit, UndoLog


def version_fields(config: Config) -> tuple[VersionField, ...]:
    """Return where the version is written. With no setting, any checkout may have TensorFlow's layout."""
    return config.settings.version.fields or tensorflow_settings(config.checkout).version.fields


def apply(checkout: Checkout, make_edits: Callable[[], list[Edit]], notifier: Notifier) -> None:
    """Change all of the version's files or none. The edits are worked out once the lock is held."""
    with locks.checkout_lock(checkout, notifier), signals.shielded():
        recovery.finish_undo(checkout, notifier)
        # Until every file is written, the bump is pending, so an error or a kill takes it back.
        pending = UndoLog.pending(checkout)
        try:
            pending.edit(make_edits())
            pending.transfer_to(UndoLog.user_bumps(checkout))
        finally:
            pending.undo(notifier)


def restore(checkout: Checkout, notifier: Notifier) -> list[str] | None:
    """Undo the user's bumps, and return their files.

    If a killed job left changes, undo only those, and return None.
    """
    with locks.checkout_lock(checkout, notifier), signals.shielded():
        if recovery.finish_undo(checkout, notifier):
            return None
        return UndoLog.user_bumps(checkout).undo(notifier)

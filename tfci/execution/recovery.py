"""Cleaning up after an earlier run, which may have been killed. The caller holds the checkout's lock."""

from tfci.events import Notifier
from tfci.execution.containers import provisioning
from tfci.system import processes, signals
from tfci.util.files import remove_tree
from tfci.workspace.checkout import Checkout
from tfci.workspace.undo import UndoLog


def stop_leftovers(checkout: Checkout, notifier: Notifier) -> None:
    """Stop what a killed run left running, on the host and in the container."""
    stopped = processes.stop_leftovers(checkout.marker_file)
    if checkout.step_pid_file.exists():
        stopped |= provisioning.stop_leftovers(checkout)
    if stopped:
        notifier.warn("An earlier run was cut off and left work running, which is now stopped.")


def finish_undo(checkout: Checkout, notifier: Notifier) -> list[str]:
    """Undo what a killed run changed in the checkout, and return the files concerned."""
    with signals.shielded():
        if names := UndoLog.pending(checkout).undo(notifier):
            notifier.info(f"Finished undoing what an earlier run changed: {', '.join(names)}")
    return names


def remove_temporary_files(checkout: Checkout) -> None:
    """Delete the scratch folder, and the build events, which hold the environment of their run."""
    remove_tree(checkout.scratch)
    checkout.build_events_file.unlink(missing_ok=True)

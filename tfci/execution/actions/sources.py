"""The actions that change the checkout for the length of a job, and the one that shows its environment."""

import os

from tfci import masking
from tfci.errors import UsageError
from tfci.execution.context import Bump, RunContext
from tfci.jobs import actions
from tfci.plan import Where
from tfci.release import versions
from tfci.workspace.undo import Edit


def bump_nightly(context: RunContext, action: actions.BumpNightly) -> None:
    root, fields = context.root, action.fields
    earlier = versions.read(root, fields)
    date = versions.nightly_date(root, fields, action.date)
    context.undo_log.edit(versions.nightly(root, fields, date))
    context.release.bump = Bump(versions.read(root, fields), date, fields)
    if earlier.date == date:
        context.events.info(f"The checkout is already the nightly {earlier}, which is kept.")
        return
    if earlier.date:
        context.events.warn(f"The checkout is the nightly {earlier}, but version.date is {date} and wins.")
    context.events.info(f"The version is {context.release.bump.version} until the job ends.")


def swap_lock_files(context: RunContext, action: actions.SwapLockFiles) -> None:
    source = context.root / action.source
    files = sorted(source.glob("*.txt"))
    if not files:
        raise UsageError(f"{source} has no lock files.", "Check requirements.swap_from.")
    edits = []
    for file in files:
        path = context.root / action.folder / file.name
        edits.append(Edit(path, path.read_bytes() if path.exists() else None, file.read_bytes()))
    context.undo_log.edit(edits)
    context.events.info(f"Swapped until the job ends: {', '.join(file.name for file in files)}")


def show_environment(context: RunContext, action: actions.ShowEnvironment) -> None:
    where: Where = "container" if action.in_container else "host"
    variables = context.executors[where].read_environment(context.environment.variables(where))
    # The image, and docker.args, can hold secrets that the host does not.
    masker = context.events.masker
    masker.add(masker.finder.in_variables(variables))
    for name, value in sorted(variables.items()):
        # Even a value that is too short for the masker.
        shown = masking.MASK if value and masker.finder.is_secret(name, value) else value
        context.events.output(os.fsencode(f"{name}={shown}\n"))
    context.events.flush()

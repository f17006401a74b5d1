"""Turning a stored invocation back into a request. It is the same run, or tfci says how it is not."""

import glob
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from tfci.bazel import arguments
from tfci.errors import ConfigErrors, UsageError
from tfci.events import Listener, Notifier
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.jobs import fingerprint, inherited, portable
from tfci.jobs.planning import disk_cache_in_force, make_plan
from tfci.jobs.publishing import is_unattended
from tfci.masking import MASK
from tfci.plan import Plan
from tfci.profiles import overrides
from tfci.profiles.catalog import is_path
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.profiles.settings import setting
from tfci.record import BAZEL_STEPS, Invocation
from tfci.request import ANY, AffectedSince, Inputs, NamedJob, Request, Script, Subset, kind_of
from tfci.system import shell

_MOST_DIFFERENCES = 5


@dataclass(frozen=True)
class RerunArguments:
    """What the command line that takes up a run adds: secrets that were not stored, changes, and consent."""

    selection: ProfileSelection
    arguments: tuple[str, ...] = ()
    has_profiles: bool = False
    user_agrees: Callable[[str], bool] = lambda _question: False
    is_dry_run: bool = False


@dataclass(frozen=True)
class Restored:
    """An earlier run's request for its whole job, and its selection."""

    request: Request
    selection: ProfileSelection
    changes: tuple[str, ...]  # What the user gave that the run did not have.


def restore(
    past: PastRuns,
    run: PastRun,
    given: RerunArguments,
    notifier: Notifier,
    *,
    needs_targets: bool,
    invocation: Invocation | None = None,
) -> Restored:
    """Return a run's request and selection, or those of another `invocation` that its record holds.

    Raise if one of its secrets has not been given again, or if it is an import that the user does not trust.
    """
    checkout, is_from_elsewhere = past.config.checkout, _is_from_elsewhere(past, run)
    stored = portable.from_stored(invocation or run.record.invocation, str(checkout.root))
    if is_from_elsewhere:
        whole, stored = (
            stored,
            replace(portable.without_machine(stored), image=stored.image or run.record.image),
        )
        if dropped := [word for word in whole.arguments if word not in stored.arguments]:
            notifier.info(f"These were for the other machine, and are left out: {shlex.join(dropped)}")
    if run.entry.kind == "import":
        _ask_for_consent(past, run, stored, given, notifier)
    missing: list[str] = []
    sets, more_sets = _restore_overrides(stored.overrides, given.selection, missing)
    job = Script(stored.job) if "/" in stored.job else NamedJob(stored.job)
    words, more_words = _restore_arguments(
        stored.arguments, given.arguments, missing, needs_targets=needs_targets or job != ANY
    )
    if missing:
        raise UsageError(
            "That run had a secret, which was not stored, and without it this would be another run.",
            f"Add this again, with the secret in place of {MASK}: {' '.join(missing)}",
        )
    profiles = given.selection.profiles if given.has_profiles else stored.profiles
    changes = [*portable.without_machines_overrides(more_sets), *portable.without_machines_flags(more_words)]
    if set(profiles) != set(stored.profiles):
        changes.append(f"-p {','.join(profiles)}")
    selection = ProfileSelection(
        profiles,
        sets,
        given.selection.environ,
        use_replacements=job == ANY,
        reads_variables=False,
        rerun_date=stored.nightly_date,
    )
    if is_from_elsewhere:
        selection = _with_this_machines_folders(past.config, selection)
    _warn_of_ignored_variables(run, selection, notifier)
    base = stored.affected_base
    affected = None if base is None else AffectedSince(base)
    return Restored(
        Request(job, words, stored.mode, affected=affected, image=stored.image), selection, tuple(changes)
    )


def plan_unasked(past: PastRuns, run: PastRun) -> Plan:
    """Return the plan that a run would get if it were asked for again, with nothing added."""
    given = RerunArguments(replace(past.selection, sets=()))
    restored = restore(past, run, given, Listener(), needs_targets=False)
    request = replace(restored.request, subset=subset_of(run))
    return make_plan(compose(past.config.checkout, restored.selection), request)


def subset_of(run: PastRun) -> Subset:
    """Return the targets that took the place of the job's own in a run."""
    # In any other step, such as `bazel run`, a stranger's words would not be targets.
    steps = (step for step in run.record.steps if kind_of(step.id) in BAZEL_STEPS)
    return Subset({step.id: step.asked for step in steps if step.asked.labels or step.split})


def check_same_settings(
    past: PastRuns, run: PastRun, config: Config, request: Request, notifier: Notifier
) -> None:
    """Refuse a rerun whose profiles, variables or tfci.toml no longer give what the run had.

    Another machine's variables cannot be put back, so for its run this only warns.
    """
    before = run.record.settings
    if before is None:
        return
    masker = config.new_masker(request.words)
    now = fingerprint.settings_of(config, masker)
    differences = [
        f"{key} was '{before.get(key, '')}', and is now '{now.get(key, '')}'."
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key)
    ]
    if fingerprint.of_definition(config, request.job.name, masker) != run.record.definition:
        differences.append(f"The steps of the job '{request.job.name}' have changed.")
    if not differences:
        return
    listed = "".join(f"\n  - {text}" for text in differences[:_MOST_DIFFERENCES])
    message = f"The settings are no longer those of run {run.entry.id}:{listed}"
    if not _is_from_elsewhere(past, run):
        raise UsageError(message, "Put back the file or the variable that gave them, or run the job whole.")
    notifier.warn(message)


def changed_inputs(config: Config, request: Request) -> list[str]:
    """Say how a rerun's flags and variables differ from its failures'. The rest shows only as it runs."""
    if not (request.rerun and request.rerun.inputs):
        return []
    plan = make_plan(config, request)
    now = Inputs(plan.fingerprint, plan.inherited, inherited.mentioned(config, plan.masker))
    return list(dict.fromkeys(change for one in request.rerun.inputs for change in now.changes_since(one)))


def warn_of_another_commit(past: PastRuns, run: PastRun, notifier: Notifier) -> None:
    """Say if the checkout is not at a run's commit, and how to get that of another machine's run."""
    before, now = run.record.tree.commit, past.config.checkout.commit
    if not (before and now) or before == now:
        return
    if not _is_from_elsewhere(past, run):
        notifier.warn(f"The commit has changed since that run, from {before[:12]} to {now[:12]}.")
        return
    text = f"That run was at the commit {before[:12]}, and this checkout is at {now[:12]}. To get it:"
    text += f"\n  git fetch origin {run.record.pull_request_ref or before} && git checkout {before[:12]}"
    if run.record.pull_request_ref:
        text += f"\nIf the pull request has moved on since: git fetch origin {before}"
    notifier.warn(text)


def _is_from_elsewhere(past: PastRuns, run: PastRun) -> bool:
    return run.entry.kind == "import" or run.entry.origin != past.config.checkout.key


def _ask_for_consent(
    past: PastRuns, run: PastRun, stored: Invocation, given: RerunArguments, notifier: Notifier
) -> None:
    """Show all that an import brings and that is not the project's own. Raise unless the user wants it."""
    matrix = run.record.matrix
    profiles = {*stored.profiles, *(name for _, names in (matrix.cells if matrix else ()) for name in names)}
    files = sorted(filter(is_path, profiles))
    items = list(_brought_by(stored, files))
    if not items:
        return
    notifier.warn(
        "\n  ".join([f"{run} was made elsewhere, and has these, which can run any program:", *items])
    )
    # Even a plan runs programs: a selection calls Bazel, and a shell profile sees the overrides.
    may_reach_shell = files or (stored.overrides and _has_shell_profiles(past.config))
    if given.is_dry_run and not may_reach_shell and stored.affected_base is None:
        return
    # A pipeline that hands on its output folder has always been trusted with it.
    if run.artifact is None and is_unattended(given.selection.environ):
        return
    if not given.user_agrees("Run with them?"):
        raise UsageError("That was not confirmed, so nothing ran.", "If you trust that run, pass --yes.")


def _has_shell_profiles(config: Config) -> bool:
    catalog = config.catalog
    chains = (catalog.chain(name, name) for name in {*catalog.names(), *config.profiles})
    return config.checkout.has_shell_ci or any(profile.script for chain in chains for profile in chain)


def _brought_by(stored: Invocation, profile_files: Sequence[str]) -> Iterator[str]:
    def shown(word: str) -> str:
        return shlex.quote(word) if word.isprintable() else ascii(word)

    if "/" in stored.job:
        yield f"--script {shown(stored.job)}"
    if stored.mode == "run":
        yield "--mode run"
    yield from (f"-p {shown(name)}" for name in profile_files)
    emptied = [f"{key}=" for key in portable.FLAG_SETTINGS]  # They held only the machine's own flags.
    yield from (f"--set {shown(flag)}" for flag in stored.overrides if flag not in emptied)
    if stored.arguments:
        yield " ".join(["--", *map(shown, stored.arguments)])


def _with_this_machines_folders(here: Config, selection: ProfileSelection) -> ProfileSelection:
    """Override the folders that a run's profiles name, if they were the other machine's."""
    there = compose(here.checkout, selection)

    def is_foreign(folder: Path | None, own: Path | None) -> bool:
        if folder is None or folder == own or folder.is_relative_to(here.checkout.root):
            return False
        return not (folder.exists() or folder.is_relative_to(Path.home()))

    sets = list(selection.sets)
    if is_foreign(there.output, here.output):
        sets.append(f"output.dir={here.output}")
    if is_foreign(there.history, here.history):
        sets.append(f"history.dir={here.history}")
    kept, own_kept = (config.wanted_cache.dir if config.wanted_cache else None for config in (there, here))
    if is_foreign(kept, own_kept):
        sets.append(f"cache.dir={own_kept or ''}")
    own_cache = disk_cache_in_force(here)
    if is_foreign(disk_cache_in_force(there), own_cache):
        sets.append("bazel.args+=" + shlex.quote(f"--disk_cache={own_cache or ''}"))
    return replace(selection, sets=tuple(sets))


def _warn_of_ignored_variables(run: PastRun, selection: ProfileSelection, notifier: Notifier) -> None:
    """Name each TFCI_* variable that a restored selection leaves out, unless the run had that value."""
    for one in overrides.from_variables(selection.environ):
        name = setting(one.key).variable
        if overrides.as_flag(one) not in selection.sets and run.result.settings.get(name, "") != one.value:
            notifier.warn(
                f"{name} is not applied, because the earlier run's settings are. "
                f"To apply it, run the job whole, or give `tfci run --failed` --set {one.key}=VALUE."
            )


def _restore_overrides(
    stored: Sequence[str], selection: ProfileSelection, missing: list[str]
) -> tuple[tuple[str, ...], list[str]]:
    """Return the overrides for a rerun, and those among them that --set added.

    Today's TFCI_* variables only give back secrets, and say where results go.
    """
    problems: list[str] = []
    typed = [overrides.as_flag(one) for one in overrides.from_flags(selection.sets, problems)]
    if problems:
        raise ConfigErrors(problems)
    from_variables = [overrides.as_flag(one) for one in overrides.from_variables(selection.environ)]
    restored = []
    for flag in stored:
        again = _take(typed, _matcher(flag)) or _take(from_variables, _matcher(flag))
        if again or MASK not in flag:
            restored.append(again or flag)
        elif not portable.is_destination(flag):
            missing.append(shell.join(["--set", flag]))
    return (*restored, *filter(portable.is_destination, from_variables), *typed), typed


def _restore_arguments(
    stored: Sequence[str], given: Sequence[str], missing: list[str], *, needs_targets: bool
) -> tuple[tuple[str, ...], list[str]]:
    """Return the arguments for a rerun, and those among them that were added."""
    # A flag and its value are matched as one.
    offered = ["\0".join(one.words) for one in arguments.parse(given) if one.kind != "separator"]
    restored: list[str] = []
    unknown: list[str] = []
    for argument in arguments.parse(stored):
        text = "\0".join(argument.words)
        again = _take(offered, _matcher(text)) if offered else None
        if again or MASK not in text:
            restored += (again or text).split("\0")
        elif needs_targets or argument.kind != "pattern":
            unknown += argument.words
    if unknown:
        missing.append(shell.join(["--", *unknown]))
    added = [word for text in offered for word in text.split("\0")]
    flags, patterns = arguments.split(added)
    return (*arguments.add_flags(restored, flags), *patterns), added


def _matcher(stored: str) -> Callable[[str], bool]:
    """Return a test of whether a text is the stored one, with anything where that was masked."""
    if MASK not in stored:
        return lambda text: text == stored
    pattern = "?*".join(map(glob.escape, stored.split(MASK)))
    return lambda text: fnmatchcase(text, pattern)


def _take(texts: list[str], matches: Callable[[str], bool]) -> str | None:
    """Remove the first text that matches, and return it."""
    index = next((index for index, text in enumerate(texts) if matches(text)), None)
    return None if index is None else texts.pop(index)

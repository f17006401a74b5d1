"""Making the request that repeats an earlier run on fewer targets. It is the same run, or it is refused."""

import glob
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from tfci.bazel import arguments, exit_codes
from tfci.errors import ConfigErrors, UsageError
from tfci.events import Notifier
from tfci.inputs import Inputs
from tfci.jobs import fingerprint, inherited
from tfci.jobs.planning import make_plan
from tfci.jobs.repeat_command import nightly_date_of
from tfci.masking import MASK
from tfci.profiles import overrides
from tfci.profiles.config import Config, ProfileSelection
from tfci.profiles.settings import setting
from tfci.request import ANY, AffectedSince, NamedJob, Narrowing, Request, Rerun, Script
from tfci.result import Result

_MOST_DIFFERENCES = 5


@dataclass(frozen=True)
class Remainder:
    """The part of a job that is left to run."""

    targets: tuple[str, ...] | None  # None for the job's own.
    step: int | None = 0  # As in Rerun.
    build_only: bool = False
    inputs: Inputs | None = None  # Those under which its targets failed.

    def applied_to(self, request: Request, *, is_exhaustive: bool) -> Request:
        narrowing = None if self.targets is None else Narrowing(self.targets)
        how = Rerun(self.step, self.build_only, is_exhaustive=is_exhaustive, inputs=self.inputs)
        return replace(request, narrowing=narrowing, rerun=how)


@dataclass(frozen=True)
class Given:
    """What the command line that asks for a rerun adds: secrets that were not stored, or changes."""

    selection: ProfileSelection
    arguments: tuple[str, ...]
    has_profiles: bool


@dataclass(frozen=True)
class Restored:
    """An earlier run's request, without its narrowing, and its selection."""

    request: Request
    selection: ProfileSelection
    changes: tuple[str, ...]  # What the user gave that the run did not have.


def has_tests_left(result: Result) -> bool:
    """Return whether a step that can be narrowed failed or never ran."""
    if result.internal is None:
        return bool(result.rerun_targets)
    return any(result.steps[index].status != "passed" for index in result.internal.test_steps)


def is_cut_short(result: Result) -> bool:
    """Return whether the step that failed may have tests that never ran."""
    if result.verdict != "failed" or result.exit_code not in exit_codes.ENDS_IN_ORDER:
        return True
    if result.internal is None:
        return any(test.status == "skipped" for test in result.tests)
    return result.internal.is_cut_short


def remainder_of(result: Result, passed: Collection[str]) -> Remainder | None:
    """Return what is left of a red run, given the tests that have passed since, or None if nothing is."""
    # A target that failed analysis may have turned out to be no test.
    if not has_tests_left(result) or (result.exit_code == exit_codes.NO_TESTS and not result.rerun_step):
        return Remainder(None)
    internal, step = result.internal, result.rerun_step
    narrowed_step = internal.narrowed_step if internal else None
    has_later_steps = bool(result.steps_left_open(internal.test_steps if internal else ()))
    # Bazel cannot say which tests it did not reach, but it does not run again those that passed.
    if result.only and narrowed_step is None and (has_later_steps or is_cut_short(result)):
        return Remainder(tuple(result.only), None)
    if is_cut_short(result):
        if result.only and narrowed_step == step and not (internal and internal.build_only):
            return Remainder(tuple(result.only), step)
        return Remainder(None, step)
    targets = [label for label in result.rerun_targets if label not in passed]
    if targets and result.rerun_mode == "build":
        return Remainder(tuple(targets), step, build_only=True)
    if targets:
        # `bazel test` fails when it has no test, so the tests that have passed may have to stay.
        has_test = not {test.label for test in result.tests}.isdisjoint(targets)
        return Remainder(tuple(targets if has_test else result.rerun_targets), step)
    if has_later_steps:
        return Remainder(None, step + 1)
    has_later_failure = any(later.status == "failed" for later in result.steps_left_open())
    return Remainder(None, step) if has_later_failure else None


def union(one: Remainder | None, other: Remainder | None) -> Remainder | None:
    """Return a remainder that has all of two."""
    if one is None or other is None:
        return one or other
    first, second = one.step or 0, other.step or 0
    if first != second or one.targets is None or other.targets is None:
        return Remainder(None, min(first, second))
    targets = tuple(dict.fromkeys([*other.targets, *one.targets]))
    return Remainder(targets, first, one.build_only and other.build_only)


def restore(result: Result, given: Given, *, needs_targets: bool) -> Restored:
    """Return a run's request and selection. Raise if one of its secrets has not been given again."""
    missing: list[str] = []
    sets, more_sets = restore_overrides(result.overrides, given.selection, missing)
    job = Script(result.job) if "/" in result.job else NamedJob(result.job)
    words, more_words = _restore_arguments(
        result.arguments, given.arguments, missing, needs_targets=needs_targets or job != ANY
    )
    if missing:
        raise UsageError(
            "That run had a secret, which was not stored, and without it this would be another run.",
            f"Add this again, with the secret in place of {MASK}: {' '.join(missing)}",
        )
    profiles = given.selection.profiles if given.has_profiles else tuple(result.profiles)
    changes = [*(flag for flag in more_sets if not fingerprint.is_destination(flag)), *more_words]
    if set(profiles) != set(result.profiles):
        changes.append(f"-p {','.join(profiles)}")
    mode = result.internal.mode if result.internal else result.rerun_mode
    selection = ProfileSelection(
        profiles,
        sets,
        given.selection.environ,
        use_replacements=job == ANY,
        reads_variables=False,
        rerun_date=nightly_date_of(result),
    )
    base = result.internal.affected_base if result.internal else None
    request = Request(job, words, mode, affected=None if base is None else AffectedSince(base))
    return Restored(request, selection, tuple(changes))


def warn_of_ignored_variables(result: Result, selection: ProfileSelection, notifier: Notifier) -> None:
    """Name each TFCI_* variable that a restored selection leaves out, unless the run had that value."""
    for one in overrides.from_variables(selection.environ):
        name = setting(one.key).variable
        if overrides.as_flag(one) not in selection.sets and result.settings.get(name, "") != one.value:
            notifier.warn(
                f"{name} is not applied, because the earlier run's settings are. "
                f"To apply it, run the job whole, or give `tfci run --failed` --set {one.key}=VALUE."
            )


def restore_overrides(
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
        elif not fingerprint.is_destination(flag):
            missing.append(shlex.join(["--set", flag]))
    return (*restored, *filter(fingerprint.is_destination, from_variables), *typed), typed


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
        missing.append(shlex.join(["--", *unknown]))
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


def changed_inputs(before: Inputs | None, config: Config, request: Request) -> list[str]:
    """Say how a request's flags and variables differ from a run's. The other inputs show only as it runs."""
    if before is None:
        return []
    plan = make_plan(config, request)
    now = Inputs(plan.fingerprint, plan.inherited, inherited.mentioned(config, plan.masker))
    return now.changes_since(before)


def check_same_settings(result: Result, config: Config, request: Request) -> None:
    """Refuse a rerun whose profiles, variables or tfci.toml no longer give what the run had."""
    if result.internal is None:
        return
    masker, checkout = config.new_masker(request.words), config.checkout
    before = fingerprint.testing_settings(result.settings, result.internal.checkout, result.commit)
    variables = masker.data(config.settings.variables())
    now = fingerprint.testing_settings(variables, str(checkout.root), checkout.commit)
    differences = [
        f"{key} was '{before.get(key, '')}', and is now '{now.get(key, '')}'."
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key)
    ]
    if fingerprint.of_definition(config, result.job, masker) != result.internal.definition:
        differences.append(f"The steps of the job '{result.job}' have changed.")
    if differences:
        listed = "".join(f"\n  - {text}" for text in differences[:_MOST_DIFFERENCES])
        raise UsageError(
            f"The settings are no longer those of run {result.id}:{listed}",
            "Put back the file or the variable that gave them, or run the job whole.",
        )

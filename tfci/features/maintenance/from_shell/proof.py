"""Comparing each job's plan in a checkout with that in a view which has the TOML and lacks the scripts."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfci.errors import ConfigErrors, UsageError
from tfci.features.maintenance.from_shell.cases import Case
from tfci.features.maintenance.from_shell.translation import ENVS
from tfci.jobs.planning import make_plan
from tfci.jobs.registry import BUILT_IN
from tfci.profiles.catalog import ProfileDirs
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.profiles.settings import KEY_OF_VARIABLE, setting
from tfci.profiles.values import UNSET_MARKER
from tfci.request import ANY, NamedJob, Request
from tfci.system import search_path
from tfci.workspace.checkout import Checkout

_REFUSED = "a refusal"
# One says which line set a size limit, and the other is a digest of the checkout's path.
_DIFFERS_BY_PLACE = re.compile(r"""(limit_origin|shared_output_base)=(['"]).*?\2""")
# The refusal of `needs_config`. The shell only searched .bazelrc for the name, and left the rest to Bazel.
_LACKS_CONFIG = re.compile(r": '[^']+' needs (the config '|[\w.]+\. Add a profile)")


@dataclass(frozen=True)
class Side:
    """A checkout before or after the conversion."""

    checkout: Checkout
    dirs: ProfileDirs


@dataclass
class Proof:
    """What the comparison found."""

    differences: dict[str, str] = field(default_factory=dict)  # The first of each, by what differs.
    plans: int = 0
    planned: set[str] = field(default_factory=set)  # Many cases have the same settings, and so plans.
    lists: set[tuple[str, ...]] = field(default_factory=set)  # Those that are valid.
    refusals: dict[str, str] = field(default_factory=dict)  # For each profile, why a list with it is not.
    lacking_config: list[Case] = field(default_factory=list)


def prove(
    before: Side, after: Side, cases: Sequence[Case], environ: Mapping[str, str], deleted: Sequence[str]
) -> Proof:
    """Compose each case on both sides, and compare the settings and then the plans."""
    proof = Proof()
    for case in cases:
        variables = {**environ, **dict(case.variables)}
        selection = ProfileSelection(case.profiles, (), variables, use_replacements=case.use_replacements)
        old, new = (_composed(side, selection) for side in (before, after))
        if isinstance(old, Config) and isinstance(new, Config):
            proof.lists.add(case.profiles)
            _compare(proof, case, old, new, deleted)
        elif isinstance(old, UsageError) and isinstance(new, UsageError):
            for name in case.profiles:
                proof.refusals.setdefault(name, old.message)
        elif isinstance(new, ConfigErrors) and all(map(_LACKS_CONFIG.search, new.problems)):
            proof.lacking_config.append(case)
        else:
            side, error = ("the TOML", new) if isinstance(new, UsageError) else ("the shell", old)
            reason = _in_shell_terms(str(error), before, after)
            proof.differences.setdefault(reason, f"With {case}, only {side} is refused: {reason}")
    return proof


def _in_shell_terms(message: str, before: Side, after: Side) -> str:
    """Name the shell file in place of its TOML, which the user will never see."""
    toml = rf"{re.escape(str(after.dirs.project))}.([^:\n]+)\.toml(:\d+)?"
    return re.sub(toml, rf"{ENVS}/\1", message).replace(str(after.checkout.root), str(before.checkout.root))


def _composed(side: Side, selection: ProfileSelection) -> Config | UsageError:
    try:
        return _with_numbered_captures(compose(side.checkout, selection, side.dirs))
    except UsageError as error:
        return error


def _with_numbered_captures(config: Config) -> Config:
    """Name each captured output by its step's place, since the shell reader makes up its own names."""
    names: dict[str, str] = {}

    def renamed(text: str) -> str:
        return re.sub(r"(?<=\{\{)\w+(?=\}\})", lambda found: names.get(found[0], found[0]), text)

    steps = []
    for number, step in enumerate(config.settings.host.setup):
        run = renamed(step.run) if isinstance(step.run, str) else tuple(map(renamed, step.run))
        if step.capture:
            names[step.capture] = f"OUTPUT_{number}"
        steps.append(step.model_copy(update={"run": run, "capture": names.get(step.capture, "")}))
    settings = config.settings
    host = settings.host.model_copy(update={"setup": tuple(steps)})
    export = {name: renamed(value) for name, value in settings.export.items()}
    return replace(config, settings=settings.model_copy(update={"host": host, "export": export}))


def _compare(proof: Proof, case: Case, old: Config, new: Config, deleted: Sequence[str]) -> None:
    theirs, ours = _settings(old), _settings(new)
    unequal = [key for key in {**theirs, **ours} if theirs.get(key) != ours.get(key)]
    for key in unequal:
        # The later of two writers may be innocent, so all are named.
        places = ", ".join(dict.fromkeys(_relative(old, str(one.origin)) for one in old.changes.get(key, ())))
        proof.differences.setdefault(
            key,
            f"{places or ENVS}: with {case}, {setting(key).variable} would change "
            f"from {theirs.get(key)!r} to {ours.get(key)!r}.",
        )
    inputs = repr((theirs, old.system, old.no_publish_profile, old.jobs))
    if unequal or inputs in proof.planned:
        return
    if not case.use_replacements:
        proof.planned.add(inputs)
    for job in [ANY.name] if case.use_replacements else {**BUILT_IN, **old.jobs}:
        planned = _plan(old, job)
        proof.plans += planned != [_REFUSED]
        if difference := next(_differences(planned, _plan(new, job)), ""):
            proof.differences.setdefault(
                difference, f"With {case}, the job '{job}' would change: {difference}"
            )
        text = " ".join(planned)
        for name in (name for name in deleted if name in text):
            problem = f"With {case}, the job '{job}' uses {name}. Spell that path out, so that it is kept."
            proof.differences.setdefault(name, problem)


def _settings(config: Config) -> dict[str, str]:
    variables = _portable(config, config.settings.variables())
    return {KEY_OF_VARIABLE.get(name, f"export.{name}"): value for name, value in variables.items()}


def _plan(config: Config, job: str) -> list[str]:
    """Return all that a job would do, in a form that is the same for both sides."""
    request = Request(NamedJob(job), ("//...",) if job == ANY.name else ())
    try:
        plan = make_plan(config, request)
    except UsageError:
        return [_REFUSED]
    steps = (_DIFFERS_BY_PLACE.sub("", repr(step)) for step in plan.steps)
    variables = (sorted(_portable(config, one).items()) for one in plan.variables.values())
    rest = (plan.may_publish, config.system, plan.warnings)
    return [*(_relative(config, step) for step in steps), *map(repr, variables), repr(rest)]


def _portable(config: Config, variables: Mapping[str, str]) -> dict[str, str]:
    resolved = search_path.resolved(variables, config.environ.get("PATH", ""))
    return {name: _relative(config, UNSET_MARKER.sub("", value)) for name, value in resolved.items()}


def _relative(config: Config, text: str) -> str:
    root = config.checkout.root
    for spelling in dict.fromkeys((str(root), root.as_posix(), repr(str(root))[1:-1])):
        if spelling in text:
            text = re.sub(rf"(?<![\w/.-]){re.escape(spelling)}(?![\w.-])", ".", text)
    return text


def _differences(old: Collection[str], new: Collection[str]) -> Iterator[str]:
    for theirs, ours in zip([*old, "nothing"], [*new, "nothing"], strict=False):
        if theirs != ours:
            yield f"{theirs} would become {ours}."

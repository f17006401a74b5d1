"""Refusing a TensorFlow checkout that has lost a file which tfci reads. To go on would be to guess."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tfci.errors import UsageError
from tfci.profiles.catalog import BASE, FOR_ANY_PROJECT, SHELL_DEFAULTS, Catalog, searches_scripts
from tfci.profiles.layers import Profile
from tfci.profiles.ordering import Ordering
from tfci.workspace import git
from tfci.workspace.checkout import PROJECT_FILE, SHELL_CI, Checkout

_WORKSPACE_NAMES = ("org_tensorflow", "tensorflow")
# A project that only borrows TensorFlow's jobs has none of these. Every fork has the last.
_SIGNS_OF_SCRIPTS = (f"{SHELL_CI}/utilities/setup.sh", f"{SHELL_CI}/containers", "tensorflow/core/framework")
_HINT = "Restore what is missing. To delete the scripts for good, first run `tfci init --from-shell`."


def check(catalog: Catalog, base: Sequence[Profile], ordering: Ordering) -> None:
    """Raise if a script that the base searches is gone, or if a built-in profile stands in for a lost one."""
    if catalog.project.spec.base == "none":
        return
    stand_ins = stand_ins_among(catalog, (one for entry in ordering.entries for one in entry.chain))
    if catalog.reads_scripts and (base or stand_ins):
        tensorflow = base[0] if base and base[0].name == BASE else catalog.built_in(BASE)
        if scripts := lost(catalog.checkout, searched_files(tensorflow)):
            raise lost_error(scripts)
    if not catalog.reads_scripts and [layer.name for layer in base] == [BASE]:
        _check_converted(catalog.checkout)
    for place in lost(catalog.checkout, list(stand_ins)):
        name = stand_ins[place]
        raise UsageError(
            f"This checkout has its own profiles, but no {place}. The built-in '{name}' may not suit it.",
            f"Restore that file, or copy {catalog.dirs.built_in / name}.toml to .tfci/{name}.toml.",
        )


def _check_converted(checkout: Checkout) -> None:
    """Raise if the scripts are switched off with nothing that says what they did."""
    defaults = f"{SHELL_CI}/envs/{SHELL_DEFAULTS}"
    if (checkout.root / defaults).is_file() or lost(checkout, [defaults]):
        raise UsageError(
            f"{PROJECT_FILE} says reads_scripts = false, but has no [profiles.{SHELL_DEFAULTS}] "
            "to say what this branch's scripts did.",
            "Restore that table. Or take the line out and, with the scripts, run `tfci init --from-shell`.",
        )


def stand_ins_among(catalog: Catalog, profiles: Iterable[Profile]) -> dict[str, str]:
    """Name the built-in profiles that suit only some branches, by the checkout's file that each replaces."""
    place = f"{SHELL_CI}/envs/{{}}" if catalog.reads_scripts else ".tfci/{}.toml"
    return {
        place.format(profile.name): profile.name
        for profile in profiles
        if Path(profile.origin.source).parent == catalog.dirs.built_in
        and profile.spec.kind != "python"
        and profile.name not in FOR_ANY_PROJECT
    }


def searched_files(base: Profile) -> list[str]:
    """Return the scripts from whose text TensorFlow's defaults learn a branch's features."""
    conditions = (one.condition for one in base.assignments)
    names = {name for one in conditions if one and searches_scripts(one) for name in one.spec.file}
    return sorted({*names, f"{SHELL_CI}/envs/{SHELL_DEFAULTS}"})


def lost_error(names: Sequence[str]) -> UsageError:
    """Return the error for scripts that are gone."""
    return UsageError(
        f"This checkout lacks {', '.join(names)}. tfci learns the jobs' steps from the scripts, "
        f"and no conversion in {PROJECT_FILE} takes their place.",
        _HINT,
    )


def lost(checkout: Checkout, names: Sequence[str]) -> list[str]:
    """Return those of some files that are missing, and that the checkout should have or once had."""
    missing = [name for name in names if not (checkout.root / name).is_file()]
    if not missing or checkout.project.partition(":")[0] in _WORKSPACE_NAMES:
        return missing
    if any((checkout.root / sign).exists() for sign in _SIGNS_OF_SCRIPTS):
        return missing
    return git.once_committed(checkout.root, missing) if checkout.commit else []

"""Which files of ci/official can be deleted after a conversion, and which must stay."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from tfci.features.maintenance.from_shell.translation import ENVS
from tfci.jobs.registry import BUILT_IN
from tfci.jobs.script_steps import REPLACED_UTILITIES
from tfci.profiles.catalog import BASE, Catalog, searches_scripts
from tfci.workspace import git
from tfci.workspace.checkout import SHELL_CI, Checkout

_PATH = re.compile(rf"{SHELL_CI}/[\w./-]*\w")


@dataclass(frozen=True)
class Inventory:
    """Paths from the checkout's root."""

    deletable: list[str]
    used: list[str]  # The files and folders that jobs run or read.
    unknown: list[str]  # Scripts that tfci has no job for.
    held: dict[str, str]  # What tfci replaces but another file needs, and that file.
    callers: list[str]  # Files elsewhere that name a deletable script.


def take_inventory(catalog: Catalog, profiles: Iterable[str], toml: Iterable[str]) -> Inventory:
    """Sort the files. `profiles` are the shell profiles, and `toml` is the text of the project's settings."""
    checkout = catalog.checkout
    names = [
        *(f"{SHELL_CI}/{job}.sh" for job in (*BUILT_IN, "bisect") if job != "requirements"),
        *(f"{SHELL_CI}/utilities/{name}" for name in REPLACED_UTILITIES),
        *(f"{ENVS}/{name}" for name in profiles),
    ]
    replaced = sorted(name for name in names if (checkout.root / name).is_file())
    stock = (one.value for one in catalog.built_in(BASE).assignments if not searches_scripts(one.condition))
    named = {path for text in (*map(str, stock), *map(_code, toml)) for path in _PATH.findall(text)}
    used = sorted(path for path in named if (checkout.root / path).exists())
    scripts = (*checkout.root.glob(f"{SHELL_CI}/*.sh"), *checkout.root.glob(f"{SHELL_CI}/utilities/*.sh"))
    others = {path.relative_to(checkout.root).as_posix() for path in scripts}
    unknown = sorted(others - {*replaced, *used})

    held: dict[str, str] = {}
    staying = [*used, *unknown]
    for user in staying:
        for name in _needed_by(checkout, user, [one for one in replaced if one not in staying]):
            held[name] = user
            staying.append(name)
    deletable = [name for name in replaced if name not in staying]
    return Inventory(deletable, used, unknown, held, _callers(checkout, deletable))


def _code(text: str) -> str:
    return re.sub(r"(?m)^\s*#.*", "", text)


def _needed_by(checkout: Checkout, user: str, candidates: Iterable[str]) -> Iterator[str]:
    """Yield the files that a script names. One that names the profiles' folder may source any of them."""
    code = _code(checkout.text(user) or "")
    for name in candidates:
        word = "envs/" if name.startswith(ENVS) else PurePosixPath(name).name
        if re.search(rf"(?<![\w-]){re.escape(word)}", code):
            yield name


def _callers(checkout: Checkout, deletable: list[str]) -> list[str]:
    if not (checkout.repository and deletable):
        return []
    return git.files_with_words(checkout.root, deletable, [".", *(f":!{name}" for name in deletable)])

"""Which files of ci/official can be deleted after a conversion, and which must stay."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from tfci.features.maintenance.from_shell.translation import ENVS
from tfci.jobs.registry import BUILT_IN
from tfci.jobs.script_steps import REPLACED_UTILITIES
from tfci.profiles.catalog import BASE, Catalog, searches_scripts
from tfci.profiles.shell_syntax import without_comments
from tfci.workspace import git
from tfci.workspace.checkout import SHELL_CI, Checkout

_PATH = re.compile(rf"{SHELL_CI}/[\w./-]*\w")
_SCRIPT_ENDINGS = (".sh", ".bash", ".bats", ".bat", ".ps1", ".py", ".bzl", "BUILD", ".bazel", "Makefile")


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
    # A refusal may name the script that it stands for.
    settings = "\n".join(re.sub(r"(?m)^refuse = .*", "", without_comments(text)) for text in toml)
    named = {path for text in (*map(str, stock), settings) for path in _PATH.findall(text)}
    if SHELL_CI in settings:  # After `cd ci/official`, a file is named without its folder.
        named.update(_named_in(settings, replaced))
    used = sorted(path for path in named if (checkout.root / path).exists())
    scripts = (*checkout.root.glob(f"{SHELL_CI}/*.sh"), *checkout.root.glob(f"{SHELL_CI}/utilities/*.sh"))
    others = {path.relative_to(checkout.root).as_posix() for path in scripts}
    unknown = sorted(others - {*replaced, *used})

    held: dict[str, str] = {}
    staying = [*used, *unknown, *(name for name in _scripts_that_may_call(checkout) if name not in replaced)]
    for user in staying:
        code = without_comments(checkout.text(user) or "")
        for name in _named_in(code, [one for one in replaced if one not in staying]):
            held[name] = user
            staying.append(name)
    deletable = [name for name in replaced if name not in staying]
    callers = git.files_with_words(checkout.root, deletable, ["."], untracked=True) if deletable else []
    return Inventory(deletable, used, unknown, held, [name for name in callers if name not in deletable])


def _scripts_that_may_call(checkout: Checkout) -> Iterator[str]:
    """Yield the scripts in ci/official, and those elsewhere that name it. A job may run any of them."""
    inside = (path.relative_to(checkout.root).as_posix() for path in checkout.root.glob(f"{SHELL_CI}/**/*"))
    # An image's files have namesakes of the utilities, and reach nothing outside their folder.
    names = [name for name in sorted(inside) if not name.startswith(f"{SHELL_CI}/containers/")]
    for name in (*names, *git.files_with_words(checkout.root, [SHELL_CI], ["."], untracked=True)):
        text = checkout.text(name) or ""
        is_profile = name.startswith(f"{ENVS}/") and not name.endswith(".md")
        is_script = is_profile or name.endswith(_SCRIPT_ENDINGS) or text.startswith("#!")
        if is_script and (name in names or SHELL_CI in without_comments(text)):
            yield name


def _named_in(code: str, candidates: Iterable[str]) -> Iterator[str]:
    """Yield the files that some code names. What names the profiles' folder may source any of them."""
    for name in candidates:
        word = r"envs(/|(?<=/envs)\b)" if name.startswith(ENVS) else re.escape(PurePosixPath(name).name)
        if re.search(rf"(?<![\w.-]){word}", code):
            yield name

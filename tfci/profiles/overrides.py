"""Overrides from TFCI_* variables and --set, and the search for misspelt names among them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from tfci.errors import closest_match, did_you_mean
from tfci.profiles.layers import Assignment, Origin
from tfci.profiles.project_vars import is_var
from tfci.profiles.settings import FREE_SECTIONS, KEY_OF_VARIABLE, SETTINGS, setting
from tfci.profiles.values import VARIABLE_NAME
from tfci.workspace.checkout import SHELL_CI, Checkout

PREFIX = "TFCI_"


def from_variables(environ: Mapping[str, str]) -> list[Assignment]:
    """Return an assignment for each TFCI_* variable."""
    return [
        Assignment(KEY_OF_VARIABLE.get(name, f"export.{name}"), value, Origin(f"${name}"), literal=True)
        for name, value in environ.items()
        if name.startswith(PREFIX) and VARIABLE_NAME.fullmatch(name) and name != "TFCI_GIT_DIR"
    ]


def from_flags(flags: Iterable[str], problems: list[str]) -> list[Assignment]:
    """Return an assignment for each valid value of --set."""
    found = []
    for flag in flags:
        left, equals, value = flag.partition("=")
        name = left.removesuffix("+")
        key = KEY_OF_VARIABLE.get(name, f"export.{name}" if name.startswith(PREFIX) else name)
        origin = Origin(f"--set {name}")
        section, _, own_name = key.partition(".")
        is_free_name = section in FREE_SECTIONS and VARIABLE_NAME.fullmatch(own_name)
        if not equals:
            problems.append(f"{origin}: write KEY=VALUE, or KEY+=VALUE to append.")
        elif key not in SETTINGS and not is_free_name:
            problems.append(
                f"{origin}: unknown key '{name}'.{did_you_mean(name, [*SETTINGS, *KEY_OF_VARIABLE])}"
            )
        elif name != left and not (setting(key).form.is_list or is_var(key)):
            problems.append(f"{origin}: '{name}' is not a list, so nothing can be appended.")
        else:
            found.append(Assignment(key, value, origin, append=name != left, literal=True))
    return found


def literal_warnings(given: Iterable[Assignment]) -> Iterator[str]:
    """Warn of each override that has what would be a reference in a profile."""
    for override in given:
        for name in re.findall(r"\$\{([\w.]+)(?:\}|:-)", override.value):
            if name == "commit" or name in SETTINGS or name.startswith("env.") or is_var(name):
                yield (
                    f"{override.origin}: an override is literal, so ${{{name}}} is not expanded. "
                    "Write the value itself, or set it in a profile."
                )


def as_flag(override: Assignment) -> str:
    """Write an override as --set takes it."""
    operator = "+=" if override.append else "="
    return f"{override.key}{operator}{override.value}"


def intended_name(name: str, declared: Collection[str], checkout: Checkout) -> str | None:
    """Return the known variable that `name` misspells. A name that the checkout's scripts read is no typo."""
    known = {variable.removeprefix(PREFIX) for variable in (*KEY_OF_VARIABLE, *declared)}
    match = closest_match(name.removeprefix(PREFIX).upper(), known, cutoff=0.84)
    if match is None:
        return None
    scripts = (checkout.text(str(path)) or "" for path in (checkout.root / SHELL_CI).glob("**/*.sh"))
    return None if any(name in text.replace(PREFIX + match, "") for text in scripts) else PREFIX + match

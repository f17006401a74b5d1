"""Overrides from TFCI_* variables and --set, and the search for misspelt names among them."""

import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from tfci.errors import closest_match, did_you_mean
from tfci.profiles.layers import Assignment, Origin
from tfci.profiles.settings import FREE_SECTIONS, KEY_OF_VARIABLE, SETTINGS, setting
from tfci.profiles.values import VARIABLE_NAME, is_var
from tfci.workspace.checkout import SHELL_CI, Checkout

PREFIX = "TFCI_"
AXES_VARIABLE = "TFCI_AXES"  # It hands a job of `matrix --list` its matrix, and sets nothing.
_NO_OVERRIDES = ("TFCI_GIT_DIR", AXES_VARIABLE)
_ONE_STRING = re.compile(
    r"""  "(?:[^"\\]|\\.)*"  |  '[^']*'  |  "{3}.*"{3}  |  '{3}.*'{3}  """, re.DOTALL | re.VERBOSE
)
# Its first item has a quote or a brace, or its first bracket closes at the very end. No useful glob is so.
_ARRAY = re.compile(
    r"""\[(?:  \s*["'{\u2018\u201c].*  |  (?:[^][]|\[[^][]*\])*\]  )""", re.DOTALL | re.VERBOSE
)


def from_variables(environ: Mapping[str, str]) -> list[Assignment]:
    """Return an assignment for each TFCI_* variable."""
    return [
        _override(KEY_OF_VARIABLE.get(name, f"export.{name}"), value, Origin(f"${name}"))
        for name, value in environ.items()
        if name.startswith(PREFIX) and VARIABLE_NAME.fullmatch(name) and name not in _NO_OVERRIDES
    ]


def from_flags(flags: Iterable[str], problems: list[str]) -> list[Assignment]:
    """Return an assignment for each valid value of --set."""
    found = []
    for flag in flags:
        left, equals, value = flag.partition("=")
        if left.removesuffix("+").endswith(" "):  # KEY = VALUE, as in a file.
            left, value = left.replace(" ", ""), value.strip()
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
            found.append(_override(key, value, origin, append=name != left))
    return found


def _override(key: str, text: str, origin: Origin, *, append: bool = False) -> Assignment:
    return Assignment(key, text, origin, append, literal=True, is_override=True)


def value_of(override: Assignment, *, is_list: bool) -> Any:
    """Return an override's text, or its value if it is written as a TOML array or string."""
    key, text = override.key, override.value.strip()
    is_json = setting(key).form.style == "json"
    if key.startswith(f"export.{PREFIX}"):  # It is for a script, which expects what a shell would give.
        return override.value
    if _ONE_STRING.fullmatch(text):
        if is_list and not is_json:  # Among words, quotes make one word.
            return "" if text == '""' else text
        advice = "Put a backslash only between single quotes"
    elif _ARRAY.fullmatch(text) and not key.startswith("export."):
        advice = """Write '["a", "b"]', so that the shell keeps the inner quotes"""
    else:
        return override.value
    try:
        [value] = tomllib.loads(f"value = {text}").values()
    except (ValueError, RecursionError):
        if text.startswith("[") and (is_json or not is_list):  # It may be JSON, or text in brackets.
            return override.value
        raise ValueError(f"this looks like TOML, but is not valid. {advice}") from None
    return value


def literal_warnings(given: Iterable[Assignment]) -> Iterator[str]:
    """Warn of each override that would mean something else in a profile."""
    for override in given:
        if setting(override.key).form.style == "words" and re.fullmatch(
            r'"+[^"\s]+\s[^"]*"+', override.value
        ):
            yield (
                f"{override.origin}: the quotes make this one word. "
                """Write ["a", "b"] for two words, or ["a b"] for one."""
            )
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


def intended_name(
    name: str, declared: Collection[str], checkout: Checkout, reads_scripts: bool
) -> str | None:
    """Return the known variable that `name` misspells. A name that the checkout's scripts read is no typo."""
    known = {variable.removeprefix(PREFIX) for variable in (*KEY_OF_VARIABLE, *declared)}
    match = closest_match(name.removeprefix(PREFIX).upper(), known, cutoff=0.84)
    if match is None:
        return None
    paths = (checkout.root / SHELL_CI).glob("**/*.sh") if reads_scripts else ()
    scripts = (checkout.text(str(path)) or "" for path in paths)
    return None if any(name in text.replace(PREFIX + match, "") for text in scripts) else PREFIX + match

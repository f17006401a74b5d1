"""Showing settings for `tfci env`: as lines for a person, and as assignments for a shell or a dotenv file."""

import shlex
from collections.abc import Iterator, Mapping

from tfci.errors import UsageError, did_you_mean
from tfci.profiles.config import Config
from tfci.profiles.settings import KEY_OF_VARIABLE, SETTINGS, setting
from tfci.profiles.values import UNSET_MARKER, VARS_PREFIX, is_var
from tfci.report.text import Line, short_path

_TENSORFLOW_KEYS = ("wheel.", "host.find")


def assignment_lines(config: Config) -> Iterator[Line]:
    """Yield each variable that is worth showing, and is not empty."""
    return (_assignment(name, value) for name, value in _worth_showing(config).items() if value)


def explanation_lines(config: Config) -> Iterator[Line]:
    """Yield each variable that has a value or was assigned, with every assignment's origin."""
    for name, value in _worth_showing(config).items():
        if value or config.changes.get(_key_of(name)):
            yield from _explanation(config, name, value)


def setting_lines(config: Config, wanted: str) -> Iterator[Line]:
    """Explain one setting, which is named by its key or by its variable."""
    variables = _with_vars(config)
    names = {name: name for name in variables} | {_key_of(name): name for name in variables}
    if wanted not in names:
        raise UsageError(f"There is no setting '{wanted}'.{did_you_mean(wanted, names)}")
    name = names[wanted]
    yield from _explanation(config, name, variables[name])
    if known := SETTINGS.get(_key_of(name)):
        yield [(known.description, "")]


def _with_vars(config: Config) -> dict[str, str]:
    """Return the variables, and then the project's `[vars]`, which are not exported, by their keys."""
    own = {VARS_PREFIX + name: value for name, value in sorted(config.settings.vars.items())}
    texts = {key: UNSET_MARKER.sub("", setting(key).form.render(value)) for key, value in own.items()}
    return config.settings.variables() | texts


def _worth_showing(config: Config) -> Mapping[str, str]:
    """Return the variables. Outside TensorFlow, leave out the defaults that are for its jobs."""
    variables = _with_vars(config)
    if config.catalog.base():
        return variables
    return {
        name: value
        for name, value in variables.items()
        if config.changes.get(_key_of(name)) or not _key_of(name).startswith(_TENSORFLOW_KEYS)
    }


def _key_of(variable: str) -> str:
    if is_var(variable):
        return variable
    return KEY_OF_VARIABLE.get(variable, f"export.{variable}")


def _explanation(config: Config, name: str, value: str) -> Iterator[Line]:
    key = _key_of(name)
    changes = config.changes.get(key, ())
    yield [*_assignment(name, value), (f"  ({key})" if key != name else "", "dim")]
    for change in changes:
        text = UNSET_MARKER.sub(r"<\1 is not set>", setting(key).form.render(change.value))
        verb = "added" if change.append else "set"
        yield [(f"    {short_path(str(change.origin))}", "cyan"), (f" {verb} ", "dim"), (text or '""', "")]
    if not changes:
        yield [("    tfci's default", "dim")]


def changed_variables(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    """Return the new value of each variable that differs. One that is absent counts as empty."""
    names = sorted(name for name in {*before, *after} if before.get(name, "") != after.get(name, ""))
    return {name: after.get(name, "") for name in names}


def difference_lines(config: Config, other: Config) -> Iterator[Line]:
    """Yield the old and the new value of each changed variable."""
    before = _with_vars(config)
    for name, value in changed_variables(before, _with_vars(other)).items():
        yield [(f"- {name}={before.get(name, '')}", "red")]
        yield [(f"+ {name}={value}", "green")]


def as_shell(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def as_dotenv(variables: Mapping[str, str]) -> str:
    return "".join(f"{name}={_dotenv_quoted(value)}\n" for name, value in variables.items())


def _assignment(name: str, value: str) -> Line:
    return [(name, "bold"), ("=", "dim"), (value, "")]


def _dotenv_quoted(value: str) -> str:
    """Quote a value so that a shell which sources it runs nothing, and a dotenv reader gets it whole."""
    if "'" not in value and "\\" not in value:
        return f"'{value}'"
    escaped = "".join(f"\\{letter}" if letter in '\\"$`' else letter for letter in value)
    return f'"{escaped}"'

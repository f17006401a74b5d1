"""The environment variables that a plan gives its commands."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from tfci.jobs.bazel_flags import common_args
from tfci.jobs.publishing import PUBLISHING_SWITCHES
from tfci.plan import Where
from tfci.profiles.config import Config
from tfci.profiles.settings import SETTINGS
from tfci.profiles.values import split_names
from tfci.system import search_path

# A glob in docker.pass_env leaves these to the image.
_PASSED_ONLY_BY_NAME = ("HOME", "PATH", "USER")


def exported_variables(config: Config, *, may_publish: bool) -> Mapping[Where, Mapping[str, str]]:
    """Return the variables to add to a command's environment, on the host and in the container."""
    bazel_args = SETTINGS["bazel.args"]
    on_host = config.variables()
    if not may_publish:
        on_host |= {SETTINGS[key].variable: "" for key in PUBLISHING_SWITCHES}
    on_host[bazel_args.variable] = bazel_args.form.render(tuple(common_args(config)))
    from_settings = {name: value for name, value in on_host.items() if name != "PATH"}
    if (path := path_in_container(config)) is not None:
        from_settings["PATH"] = path
    return {"host": on_host, "container": search_path.layered(passed_from_host(config), from_settings)}


def path_in_container(config: Config) -> str | None:
    """Return the PATH that the settings give a container. None leaves the image's."""
    path = config.settings.export.get("PATH")
    if path is None or not config.shell_sets_path:
        return path
    # Bash has put the host's PATH into it, which means nothing in the image.
    path = search_path.as_extension(path, config.environ.get("PATH", ""))
    return path if search_path.extends(path) else None


def passed_from_host(config: Config) -> dict[str, str]:
    """Return the variables of this machine that docker.pass_env hands to the container."""
    patterns = split_names(config.settings.docker.pass_env)
    passed = {}
    for name, value in config.environ.items():
        matches_glob = any(fnmatchcase(name, pattern) for pattern in patterns)
        if name in patterns or (matches_glob and name not in _PASSED_ONLY_BY_NAME):
            passed[name] = value
    return passed

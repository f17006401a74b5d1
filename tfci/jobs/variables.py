"""The environment variables that a plan gives its commands."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from tfci.jobs.publishing import PUBLISHING_SWITCHES
from tfci.plan import Where
from tfci.profiles.config import Config
from tfci.profiles.settings import SETTINGS

# A glob in docker.pass_env leaves these to the image.
_PASSED_ONLY_BY_NAME = ("HOME", "PATH", "USER")


def exported_variables(config: Config, *, may_publish: bool) -> Mapping[Where, Mapping[str, str]]:
    """Return the variables to add to a command's environment, on the host and in the container."""
    on_host = config.variables()
    if not may_publish:
        on_host |= {SETTINGS[key].variable: "" for key in PUBLISHING_SWITCHES}
    from_settings = dict(on_host)
    if config.shell_sets_path:
        del from_settings["PATH"]  # That is the host's, and means nothing in the image.
    return {"host": on_host, "container": _passed_from_host(config) | from_settings}


def _passed_from_host(config: Config) -> dict[str, str]:
    patterns = config.settings.docker.pass_env
    passed = {}
    for name, value in config.environ.items():
        matches_glob = any(fnmatchcase(name, pattern) for pattern in patterns)
        if name in patterns or (matches_glob and name not in _PASSED_ONLY_BY_NAME):
            passed[name] = value
    return passed

"""The variables that Bazel passes on from tfci's own environment, in a form that can be stored.

Each variable that is set has a marker in place of its value. All secrets have the same one, so that a new
token changes nothing.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tfci.bazel import arguments
from tfci.jobs import docker_args
from tfci.jobs.variables import passed_from_host
from tfci.masking import Masker
from tfci.plan import Command, Step
from tfci.profiles.config import Config
from tfci.request import names_folder
from tfci.util.files import digest
from tfci.workspace import git
from tfci.workspace.checkout import Checkout

_PASSING_FLAGS = ("--test_env", "--action_env", "--host_action_env", "--repo_env")
# Bazel passes these on by itself, unless its action environment is strict.
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_SECRET = "secret"
# Enough to notice a change, and so few that any marker fits countless values.
_MARKER_DIGITS = 4
# With these words, a test or a repository rule asks for variables that no flag names.
_ASKS_FOR_VARIABLES = ("env_inherit", "inherited_environment", "environ", "getenv")
_BUILD_FILES = ("*.bzl", "*BUILD", "*BUILD.bazel")
_CHOOSE_COMPILER = ("CC", "BAZEL_COMPILER", "BAZEL_CXXOPTS", "BAZEL_LINKOPTS", "CPLUS_INCLUDE_PATH")


def of_steps(config: Config, steps: Iterable[Step], masker: Masker) -> dict[str, str]:
    """Return the variables that the flags of some steps pass on."""
    return _markers(values_of_steps(config, steps), masker)


def values_of_steps(config: Config, steps: Iterable[Step]) -> dict[str, str]:
    """Return the same variables with their values, which must not be stored."""
    names: set[str] = set()
    for step in steps:
        if isinstance(step, Command) and step.bazel and step.bazel.events:
            in_force = config.rc.flags_in_force(step.line.verb, step.line.words)
            names.update(_names_in(in_force, on_host=step.where == "host"))
    return {name: value for name, value in _from_outside(config).items() if name in names}


def mentioned(config: Config, masker: Masker) -> dict[str, str]:
    """Return the variables that the checkout's rules may ask for. It takes a search, so few runs do it."""
    values = _from_outside(config)
    names = set(_CHOOSE_COMPILER)
    if config.checkout.repository:
        for text in _texts_that_ask(config.checkout):
            names.update(re.findall(r"""["']([A-Za-z]\w*)["']""", text))
    return _markers({name: value for name, value in values.items() if name in names}, masker)


def digest_of(variables: Mapping[str, str]) -> str:
    """Return one hash of some variables' markers."""
    return digest(json.dumps(variables, sort_keys=True).encode())


def named_with_values(variables: Mapping[str, str]) -> list[str]:
    """Return the names of those that a project chose to pass on, and that are no secrets."""
    names = (name for name, marker in variables.items() if marker != _SECRET)
    return [name for name in names if name not in _SEARCH_PATHS and not names_folder(name)]


def _texts_that_ask(checkout: Checkout) -> list[str]:
    """Return the build files that ask for variables, and those that they load, which may hold the names."""
    texts = [
        checkout.text(file) or ""
        for file in git.files_with_words(checkout.root, _ASKS_FOR_VARIABLES, _BUILD_FILES)
    ]
    loaded = {name for text in texts for name in re.findall(r"""[:/]([\w.+-]+\.bzl)["']""", text)}
    files = git.run(checkout.root, "ls-files", "-z", "*.bzl").stdout.split("\0") if loaded else []
    return [*texts, *(checkout.text(file) or "" for file in files if file.rpartition("/")[2] in loaded)]


def _names_in(in_force: Sequence[str], *, on_host: bool) -> Iterator[str]:
    for flag in arguments.parse(in_force):
        if flag.name in _PASSING_FLAGS and "=" not in flag.value:
            yield flag.value
    if on_host and not arguments.is_on(in_force, "--incompatible_strict_action_env", default=False):
        yield from _SEARCH_PATHS


def _from_outside(config: Config) -> dict[str, str]:
    """Return the variables that reach Bazel, apart from those that the settings and the image give."""
    docker = config.settings.docker
    if not docker.enable:
        values = dict(config.environ)
    else:
        args = docker_args.located(docker.args, config.checkout)
        values = docker_args.variables(args, config.checkout, config.environ) | passed_from_host(config)
    own = config.variables().keys() - {"PATH"}  # A project's PATH may extend the one in force.
    return {name: value for name, value in values.items() if name not in own}


def _markers(values: Mapping[str, str], masker: Masker) -> dict[str, str]:
    markers = {}
    for name, value in sorted(values.items()):
        if masker.finder.is_secret(name, value):
            markers[name] = _SECRET
        else:
            markers[name] = digest(json.dumps([name, masker.text(value)]).encode())[:_MARKER_DIGITS]
    return markers

"""The text of a first tfci.toml, for `tfci init`."""

import json
import os
import re

from tfci.bazel import arguments
from tfci.bazel.rc import BazelRc
from tfci.errors import CannotRun, UsageError
from tfci.execution.containers.engine import Engine, ImageInfo
from tfci.profiles.settings import SETTINGS
from tfci.system.machine import HOST_OS
from tfci.workspace.checkout import WORKSPACE_FILES, Checkout

_NO_IMAGE = "none"
_OFFICIAL_IMAGE = "gcr.io/bazel-public/bazel"
_STRICT = "--incompatible_strict_action_env"
_TEMPLATE = """\
# tfci's settings for this project. `tfci env --explain` shows them, and `tfci doctor` checks them.
format = 1
default_profiles = "disk_cache"

[docker]
{docker}

[append.bazel]
# For every build and test. A strict environment has a fixed PATH, so that machines can share a cache.
# For tools outside the system's folders, add "--action_env=PATH=..." with the whole value.
args = {flags}

[jobs.build]
description = "Build everything"
steps = [{{ bazel = ["build", "//..."] }}]

[jobs.test]
description = "Run every test"
steps = [{{ bazel = {test} }}]
"""
_CONTAINER = """\
enable = true
# {about}
image = "{image}"  # needs Bazel, a POSIX shell, and the tools that the build calls
pull = {pull}
# packages = ["packages.txt"]  # apt packages to add to the image, one name a line"""
_PIN_IT = (
    "Pin it as NAME@sha256:DIGEST. In CI, --affected cannot know that a tag gave the base the same image."
)


def draft(checkout: Checkout, image: str | None) -> tuple[str, list[str]]:
    """Return the text of a workspace's tfci.toml, and what is left for the user to do."""
    if not any((checkout.root / name).exists() for name in WORKSPACE_FILES):
        raise UsageError(
            f"{checkout.root} is no Bazel workspace.", "Run this beside MODULE.bazel or WORKSPACE."
        )
    rc = BazelRc(checkout.root)
    common = ["--config=ci"] if rc.defines("build", "ci") else []
    for_tests = ["--config=ci"] if rc.defines("test", "ci") and not common else []
    in_force = rc.flags_in_force("test", [*common, *for_tests])
    if not arguments.values(in_force, "--test_output"):
        for_tests.append("--test_output=errors")
    common.append("--keep_going")
    # A project that has turned it off needs the caller's PATH.
    if arguments.is_on(in_force, _STRICT, default=True):
        common.append(_STRICT)
    has_containers = HOST_OS == "linux"
    docker, to_do = _docker_table(image or (_official_image(checkout) if has_containers else _NO_IMAGE))
    if image and image != _NO_IMAGE and not has_containers:
        to_do.append(f"On this machine, add the profile no_docker: tfci runs no containers on {HOST_OS}.")
    # For a list of strings, JSON is valid TOML.
    flags, test = json.dumps(common), json.dumps(["test", *for_tests, "//..."])
    return _TEMPLATE.format(docker=docker, flags=flags, test=test), to_do


def _docker_table(name: str) -> tuple[str, list[str]]:
    """Return the lines of [docker], and what the user must do if the image can still move."""
    if name == _NO_IMAGE:
        return "enable = false  # Jobs use this machine's Bazel and tools.", []
    if "@" in name:
        return _CONTAINER.format(about="It is pinned by its digest.", image=name, pull="true"), []
    local = _local_image(name)
    if local and not local.digests:
        to_do = f"Before other machines can use {name}, which was built here, push it and pin docker.image."
        return _CONTAINER.format(about=_PIN_IT, image=name, pull="false"), [to_do]
    if local and (pinned := _pinned(name, local)):
        about = f"This is {name}, pinned so that it cannot move."
        return _CONTAINER.format(about=about, image=pinned, pull="true"), []
    to_do = f"Pin docker.image as NAME@sha256:DIGEST, since {name} can move. `docker pull` prints the digest."
    return _CONTAINER.format(about=_PIN_IT, image=name, pull="true"), [to_do]


def _pinned(name: str, image: ImageInfo) -> str:
    """Return the image's name with its digest in that same repository, or an empty string."""
    repository = re.sub(r":[\w.-]+$", "", name)
    for known, _, digest in (one.partition("@") for one in image.digests):
        if _short(known) == _short(repository):
            return f"{known}@{digest}"
    return ""


def _short(repository: str) -> str:
    """Return a repository as Docker spells it. Podman spells out the default registry."""
    return repository.removeprefix("docker.io/").removeprefix("library/")


def _official_image(checkout: Checkout) -> str:
    version = re.match(r"\s*(\d+\.\d+\.\d+)\s", f"{checkout.text('.bazelversion') or ''}\n")
    return f"{_OFFICIAL_IMAGE}:{version[1] if version else 'latest'}"


def _local_image(name: str) -> ImageInfo | None:
    try:
        return Engine(os.environ.get(SETTINGS["docker.engine"].variable, "auto")).image(name)
    except CannotRun:
        return None

"""Writing a first tfci.toml, for `tfci init`."""

import json
import os
import re
from pathlib import Path

from tfci.bazel import arguments
from tfci.bazel.rc import BazelRc
from tfci.errors import CannotRun, UsageError
from tfci.execution.containers.engine import Engine
from tfci.profiles.settings import SETTINGS
from tfci.util.files import write_atomically
from tfci.workspace.checkout import PROJECT_FILE, SHELL_CI, WORKSPACE_FILES, Checkout

_OFFICIAL_IMAGE = "gcr.io/bazel-public/bazel"
_TEMPLATE = """\
# tfci's settings for this project. `tfci env --explain` shows them, and `tfci doctor` checks them.
format = 1
default_profiles = "disk_cache"

[docker]
enable = true
# Pin it as NAME@sha256:DIGEST. In CI, --affected cannot know that a tag gave the base the same image.
image = {image}  # needs Bazel, a POSIX shell, and the tools that the build calls
pull = {pull}
# packages = ["packages.txt"]  # apt packages to add to the image, one name a line

[append.bazel]
args = {flags}  # for every build and test

[jobs.build]
description = "Build everything"
steps = [{{ bazel = ["build", "//..."] }}]

[jobs.test]
description = "Run every test"
steps = [{{ bazel = {test} }}]
"""


def create(checkout: Checkout, image: str | None) -> Path:
    """Write tfci.toml in a Bazel workspace that has none, and return its path."""
    path = checkout.root / PROJECT_FILE
    if path.exists():
        raise UsageError(f"{path} exists already.", "Edit it, or delete it to start again.")
    if checkout.has_shell_ci:
        raise UsageError(
            f"This checkout has {SHELL_CI}, so it needs no {PROJECT_FILE}.", "See `tfci profiles list`."
        )
    if not any((checkout.root / name).exists() for name in WORKSPACE_FILES):
        raise UsageError(
            f"{checkout.root} is no Bazel workspace.", "Run this beside MODULE.bazel or WORKSPACE."
        )
    rc = BazelRc(checkout.root)
    common = ["--config=ci"] if rc.defines("build", "ci") else []
    for_tests = ["--config=ci"] if rc.defines("test", "ci") and not common else []
    if not arguments.values(rc.flags_in_force("test", [*common, *for_tests]), "--test_output"):
        for_tests.append("--test_output=errors")
    values = {
        "image": image or _official_image(checkout),
        "pull": not (image and _was_built_here(image)),
        "flags": common,
        "test": ["test", *for_tests, "//..."],
    }
    # For these types, JSON is valid TOML.
    text = _TEMPLATE.format(**{key: json.dumps(value) for key, value in values.items()})
    _ignore_output_folder(checkout)
    write_atomically(path, text.encode())
    return path


def _ignore_output_folder(checkout: Checkout) -> None:
    """Add the output folder to .bazelignore, or a `glob(["**"])` at the root would take in every log."""
    path, name = checkout.root / ".bazelignore", os.fsencode(SETTINGS["output.dir"].default)
    text = path.read_bytes() if path.exists() else b""
    if name not in (line.strip().rstrip(b"/") for line in text.splitlines()):
        newline = b"\r\n" if b"\r\n" in text else b"\n"
        if text and not text.endswith(b"\n"):
            text += newline
        write_atomically(path, text + name + newline)


def _official_image(checkout: Checkout) -> str:
    version = re.match(r"\s*(\d+\.\d+\.\d+)\s", f"{checkout.text('.bazelversion') or ''}\n")
    return f"{_OFFICIAL_IMAGE}:{version[1] if version else 'latest'}"


def _was_built_here(name: str) -> bool:
    try:
        image = Engine(os.environ.get(SETTINGS["docker.engine"].variable, "auto")).image(name)
    except CannotRun:
        return False
    return image is not None and not image.digests

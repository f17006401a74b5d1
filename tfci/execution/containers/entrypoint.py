"""Telling the user of an entrypoint that is skipped, since tfci starts each command by itself."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from tfci.execution.containers.engine import ImageInfo
from tfci.jobs import docker_args

# An entrypoint of only these words sets nothing up.
_PLAIN_WORDS = {"", "--", "-c", "-g", "-s", "bash", "bazel", "bazelisk", "dumb-init", "env", "sh", "tini"}
_FOLDER = re.compile(r"\A[\w./-]*/")


class Skipped(NamedTuple):
    """What is skipped, and what the user can do about it."""

    message: str
    fix: str


def skipped(program: str, name: str, image: ImageInfo, args: Sequence[str]) -> Skipped | None:
    """Describe the entrypoint that an image has under some `docker.args`, if it may set variables."""
    given = docker_args.values(args, "--entrypoint")[-1:]
    words = given or image.entrypoint
    if _PLAIN_WORDS.issuperset(_FOLDER.sub("", word) for word in words):
        return None
    listing = shlex.join([program, "run", "--rm", *(f"--entrypoint={one}" for one in given), name, "env"])
    return Skipped(
        f"tfci skips the image's ENTRYPOINT, {shlex.join(words)}, and so any variables that it sets.",
        f"`{listing}` may list them. Set those that you need in [export], or with ENV in the image. "
        "Then add --entrypoint= to docker.args, which ends this warning.",
    )

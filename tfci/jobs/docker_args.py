"""What tfci must know of `docker.args`, which otherwise go to `docker run` unread."""

import itertools
from collections.abc import Mapping, Sequence

# Other names that the engines accept for an architecture.
_ARCHITECTURES = {
    "x86_64": "amd64",
    "x86-64": "amd64",
    "aarch64": "arm64",
    "i386": "386",
    "armhf": "arm/v7",
    "armel": "arm/v6",
}


def values(args: Sequence[str], name: str) -> list[str]:
    """Return each value that an option is given, as `--name=value` or as `--name value`."""
    found = []
    for word, following in itertools.pairwise([*args, ""]):
        if word == name:
            found.append(following)
        elif word.startswith(f"{name}="):
            found.append(word.partition("=")[2])
    return found


def platform(args: Sequence[str], environ: Mapping[str, str]) -> str:
    """Return the image's platform as OS/ARCH[/VARIANT], or an empty string for the engine's own."""
    given = values(args, "--platform")
    text = (given[-1] if given else environ.get("DOCKER_DEFAULT_PLATFORM", "")).lower()
    if text in ("", "linux"):
        return ""
    parts = text.split("/") if "/" in text else ["linux", text]
    return "/".join(_ARCHITECTURES.get(part, part) for part in parts)

"""What tfci must know of `docker.args`, which otherwise go to `docker run` unread."""

import csv
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

# Other names that the engines accept for an architecture.
_ARCHITECTURES = {
    "x86_64": "amd64",
    "x86-64": "amd64",
    "aarch64": "arm64",
    "i386": "386",
    "armhf": "arm/v7",
    "armel": "arm/v6",
}


class Mount(NamedTuple):
    """What a container has at a path."""

    source: Path | None  # None for one of the engine's volumes.
    target: Path


def values(args: Sequence[str], name: str) -> list[str]:
    """Return each value that an option is given, as `--name=value`, `--name value` or `-nvalue`."""
    found = []
    for word, following in itertools.pairwise([*args, ""]):
        if word == name:
            found.append(following)
        elif word.startswith(f"{name}="):
            found.append(word.partition("=")[2])
        elif not name.startswith("--") and word.startswith(name):
            found.append(word.removeprefix(name))
    return found


def mounts(args: Sequence[str]) -> Iterator[Mount]:
    """Yield each bind mount and named volume."""
    unbundled = [re.sub(r"^-[diPqt]+v", "-v", word) for word in args]  # As in -itv.
    for value in (*values(unbundled, "-v"), *values(args, "--volume")):
        source, *rest = value.split(":")
        if rest:
            yield _mount(source, rest[0])
    for row in csv.reader(values(args, "--mount")):
        fields = {key.lower(): value for key, _, value in (field.partition("=") for field in row)}
        source = fields.get("source") or fields.get("src", "")
        target = fields.get("target") or fields.get("destination") or fields.get("dst")
        if source and target:
            yield _mount(source, target)
    if values(args, "--volumes-from"):  # They may be at any path.
        yield Mount(None, Path("/"))


def _mount(source: str, target: str) -> Mount:
    return Mount(Path(source) if source.startswith(("/", ".")) else None, Path(target))


def platform(args: Sequence[str], environ: Mapping[str, str]) -> str:
    """Return the image's platform as OS/ARCH[/VARIANT], or an empty string for the engine's own."""
    given = values(args, "--platform")
    text = (given[-1] if given else environ.get("DOCKER_DEFAULT_PLATFORM", "")).lower()
    if text in ("", "linux"):
        return ""
    parts = text.split("/") if "/" in text else ["linux", text]
    return "/".join(_ARCHITECTURES.get(part, part) for part in parts)

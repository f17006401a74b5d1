"""What tfci must know of `docker.args`, which otherwise go to `docker run` unread."""

import csv
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tfci.workspace import worktree
from tfci.workspace.checkout import Checkout

# Each matches an option with a relative path, in words that are joined by NULs.
_RELATIVE_PATHS = (
    r"(?P<option>\0-[diPqt]*v[=\0]?|\0--volume[=\0])(?P<path>\.[^:\0]*)(?P<rest>:[^\0]*)",
    r"(?P<option>\0--mount[=\0](?:[^\0]*,)?(?i:src|source)=)(?P<path>\.[^,\0]*)(?P<rest>[^\0]*)",
    r"(?P<option>\0--env-file[=\0])(?P<path>[^/\0][^\0]*)(?P<rest>)",
)
_READS_ONLY = re.compile(r"^\0--env-file|[\0:,=](?:ro|readonly)(?:=true|=1)?(?:,|$)")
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


def located(args: Sequence[str], checkout: Checkout) -> tuple[str, ...]:
    """Return the arguments with absolute paths, since the engine would start from tfci's own folder."""

    def absolute(found: re.Match[str]) -> str:
        path = worktree.locate(checkout, found["path"], is_written=not _READS_ONLY.search(found[0]))
        return f"{found['option']}{path}{found['rest']}"

    text = "\0".join(["", *args])
    for pattern in _RELATIVE_PATHS:
        text = re.sub(pattern, absolute, text)
    return tuple(text.split("\0")[1:])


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


def variables(args: Sequence[str], checkout: Checkout, environ: Mapping[str, str]) -> dict[str, str]:
    """Return what `-e NAME` and `--env-file FILE` put into the container."""
    lines = re.findall(r"\0(?:-[diPqt]*e|--env)[=\0]?(\w+)(?=\0)", "\0".join(["", *args, ""]))
    for file in values(args, "--env-file"):
        lines += (checkout.text(file) or "").splitlines()
    found = {}
    for line in lines:
        name, has_value, value = line.strip().partition("=")
        if has_value or name in environ:
            found[name] = value if has_value else environ[name]
    return found


def built_from(rebuild_args: Sequence[str]) -> list[str]:
    """Return the words of `docker.rebuild_args` that may be the paths of its context and Dockerfile."""
    return [name for word in rebuild_args if (name := word.rpartition("=")[2].removeprefix("-f"))]


def platform(args: Sequence[str], environ: Mapping[str, str]) -> str:
    """Return the image's platform as OS/ARCH[/VARIANT], or an empty string for the engine's own."""
    given = values(args, "--platform")
    text = (given[-1] if given else environ.get("DOCKER_DEFAULT_PLATFORM", "")).lower()
    if text in ("", "linux"):
        return ""
    parts = text.split("/") if "/" in text else ["linux", text]
    return "/".join(_ARCHITECTURES.get(part, part) for part in parts)

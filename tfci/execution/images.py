"""Pulling, building and pushing images."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import docker
from docker.utils import parse_repository_tag

from tfci.errors import CannotRun, Mistakes
from tfci.events import Events
from tfci.execution import host
from tfci.execution.engine import WAY_OUT, Engine, program
from tfci.files import read_text
from tfci.units import format_size

DERIVED = "tfci-packages"
_TRIES = 4
_LASTING = re.compile(r"not found|manifest unknown|denied|unauthorized|no basic auth|invalid reference", re.I)
_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.*-]*(:[a-z0-9]+)?([=/][\w.:~+*-]+)?", re.ASCII)


class _Refused(Exception):
    """By the registry, as the engine passes it on."""


def pull(engine: Engine, name: str, events: Events, backoff: float, *, may_fail: bool) -> None:
    local = engine.image(name)
    if local and "@" in name:
        return  # A digest always names the same image.
    try:
        _transfer(engine.api.pull, engine, name, events, backoff, tries=2 if local else _TRIES)
    except _Refused as cause:
        if not (local or may_fail):
            raise CannotRun(
                f"Cannot pull {name}, and there is no local copy: {cause}",
                f"Check docker.image, the network and `docker login`. {WAY_OUT}",
            ) from None
        events.warn(
            f"Cannot pull {name}, so going on with{' the local copy' if local else 'out it'}: {cause}"
        )


def push(engine: Engine, name: str, events: Events, backoff: float) -> None:
    try:
        _transfer(engine.api.push, engine, name, events, backoff, tries=_TRIES)
    except _Refused as cause:
        raise CannotRun(f"Cannot push {name}: {cause}", "Check the network and `docker login`.") from None


def _transfer(
    call: Callable[..., Any], engine: Engine, name: str, events: Events, backoff: float, tries: int
) -> None:
    repository, tag = parse_repository_tag(name)
    for attempt in range(1, tries + 1):
        try:
            with engine.calling():
                try:
                    _follow(call(repository, tag or "latest", stream=True, decode=True), events)
                    return
                except docker.errors.APIError as error:
                    raise _Refused(error.explanation) from None
        except _Refused as cause:
            if attempt == tries or _LASTING.search(str(cause)):
                raise
            wait = backoff * 2 ** (attempt - 1)
            events.info(f"Try {attempt} of {tries} failed, and the next is in {wait:g}s: {cause}")
            time.sleep(wait)


def _follow(messages: Iterable[dict[str, Any]], events: Events) -> None:
    layers: dict[str, tuple[int, int]] = {}
    finished = False
    for message in messages:
        if error := message.get("errorDetail", {}).get("message") or message.get("error"):
            raise _Refused(error)
        status, detail = message.get("status", ""), message.get("progressDetail") or {}
        if status in ("Downloading", "Pushing") and detail.get("total"):
            layers[message["id"]] = (detail.get("current", 0), detail["total"])
            done, total = map(sum, zip(*layers.values(), strict=True))
            events.progress(f"{format_size(done)} of {format_size(max(done, total))}")
        elif status.startswith("Status:") or "digest: " in status:
            finished = True
            events.info(status)
    if not finished:
        raise _Refused("the transfer was cut short")


def build(engine: Engine, name: str, arguments: Sequence[str], cwd: Path, events: Events) -> None:
    # From version 23, BuildKit is the default, and asking for it fails where its plugin is missing.
    client = re.search(r"version (\d+)", engine.program("--version", timeout=engine.timeout).stdout)
    env = {"DOCKER_BUILDKIT": "1"} if client and int(client[1]) < 23 else {}
    cache = ["--cache-from", name] if engine.image(name) else []
    if code := host.run([program(), "build", *cache, "-t", name, *arguments], cwd, env, events.output):
        raise CannotRun(f"Cannot build {name}: docker build ended with code {code}.", "Its output is above.")


def read_packages(lists: Iterable[Path]) -> list[str]:
    names, problems = set(), []
    for path in lists:
        for number, line in enumerate(read_text(path).split("\n"), 1):
            name = line.partition("#")[0].strip()
            if name and not _PACKAGE.fullmatch(name):
                problems.append(f"{path}:{number}: '{name}' is not a package's name; write one a line.")
            names.add(name)
    if problems:
        raise Mistakes(problems)
    return sorted(names - {""})


def with_packages(
    engine: Engine, base: dict[str, Any], names: Sequence[str], scratch: Path, events: Events
) -> str:
    """The name of an image that is the base with these packages. It is built only if there is none."""
    name = f"{DERIVED}:{hashlib.sha256(json.dumps([base['Id'], names]).encode()).hexdigest()[:16]}"
    if engine.image(name):
        return name
    events.info(f"Building {name}, which adds {len(names)} package{'s' * (len(names) != 1)} to the image.")
    install = (
        'apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"'
    )
    lines = [
        f"FROM {(base['RepoTags'] or base['RepoDigests'] or [base['Id']])[0]}",
        "USER 0",
        f"RUN {json.dumps(['sh', '-c', f'{install} && rm -rf /var/lib/apt/lists/*', 'sh', *names])}",
    ]
    (context := scratch / "image").mkdir(parents=True, exist_ok=True)
    (context / "Dockerfile").write_text("\n".join(lines) + "\n")
    build(engine, name, ["--force-rm", str(context)], context, events)
    return name

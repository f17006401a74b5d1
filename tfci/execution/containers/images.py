"""Pulling, building and pushing images."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from tfci.errors import CannotRun, ConfigErrors
from tfci.events import Events
from tfci.execution.containers.endpoint import NO_DOCKER_HINT, require_program
from tfci.execution.containers.engine import Engine, ImageInfo, Refused, TransferUpdate
from tfci.executor import Executor
from tfci.jobs import docker_args
from tfci.util.files import read_text
from tfci.util.units import format_size

# The repository of the images that are made from package lists.
PACKAGES_REPOSITORY = "tfci-packages"
_TRIES = 4
_TRIES_WITH_LOCAL_COPY = 2
_PERMANENT_ERROR = re.compile(
    r"not found|manifest unknown|denied|unauthorized|no basic auth|invalid reference|no matching manifest"
    r"|no image found|does not match the specified platform",
    re.IGNORECASE,
)
_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.*-]*(:[a-z0-9]+)?([=/][\w.:~+*-]+)?", re.ASCII)


def pull(engine: Engine, name: str, platform: str, events: Events, backoff: float, *, may_fail: bool) -> None:
    """Pull an image. A failure is only a warning if there is a local copy, or with `may_fail`."""
    local = engine.image(name, platform)
    if local and local.is_for(platform) and "@" in name:
        return  # A digest always names the same image.
    try:
        login = engine.login_for(name)
    except Refused as error:
        events.warn(f"Pulling {name} without a login, because {error.reason}")
        login = {}
    start = partial(engine.pull, name, login, platform)
    try:
        _transfer(engine, start, name, events, backoff, _TRIES_WITH_LOCAL_COPY if local else _TRIES)
    except Refused as error:
        if local:
            events.warn(f"Cannot pull {name}, so going on with the local copy: {error.reason}")
        elif may_fail:
            events.warn(f"Cannot pull {name}, so going on without it: {error.reason}")
        else:
            raise CannotRun(
                f"Cannot pull {described(name, platform)}, and there is no local copy: {error.reason}",
                f"Check docker.image, the network and `{engine.program} login`. {NO_DOCKER_HINT}",
            ) from None


def described(name: str, platform: str) -> str:
    """Return an image's name for a message."""
    return f"{name} for {platform}" if platform else name


def push(engine: Engine, name: str, events: Events, backoff: float) -> None:
    """Push an image to its registry."""
    try:
        _transfer(engine, partial(engine.push, name, engine.login_for(name)), name, events, backoff, _TRIES)
    except Refused as error:
        raise CannotRun(
            f"Cannot push {name}: {error.reason}", f"Check the network and `{engine.program} login`."
        ) from None


def _transfer(
    engine: Engine,
    start: Callable[[], Iterable[TransferUpdate]],
    name: str,
    events: Events,
    backoff: float,
    tries: int,
) -> None:
    for attempt in range(1, tries + 1):
        try:
            if not _is_complete(engine, name, _show_progress(start(), events)):
                raise Refused(engine.title, "the transfer was cut short")
            return
        except Refused as error:
            if attempt == tries or _PERMANENT_ERROR.search(error.reason):
                raise
            wait = backoff * 2 ** (attempt - 1)
            events.info(f"Try {attempt} of {tries} failed, and the next is in {wait:g}s: {error.reason}")
            time.sleep(wait)


def _is_complete(engine: Engine, name: str, last: TransferUpdate | None) -> bool:
    """Return whether a transfer's last message is one that ends it. A cut connection gives no error."""
    if last is None:
        return False
    if _is_summary(last):
        return True
    # Podman ends a pull with no summary, but with a message about the image itself, by its ID.
    image = engine.image(name) if last.layer and last.status.endswith(" complete") else None
    return image is not None and image.id.removeprefix("sha256:").startswith(last.layer)


def _is_summary(update: TransferUpdate) -> bool:
    return update.status.startswith("Status:") or "digest: " in update.status


def _show_progress(updates: Iterable[TransferUpdate], events: Events) -> TransferUpdate | None:
    """Report a transfer as it goes, and return its summary, or else its last message."""
    layers: dict[str, TransferUpdate] = {}
    summary = update = None
    for update in updates:
        if update.status in ("Downloading", "Pushing") and update.bytes_total:
            layers[update.layer] = update
            done = sum(layer.bytes_done for layer in layers.values())
            total = sum(layer.bytes_total for layer in layers.values())
            events.progress(f"{format_size(done)} of {format_size(max(done, total))}")
        elif _is_summary(update):
            summary = update
            events.info(update.status)
    return summary or update


def build(
    engine: Engine, host: Executor, name: str, platform: str, arguments: Sequence[str], events: Events
) -> None:
    """Run the engine's `build`, with an earlier image of the same name as its cache."""
    program = require_program(engine.program)
    env, cache = {}, []
    # Podman uses local layers by itself, and its --cache-from means a registry's.
    if program == "docker":
        # From version 23, BuildKit is the default, and asking for it fails where its plugin is missing.
        client = re.search(r"version (\d+)", engine.run_program("--version", timeout=engine.timeout).stdout)
        env = {"DOCKER_BUILDKIT": "1"} if client and int(client[1]) < 23 else {}
        cache = ["--cache-from", name] if engine.image(name) else []
    if platform and not docker_args.values(arguments, "--platform"):  # A second one would add a platform.
        arguments = [f"--platform={platform}", *arguments]
    if code := host.run([program, "build", *cache, "-t", name, *arguments], env, events.output):
        raise CannotRun(
            f"Cannot build {name}: {program} build ended with code {code}.", "Its output is above."
        )


def read_packages(lists: Iterable[Path]) -> list[str]:
    """Return the apt packages that some files name, sorted."""
    names, problems = set(), []
    for path in lists:
        for number, line in enumerate(read_text(path).split("\n"), 1):
            name = line.partition("#")[0].strip()
            if name and not _PACKAGE.fullmatch(name):
                problems.append(f"{path}:{number}: '{name}' is not a package's name; write one a line.")
            names.add(name)
    if problems:
        raise ConfigErrors(problems)
    return sorted(names - {""})


def with_packages(
    engine: Engine,
    host: Executor,
    base: ImageInfo,
    platform: str,
    packages: Sequence[str],
    folder: Path,
    events: Events,
) -> str:
    """Return the name of an image that adds packages to a base. If there is none, build it from `folder`."""
    digest = hashlib.sha256(json.dumps([base.content, packages]).encode()).hexdigest()
    name = f"{PACKAGES_REPOSITORY}:{digest[:16]}"
    if engine.image(name):
        return name
    count = "1 package" if len(packages) == 1 else f"{len(packages)} packages"
    events.info(f"Building {name}, which adds {count} to the image.")
    install = (
        'apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"'
        " && rm -rf /var/lib/apt/lists/*"
    )
    lines = [
        f"FROM {(*base.tags, *base.digests, base.id)[0]}",
        "USER 0",
        f"RUN {json.dumps(['sh', '-c', install, 'sh', *packages])}",
    ]
    (folder / "Dockerfile").write_text("\n".join(lines) + "\n", encoding="utf-8")
    build(engine, host, name, platform, ["--force-rm", str(folder)], events)
    return name

"""Keeping one warm container for each checkout, and recreating it when it no longer fits."""

import contextlib
import csv
import getpass
import io
import json
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from tfci.errors import CannotRun
from tfci.events import Notifier
from tfci.execution.containers import homes, probe
from tfci.execution.containers.engine import ContainerInfo, Engine, EngineInfo
from tfci.execution.containers.executor import ROOT, ContainerExecutor
from tfci.execution.containers.spec import ContainerSpec, container_name, inode_of
from tfci.system import machine
from tfci.system.files import changed_ns
from tfci.util import log
from tfci.util.files import make_git_ignored_folder, write_atomically
from tfci.workspace.checkout import (
    SALT_IN_CONTAINER,
    Checkout,
    cache_home,
    downloads_dir,
)

CHECKOUT_LABEL = "tfci.checkout"
OWNER_LABEL = "tfci.cache"
_CALLER_LABEL = "tfci.caller"
_FINGERPRINT_LABEL = "tfci.spec"
_IMAGE_LABEL = "tfci.image"
_MOUNTS_LABEL = "tfci.mounts"
_CACHES_LABEL = "tfci.disk-caches"
_OUTSIDE_LABEL = "tfci.outside"
_ENGINE_FILE = "engine"
_NO_SOURCE = re.compile(r"source path does not exist|statfs .*no such file|is not shared from the host")
# Python build actions need the entry, and `rbe` mounts credentials under root's home.
_ADD_USER = """
grep -q "^[^:]*:[^:]*:$1:" /etc/passwd || printf '%s\\n' "$3:x:$1:$2::$4:/bin/sh" >>/etc/passwd
grep -q "^[^:]*:[^:]*:$2:" /etc/group || printf '%s\\n' "$3:x:$2:" >>/etc/group
[ ! -d /root ] || chmod a+x /root
"""


def ensure_container(engine: Engine, spec: ContainerSpec, notifier: Notifier) -> ContainerExecutor:
    """Return an executor for a running container that fits the spec, reusing the checkout's if it does."""
    for folder in spec.own_folders:
        folder.mkdir(parents=True, exist_ok=True)
    for folder in spec.folders:
        make_git_ignored_folder(folder)
    os.utime(spec.home)  # This is when it was last used.
    homes.write_bazel_files(spec)
    _switch_to(engine, spec.checkout)
    name = container_name(spec.checkout)
    if container := engine.container(name):
        reason = _reason_to_recreate(container, spec)
        if reason is None:
            return _executor(engine, container, spec)
        notifier.info(f"Replacing the container {name}: {reason}.")
        _remove_and_wait(engine, name)
    executor = _create(engine, spec)
    notifier.info(f"Started the container {name}.")
    homes.remove_unused(engine, spec.home, notifier)
    return executor


def engine_of(cache_dir: Path) -> str | None:
    """Return the name of the engine that has the container of a checkout's cache folder, if it had one."""
    try:
        return (cache_dir / _ENGINE_FILE).read_text(encoding="utf-8")
    except OSError:
        return None


def _switch_to(engine: Engine, checkout: Checkout) -> None:
    """Record the checkout's engine. A container on the other would have a server on the same output."""
    earlier = engine_of(checkout.cache_dir)
    if earlier != engine.program:
        if earlier:
            remove_container(checkout)
        write_atomically(checkout.cache_dir / _ENGINE_FILE, engine.program.encode())


def stop_leftovers(checkout: Checkout) -> bool:
    """Stop the step that a killed run left in the container. Return whether it was still running."""
    try:
        engine, name = Engine(engine_of(checkout.cache_dir) or "docker"), container_name(checkout)
        container = engine.container(name)
        caller = container.labels.get(_CALLER_LABEL, ROOT) if container else ROOT
        executor = ContainerExecutor(
            engine, name, checkout, caller, shared_folders=(checkout.root, checkout.run_dir)
        )
        stopped = executor.stop(checkout.step_pid_file)
        executor.restore_ownership()
        return stopped
    except CannotRun:
        return False  # If this run needs the engine, it will say what is wrong with it.


def remove_container(checkout: Checkout) -> None:
    """Remove a checkout's container, if it has had one and the engine can be reached."""
    if not (checkout.cache_dir / "homes").exists():
        return
    with contextlib.suppress(CannotRun):
        engine, name = Engine(engine_of(checkout.cache_dir) or "docker"), container_name(checkout)
        if engine.container(name):
            engine.remove_container(name)


def _reason_to_recreate(container: ContainerInfo, spec: ContainerSpec) -> str | None:
    if _IMAGE_LABEL not in container.labels:
        return "an earlier tfci made it"
    if container.labels[_IMAGE_LABEL] != spec.image.content:
        return "the image changed"
    if container.labels.get(_FINGERPRINT_LABEL) != spec.fingerprint:
        return "its arguments, or the files that they name, changed"
    if container.state != "running":
        return "it is not running"
    if not _ready_file(spec.checkout, container).exists():
        return "it was never finished"
    # A folder that was deleted and made again is still the old one inside the container.
    inodes = json.loads(container.labels[_MOUNTS_LABEL])
    intact = {Path(path) for path, inode in inodes.items() if inode_of(path) == inode}
    if any(intact.isdisjoint((mount, *mount.parents)) for mount in spec.mounts()):
        return "its folders changed"
    if not _cache_stamps(spec).items() <= json.loads(container.labels[_CACHES_LABEL]).items():
        return "its disk cache changed"
    seen, wanted = (
        json.loads(container.labels.get(_OUTSIDE_LABEL, "{}")).items(),
        _outside_stamps(spec).items(),
    )
    if not (wanted <= seen if spec.may_see_more else wanted == seen):
        return "the folders that Bazel's flags name changed"
    return None


def _outside_stamps(spec: ContainerSpec) -> dict[str, str]:
    """Return a text for each outside folder that changes if another takes its place.

    The mount holds on to the old one, so no other can get its inode.
    """
    folders = (marker.parent for marker in spec.outside_markers)
    return {str(folder): f"{inode_of(folder)} {folder.resolve()}" for folder in folders}


def _cache_stamps(spec: ContainerSpec) -> dict[str, int]:
    """Return a number for each disk cache that changes if it is deleted, or restored from an archive.

    That undoes a mount inside the checkout. It also frees the inode for reuse, so the inode cannot tell.
    """
    stamps = {}
    for cache, folder in spec.disk_caches.items():
        stamp = folder / ".tfci-stamp"  # A folder, since those who trim a cache delete its oldest files.
        stamp.mkdir(exist_ok=True)
        stamps[str(cache)] = changed_ns(stamp)
    return stamps


def _remove_and_wait(engine: Engine, name: str) -> None:
    engine.remove_container(name)
    deadline = time.monotonic() + engine.timeout
    while engine.container(name) and time.monotonic() < deadline:
        time.sleep(0.1)


def _create(engine: Engine, spec: ContainerSpec) -> ContainerExecutor:
    checkout, info, mounts = spec.checkout, engine.info(), spec.mounts()
    homes.prepare(spec)
    for stale in (checkout.step_pid_file, *checkout.run_dir.glob("ready-*")):
        stale.unlink(missing_ok=True)
    container, outside = _start_as_caller(engine, info, spec, mounts, ()), []
    # A path that the image or docker.args provides is the one that is meant, so a mount must not hide it.
    if missing := probe.missing(engine, container.id, spec.outside_markers):
        _remove_and_wait(engine, container.name)
        outside = spec.outside_mounts(missing)
        container = _start_as_caller(engine, info, spec, mounts, outside)
        if missing := probe.missing(engine, container.id, missing):
            engine.remove_container(container.name)
            raise probe.cannot_see(engine, missing[0].parent)
    executor = _executor(engine, container, spec)
    uid, gid = _user_of(spec, executor.caller).split(":")
    if uid != "0":
        executor.run_root_script(_ADD_USER, uid, gid, _user_name(), str(spec.home))
    homes.link_root_mounts(container, spec.home, [*mounts, *outside, *spec.disk_caches])
    homes.salt_images_caches(engine, container, checkout)
    _ready_file(checkout, container).touch()
    return executor


def _start_as_caller(
    engine: Engine, info: EngineInfo, spec: ContainerSpec, mounts: list[Path], outside: Sequence[Path]
) -> ContainerInfo:
    """Start a container as the user that the caller is likely to be there, and again if a look disagrees."""
    name = container_name(spec.checkout)
    writable = [mount for mount in mounts if not spec.is_borrowed(mount)]
    uid, gid = machine.user_ids()
    caller = ROOT if info.seems_rootless else f"{uid}:{gid}"
    read_only = [f"--mount={_bind_mount(path, path, read_only=True)}" for path in outside]
    for _ in range(2):
        options = [*_options(info, spec, mounts, caller), *read_only, *spec.arguments]
        container = _docker_run(engine, spec, options)
        try:
            seen = probe.find_caller(engine, container.id, spec.checkout, writable, caller)
        except CannotRun:
            with contextlib.suppress(CannotRun):
                engine.remove_container(name)
            raise
        # A folder can give its files a group of its own, so only the user counts.
        if seen.partition(":")[0] == caller.partition(":")[0]:
            return container
        _remove_and_wait(engine, name)
        caller = seen
    raise CannotRun(
        f"Your files have another owner in each container of {engine.title}.",
        "Leave the options that map users out of docker.args.",
    )


def _user_of(spec: ContainerSpec, caller: str) -> str:
    return ROOT if spec.as_root else caller


def _options(info: EngineInfo, spec: ContainerSpec, mounts: list[Path], caller: str) -> list[str]:
    """Return tfci's own arguments for `docker run`."""
    checkout, user = spec.checkout, _user_of(spec, caller)
    is_root = user.startswith("0:")
    labels = {
        CHECKOUT_LABEL: str(checkout.root),
        OWNER_LABEL: str(cache_home()),
        _FINGERPRINT_LABEL: spec.fingerprint,
        _MOUNTS_LABEL: json.dumps({str(path): inode_of(path) for path in mounts}),
        _CACHES_LABEL: json.dumps(_cache_stamps(spec)),
        _OUTSIDE_LABEL: json.dumps(_outside_stamps(spec)),
        _IMAGE_LABEL: spec.image.content,
        _CALLER_LABEL: caller,
    }
    env = {
        "HOME": spec.home,
        "USER": "root" if is_root else _user_name(),
        "BAZELISK_HOME": downloads_dir() / "bazelisk",
    }
    options = ["--user", user, "--workdir", str(checkout.root)]
    if not is_root and not info.seems_rootless:  # A rootless engine has no IDs for the host's groups.
        options += [f"--group-add={group}" for group in machine.group_ids()]
    if info.has_selinux:
        options.append("--security-opt=label=disable")
    options += [f"--label={key}={value}" for key, value in labels.items()]
    options += [f"--env={key}={value}" for key, value in env.items()]
    options += [f"--mount={_bind_mount(path, path, read_only=spec.is_borrowed(path))}" for path in mounts]
    options += [f"--mount={_bind_mount(folder, cache)}" for cache, folder in spec.disk_caches.items()]
    salt_folder = Path(SALT_IN_CONTAINER.parent)
    return [*options, f"--mount={_bind_mount(checkout.salt_file.parent, salt_folder, read_only=True)}"]


def _docker_run(engine: Engine, spec: ContainerSpec, options: list[str]) -> ContainerInfo:
    """Start a container that idles until it is removed."""
    name = container_name(spec.checkout)
    idle = ("--pull=never", "--entrypoint", "sh", spec.image.id, "-c", "while sleep 86400; do :; done")
    done = engine.run_program(
        "run", "--detach", "--init", "--name", name, *options, *idle, timeout=5 * engine.timeout
    )
    container = engine.container(name)
    if done.returncode == 0 and container and container.state == "running":
        return container
    logs = engine.run_program("logs", name, timeout=engine.timeout) if container else done
    engine.remove_container(name)
    if _NO_SOURCE.search(done.stderr):
        for mount in (*spec.mounts(), *spec.disk_caches.values(), *spec.outside_mounts(spec.outside_markers)):
            if re.search(rf"{re.escape(str(mount))}(?![\w/-])", done.stderr):
                raise probe.cannot_see(engine, mount)
    output = log.masker.text(done.stderr or logs.stdout + logs.stderr)
    raise CannotRun(
        f"Cannot start a container: {output.strip()[:1000]}",
        "Check docker.args, and that the image has `sh` and `sleep`. `tfci doctor` may tell more.",
    )


def _executor(engine: Engine, container: ContainerInfo, spec: ContainerSpec) -> ContainerExecutor:
    checkout = spec.checkout
    return ContainerExecutor(
        engine,
        container.id,
        checkout,
        caller=container.labels[_CALLER_LABEL],
        always_root=spec.as_root,
        home=spec.home,
        own_path=container.search_path,
        shared_folders=(checkout.root, *spec.folders, *spec.disk_caches, checkout.run_dir, downloads_dir()),
    )


def _ready_file(checkout: Checkout, container: ContainerInfo) -> Path:
    return checkout.run_dir / f"ready-{container.id[:12]}"


def _bind_mount(source: Path, target: Path, *, read_only: bool = False) -> str:
    """Return the value of --mount. It is a line of CSV, which unlike -v can hold a colon."""
    line = io.StringIO()
    csv.writer(line).writerow(
        ["type=bind", f"source={source}", f"target={target}", *(["readonly"] if read_only else [])]
    )
    return line.getvalue().removesuffix("\r\n")


def _user_name() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):
        name = ""
    return name if re.fullmatch(r"[\w.-]+", name) and name != "root" else "builder"

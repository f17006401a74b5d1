"""Keeping one warm container for each checkout, and recreating it when it no longer fits."""

import contextlib
import csv
import getpass
import io
import json
import os
import re
import time
from pathlib import Path

from tfci.bazel import rc_files
from tfci.errors import CannotRun
from tfci.events import Notifier
from tfci.execution.containers.engine import Engine
from tfci.execution.containers.executor import ROOT, ContainerExecutor
from tfci.execution.containers.info import ContainerInfo
from tfci.execution.containers.spec import ContainerSpec, container_name, downloads_dir
from tfci.files import make_git_ignored_folder
from tfci.workspace.checkout import Checkout, cache_home

CHECKOUT_LABEL = "tfci.checkout"
OWNER_LABEL = "tfci.cache"
_CALLER_LABEL = "tfci.caller"
_FINGERPRINT_LABEL = "tfci.spec"
_MOUNTS_LABEL = "tfci.mounts"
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
    name = container_name(spec.checkout)
    if container := engine.container(name):
        reason = _reason_to_recreate(container, spec)
        if reason is None:
            return _executor(engine, container, spec)
        notifier.info(f"Replacing the container {name}: {reason}.")
        _remove_and_wait(engine, name)
    executor = _create(engine, spec)
    notifier.info(f"Started the container {name}.")
    return executor


def stop_leftovers(checkout: Checkout) -> bool:
    """Stop the step that a killed run left in the container. Return whether it was still running."""
    try:
        engine, name = Engine(), container_name(checkout)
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
    """Remove a checkout's container, if the engine can be reached."""
    with contextlib.suppress(CannotRun):
        engine, name = Engine(), container_name(checkout)
        if engine.container(name):
            engine.remove_container(name)


def _reason_to_recreate(container: ContainerInfo, spec: ContainerSpec) -> str | None:
    if container.image != spec.image_id:
        return "the image changed"
    if container.labels.get(_FINGERPRINT_LABEL) != spec.fingerprint:
        return "its arguments changed"
    if container.state != "running":
        return "it is not running"
    if not _ready_file(spec.checkout, container).exists():
        return "it was never finished"
    # A folder that was deleted and made again is still the old one inside the container.
    inodes = json.loads(container.labels[_MOUNTS_LABEL])
    intact = {Path(path) for path, inode in inodes.items() if _inode(path) == inode}
    if any(intact.isdisjoint((mount, *mount.parents)) for mount in spec.mounts()):
        return "its folders changed"
    return None


def _remove_and_wait(engine: Engine, name: str) -> None:
    engine.remove_container(name)
    deadline = time.monotonic() + engine.timeout
    while engine.container(name) and time.monotonic() < deadline:
        time.sleep(0.1)


def _create(engine: Engine, spec: ContainerSpec) -> ContainerExecutor:
    checkout, info, mounts = spec.checkout, engine.info(), spec.mounts()
    # On a rootless engine, the container's root is the caller.
    uid, gid = (0, 0) if info.is_rootless or spec.as_root else (os.getuid(), os.getgid())
    user = _user_name() if uid else "root"
    labels = {
        CHECKOUT_LABEL: str(checkout.root),
        OWNER_LABEL: str(cache_home()),
        _FINGERPRINT_LABEL: spec.fingerprint,
        _MOUNTS_LABEL: json.dumps({str(path): _inode(path) for path in mounts}),
        _CALLER_LABEL: ROOT if info.is_rootless else f"{os.getuid()}:{os.getgid()}",
    }
    env = {"HOME": spec.home, "USER": user, "BAZELISK_HOME": downloads_dir() / "bazelisk"}
    options = ["--user", f"{uid}:{gid}", "--workdir", str(checkout.root)]
    if uid:
        options += [f"--group-add={group}" for group in os.getgroups()]
    if info.has_selinux:
        options.append("--security-opt=label=disable")
    options += [f"--label={key}={value}" for key, value in labels.items()]
    options += [f"--env={key}={value}" for key, value in env.items()]
    options += [f"--mount={_bind_mount(path)}" for path in mounts]

    _write_home_files(spec)
    for stale in (checkout.step_pid_file, *checkout.run_dir.glob("ready-*")):
        stale.unlink(missing_ok=True)
    container = _docker_run(engine, container_name(checkout), spec.image_id, [*options, *spec.arguments])
    executor = _executor(engine, container, spec)
    if uid:
        executor.run_root_script(_ADD_USER, str(uid), str(gid), user, str(spec.home))
    _link_root_mounts_into_home(container, spec.home, mounts)
    _ready_file(checkout, container).touch()
    return executor


def _docker_run(engine: Engine, name: str, image: str, options: list[str]) -> ContainerInfo:
    """Start a container that idles until it is removed."""
    idle = ("--entrypoint", "sh", image, "-c", "while sleep 86400; do :; done")
    done = engine.run_program(
        "run", "--detach", "--init", "--name", name, *options, *idle, timeout=5 * engine.timeout
    )
    container = engine.container(name)
    if done.returncode == 0 and container and container.state == "running":
        return container
    logs = engine.run_program("logs", name, timeout=engine.timeout) if container else done
    engine.remove_container(name)
    raise CannotRun(
        f"Cannot start a container: {(done.stderr or logs.stdout + logs.stderr).strip()[:1000]}",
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
        shared_folders=(checkout.root, *spec.folders, checkout.run_dir, downloads_dir()),
    )


def _write_home_files(spec: ContainerSpec) -> None:
    """Configure Bazel and git in files, not flags, so that any call of `bazel` finds the same server."""
    home = spec.home
    # Bazel reads this file after the project's, but applies `always` before every other command's lines.
    rc = f"always --repository_cache={rc_files.quote(str(downloads_dir() / 'repositories'))}\n"
    if not spec.has_output_user_root:
        rc += f"startup --output_user_root={rc_files.quote(str(home / 'bazel'))}\n"
    (home / ".bazelrc").write_bytes(os.fsencode(rc))
    # The host's other worktrees look gone from here, and a gc would prune them.
    (home / ".gitconfig").write_text("[safe]\ndirectory = *\n[gc]\nauto = 0\nworktreePruneExpire = never\n")


def _link_root_mounts_into_home(container: ContainerInfo, home: Path, own_mounts: list[Path]) -> None:
    """Make what docker.args mounts under /root show in the caller's home too."""
    for target in container.mount_targets:
        if target not in own_mounts and Path("/root") in target.parents:
            link = home / target.relative_to("/root")
            if not os.path.lexists(link):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)


def _ready_file(checkout: Checkout, container: ContainerInfo) -> Path:
    return checkout.run_dir / f"ready-{container.id[:12]}"


def _bind_mount(path: Path) -> str:
    """Return the value of --mount for a path. It is a line of CSV, which unlike -v can hold a colon."""
    line = io.StringIO()
    csv.writer(line).writerow(["type=bind", f"source={path}", f"target={path}"])
    return line.getvalue().removesuffix("\r\n")


def _inode(path: Path | str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _user_name() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):
        name = ""
    return name if re.fullmatch(r"[\w.-]+", name) and name != "root" else "builder"

"""Keeping one warm container per checkout, and replacing it when it no longer fits."""

import csv
import getpass
import hashlib
import io
import json
import os
import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfci.checkout import Checkout, cache_home
from tfci.errors import CannotRun
from tfci.events import Events
from tfci.execution.container import CALLER_LABEL, Container, name_of
from tfci.execution.engine import Engine
from tfci.execution.turns import step_file
from tfci.files import make_ignored

CHECKOUT_LABEL = "tfci.checkout"
OWNER_LABEL = "tfci.cache"
_FORM = 1  # Raise this when containers are made differently, so that old ones are replaced.
# Python build actions need the entry, and `rbe` mounts credentials under root's home.
_ADD_USER = """
grep -q "^[^:]*:[^:]*:$1:" /etc/passwd || printf '%s\\n' "$3:x:$1:$2::$4:/bin/sh" >>/etc/passwd
grep -q "^[^:]*:[^:]*:$2:" /etc/group || printf '%s\\n' "$3:x:$2:" >>/etc/group
[ ! -d /root ] || chmod a+x /root
"""


@dataclass(frozen=True)
class Wanted:
    checkout: Checkout
    image_id: str
    arguments: Sequence[str]
    as_root: bool
    folders: Sequence[Path]  # besides the checkout, at the same path on both sides

    @property
    def home(self) -> Path:
        """One per image: Bazel's cache keys do not cover the image's tools."""
        suffix = "-root" if self.as_root and os.getuid() else ""
        return self.checkout.cache_dir / "homes" / f"{self.image_id.rpartition(':')[2][:12]}{suffix}"

    @property
    def spec(self) -> str:
        # `-e NAME` takes the value that the variable has at that moment.
        taken = [os.environ.get(word.removeprefix("--env=")) for word in self.arguments]
        parts = [_FORM, self.image_id, self.arguments, taken, self.as_root, os.getuid(), os.getgid()]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def mounts(self) -> list[Path]:
        repository = self.checkout.repository
        git = (repository.top, repository.common_dir) if repository else ()
        own = (self.checkout.run_dir, self.home, downloads())
        for folder in own:
            folder.mkdir(parents=True, exist_ok=True)
        for folder in self.folders:
            make_ignored(folder)
        paths = {
            self.checkout.root,
            *git,
            *own,
            *self.folders,
            *(folder.resolve() for folder in self.folders),
        }
        return sorted(path for path in paths if paths.isdisjoint(path.parents))


def downloads() -> Path:
    return cache_home() / "downloads"


def ensure(engine: Engine, wanted: Wanted, events: Events) -> Container:
    name, mounts = name_of(wanted.checkout), wanted.mounts()
    found = engine.container(name)
    if found and (reason := _misfit(found, wanted, mounts)):
        events.info(f"Replacing the container {name}: {reason}.")
        _remove(engine, name)
        found = None
    if found:
        return _handle(engine, found, wanted)
    return _create(engine, wanted, mounts, events)


def _misfit(found: dict[str, Any], wanted: Wanted, mounts: list[Path]) -> str | None:
    labels = found["Config"]["Labels"] or {}
    if found["Image"] != wanted.image_id:
        return "the image changed"
    if labels.get("tfci.spec") != wanted.spec:
        return "its arguments changed"
    if found["State"]["Status"] != "running":
        return "it is not running"
    if not _ready_file(wanted.checkout, found).exists():
        return "it was never finished"
    # A folder that was deleted and made again is still the old one inside the container.
    intact = {
        Path(path) for path, inode in json.loads(labels["tfci.mounts"]).items() if _inode(path) == inode
    }
    if any(intact.isdisjoint((mount, *mount.parents)) for mount in mounts):
        return "its folders changed"
    return None


def _remove(engine: Engine, name: str) -> None:
    engine.remove(name)
    limit = time.monotonic() + engine.timeout
    while engine.container(name) and time.monotonic() < limit:
        time.sleep(0.1)


def _create(engine: Engine, wanted: Wanted, mounts: list[Path], events: Events) -> Container:
    checkout, name = wanted.checkout, name_of(wanted.checkout)
    with engine.calling():
        security = " ".join(engine.api.info().get("SecurityOptions") or ())
    # On a rootless engine, the container's root is the caller.
    rootless = "name=rootless" in security
    uid, gid = (0, 0) if rootless or wanted.as_root else (os.getuid(), os.getgid())
    user = _user_name() if uid else "root"
    labels = {
        CHECKOUT_LABEL: str(checkout.root),
        OWNER_LABEL: str(cache_home()),
        "tfci.spec": wanted.spec,
        "tfci.mounts": json.dumps({str(path): _inode(path) for path in mounts}),
        CALLER_LABEL: "0:0" if rootless else f"{os.getuid()}:{os.getgid()}",
    }
    env = {"HOME": wanted.home, "USER": user, "BAZELISK_HOME": downloads() / "bazelisk"}
    _furnish(wanted.home)
    for stale in (step_file(checkout), *checkout.run_dir.glob("ready-*")):
        stale.unlink(missing_ok=True)
    done = engine.program(
        *(
            "run",
            "--detach",
            "--init",
            "--name",
            name,
            "--user",
            f"{uid}:{gid}",
            "--workdir",
            str(checkout.root),
        ),
        *(f"--group-add={group}" for group in (os.getgroups() if uid else ())),
        *(["--security-opt=label=disable"] if "name=selinux" in security else []),
        *(f"--label={key}={value}" for key, value in labels.items()),
        *(f"--env={key}={value}" for key, value in env.items()),
        *(f"--mount={_bind(path)}" for path in mounts),
        *wanted.arguments,
        *("--entrypoint", "sh", wanted.image_id, "-c", "while sleep 86400; do :; done"),
        timeout=5 * engine.timeout,
    )
    found = engine.container(name)
    if done.returncode or not found or not found["State"]["Running"]:
        logs = engine.program("logs", name, timeout=engine.timeout) if found else done
        engine.remove(name)
        raise CannotRun(
            f"Cannot start a container: {(done.stderr or logs.stdout + logs.stderr).strip()[:1000]}",
            "Check docker.args, and that the image has `sh` and `sleep`. `tfci doctor` may tell more.",
        )
    container = _handle(engine, found, wanted)
    if uid:
        container.quietly_as_root(_ADD_USER, str(uid), str(gid), user, str(wanted.home))
    _link_into_home(found, wanted.home, mounts)
    _ready_file(checkout, found).touch()
    events.info(f"Started the container {name}.")
    return container


def _handle(engine: Engine, found: dict[str, Any], wanted: Wanted) -> Container:
    folders = (wanted.checkout.root, *wanted.folders, wanted.checkout.run_dir, downloads())
    caller = found["Config"]["Labels"][CALLER_LABEL]
    return Container(engine, found["Id"], wanted.checkout, caller, wanted.as_root, wanted.home, folders)


def _furnish(home: Path) -> None:
    """In files, not flags, so that a `bazel` typed in `tfci shell` finds the same server."""
    rc = f"startup --output_user_root={_quoted(home / 'bazel')}\n"
    rc += f"common --repository_cache={_quoted(downloads() / 'repositories')}\n"
    (home / ".bazelrc").write_bytes(os.fsencode(rc))
    # The host's other worktrees look gone from here, and a gc would prune them.
    (home / ".gitconfig").write_text("[safe]\ndirectory = *\n[gc]\nauto = 0\nworktreePruneExpire = never\n")


def _link_into_home(found: dict[str, Any], home: Path, ours: list[Path]) -> None:
    for target in (Path(mount["Destination"]) for mount in found["Mounts"]):
        if target not in ours and Path("/root") in target.parents:
            link = home / target.relative_to("/root")
            if not os.path.lexists(link):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)


def _ready_file(checkout: Checkout, found: dict[str, Any]) -> Path:
    return checkout.run_dir / f"ready-{found['Id'][:12]}"


def _quoted(path: Path) -> str:
    return shlex.quote(str(path).replace("\\", "\\\\"))


def _bind(path: Path) -> str:
    """--mount takes a line of CSV, which can hold any path; -v cannot hold a colon."""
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

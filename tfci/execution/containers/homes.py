"""The home folder that a container gets for each image, with Bazel's output and the files that set it up."""

import contextlib
import os
import re
import time
from pathlib import Path

from tfci.bazel import rc
from tfci.errors import CannotRun
from tfci.events import Notifier
from tfci.execution.containers.engine import ContainerInfo, Engine
from tfci.execution.containers.executor import ROOT
from tfci.execution.containers.spec import ContainerSpec
from tfci.util.files import read_tail, remove_tree, write_atomically
from tfci.workspace.checkout import (
    IMAGE_RC_IN_CONTAINER,
    SALT_FLAG,
    SALT_IN_CONTAINER,
    Checkout,
    downloads_dir,
)

_READ_RC = """
show() {
  [ -r "$1" ] && [ "$2" -lt 10 ] || return 0
  while read -r head rest || [ -n "$head" ]; do
    case $head in import | try-import) (show "$rest" $(($2 + 1))) ;; *) printf '%s\\n' "$head $rest" ;; esac
  done <"$1"
}
show "$1" 0
"""

_IMAGE_FILE = ".tfci-image"
# Long enough to go back to an image after a weekend.
_HOME_KEPT_SECONDS = 3 * 24 * 3600
_DOOMED = ".removing"


def prepare(spec: ContainerSpec) -> None:
    """Make a home ready for a new container."""
    home = spec.home
    (home / _IMAGE_FILE).write_text(spec.image_name, encoding="utf-8")
    # This output root of earlier releases may hold cache hits that another image made.
    with contextlib.suppress(OSError):
        remove_tree(home / "bazel")
    # The host's other worktrees look gone from here, and a gc would prune them.
    (home / ".gitconfig").write_text(
        "[safe]\ndirectory = *\n[gc]\nauto = 0\nworktreePruneExpire = never\n", encoding="utf-8"
    )


def write_bazel_files(spec: ContainerSpec) -> None:
    """Configure Bazel in files, not flags, so that any call of `bazel` finds the same server and caches."""
    # Bazel reads this file after the project's, but applies `always` before every other command's lines.
    lines = [
        f"always --repository_cache={rc.quote(str(downloads_dir() / 'repositories'))}",
        *spec.home_rc,
    ]
    if not spec.has_output_user_root:
        lines.append(f"startup --output_user_root={rc.quote(str(spec.home / 'output'))}")
    salt = f'rules {{ matcher {{ match_tools: true }} transform {{ salt: "{spec.image.content}" }} }}'
    for file, text in ((spec.home / ".bazelrc", "\n".join(lines)), (spec.checkout.salt_file, salt)):
        data = os.fsencode(f"{text}\n")
        if read_tail(file, len(data) + 1) != data:
            write_atomically(file, data)


def salt_images_caches(engine: Engine, container: ContainerInfo, checkout: Checkout) -> None:
    """Write an rc file that adds the salt wherever the image's own rc file turns on a cache."""
    _, text = engine.run_script(container.id, _READ_RC, [str(rc.SYSTEM_RC)], user=ROOT)
    lines = [" ".join(rc.split_line(line)) for line in text.replace("\\\n", "").splitlines()]
    heads = {line.split()[0] for line in lines if re.search(r" --(remote|remote_http|disk)_cache", line)}
    if any(" --remote_executor" in line and ":" not in line.split()[0] for line in lines):
        heads.clear()  # Its workers have their own image, which is in the keys.
    salted = "".join(f"{head} {SALT_FLAG}={SALT_IN_CONTAINER}\n" for head in sorted(heads))
    write_atomically(checkout.run_dir / IMAGE_RC_IN_CONTAINER.name, salted.encode())


def link_root_mounts(container: ContainerInfo, home: Path, own_mounts: list[Path]) -> None:
    """Make what docker.args mounts under /root show in the caller's home too."""
    for target in container.mount_targets:
        if target not in own_mounts and Path("/root") in target.parents:
            link = home / target.relative_to("/root")
            if not os.path.lexists(link):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)


def remove_unused(engine: Engine, current: Path, notifier: Notifier) -> None:
    """Delete the other homes beside one, if their images are gone and they have not been used for days."""
    for home in sorted(current.parent.iterdir()):
        # What root made under docker.root cannot be deleted here, and is left to `tfci clean`.
        with contextlib.suppress(OSError, CannotRun):
            if home.suffix == _DOOMED:
                remove_tree(home)
            elif home != current and _is_old(home) and not _has_image(engine, home):
                notifier.info(f"Removing Bazel's output for an image that is gone: {home}")
                # Bazel must never find half of its output.
                remove_tree(home.rename(home.with_name(f"{home.name}-{os.urandom(4).hex()}{_DOOMED}")))


def _is_old(home: Path) -> bool:
    return time.time() - home.stat().st_mtime > _HOME_KEPT_SECONDS


def _has_image(engine: Engine, home: Path) -> bool:
    """Return whether the name that a home was made for still stands for the same content."""
    name = read_tail(home / _IMAGE_FILE, 1000).decode(errors="replace")
    image = engine.image(name) if name else None
    return image is not None and home.name.startswith(image.content)

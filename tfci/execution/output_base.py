"""Keeping one image's results from another, in an output base that they share.

Logs and artifacts must have the same path on both sides, so that folder cannot be split as a disk cache is.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from tfci.errors import CannotRun
from tfci.events import Notifier
from tfci.execution import disk_cache
from tfci.executor import Executor
from tfci.util.files import read_tail

_OWNER_FILE = "tfci-image.txt"
_HOST = "host"
# It runs where Bazel does, as only a container may see the folder. Without these files Bazel runs every
# action and repository rule again, and a server that still remembers them ends.
_CLAIM = """
case $1 in
  /*) base=$1 ;;
  "~"*) base=$HOME${1#?} ;;
  *) base=${XDG_CACHE_HOME:-$HOME/.cache}/bazel/_bazel_$USER/$1 ;;
esac
mkdir -p "$base"
cd "$base"
[ "$(cat "$2" 2>/dev/null)" != "$3" ] || exit 0
[ ! -d action_cache ] || echo forgot
rm -rf server action_cache external/*.marker MODULE.bazel.lock
echo "$3" >"$2"
"""


def claim(executor: Executor, env: Mapping[str, str], base: str, image: str, notifier: Notifier) -> None:
    """Make Bazel forget an output base's results, unless they are all one image's.

    `base` is absolute, or starts with `~`, or is a name in Bazel's default output root.
    """
    if os.path.isabs(base) and read_tail(Path(base, _OWNER_FILE), 100).strip() == image.encode():
        return
    folders = {name: env[name] for name in ("HOME", "USER", "XDG_CACHE_HOME") if name in env}
    chunks: list[bytes] = []
    code = executor.run(["sh", "-ec", _CLAIM, "sh", base, _OWNER_FILE, image], folders, chunks.append)
    output = b"".join(chunks).decode(errors="replace").strip()
    if code:
        raise CannotRun(
            f"Cannot clear another image's results from Bazel's output folder: {output}",
            "Make that folder writable, or delete it.",
        )
    if output:
        notifier.info(
            "Bazel's output folder has results that this image may not have made, so it starts afresh."
        )


def claim_for_host(executor: Executor, base: Path, notifier: Notifier) -> None:
    """Do the same for the host, if a container has used the output base."""
    if (base / _OWNER_FILE).exists() or any(map(disk_cache.was_filled_by_images, (base, base.parent))):
        claim(executor, {}, str(base), _HOST, notifier)

"""Looking, from inside a new container, at whether it sees this machine's files and whose they are there.

An engine's own account is no guide: Podman, Docker Desktop and `userns-remap` map users without saying so.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from tfci.errors import CannotRun
from tfci.execution.containers.endpoint import NO_DOCKER_HINT
from tfci.execution.containers.engine import Engine
from tfci.execution.containers.executor import ROOT
from tfci.util import log
from tfci.workspace.checkout import Checkout

# Its arguments are the token, the file whose owner is wanted, and the other files that hold the token.
# It tries to read and write, since some shells' `test` says yes to any root.
_LOOK = """
token=$1; shift
echo "owner $(ls -lnd "$1")"
ls "${1%/*}" >/dev/null 2>&1 && { [ ! -e "$1" ] || (: >>"$1") 2>/dev/null; } || echo closed
for file; do
  read -r found 2>/dev/null <"$file" && [ "$found" = "$token" ] || echo "unseen ${file%/*}"
done
echo end
"""
_MISSING = 'for file; do [ -e "$file" ] && echo seen || echo missing; done'
_INODE = 'ls -id "$1"'


def find_caller(
    engine: Engine, container: str, checkout: Checkout, folders: Sequence[Path], user: str
) -> str:
    """Return the UID:GID that the caller has in a container. Raise unless it sees each of some folders.

    It looks as `user` first, since a desktop engine shows files as belonging to whoever asks.
    """
    token = os.urandom(16).hex()
    with _files_holding(token, checkout, folders) as files:
        for asker in dict.fromkeys((user, ROOT)):
            _, output = engine.run_script(container, _LOOK, [token, *map(str, files)], user=asker)
            unseen = re.search(r"(?m)^unseen (.*)", output)
            owner = re.search(r"(?m)^owner \S+ +\d+ +(\d+) +(\d+) ", output)
            is_closed = "closed" in output.split("\n")
            if owner and output.endswith("end\n") and not (unseen or is_closed):
                _check_read_only_checkout(engine, container, checkout, files)
                return f"{owner[1]}:{owner[2]}"
    if is_closed:
        raise CannotRun(
            f"The containers of {engine.title} have users of their own, and none of them may use your files.",
            f"Add --userns=host to docker.args. {NO_DOCKER_HINT}",
        )
    if unseen:
        raise cannot_see(engine, unseen[1])
    raise CannotRun(
        f"Cannot tell whose files the container sees: {log.masker.text(output).strip()[:1000]}",
        "Check that the image has a POSIX shell and its basic tools, such as `ls`.",
    )


def missing(engine: Engine, container: str, paths: Sequence[Path]) -> list[Path]:
    """Return those of some paths that a container lacks."""
    if not paths:
        return []
    _, output = engine.run_script(container, _MISSING, list(map(str, paths)), user=ROOT)
    return [path for path, word in zip_longest(paths, output.split()[: len(paths)]) if word != "seen"]


def cannot_see(engine: Engine, folder: Path | str) -> CannotRun:
    """Describe an engine that has another folder at a path, or none."""
    return CannotRun(
        f"The containers of {engine.title} do not see this machine's {folder}.",
        "If the engine is remote, run tfci on its machine. If tfci is in a container, mount that folder at "
        f"the path that it has outside. With a desktop engine, share it in the settings. {NO_DOCKER_HINT}",
    )


@contextlib.contextmanager
def _files_holding(token: str, checkout: Checkout, folders: Sequence[Path]) -> Iterator[list[Path]]:
    """Put a token in the run's folder, and in each other folder that is writable, while the block runs."""
    # The name stays the same, so the next container's start removes what a kill has left.
    name = f".tfci-probe-{checkout.key}"
    files = [checkout.run_dir / name]
    try:
        files[0].write_text(f"{token}\n", encoding="utf-8")
        for folder in sorted({checkout.root, *folders} - {checkout.run_dir}):
            if os.access(folder, os.W_OK):
                files.append(folder / name)
                files[-1].write_text(f"{token}\n", encoding="utf-8")
        yield files
    finally:
        for file in files:
            file.unlink(missing_ok=True)


def _check_read_only_checkout(engine: Engine, container: str, checkout: Checkout, files: list[Path]) -> None:
    """Compare the inode of a checkout that could not take the token."""
    if not any(file.parent == checkout.root for file in files):
        _, output = engine.run_script(container, _INODE, [str(checkout.root)], user=ROOT)
        if output.split()[:1] != [str(checkout.root.stat().st_ino)]:
            raise cannot_see(engine, checkout.root)

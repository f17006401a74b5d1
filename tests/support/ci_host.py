"""A stand-in for a CI host: its repository, its cache and its throw-away machines."""

import contextlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from tfci.util.files import folder_size, remove_tree

from support.project import TFCI, TIME_LIMIT, Done, Project, docker

HISTORY = "refs/tfci/history"
ORIGIN = "file:///absent/project.git"
SOURCE = "git+https://example.invalid/tfci@" + "1" * 40
HOOK = """#!/bin/sh
[ -e may-write ] || { echo "This job's token may only read." >&2; exit 1; }
"""
# A real install is slow, so this makes a venv with the tests' own tfci, and a pip that only echoes.
PYTHON = f"""#!/bin/sh
[ "$1 $2 $3" = "-I -m venv" ] || exec '{sys.executable}' "$@"
mkdir -p "$4/bin"
ln -s "${{INSTALLED_TFCI:-{TFCI}}}" "$4/bin/tfci"
printf '#!/bin/sh\\necho "pip was given: $*"\\n' >"$4/bin/python"
chmod +x "$4/bin/python"
"""


@dataclass(frozen=True)
class Event:
    """What starts a pipeline."""

    name: str  # push, pull_request or merge_group
    ref: str
    commit: str
    base: str = ""
    head: str = ""
    from_fork: bool = False


class Cache:
    """A key is written once, and seen only by its own ref, unless that is the default branch."""

    def __init__(self, folder, default_ref):
        self._folder, self._default_ref = folder, default_ref
        self.quota = 1 << 30
        self.entries = {}  # The folder of each (ref, key). The one that was used last comes last.
        self._saved = 0

    def save(self, ref, key, path):
        if (ref, key) in self.entries or not path.exists():
            return
        self._saved += 1
        self.entries[ref, key] = shutil.copytree(path, self._folder / f"{self._saved:04}", symlinks=True)
        while self.size > self.quota:
            remove_tree(self.entries.pop(next(iter(self.entries))))

    def restore(self, ref, prefixes, path):
        """Unpack the newest entry that matches, and return its key."""
        for scope in (ref, self._default_ref):
            for prefix in prefixes:
                if found := [one for one in self.entries if one[0] == scope and one[1].startswith(prefix)]:
                    newest = max(found, key=self.entries.get)
                    self.entries[newest] = self.entries.pop(newest)
                    shutil.copytree(self.entries[newest], path, symlinks=True, dirs_exist_ok=True)
                    return newest[1]
        return ""

    @property
    def size(self):
        return sum(map(folder_size, self.entries.values()))


class Host:
    """Hosts a project, whose own checkout stands for its developers' clones."""

    def __init__(self, project):
        self.project, self.folder = project, project.root.with_name("host")
        self.branch = project.git("branch", "--show-current")
        self.repository = Project(self.folder / "project.git", project.home)
        self.repository.git("init", "-q", "--bare", "-b", self.branch)
        self.repository.git("config", "uploadpack.allowAnySHA1InWant", "true")
        self.repository.write("hooks/pre-receive", HOOK, executable=True)
        self.url = self.repository.root.as_uri()
        self.cache = Cache(self.folder / "cache", f"refs/heads/{self.branch}")
        self.tools = project.write(self.folder / "tools/python3", PYTHON, executable=True).parent
        self.env = {}  # For every job.
        self._count = 0

    def number(self):
        self._count += 1
        return self._count

    @property
    def history(self):
        """The commit of the shared history, if there is one."""
        return self.repository.git("for-each-ref", "--format=%(objectname)", HISTORY)

    def merge(self):
        """Land the project's edits on the default branch."""
        return self._publish("push", f"refs/heads/{self.branch}", self.project.commit())

    def propose(self, *, from_fork=False, queued=False):
        """Make a pull request of the project's edits, with the merge commit that a host makes."""
        base, head = self.project.git("rev-parse", "HEAD"), self.project.commit()
        merged = self.project.git("commit-tree", "-p", base, "-p", head, "-m", "merge", f"{head}^{{tree}}")
        self.project.git("update-ref", "refs/proposed", merged)
        self.project.git("reset", "-q", "--hard", base)
        if queued:
            ref = f"refs/heads/gh-readonly-queue/{self.branch}/pr-{self.number()}"
            return self._publish("merge_group", ref, merged, base, head)
        return self._publish(
            "pull_request", f"refs/pull/{self.number()}/merge", merged, base, head, from_fork
        )

    def _publish(self, name, ref, commit, *more):
        self.repository.git("fetch", "-q", str(self.project.root), f"{commit}:{ref}")
        return Event(name, ref, commit, *more)

    @contextlib.contextmanager
    def machine(self, *, may_write):
        """A machine for one job. Each has the same paths, and nothing of the one before."""
        machine, permit = Machine(self), self.repository.root / "may-write"
        if may_write:
            permit.touch()
        try:
            yield machine
        finally:
            permit.unlink(missing_ok=True)
            machine.discard()


class Machine:
    def __init__(self, host):
        self._host, self._folder = host, host.folder / "machine"
        self.home, self.temp, self.work = (self._folder / name for name in ("home", "temp", "work"))
        for folder in (self.home, self.temp, self.work):
            folder.mkdir(parents=True)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
        self.env |= {"CI": "true", "HOME": str(self.home), "TMPDIR": str(self.temp)}
        self.env |= {"PATH": f"{host.tools}:{os.environ['PATH']}", **host.env}

    def check_out(self, event, depth, sparse=""):
        clone = Project(self.work, self.home)
        clone.git("init", "-q")
        # As with actions/checkout's token, only a file that this clone includes gives access to the remote.
        access = clone.write(self.temp / "access", f'[url "{self._host.url}"]\ninsteadOf = {ORIGIN}\n')
        clone.git("config", f"includeIf.gitdir:{self.work}/.git.path", str(access))
        clone.git("remote", "add", "origin", ORIGIN)
        clone.git("fetch", "-q", f"--depth={depth}", "origin", event.commit)
        if sparse:
            clone.git("sparse-checkout", "set", "--no-cone", sparse)
        clone.git("checkout", "-q", "--detach", event.commit)

    def shell(self, script, env, shell="bash"):
        done = subprocess.run(
            [shell, "-ec", script],
            cwd=self.work,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIME_LIMIT,
        )
        return Done(done.returncode, done.stdout, "")

    def discard(self):
        for file in self.home.rglob("server/server.pid.txt"):
            with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError):
                psutil.Process(int(file.read_text())).kill()
        if any(self.home.glob(".cache/tfci/checkouts/*/homes")):
            for container in docker(
                "ps", "-aq", f"--filter=label=tfci.cache={self.home}/.cache/tfci"
            ).split():
                docker("rm", "-f", container)
        remove_tree(self._folder)


@dataclass
class Job:
    """What is left of a job when its machine is gone."""

    passed: bool = True
    log: str = ""
    restored: str = ""  # The key of the cache that it got.
    artifact: Path | None = None
    artifact_path: str = "build_output"  # Where that was in the checkout.

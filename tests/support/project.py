"""A checkout with folders of its own for tfci, and the ways to run the command in it."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tfci.profiles.compose import compose
from tfci.profiles.config import ProfileSelection
from tfci.profiles.ordering import split_list
from tfci.util.files import remove_tree
from tfci.workspace.checkout import Checkout

from support import in_process

REPOSITORY = Path(__file__).parents[2]
TFCI = str(Path(sys.executable).with_name("tfci"))
BUSYBOX = "tfci-busybox:latest"
TIME_LIMIT = 600  # Seconds for one command.
NO_SQLITE = "import sys; sys.modules['_sqlite3'] = None"  # For Project.inject.


def need(*names):
    """The path of the first of these programs that is installed."""
    paths = (shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") for name in names)
    return next(filter(None, paths), None) or pytest.skip(f"needs {names[0]}")


def wait_for(condition, seconds=60):
    limit = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < limit, "waited in vain"
        time.sleep(0.05)
    return value


def docker(*args, **options):
    return subprocess.run(
        ["docker", *args], check=True, capture_output=True, text=True, **options
    ).stdout.strip()


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)


class Project:
    # Set it on a project whose test needs tfci to be a process of its own. `--subprocess` sets it on all.
    use_subprocess = False

    def __init__(self, root, home):
        self.root, self.home = root, home
        self.env = {f"XDG_{name.upper()}_HOME": str(home / name) for name in ("cache", "state", "config")}
        self.launcher = [TFCI]
        self.engine = docker  # Runs the program of the engine that has the project's containers.
        self.owner = None  # The user who is given the files that the test writes as root.
        self.may_crash = False
        self._started = []
        root.mkdir(parents=True, exist_ok=True)

    @classmethod
    @contextmanager
    def new(cls, folder, name="project"):
        project = cls(folder.resolve() / name, folder.resolve() / "home")
        project.git("init", "-q", "-b", "main")
        project.commit("start")
        try:
            yield project
        finally:
            project._tidy()

    def beside(self, name):
        other = Project(self.root.with_name(name), self.home)
        other._started, other.use_subprocess = self._started, self.use_subprocess
        if self.engine is not docker:
            other.engine, other.owner = self.engine, self.owner
            other.launcher, other.env = list(self.launcher), dict(self.env)
        return other

    def _tidy(self):
        for process in self._started:
            process.kill()
            process.communicate()
        if any(self.home.glob("cache/tfci/checkouts/*/homes")) and (ids := self.containers()):
            self.engine("rm", "-f", *ids)
        remove_tree(self.home / "cache")

    def containers(self):
        return self.engine("ps", "-aq", "--filter", f"label=tfci.cache={self.home}/cache/tfci").split()

    def write(self, name, text, executable=False):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        if executable:
            path.chmod(0o755)
        return path

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8", errors="replace")

    def append(self, name, text):
        with (self.root / name).open("a", encoding="utf-8") as file:
            file.write(textwrap.dedent(text) + "\n")

    def replace(self, name, old, new):
        assert old in self.read(name)
        (self.root / name).write_text(self.read(name).replace(old, new))

    def job(self, name, *steps):
        """Each step is shell text, or an inline table."""
        tables = (step if step.startswith("{") else f"{{ run = {json.dumps(step)} }}" for step in steps)
        self.append("tfci.toml", f"[jobs.{name}]\nsteps = [{', '.join(tables)}]")

    def use_container(self, image=BUSYBOX):
        self.append("tfci.toml", f'[docker]\nenable = true\nimage = "{image}"\nargs = ["--network=none"]')

    def fake(self, program, script):
        """For faults that the real program cannot be made to show."""
        path = self.write(
            self.home / "bin" / program, f"#!/bin/sh\n{textwrap.dedent(script)}\n", executable=True
        )
        self.env["PATH"] = f"{path.parent}:{os.environ['PATH']}"

    def inject(self, code):
        """From now on, run this Python in tfci's own process before the command. For faults inside tfci."""
        self.launcher = [sys.executable, "-c", f"{textwrap.dedent(code)}\nfrom tfci.cli import main\nmain()"]

    def copy_example(self, name):
        leavings = shutil.ignore_patterns("bazel-*", "build_output", "dist", "__pycache__")
        shutil.copytree(REPOSITORY / "examples" / name, self.root, dirs_exist_ok=True, ignore=leavings)
        self.commit("the example")

    def git(self, *args):
        trust = ["-c", "safe.directory=*"] if self.owner else []
        argv = ["git", "-c", "maintenance.auto=false", *trust, *args]
        done = subprocess.run(argv, cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, subject="change"):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def start(self, *args, env=None, **options):
        """Start a command in a process of its own, for `finish` to wait for."""
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        } | options
        if self.owner and os.getuid() == 0:
            owner = f"{self.owner}:{self.owner}"
            subprocess.run(["chown", "-hR", "--from=0", owner, self.root.parent], check=True)
        environ = os.environ | self.env | (env or {})
        process = subprocess.Popen([*self.launcher, *map(str, args)], cwd=self.root, env=environ, **options)
        self._started.append(process)
        return process

    def finish(self, process, code=0, stdin=None):
        out, err = process.communicate(stdin, timeout=TIME_LIMIT)
        self._started.remove(process)
        return self._checked(process.returncode, out, err, expected=code)

    def tfci(self, *args, code=0, env=None, stdin=None, one_stream=False):
        """Run a command and check its exit code. With `one_stream`, standard error joins standard output.

        It runs in the test's own process if it can. If a step kills tfci, expect the signal's negative
        `code` or set `use_subprocess`.
        """
        environ = os.environ | self.env | (env or {})
        is_killed = code is not None and code < 0
        if is_killed or self._needs_subprocess(environ):
            source = subprocess.DEVNULL if stdin is None else subprocess.PIPE
            errors = subprocess.STDOUT if one_stream else subprocess.PIPE
            return self.finish(self.start(*args, env=env, stdin=source, stderr=errors), code, stdin)
        argv = [TFCI, *map(str, args)]
        ended = in_process.call(argv, self.root, environ, stdin, one_stream=one_stream, seconds=TIME_LIMIT)
        return self._checked(*ended, expected=code)

    def _needs_subprocess(self, environ):
        if self.use_subprocess or self.launcher != [TFCI] or self.owner is not None:
            return True
        return in_process.changes_start_up(environ)

    def _checked(self, code, out, err, expected):
        out, err = ((data or b"").decode(errors="replace") for data in (out, err))
        assert not re.search(r'(?m)^ *File ".*/tfci/[\w/]+\.py", line', err), err
        assert self.may_crash or "a bug of its own" not in err, [path.read_text() for path in self.crash_logs]
        assert expected is None or code == expected, f"exit code {code}\n{out[-4000:]}\n{err}"
        return Done(code, out, err)

    def plan(self, *args, env=None):
        at = args.index("--") if "--" in args else len(args)
        return self.tfci("run", *args[:at], "--dry-run", "--format", "json", *args[at:], env=env).json[
            "steps"
        ]

    def compose(self, profiles="", *sets, **environ):
        environ = {"PATH": os.environ["PATH"], "HOME": "/home/user"} | environ
        return compose(Checkout(self.root), ProfileSelection(split_list(profiles), sets, environ))

    @property
    def result(self):
        return json.loads(self.read("build_output/result.json"))

    @property
    def statuses(self):
        return {test["label"]: test["status"] for test in self.result["tests"]}

    @property
    def crash_logs(self):
        return sorted([*self.home.glob("state/tfci/crashes/*"), *self.home.glob("cache/tfci/tfci/crashes/*")])

    def history(self, *args):
        return self.tfci("history", *args, "--format=json").json["runs"]

    def forget_runs(self):
        remove_tree(self.home / "state/tfci/checkouts")
        (self.root / "build_output/result.json").unlink(missing_ok=True)

    def state(self, pattern):
        return next(self.home.glob(f"state/tfci/checkouts/*/{pattern}"), None)

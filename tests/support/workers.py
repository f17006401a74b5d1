"""Bazel's remote execution on loopback: two buildbox-casd workers, of which one passes on its overflow."""

import contextlib
import os
import subprocess
from dataclasses import dataclass

import psutil

from support.engines import listens
from support.project import need, wait_for
from support.servers import free_port

_SYSTEM = {"/usr": "/usr", "/usr/bin": "/bin", "/usr/lib": "/lib", "/usr/lib64": "/lib64", "/etc": "/etc"}


@dataclass
class Worker:
    process: subprocess.Popen
    port: int

    def is_running(self, word):
        """Whether one of its actions has a process with this argument."""
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if word in child.cmdline():
                    return True
        return False

    def kill(self):
        """End it at once, with all that it runs."""
        if self.process.poll() is None:
            children = psutil.Process(self.process.pid).children(recursive=True)
            self.process.kill()
            for child in children:
                with contextlib.suppress(psutil.Error):
                    child.kill()
        self.process.wait()


@contextlib.contextmanager
def _worker(folder, *options):
    """An action there finds the worker's name in /worker/name, and may write to /worker."""
    (folder / "shared").mkdir(parents=True)
    (folder / "shared/name").write_text(folder.name)
    mounts = [f"--ro-bind-mount={source}:{target}" for source, target in _SYSTEM.items()]
    mounts.append(f"--bind-mount={folder / 'shared'}:/worker")
    port = free_port()
    argv = [need("buildbox-casd"), f"--bind=127.0.0.1:{port}", "--jobs=1", "--cache-failures=false", *options]
    argv += [f"--buildbox-run={need('buildbox-run')}", *(f"--runner-arg={mount}" for mount in mounts)]
    env = os.environ | {"BUILDBOX_STAGER": "copy-or-link"}
    with (folder / "log").open("w") as log:
        worker = Worker(subprocess.Popen([*argv, folder / "store"], env=env, stdout=log, stderr=log), port)
    try:
        wait_for(lambda: listens(port))
        yield worker
    finally:
        worker.kill()


@contextlib.contextmanager
def two_workers(folder):
    """The one that Bazel talks to, and the other."""
    with _worker(folder / "back") as back:
        overflow = (f"--remote=http://127.0.0.1:{back.port}", "--exec-hybrid-queue-limit=1")
        with _worker(folder / "front", *overflow) as front:
            yield front, back

"""Podman, and a Docker daemon of the tests' own, with all that they keep in a scratch folder.

As root, they run in a mount namespace that has the tests' user in its /etc, so the machine stays as it is.
"""

import contextlib
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from support.project import BUSYBOX, Project, need, wait_for
from support.users import UID, become

DOCKER, PODMAN = "docker", "podman"  # The machine's own engine, and a rootless Podman.

_NAMESPACE = """
for name in passwd group subuid subgid; do mount --bind "$0/$name" "/etc/$name"; done
for folder in /run /var/lib /var/tmp /dev/shm; do mount -t tmpfs none "$folder"; done
echo ready; read -r _
"""
_CONTAINERS_CONF = """
[containers]
netns = "none"
{limits}
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "{folder}/run/libpod/tmp"
[network]
network_config_dir = "{folder}/networks"
"""
_STORAGE_CONF = """
[storage]
driver = "overlay"
graphroot = "{folder}/storage"
runroot = "{folder}/run/storage"
"""


class PrivateEngine:
    """An engine's user, files and processes."""

    def __init__(self, program, folder, uid):
        self.program, self.folder, self.uid = program, folder, uid
        self.launcher = []
        self.env = {
            "HOME": str(folder),
            "USER": "someone" if uid == UID else os.environ.get("USER", "root"),
            "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
            "XDG_RUNTIME_DIR": str(folder / "run"),
            "XDG_DATA_HOME": str(folder / "data"),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "DOCKER_HOST": "",
            "DOCKER_CONTEXT": "",
        }
        (folder / "run").mkdir(mode=0o700)

    def __call__(self, *args, **options):
        """Run the engine's program as its user."""
        argv = [*self.launcher, self.program, *map(str, args)]
        done = subprocess.run(
            argv, env=os.environ | self.env, cwd=self.folder, capture_output=True, text=True, **options
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    @property
    def host(self):
        return f"unix://{self.folder}/run/docker.sock"

    def load(self, image):
        """Copy an image from the machine's engine."""
        with subprocess.Popen(["docker", "save", image], stdout=subprocess.PIPE) as save:
            self("load", stdin=save.stdout)

    def trust(self, registry):
        """Let Podman speak plain HTTP to a registry."""
        text = f'[[registry]]\nlocation = "{registry}"\ninsecure = true\n'
        (folder := self.folder / ".config/containers").mkdir(parents=True, exist_ok=True)
        (folder / "registries.conf").write_text(text)

    @contextlib.contextmanager
    def project(self):
        """A project that this engine's user works in. It is here, since no other user can enter pytest's."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        with Project.new(folder) as project:
            project.engine, project.owner = self, self.uid
            project.launcher[:0] = self.launcher
            project.env = self.env | project.env | {"TFCI_DOCKER_ENGINE": self.program}
            yield project

    @contextlib.contextmanager
    def serving(self, *argv):
        """Run a daemon that listens at `host`."""
        log = self.folder / "daemon.log"
        socket = Path(self.host.removeprefix("unix://"))
        with (
            log.open("w") as output,
            subprocess.Popen(
                [*self.launcher, *argv], env=os.environ | self.env, cwd="/", stdout=output, stderr=output
            ) as daemon,
        ):
            try:
                wait_for(lambda: socket.exists() or daemon.poll() is not None)
                assert daemon.poll() is None, log.read_text()
                yield
            finally:
                daemon.terminate()
        socket.unlink(missing_ok=True)

    def processes(self, words=""):
        """The processes that were started for this engine, which is the one to give them its folder."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_own = process.environ().get("XDG_RUNTIME_DIR") == self.env["XDG_RUNTIME_DIR"]
                if is_own and words in " ".join(process.cmdline()):
                    found.append(process)
        return found


@contextlib.contextmanager
def _private(program, *, rootless):
    need(program)
    uid = os.getuid() or (UID if rootless else 0)
    with contextlib.ExitStack() as stack:
        # A socket's path must be short.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfci-", dir="/tmp"))).resolve()
        folder.chmod(0o755)
        engine = PrivateEngine(program, folder, uid)
        if os.getuid() == 0:
            engine.launcher = stack.enter_context(_namespace(folder)) + (become(uid) if uid else [])
            subprocess.run(["chown", "-R", f"{uid}:{uid}", folder], check=True)
        stack.callback(_end_processes, engine)
        yield engine


@contextlib.contextmanager
def _namespace(folder):
    """Yield the words that run a command where `UID` has a name and subordinate IDs."""
    passwd = f"{Path('/etc/passwd').read_text()}someone:x:{UID}:{UID}::{folder}:/bin/sh\n"
    (folder / "passwd").write_text(passwd)
    (folder / "group").write_text(f"{Path('/etc/group').read_text()}someone:x:{UID}:\n")
    for name in ("subuid", "subgid"):
        (folder / name).write_text("someone:200000:65536\n")
    argv = [need("unshare"), "--mount", "sh", "-ec", _NAMESPACE, folder]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        # Entering a namespace changes the folder, and --wd would lead back to the old one.
        enter = f'exec {need("nsenter")} --mount=/proc/{holder.pid}/ns/mnt env -C "$(pwd -P)" "$@"'
        yield ["sh", "-c", enter, "sh"]


def _end_processes(engine):
    """End Podman's helpers, which outlive their containers."""
    for process in engine.processes():
        with contextlib.suppress(psutil.Error):
            process.kill()
    wait_for(lambda: not engine.processes())


@contextlib.contextmanager
def podman(*, rootless=True):
    with _private("podman", rootless=rootless) as engine:
        files = {
            "CONTAINERS_CONF": _CONTAINERS_CONF,
            "CONTAINERS_STORAGE_CONF": _STORAGE_CONF,
        }
        # As root it would ask for higher limits than a machine may allow.
        limits = "" if rootless else 'default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]'
        for variable, text in files.items():
            (path := engine.folder / variable.lower()).write_text(
                text.format(folder=engine.folder, limits=limits)
            )
            engine.env[variable] = str(path)
        try:
            engine.load(BUSYBOX)
            yield engine
        finally:
            engine("rm", "--all", "--force", "--time=0")
            if os.getuid():  # Only inside Podman's namespace can a user delete a subordinate's files.
                engine("rmi", "--all", "--force")


@contextlib.contextmanager
def dockerd(*options, rootless):
    """A daemon that leaves the machine's network alone."""
    with _private("docker", rootless=rootless) as engine:
        folder = engine.folder
        (folder / "daemon.json").write_text("{}")
        argv = [need("dockerd"), "--iptables=false", "--ip-forward=false", "--bridge=none", *options]
        argv += [f"--host={engine.host}", f"--config-file={folder}/daemon.json"]
        argv += [
            f"--data-root={folder}/data",
            f"--exec-root={folder}/run/docker",
            f"--pidfile={folder}/run/pid",
        ]
        if rootless:
            copies = ["--copy-up=/etc", "--copy-up=/run", "--propagation=rslave"]
            argv[:0] = [need("rootlesskit"), f"--state-dir={folder}/run/kit", "--net=host", *copies]
        else:  # With no bridge of its own, it would delete the machine's.
            argv[:0] = [need("unshare"), "--net"]
        engine.env["DOCKER_HOST"] = engine.host
        with engine.serving(*argv):
            engine.load(BUSYBOX)
            yield engine
            engine("system", "prune", "--all", "--force")  # A user cannot delete a subordinate's files.


ENGINES = {
    PODMAN: podman,
    "rootless docker": functools.partial(dockerd, rootless=True),
    "rootful podman": functools.partial(podman, rootless=False),
    "remapped docker": functools.partial(dockerd, "--userns-remap=someone", rootless=False),
}
_ONLY_ROOT_CAN_START = ("rootful podman", "remapped docker")


def on(*names):
    """Run a test with `boxed` on each of these engines. A user who is not root has no rootful one."""
    cases = [name for name in names if os.getuid() == 0 or name not in _ONLY_ROOT_CAN_START]
    return pytest.mark.parametrize("boxed", cases, indirect=True)

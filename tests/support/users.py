import os
import subprocess

from support.project import docker, need

UID = 54321


def become(uid, *groups):
    """The words with which root runs a command as another user."""
    # Python may be installed in root's home, so this user may read everything, but write only its own.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    membership = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    return [need("setpriv"), f"--reuid={uid}", f"--regid={uid}", membership, *reading]


def as_another_user(project):
    """From now on the project's commands run as a user who is not root. Returns that user's id."""
    if uid := os.getuid() or project.owner:
        return uid
    endpoint = docker("context", "inspect", "-f", "{{.Endpoints.docker.Host}}")
    group = os.stat(endpoint.removeprefix("unix://")).st_gid
    project.home.mkdir(exist_ok=True)
    subprocess.run(["chown", "-R", f"{UID}:{UID}", project.root.parent], check=True)
    project.launcher[:0] = become(UID, group)
    project.env |= {
        "HOME": str(project.home),
        "USER": "someone",
        "LOGNAME": "someone",
        "DOCKER_HOST": endpoint,
    }
    return UID

import os
import subprocess

from support.project import docker, need

UID = 54321


def as_another_user(project):
    """From now on the project's commands run as a user who is not root. Returns that user's id."""
    if os.getuid():
        return os.getuid()
    endpoint = docker("context", "inspect", "-f", "{{.Endpoints.docker.Host}}")
    group = os.stat(endpoint.removeprefix("unix://")).st_gid
    project.home.mkdir(exist_ok=True)
    subprocess.run(["chown", "-R", f"{UID}:{UID}", project.root.parent], check=True)
    # Python may be installed in root's home, so this user may read everything, but write only its own.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    project.launcher[:0] = [
        need("setpriv"),
        f"--reuid={UID}",
        f"--regid={UID}",
        f"--groups={group}",
        *reading,
    ]
    project.env |= {
        "HOME": str(project.home),
        "USER": "someone",
        "LOGNAME": "someone",
        "DOCKER_HOST": endpoint,
    }
    return UID

"""Finding the Python environment whose pip.conf and keyring the user's own pip has."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from tfci.errors import CannotRun
from tfci.system import venvs


def users_environment(environ: Mapping[str, str], folder: str) -> Path:
    """Return the active environment, or else that of the Python which runs in a folder."""
    own = Path(sys.prefix)
    path = environ.get("PATH", os.defpath)
    active = [Path(environ[name]).resolve() for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if environ.get(name)]
    on_path = (
        entry.parent.resolve() for entry in map(Path, path.split(os.pathsep)) if entry.name == venvs.SCRIPTS
    )
    for prefix in on_path:
        # uvx puts tfci's own environment first on the PATH.
        if prefix in active or (prefix != own.resolve() and (prefix / "pyvenv.cfg").is_file()):
            return prefix
    if active:
        return active[0]
    python = shutil.which("python", path=path) or shutil.which("python3", path=path)
    prefix = _prefix_of(python, environ, folder) if python else own
    # tfci may have been called by its path, in an environment that was not activated.
    return own if (own / venvs.PIP_CONFIG).is_file() and not (prefix / venvs.PIP_CONFIG).is_file() else prefix


def _prefix_of(python: str, environ: Mapping[str, str], folder: str) -> Path:
    """Ask a Python for its environment. It may be a version manager's script, which goes by the folder."""
    argv = [python, "-c", "import sys; print(sys.prefix)"]
    done = subprocess.run(argv, cwd=folder, env=environ, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode or not done.stdout.strip():
        raise CannotRun(
            f"{python} does not run, so it is not known which {venvs.PIP_CONFIG} is yours.",
            "Activate the environment whose pip has your index.",
        )
    return Path(os.fsdecode(done.stdout.splitlines()[-1]))

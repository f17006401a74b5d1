"""The first run after TensorFlow's shell scripts, which leave root's files in the checkout."""

import os
import re
import shlex

import pytest

from support.private_engines import PODMAN, on
from support.project import BUSYBOX, docker
from support.users import as_another_user

pytestmark = pytest.mark.docker
LEAVE = """
mkdir -p build_output/cache/cas dist deep/__pycache__
touch build_output/cache/cas/blob dist/old.whl deep/__pycache__/old.pyc
ln -s /root/.cache/bazel bazel-out
"""


def as_root(project, script):
    """Run a script as the shell scripts run theirs."""
    mount = ("-v", f"{project.root}:{project.root}", "-w", str(project.root))
    docker("run", "--rm", "--network=none", *mount, BUSYBOX, "sh", "-ec", script)


def roots(project):
    return [path for path in project.root.rglob("*") if path.lstat().st_uid == 0]


def follow_the_advice(project, text):
    as_root(project, re.search(r"sudo (find .*? \+)", " ".join(text.split()))[1])


@pytest.fixture
def used(boxed):
    boxed.write("ci/official/envs/ci_default", "TFCI_DOCKER_ENABLE=\n")
    boxed.write("build_output/script.log", "")
    boxed.write("deep/source.py", "")
    boxed.job("job", "touch dist/new.whl build_output/cache/cas/new")
    boxed.commit()
    as_another_user(boxed)
    boxed.tfci("env")
    boxed.owner = None  # From here on, what is root's stays so.
    as_root(boxed, LEAVE)
    yield boxed
    as_root(boxed, f"chown -hR {boxed.root.stat().st_uid} .")


def test_a_run_in_a_container_takes_them_back(used):
    for again in ("true", "mkdir build_output/logs"):  # The second time, the container is there already.
        as_root(used, again)
        assert "are yours again" in used.tfci("run", "job").out
        assert roots(used) == []
    assert "are yours again" not in used.tfci("run", "job").out


@on(PODMAN)
def test_a_rootless_engine_cannot_so_the_command_is_given(used):
    follow_the_advice(used, used.tfci("run", "job", code=125).err)
    used.tfci("run", "job")


def test_a_run_on_the_host_gives_the_command(used):
    follow_the_advice(used, used.tfci("run", "job", "-p", "no_docker", code=125).err)
    used.tfci("run", "job", "-p", "no_docker")


def test_doctor_finds_them_at_any_depth(used):
    out = used.tfci("doctor", code=1).out
    assert "failed   owners" in out
    assert len(roots(used)) == 8
    follow_the_advice(used, out)
    assert roots(used) == []


def test_another_projects_are_left_alone_but_for_an_error_that_gives_the_command(boxed):
    boxed.job("job", "true")
    uid = as_another_user(boxed)
    as_root(boxed, "mkdir data build_output")
    err = boxed.tfci("run", "job", code=125).err
    assert f"sudo find {shlex.quote(str(boxed.root))}/build_output -xdev -user 0 -exec chown -h {uid}:" in err
    follow_the_advice(boxed, err)
    boxed.tfci("run", "job")
    assert roots(boxed) == [boxed.root / "data"]
    os.rmdir(boxed.root / "data")

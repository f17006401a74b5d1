"""Podman, rootless Docker, and engines that do not see this machine's files or users."""

import json
import os
import shutil
import subprocess

import pytest

from support.engines import registry
from support.private_engines import DOCKER, PODMAN, on
from support.project import BUSYBOX, TFCI, need, wait_for

pytestmark = pytest.mark.docker


def owners(folder):
    return {path.lstat().st_uid for path in (folder, *folder.rglob("*"))}


def assert_root_leaves_all_to_the_caller(project, *args):
    project.write("source", "the user's")
    project.job("job", "mkdir -p made; id -u >made/uid", '{ run = "touch made/too", root = true }')
    for root in ("1", "0"):
        project.tfci("run", "job", f"--set=docker.root={root}", *args)
        assert (project.root / "made/too").exists()
        assert owners(project.root) == {project.owner}
    assert not list(project.root.parent.rglob(".tfci-probe-*"))


@on(PODMAN, "rootless docker", "rootful podman")
def test_the_checkout_stays_the_users(boxed):
    assert_root_leaves_all_to_the_caller(boxed)
    assert boxed.read("made/uid") == "0\n"


@on("rootless docker")
def test_an_engine_that_does_not_say_that_it_maps_users(boxed):
    """Docker Desktop for Linux is one."""
    launcher = boxed.launcher[:-1]
    boxed.inject("""
        from tfci.execution.containers.engine import Engine
        info = Engine.info
        Engine.info = lambda engine: info(engine)._replace(seems_rootless=False)
    """)
    boxed.launcher[:0] = launcher
    assert_root_leaves_all_to_the_caller(boxed)


@on(PODMAN)
def test_a_mapping_in_the_arguments_is_found(boxed):
    assert_root_leaves_all_to_the_caller(boxed, "--set=docker.args+=--userns=keep-id")
    assert boxed.read("made/uid") == f"{boxed.owner}\n"


@on(PODMAN)
def test_the_docker_program_with_podmans_socket(boxed):
    engine = boxed.engine
    with engine.serving("podman", "system", "service", "--time=0", engine.host):
        boxed.env |= {"DOCKER_HOST": engine.host, "TFCI_DOCKER_ENGINE": "docker"}
        assert_root_leaves_all_to_the_caller(boxed)
        boxed.env |= {"CONTAINER_HOST": engine.host, "TFCI_DOCKER_ENGINE": "podman"}
        assert "Started the container" in boxed.tfci("run", "job").out
        assert len(boxed.containers()) == 1


if os.getuid() == 0:

    @on("remapped docker")
    def test_an_engine_in_which_the_caller_is_nobody(boxed):
        boxed.job("job", "touch made")
        assert "Add --userns=host" in boxed.tfci("run", "job", code=125).err
        assert (boxed.containers(), owners(boxed.root)) == ([], {0})
        boxed.tfci("run", "job", "--set=docker.args+=--userns=host")
        assert owners(boxed.root) == {0}


@pytest.mark.parametrize(
    "prepare",
    [
        'mount --bind ../other "$PWD" && cd "$PWD"',
        'mount --bind ../other "$PWD" && mount -o remount,bind,ro "$PWD" && cd "$PWD"',
        "mount -t tmpfs none ../empty && cp -R ../other ../empty/copy && cd ../empty/copy",
    ],
    ids=["another tree", "another tree, read-only", "no such folder"],
)
def test_an_engine_that_does_not_see_the_checkout_is_refused(boxed, prepare):
    """Only tfci is in the namespace, as when it is in a container that has the engine's socket."""
    boxed.job("job", "grep good state")
    boxed.write("state", "good")
    shutil.copytree(boxed.root, boxed.root.with_name("other"))
    boxed.write("../other/state", "broken")
    boxed.root.with_name("empty").mkdir()
    boxed.launcher = [need("unshare"), "-rm", "sh", "-c", f'{prepare} && exec "$@"', "sh", TFCI]
    done = boxed.tfci("run", "job", f"--set=output.dir={boxed.home}/output", code=125)
    assert f"do not see this machine's {boxed.root.parent}/" in done.err
    assert "If tfci is in a container" in done.err
    assert boxed.containers() == []


@on(PODMAN)
@pytest.mark.parametrize("stand_in", [False, True])
def test_podman_is_taken_where_it_is_the_only_engine(boxed, stand_in):
    (folder := boxed.home / "bin").mkdir(parents=True)
    for source in filter(os.path.isdir, ("/usr/bin", "/usr/sbin")):
        for name in os.listdir(source):
            if not name.startswith("docker") and not os.path.lexists(folder / name):
                (folder / name).symlink_to(f"{source}/{name}")
    if stand_in:
        boxed.fake("docker", 'exec podman "$@"')
    boxed.env["PATH"] = str(folder)
    del boxed.env["TFCI_DOCKER_ENGINE"]
    assert boxed.tfci("exec", "--", "sh", "-c", "echo $container").out == "podman\n"
    assert "of the Podman engine" in boxed.tfci("doctor", code=1).out


@on(PODMAN)
def test_the_commands_that_read_no_profiles_find_the_checkouts_engine(boxed):
    del boxed.env["TFCI_DOCKER_ENGINE"]
    boxed.tfci("exec", "--set=docker.engine=podman", "--", "true")
    assert str(boxed.root) in boxed.tfci("container", "list").out
    boxed.tfci("container", "remove")
    assert boxed.containers() == []


@on(PODMAN)
def test_podmans_service_ends_with_tfci_and_its_loss_is_no_pass(boxed):
    boxed.job("wait", "touch started; sleep 777")
    boxed.job("next", "ps")

    def start():
        process = boxed.start("run", "wait")
        wait_for((boxed.root / "started").exists)
        (boxed.root / "started").unlink()
        return process

    start().kill()
    wait_for(lambda: not boxed.engine.processes("system service"))
    process = start()
    for service in boxed.engine.processes("system service"):
        if service.name() == "podman":
            service.kill()
    assert "the Podman engine" in boxed.finish(process, 125).err
    out = boxed.tfci("run", "next").out
    assert "sleep 777" not in out
    assert "the container" not in out.replace("start the container", "")
    wait_for(lambda: not list(boxed.engine.folder.glob("run/tfci-*")))


@pytest.mark.parametrize(
    ("script", "expected"),
    [("echo no storage >&2", "Podman does not start: no storage"), ("exec sleep 777", "No answer came")],
)
def test_a_podman_that_fails_or_hangs(boxed, script, expected):
    boxed.fake("podman", script)
    sets = ("--set=docker.engine=podman", "--set=docker.timeout=2s")
    assert expected in boxed.tfci("exec", *sets, "--", "true", code=125).err


@on(PODMAN)
def test_podman_builds_pushes_and_pulls(boxed, tmp_path):
    boxed.write("image/Dockerfile", f"FROM {BUSYBOX}\nRUN echo rebuilt >/stamp\n")
    boxed.job("job", "cat /stamp")
    rebuild = ["--set=docker.rebuild=1", "--set=docker.rebuild_args=image"]
    with registry(tmp_path) as address:
        image = boxed.env["TFCI_DOCKER_IMAGE"] = f"{address}/team/image:latest"
        push = ["--set=docker.push=1", "--set=docker.pull_backoff=0.01", "--yes"]
        assert "HTTP response to HTTPS client" in boxed.tfci("run", "job", *rebuild, *push, code=125).err
        boxed.engine.trust(address)
        boxed.tfci("run", "job", *rebuild, *push)
        boxed.tfci("container", "remove")
        boxed.engine("rmi", image)
        boxed.env["TFCI_DOCKER_PULL_ENABLE"] = "1"
        for _ in ("new", "up to date"):
            done = boxed.tfci("run", "job")
            assert "\nrebuilt\n" in done.out
            assert "Try 1" not in done.out
        missing = boxed.tfci("run", "job", f"--set=docker.image={address}/absent", code=125)
    assert "manifest unknown" in missing.err


if os.getuid() == 0:

    @on("rootful podman")
    def test_doctor_finds_a_gpu_that_only_cdi_provides(boxed):
        def gpu(args, image=BUSYBOX):
            out = boxed.tfci("doctor", f"--set=docker.args={args}", f"--set=docker.image={image}", code=1).out
            return next(line for line in out.splitlines() if line.split()[1:2] == ["gpu"])

        device = "--device nvidia.com/gpu=all"
        assert gpu(device).startswith("failed")
        assert gpu("--volume /tmp:/nvidia").startswith("skipped")
        # The engine has a /run of its own. The device is /dev/null, under a GPU's name.
        edits = {"deviceNodes": [{"path": "/dev/nvidia0", "hostPath": "/dev/null"}]}
        spec = {
            "cdiVersion": "0.5.0",
            "kind": "nvidia.com/gpu",
            "devices": [
                {"name": "all", "containerEdits": edits},
                {"name": "empty", "containerEdits": {"env": ["A=1"]}},
            ],
        }
        write = [*boxed.engine.launcher, "sh", "-c", "mkdir /run/cdi && cat >/run/cdi/nvidia.json"]
        subprocess.run(write, input=json.dumps(spec), text=True, check=True)
        assert gpu(device).split() == ["ok", "gpu", "The", "container", "has", "/dev/nvidia0."]
        assert gpu(device, "tfci-absent").startswith("ok")
        assert "the container has none" in gpu("--device=nvidia.com/gpu=empty")


@on(DOCKER, PODMAN)
def test_paths_with_odd_characters(boxed):
    odd = boxed.beside('a "b", c:d')
    odd.write("tfci.toml", boxed.read("tfci.toml"))
    assert odd.tfci("exec", "--", "pwd").out == f"{odd.root}\n"


@on(PODMAN)
def test_init_then_a_bazel_job_on_podman(boxed):
    boxed.engine.load("tfci-example:latest")
    boxed.copy_example("plain")
    (boxed.root / "tfci.toml").unlink()
    boxed.tfci("init", "--image", "tfci-example:latest")
    assert "pull = false" in boxed.read("tfci.toml")
    boxed.tfci("run", "test", "--only", "//:usage_test")
    assert boxed.statuses == {"//:usage_test": "passed"}
    assert boxed.result["image"]["digest"] is None
    assert owners(boxed.root) == owners(boxed.home) == {boxed.owner}
    assert "Starting local Bazel server" not in boxed.tfci("run", "test", "--only", "//:usage_test").out

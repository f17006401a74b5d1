import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tfci.errors import CannotRun
from tfci.events import Events, Listener
from tfci.execution.containers import images
from tfci.execution.containers.engine import Engine
from tfci.masking import Masker

from support.engines import derive, engine_proxy, own_image, registry
from support.project import BUSYBOX, docker, wait_for
from support.servers import free_port

pytestmark = pytest.mark.docker


@pytest.fixture
def remote(boxed):
    """The project's image has a registry's name. Nothing listens there until a test starts it."""
    port = free_port()
    boxed.job("job", "cat /stamp")
    with own_image(f"127.0.0.1:{port}/team/image:latest") as image:
        boxed.env |= {
            "TFCI_DOCKER_IMAGE": image,
            "TFCI_DOCKER_PULL_ENABLE": "1",
            "TFCI_DOCKER_PULL_BACKOFF": "0.1",
        }
        yield image, lambda: registry(boxed.home / "registry", port)
        boxed.tfci("container", "remove")


def publish(image, stamp):
    derive(image, BUSYBOX, f"echo {stamp} >/stamp")
    docker("push", image)
    docker("rmi", image)


def test_rebuild_and_push_then_pull(boxed, remote):
    image, start_registry = remote
    boxed.write("image/Dockerfile", f"FROM {BUSYBOX}\nRUN echo rebuilt-{image} >/stamp\n")
    rebuild = {
        "TFCI_DOCKER_REBUILD_ENABLE": "1",
        "TFCI_DOCKER_REBUILD_ARGS": "image",
        "TFCI_DOCKER_REBUILD_UPLOAD_ENABLE": "1",
    }
    assert "push the image" in boxed.tfci("run", "job", env=rebuild, code=2).err
    assert "Cannot push" in boxed.tfci("run", "job", "--yes", env=rebuild, code=125).err
    with start_registry():
        boxed.tfci("run", "job", "--yes", env=rebuild)
        boxed.tfci("container", "remove")
        docker("rmi", image)
        assert f"\nrebuilt-{image}\n" in boxed.tfci("run", "job").out
    assert "@sha256:" in boxed.result["image"]["digest"]


def test_a_run_from_an_artifact_gets_its_own_image_after_the_tag_has_moved(boxed, remote):
    image, start_registry = remote
    with start_registry():
        publish(image, "first")
        boxed.tfci("run", "job")
        digest = boxed.result["image"]["digest"]
        artifact = shutil.move(boxed.root / "build_output", boxed.home / "artifact")
        boxed.tfci("container", "remove")
        docker("rmi", image)
        publish(image, "second")
        try:
            assert "\nfirst\n" in boxed.tfci("run", "--from", artifact, "--yes").out
            assert boxed.result["image"]["digest"] == digest
            assert "\nsecond\n" in boxed.tfci("run", "job").out
        finally:
            subprocess.run(["docker", "rmi", digest], capture_output=True)


def test_a_pull_is_tried_again_until_the_registry_is_back(boxed, remote):
    image, start_registry = remote
    with start_registry():
        publish(image, "pulled")
    process = boxed.start("run", "job", "--set", "docker.pull_backoff=2s")
    log = boxed.root / "build_output/script.log"
    wait_for(lambda: log.exists() and "Try 1 of 4 failed" in log.read_text())
    with start_registry():
        assert "\npulled\n" in boxed.finish(process).out


def test_with_no_registry_only_a_local_copy_lets_the_job_go_on(boxed, remote):
    done = boxed.tfci("run", "job", code=125)
    assert "the next is in 0.4s" in done.out
    assert "no local copy" in done.err
    derive(remote[0], BUSYBOX, "echo local >/stamp")
    assert "going on with the local copy" in boxed.tfci("run", "job").err


def test_an_error_inside_the_pulls_stream_is_not_missed(boxed, remote):
    image, start_registry = remote
    with start_registry():
        publish(image, f"lost-{image}")
        shutil.rmtree(next((boxed.home / "registry").rglob("_layers")))
        assert "Cannot pull" in boxed.tfci("run", "job", code=125).err


def test_a_pull_tells_its_progress(boxed, remote):
    image, start_registry = remote
    seen, listener = [], Listener()
    listener.progress = seen.append
    with start_registry():
        derive(image, BUSYBOX, "head -c 3000000 /dev/urandom >/stamp")
        docker("push", image)
        docker("rmi", image)
        images.pull(Engine("docker"), image, Events([listener], Masker()), 0.1, may_fail=False)
    assert seen[-1].endswith(" of 2.9 MiB")


def test_a_stream_that_falls_silent_has_a_deadline(remote, monkeypatch):
    with engine_proxy() as proxy:
        monkeypatch.setenv("DOCKER_HOST", proxy.host)
        engine = Engine("docker")
        engine.timeout = 0.1
        proxy.flowing.clear()
        with pytest.raises(CannotRun, match=r"No answer came .* in 1 seconds"):
            list(engine.pull(remote[0]))


@pytest.mark.parametrize(
    ("script", "expected"),
    [("echo the login has expired; exit 1", "login has expired"), ("echo hello", "other than credentials")],
)
def test_a_failing_credential_helper_is_quoted_and_the_local_image_serves(boxed, remote, script, expected):
    image, _ = remote
    boxed.fake("docker-credential-mine", script)
    config = boxed.write(boxed.home / "docker/config.json", json.dumps({"credsStore": "mine"}))
    env = {"DOCKER_CONFIG": str(config.parent)}
    done = boxed.tfci("run", "job", env=env, code=125)
    assert expected in done.err
    assert "Try 1" not in done.out
    derive(image, BUSYBOX, "echo local >/stamp")
    done = boxed.tfci("run", "job", env=env)
    assert "going on with the local copy: the credential helper failed" in done.err
    assert "\nlocal\n" in done.out


def relabel(image, instruction):
    docker("build", "-q", "--force-rm", "-t", image, "-", input=f"FROM {BUSYBOX}\n{instruction}\n")


def test_an_image_with_a_new_id_and_the_same_content_stays_warm(boxed):
    boxed.job("home", "ls ~; touch ~/kept")
    with own_image() as image:
        boxed.env["TFCI_DOCKER_IMAGE"] = image
        relabel(image, "LABEL built=monday")
        boxed.tfci("run", "home")
        before = boxed.result["image"]
        relabel(image, "LABEL built=tuesday")
        out = boxed.tfci("run", "home").out
        assert "\nkept\n" in out
        assert "Replacing" not in out
        assert boxed.result["image"]["id"] != before["id"]
        assert boxed.result["image"]["content"] == before["content"]
        relabel(image, "ENV CC=clang")
        assert "\nkept\n" not in boxed.tfci("run", "home").out
        boxed.tfci("container", "remove")
        docker("rmi", before["id"])


def test_the_output_of_an_image_that_is_gone_is_removed_in_time(boxed):
    def use(image):
        return Path(
            boxed.tfci("exec", f"--set=docker.image={image}", "--", "sh", "-c", "echo $HOME").out.strip()
        )

    with own_image() as image:
        still_here = use(BUSYBOX)
        relabel(image, "ENV VERSION=1")
        old = use(image)
        relabel(image, "ENV VERSION=2")
        recent = use(image)
        for home in (still_here, old):
            os.utime(home, (0, 0))
        relabel(image, "ENV VERSION=3")
        current = use(image)
        assert set(current.parent.iterdir()) == {still_here, recent, current}
        boxed.tfci("container", "remove")


@pytest.mark.parametrize(
    ("name", "digest", "pull"),
    [
        ("mine", "sha256:own", "false"),
        ("team/mine", "sha256:own", "false"),
        ("registry.example/mine", "sha256:own", "true"),
        ("team/pulled", "sha256:manifest", "true"),
    ],
)
def test_init_with_the_digests_of_the_containerd_store(project, name, digest, pull):
    """That store gives every image a digest, which is its ID. This engine is too old to have it."""
    data = {"Id": "sha256:own", "RepoDigests": [f"{name}@{digest}"], "Size": 1, "RootFS": {}}
    project.inject(f"import docker; docker.APIClient.inspect_image = lambda *_: {data}")
    project.write("MODULE.bazel", "")
    project.tfci("init", "--image", name)
    assert f"pull = {pull}" in project.read("tfci.toml")


def test_a_failed_image_build_is_125(boxed):
    boxed.job("job", "true")
    boxed.write("Dockerfile", f"FROM {BUSYBOX}\nRUN false\n")
    sets = [
        "--set=docker.rebuild=1",
        "--set=docker.rebuild_args=--force-rm .",
        "--set=docker.image=tfci-test:never",
    ]
    assert "Cannot build" in boxed.tfci("run", "job", *sets, code=125).err


def test_package_lists_make_an_image_once(project):
    project.use_container("tfci-example:latest")
    project.append("tfci.toml", 'packages = ["packages.txt"]')
    project.job("job", "hello")
    project.write("packages.txt", "# Tools\n\nhello  # greets\n")
    assert "Hello, world!" in project.tfci("run", "job").out
    with own_image(project.result["image"]["name"]) as image:
        project.write("packages.txt", b"\xef\xbb\xbfhello  \r\n\r\n# another comment\r\n")
        assert "Building" not in project.tfci("run", "job").out
        assert project.result["image"]["name"] == image
        project.write("packages.txt", "hello\ntfci-no-such-package\n")
        assert "Building" in project.tfci("run", "job", code=125).out
        project.tfci("container", "remove")


def test_a_bad_line_in_a_package_list_is_named(boxed):
    boxed.job("job", "true")
    boxed.write("packages.txt", "git\ngcc; reboot\n")
    assert "packages.txt:2" in boxed.tfci("run", "job", "--set", "docker.packages=packages.txt", code=2).err

import contextlib
import http.client
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tfci.errors import CannotRun
from tfci.events import Events, Listener
from tfci.execution.containers import entrypoint, images
from tfci.execution.containers.engine import Engine, ImageInfo
from tfci.masking import Masker

from support.engines import derive, engine_proxy, own_image, registry
from support.private_engines import DOCKER, PODMAN, on
from support.project import BUSYBOX, docker, wait_for
from support.servers import free_port, serve

pytestmark = pytest.mark.docker
MANIFEST = "application/vnd.docker.distribution.manifest"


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
        images.pull(Engine("docker"), image, "", Events([listener], Masker()), 0.1, may_fail=False)
    assert seen[-1].endswith(" of 2.9 MiB")


def test_a_stream_that_falls_silent_has_a_deadline(remote, monkeypatch):
    with engine_proxy() as proxy:
        monkeypatch.setenv("DOCKER_HOST", proxy.host)
        engine = Engine("docker")
        engine.timeout = 0.1
        proxy.flowing.clear()
        with pytest.raises(CannotRun, match=r"No answer came .* in 1 seconds"):
            list(engine.pull(remote[0], None))


def with_helper(project, script):
    if script:
        project.fake("docker-credential-mine", script)
    config = project.write(project.home / "docker/config.json", json.dumps({"credsStore": "mine"}))
    project.env["DOCKER_CONFIG"] = str(config.parent)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo the login has expired; exit 1", "login has expired"),
        ("""echo '{"Username": "me", "Secret": "Zq8x7Lp2"}'; exit 1""", 'exited with "***"'),
        ("echo hello", "other than credentials"),
        ("", "docker-credential-mine not installed"),
    ],
)
def test_a_public_image_is_pulled_although_the_credential_helper_fails(boxed, remote, script, expected):
    image, start_registry = remote
    with start_registry():
        publish(image, "public")
        with_helper(boxed, script)
        done = boxed.tfci("run", "job")
    assert "\npublic\n" in done.out
    assert "without a login" in done.err
    assert expected in done.err
    assert "UserWarning" not in done.err
    assert "Zq8x7Lp2" not in done.text + boxed.read("build_output/result.json")


def test_a_private_image_and_a_push_name_the_failing_credential_helper(boxed, monkeypatch):
    def refuse(_, start_response):
        start_response("401 Unauthorized", [("WWW-Authenticate", 'Basic realm="private"')])
        return []

    boxed.job("job", "true")
    with serve(refuse) as url, own_image(f"{url.removeprefix('http://')}/private:latest") as image:
        boxed.env["TFCI_DOCKER_IMAGE"] = image
        with_helper(boxed, "echo the login has expired; exit 1")
        done = boxed.tfci("run", "job", "--set=docker.pull=1", code=125)
        assert "login has expired" in done.err
        assert "no basic auth credentials" in done.err
        assert "Try 1" not in done.out
        for name in ("DOCKER_CONFIG", "PATH"):
            monkeypatch.setenv(name, boxed.env[name])
        with pytest.raises(CannotRun, match=r"Cannot push.*has expired"):
            images.push(Engine("docker"), image, Events([], Masker()), 0.1)


def publish_for(architectures, address, folder):
    """Publish one name for several platforms. Each image says its own, but has this machine's programs."""
    (folder / "root/bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", folder / "root/bin")
    for tool in ("cat", "ls", "sh", "sleep"):
        (folder / "root/bin" / tool).symlink_to("busybox")
    (folder / "Dockerfile").write_text("FROM scratch\nCOPY root /\n")
    listed = []
    for name in architectures:
        (folder / "root/stamp").write_text(f"{name}\n")
        with own_image(f"{address}/multi:{name}") as image:
            docker("build", "-q", "--force-rm", f"--platform=linux/{name}", "-t", image, folder)
            digest, size = re.search(r"digest: (\S+) size: (\d+)", docker("push", image)).groups()
        platform = {"os": "linux", "architecture": name}
        listed.append(
            {"mediaType": f"{MANIFEST}.v2+json", "digest": digest, "size": int(size), "platform": platform}
        )
    index = {"schemaVersion": 2, "mediaType": f"{MANIFEST}.list.v2+json", "manifests": listed}
    connection = http.client.HTTPConnection(address)
    with contextlib.closing(connection):
        connection.request(
            "PUT", "/v2/multi/manifests/latest", json.dumps(index), {"Content-Type": index["mediaType"]}
        )
        assert connection.getresponse().status == 201


@on(DOCKER, PODMAN)
def test_the_platform_chooses_the_image(boxed, tmp_path):
    def stamp(*args, platform=""):
        done = boxed.tfci("exec", *args, "--", "cat", "/stamp", env={"DOCKER_DEFAULT_PLATFORM": platform})
        return done.out.strip()

    boxed.job("job", "cat /stamp")
    riscv = "--set=docker.args+=--platform linux/riscv64"
    with contextlib.ExitStack() as stack:
        with registry(tmp_path / "registry") as address:
            image = stack.enter_context(own_image(f"{address}/multi:latest"))
            stack.callback(boxed.tfci, "container", "remove")
            publish_for(["amd64", "arm64", "riscv64"], address, tmp_path / "image")
            if boxed.owner is not None:
                boxed.engine.trust(address)
            boxed.env |= {
                "TFCI_DOCKER_IMAGE": image,
                "TFCI_DOCKER_PULL_ENABLE": "1",
                "TFCI_DOCKER_PULL_BACKOFF": "0.01",
            }
            assert stamp(platform="aarch64") == "arm64"
            stack.callback(boxed.engine, "rmi", "-f", boxed.engine("inspect", "-f", "{{.Id}}", image))
            assert stamp(riscv, platform="linux/arm64") == "riscv64"
            absent = boxed.tfci("run", "job", "--set=docker.args+=--platform=linux/s390x", code=125)
            assert "for linux/s390x, and there is no local copy" in absent.err
            assert "Try 1" not in absent.out
        assert "going on with the local copy" in boxed.tfci("run", "job", riscv).err
        arm = {"DOCKER_DEFAULT_PLATFORM": "linux/arm64", "TFCI_DOCKER_PULL_ENABLE": "0"}
        assert f"has no image {image} for linux/arm64" in boxed.tfci("run", "job", env=arm, code=125).err
        assert "failed   image" in boxed.tfci("doctor", env=arm, code=1).out


def test_the_platform_reaches_a_build(boxed):
    boxed.job("job", "true")
    boxed.write("image/Dockerfile", "FROM scratch\nCOPY Dockerfile /\n")
    sets = ["docker.rebuild=1", "docker.rebuild_args=image", "docker.args+=--platform=linux/riscv64"]
    with own_image() as image:
        boxed.env["TFCI_DOCKER_IMAGE"] = image
        # It has no shell.
        assert "Cannot start" in boxed.tfci("run", "job", *(f"--set={one}" for one in sets), code=125).err
        assert docker("inspect", "-f", "{{.Architecture}}", image) == "riscv64"


def test_the_platforms_of_one_id_in_the_containerd_store_are_kept_apart(monkeypatch):
    """That store describes only one of them. This engine is too old to have it."""
    data = {"Id": "sha256:own", "RepoDigests": ["multi@sha256:own"], "Size": 1, "RootFS": {}}
    data |= {"Os": "linux", "Architecture": "amd64"}
    monkeypatch.setattr("docker.APIClient.inspect_image", lambda *_: data)
    own, amd, arm = (
        Engine("docker").image("multi", one).content for one in ("", "linux/amd64", "linux/arm64")
    )
    assert own == amd != arm


def test_a_skipped_entrypoint_is_named_with_the_way_to_its_variables(boxed):
    boxed.job("job", 'echo "CC is $CC."')
    with own_image() as image:
        boxed.env["TFCI_DOCKER_IMAGE"] = image
        relabel(image, 'ENTRYPOINT ["sh", "-c", "export CC=clang; exec $0"]')
        assert "tfci skips the image's ENTRYPOINT" in boxed.tfci("doctor", code=1).out
        done = boxed.tfci("run", "job")
        assert "CC is ." in done.out
        program, *listing = re.search(r"ENTRYPOINT.*?`(.*?)`", done.err)[1].split()
        assert (program, "CC=clang" in docker(*listing).split()) == ("docker", True)
        done = boxed.tfci("run", "job", "--set=export.CC=clang", "--set=docker.args+=--entrypoint=")
        assert "CC is clang." in done.out
        assert "ENTRYPOINT" not in done.text
        boxed.tfci("container", "remove")
        docker("rmi", image)
        relabel(image, 'ENTRYPOINT ["/usr/local/bin/bazel"]')
        assert "ENTRYPOINT" not in boxed.tfci("run", "job").text
        assert "ENTRYPOINT, /setup" in boxed.tfci("run", "job", "--set=docker.args+=--entrypoint /setup").err
        boxed.tfci("container", "remove")


@pytest.mark.parametrize(
    "words",
    [("/bin/sh", "-c", ". /opt/env.sh && exec /bin/bash"), ("/usr/bin/env", "BAZEL_SH=/opt/bash", "bazel")],
)
def test_an_entrypoint_that_only_ends_in_a_plain_word_is_named(words):
    image = ImageInfo("id", (), (), 0, "", entrypoint=words)
    assert entrypoint.skipped("docker", "name", image, ())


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

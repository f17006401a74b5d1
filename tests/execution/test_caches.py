"""No image is served a result that another image made."""

import contextlib
import functools
import os
import shutil

import pytest

from tfci.execution import bazel_caches
from tfci.util.files import remove_tree

from support.bazel9 import add_stub_modules
from support.engines import derive, grpc_cache, own_image
from support.oracle import LOAD, RULES
from support.private_engines import DOCKER, PODMAN, on
from support.project import BUSYBOX

# The image's tool is used by the test, and by an action of a tool that has none of Bazel's variables.
TOOL_RULES = """
def _stamped(ctx):
    out = ctx.actions.declare_file(ctx.label.name + ".out")
    ctx.actions.run_shell(outputs = [out], command = "/bin/cat /etc/issue >" + out.path)
    return [DefaultInfo(files = depset([out]))]

stamped = rule(_stamped)

def _uses_tool(ctx):
    return [DefaultInfo(files = depset(ctx.files.tool))]

uses_tool = rule(_uses_tool, attrs = {"tool": attr.label(cfg = "exec")})
"""
BUILD = """
load("//:rules.bzl", "stamped", "uses_tool")
platform(name = "own", parents = ["@local_config_platform//:host"], exec_properties = {"pool": "mine"})
stamped(name = "stamp")
uses_tool(name = "tool", tool = ":stamp")
check_test(name = "direct", script = "! grep broken /etc/issue")
check_test(name = "built", data = [":tool"], script = "! grep broken stamp.out")
"""
BOTH_FAIL = {"//:built": "failed", "//:direct": "failed"}


@pytest.fixture(scope="module")
def broken():
    """Gives the name of an image that is another one with a changed file."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def make(base):
            name = stack.enter_context(own_image())
            derive(name, base, "echo broken >/etc/issue")
            return {"TFCI_DOCKER_IMAGE": name}

        yield make


def workspace(project, image="tfci-example:latest", rc=""):
    project.use_container(image)
    project.job("test", '{ bazel = ["test", "//:direct", "//:built"] }')
    project.write(".gitignore", "/bazel-*\n")
    project.write(".bazelrc", f"common --noenable_bzlmod\n{rc}\n")
    project.write("WORKSPACE", "")
    project.write("rules.bzl", RULES + TOOL_RULES)
    project.write("BUILD", LOAD + BUILD)
    if image.endswith("bazel9"):
        project.replace("BUILD", "@local_config_platform//:host", "@platforms//host")
        add_stub_modules(project.root, "")
    project.commit()


def assert_all_hit(project):
    assert [test["cached"] for test in project.result["tests"]] == [True, True]
    assert project.result["cache"]["executed"] == 0


def clone_of(project):
    clone = project.beside("clone")
    clone.env = project.env
    clone.git("clone", "-q", project.root, ".")
    return clone


@pytest.mark.docker
def test_a_disk_cache_serves_only_the_image_that_filled_it(project, broken):
    workspace(project, rc=f"build --disk_cache={project.home}/cache/disk")
    project.tfci("run", "test")
    project.tfci("run", "test", env=broken("tfci-example:latest"), code=3)
    assert project.statuses == BOTH_FAIL
    clone = clone_of(project)
    clone.tfci("run", "test")
    assert_all_hit(clone)


@pytest.mark.docker
@pytest.mark.parametrize(
    ("image", "startup"), [("tfci-example:latest", "--nohome_rc"), ("tfci-example:bazel9", "")]
)
def test_a_remote_cache_serves_only_the_image_that_filled_it(project, broken, image, startup):
    workspace(project, image, "build --host_platform=//:own")
    with grpc_cache(project.home / "remote") as address:
        project.env |= {
            "TFCI_DOCKER_ARGS": "--network=host",
            "TFCI_REMOTE_CACHE": f"grpc://{address}",
            "TFCI_BAZEL_BAZELRC_ARGS": startup,
        }
        project.tfci("run", "test")
        project.tfci("run", "test", env=broken(image), code=3)
        assert project.statuses == BOTH_FAIL
        clone = clone_of(project)
        clone.tfci("run", "test")
    assert_all_hit(clone)


@pytest.mark.docker
def test_a_script_gets_the_salt_and_tensorflows_public_cache_keeps_its_keys(project):
    with grpc_cache(project.home / "remote") as address:
        flag = f"--remote_cache=grpc://{address}"
        public = flag.replace("127.0.0.1", "localhost")  # The same server, by another name.
        workspace(project, rc=f"build {flag}\nbuild:tf_public_cache {public}")
        project.env["TFCI_DOCKER_ARGS"] = "--network=host"
        project.write("test.sh", 'bazel clean; exec bazel test "$@" //:direct\n')
        project.job("script", '{ run = ["sh", "test.sh"], args = true }')

        def is_hit(*args):
            return "(cached) PASSED" in project.tfci("run", *args).out

        assert not is_hit("script", "--set", "remote.key_by_image=false")  # As a build outside tfci.
        assert is_hit("script", "--", "--config=tf_public_cache")
        project.tfci("bazel", "clean")
        assert is_hit("any", "--", "--config=tf_public_cache", "//:direct")
        assert [is_hit("script"), is_hit("script")] == [False, True]


@pytest.mark.docker
@pytest.mark.parametrize("named_by", ["a script", "the image"])
def test_a_remote_cache_that_no_step_names_gets_the_salt_too(project, broken, named_by):
    with grpc_cache(project.home / "remote") as address, own_image() as image:
        flag = f"--remote_cache=grpc://{address}"
        rc = f"printf 'build {flag}' >/etc/cache.rc; echo import /etc/cache.rc >>/etc/bazel.bazelrc"
        derive(image, "tfci-example:latest", rc if named_by == "the image" else "true")
        workspace(project, image)
        project.env["TFCI_DOCKER_ARGS"] = "--network=host"
        project.write("ci/flags.sh", f'FLAGS="{flag}"\n' if named_by == "a script" else "")
        project.write(
            "ci/test.sh", '. "$(dirname "$0")/flags.sh"; bazel clean; bazel test $FLAGS //:direct\n'
        )
        project.job("script", "sh ci/test.sh")
        project.tfci("run", "script")
        assert "(cached) PASSED" in project.tfci("run", "script").out
        project.tfci("run", "script", env=broken(image), code=3)
        project.tfci("container", "remove")


@pytest.mark.docker
@pytest.mark.parametrize("kind", ["--output_base", "--output_user_root", "the default root"])
def test_a_shared_output_folder_keeps_only_the_last_images_results(project, broken, kind):
    folder = project.home / "cache/output"
    workspace(project, rc=f"startup {kind}={folder}" if kind.startswith("--") else "")
    if not kind.startswith("--"):
        folder.mkdir(parents=True)
        project.env["TFCI_DOCKER_ARGS"] = f"--network=none -v {folder}:{folder} -e XDG_CACHE_HOME={folder}"
        project.env["TFCI_BAZEL_BAZELRC_ARGS"] = "--nohome_rc"
    project.tfci("run", "test")
    assert "starts afresh" not in project.tfci("run", "test").text
    assert_all_hit(project)
    assert "starts afresh" in project.tfci("run", "test", env=broken("tfci-example:latest"), code=3).text
    assert project.statuses == BOTH_FAIL


@pytest.mark.docker
def test_the_host_forgets_an_images_results_and_nothing_else(boxed):
    boxed.write(".bazelrc", "startup --output_base=out\n")
    boxed.job("job", "ls out; mkdir -p out/action_cache; touch out/mine")
    runs = [
        boxed.tfci("run", "job", *profile).out.split() for profile in 2 * [()] + 2 * [("-p", "no_docker")]
    ]
    assert ["action_cache" in words for words in runs] == [False, True, False, True]
    assert ["mine" in words for words in runs] == [False, True, True, True]


@pytest.mark.docker
@pytest.mark.parametrize(
    ("rc", "command"),
    [("build --disk_cache=%workspace%/cache", "true"), ("", "true || bazel test --disk_cache cache //...")],
)
def test_a_script_sees_only_its_images_part_of_a_disk_cache(boxed, broken, rc, command):
    boxed.write(".bazelrc", rc)
    boxed.write("cache/ac/the-hosts", "")
    boxed.job("job", f"{command}; ls -R cache; touch cache/entry")
    seen = [boxed.tfci("run", "job", env=env).out.split() for env in ({}, broken(BUSYBOX), {})]
    assert ["entry" in words for words in seen] == [False, False, True]
    assert not any("the-hosts" in words for words in seen)
    assert (boxed.root / "cache/ac/the-hosts").exists()


@pytest.mark.docker
@on(DOCKER, PODMAN)
def test_a_disk_cache_that_is_deleted_and_restored_is_mounted_again(boxed):
    boxed.job("job", "touch build_output/cache/entry")
    cache, saved = boxed.root / "build_output/cache", boxed.home / "saved"
    boxed.tfci("run", "job", "-p", "disk_cache")
    assert "Replacing" not in boxed.tfci("run", "job", "-p", "disk_cache").out
    shutil.copytree(cache, saved)
    remove_tree(cache)
    shutil.copytree(saved, cache)
    assert "its disk cache changed" in boxed.tfci("run", "job", "-p", "disk_cache").out
    assert [entry.parent.parent for entry in cache.rglob("entry")] == [cache]


@pytest.mark.parametrize(("listed", "is_kept"), [("the host\n", True), ("the host\n0123456789ab\n", False)])
def test_the_host_is_not_served_what_an_image_left_under_an_earlier_release(tmp_path, listed, is_kept):
    (tmp_path / "ac").mkdir()
    (tmp_path / "ac/entry").touch()
    (tmp_path / "tfci-images.txt").write_text(listed)
    bazel_caches.prepare_disk_cache_for_host(tmp_path)
    assert (tmp_path / "ac/entry").exists() == is_kept
    assert len(list(tmp_path.rglob("entry"))) == 1


def test_only_the_folders_of_long_unused_images_are_removed(tmp_path):
    old, recent, used = (
        bazel_caches.prepare_disk_cache_for_image(tmp_path, name) for name in ("old", "recent", "used")
    )
    mine = tmp_path / "mine"
    mine.mkdir()
    for folder in (old, used, mine):
        (folder / "entry").touch()
        os.utime(folder, (0, 0))
    bazel_caches.prepare_disk_cache_for_image(tmp_path, "used")
    assert set(tmp_path.iterdir()) == {recent, used, mine}
    assert (used / "entry").exists()

"""Repositories that Bazel's flags find outside the checkout: mounted, and counted as inputs."""

import json
import os
import shutil

import pytest

from tfci.jobs import docker_args
from tfci.workspace.folder_digest import folder_digest

from support.private_engines import DOCKER, PODMAN, on
from support.suites import add_test, triage

CHANGED = "The folder of --override_repository=dep has changed"
READS_DEP = 'grep -x good "$TEST_SRCDIR/dep/value.txt"'


def repository(project, name, value="good"):
    folder = project.root.with_name(name)
    project.write(folder / "WORKSPACE", "")
    project.write(folder / "BUILD", 'exports_files(["value.txt"])\n')
    project.write(folder / "value.txt", f"{value}\n")
    return folder


def relink(link, target):
    link.unlink()
    link.symlink_to(target)


def mounted(project, *args):
    [start] = [step for step in project.plan(*args) if step.get("action") == "start-container"]
    return [os.path.basename(os.path.dirname(marker)) for marker in start["inputs"]["outside_markers"]]


@pytest.mark.parametrize(
    ("rc", "words", "expected"),
    [
        ("", "--override_repository=x={up}/one", ["one"]),
        ("", "--override_module x=../one --inject_repository=y=%workspace%/../two", ["one", "two"]),
        ("common --override_module=x={up}/one", "", ["one"]),
        ("build:dev --override_module=x={up}/one", "--config=dev", ["one"]),
        ("common --registry=file://%workspace%/../registry --registry=https://127.0.0.1", "", ["registry"]),
        ("common --registry=file:///%workspace%/../registry", "", ["registry"]),
        ("common --registry=file://localhost{up}/registry", "", ["registry"]),
        ("common --registry=file:///%workspace%/own", "", []),
        ("build:dev --override_module=x={up}/one", "", []),
        ("build --override_module=x={up}/one", "--override_module=x={up}/two", ["two"]),
        ("build --override_module=x={up}/one", "--override_module=x=", []),
        ("", "--override_repository=x={up} --override_repository=y={up}/absent", []),
        ("", "--override_repository=x=%workspace%/inside", []),
        ("", "--override_repository=x=%workspace%/link", ["link"]),
    ],
)
def test_only_the_repositories_in_force_are_mounted(boxed, rc, words, expected):
    for name in ("one", "two"):
        repository(boxed, name)
    boxed.write("../registry/bazel_registry.json", "{}")
    boxed.write("own/bazel_registry.json", "{}")
    boxed.write("inside/MODULE.bazel", "")
    (boxed.root / "link").symlink_to("../one")
    boxed.write(".bazelrc", rc.format(up=boxed.root.parent))
    boxed.job("test", '{ bazel = ["test", "//..."] }')
    assert mounted(boxed, "test", "--", *words.format(up=boxed.root.parent).split()) == expected


def test_a_folders_hash_follows_its_sources_and_nothing_else(project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.home))
    monkeypatch.setattr("tfci.workspace.folder_digest._SETTLED_NS", 0)
    folder, far = repository(project, "dep"), repository(project, "far")
    project.write(folder / ".bazelignore", "build/\r\n")
    (folder / "linked").symlink_to(far)
    (folder / "loop").symlink_to(".")
    (folder / "bazel-skylib").symlink_to(repository(project, "skylib"))
    (folder / "newest").symlink_to("linked")
    seen = [folder_digest(folder, ())]

    for name in (".git/index", "MODULE.bazel.lock"):
        project.write(folder / name, "left by a tool")
    (folder / "bazel-out").symlink_to(repository(project, "execroot"))
    os.utime(folder / "value.txt", (0, 0))
    assert folder_digest(folder, ()) == seen[0]
    assert folder_digest(shutil.copytree(folder, folder.with_name("copy"), symlinks=True), ()) == seen[0]

    for change in (
        lambda: os.utime(project.write(folder / "value.txt", "evil\n"), (0, 0)),
        lambda: (folder / "value.txt").chmod(0o755),
        lambda: (folder / "value.txt").rename(folder / "other.txt"),
        lambda: project.write(far / "value.txt", "edited"),
        lambda: project.write(folder / "bazel-skylib/value.txt", "edited"),
        lambda: project.write(folder / "build/named_by_a_label.h", ""),
        lambda: relink(folder / "newest", "bazel-skylib"),
        lambda: relink(folder / "newest", "/only/in/the/image"),
        lambda: relink(folder / "newest", "/elsewhere/in/the/image"),
    ):
        change()
        seen.append(folder_digest(folder, ()))
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("-v /a:/b -v/c:/d:ro --volume=./e:/f", [("/a", "/b"), ("/c", "/d"), ("e", "/f")]),
        ("--mount type=bind,src=/a,dst=/b --mount=source=named,target=/c", [("/a", "/b"), ("None", "/c")]),
        ("-itv /a:/b -tv/c:/d --volumes-from other", [("/a", "/b"), ("/c", "/d"), ("None", "/")]),
        ("-v named:/a -v /anonymous --mount type=tmpfs,target=/b --volume-driver x", [("None", "/a")]),
    ],
)
def test_the_mounts_of_docker_args_are_read(args, expected):
    assert [tuple(map(str, mount)) for mount in docker_args.mounts(args.split())] == expected


def inputs_of(project, *args):
    """Run a job, and return the hash that its record has for the repository `dep`."""
    project.tfci("run", "job", *args)
    variables = json.loads(project.read("build_output/tfci-record.json"))["inputs"]["variables"]
    return variables.get("--override_repository=dep")


@pytest.mark.parametrize("place", ["../dep", "ignored", "nested"])
def test_an_edit_that_git_does_not_show_changes_the_inputs(project, place):
    project.write(".gitignore", "ignored\n")
    project.write(".bazelrc", f"common --override_repository=dep=%workspace%/{place}\n")
    project.job("job", "true")
    project.commit()
    project.write(f"{place}/WORKSPACE", "")
    if place == "nested":
        project.git("-C", place, "init", "-q")
    before = inputs_of(project)
    assert inputs_of(project) == before
    project.write(f"{place}/value.txt", "")
    assert inputs_of(project) != before


def test_a_tracked_folder_is_code_and_no_input(project):
    project.write(".bazelrc", "common --override_repository=dep=%workspace%/dep\n")
    project.write("dep/WORKSPACE", "")
    project.job("job", "true")
    project.commit()
    assert inputs_of(project) is None


def test_a_run_does_not_vouch_for_a_folder_that_changes_under_it(project):
    dep = repository(project, "dep")
    project.write(".bazelrc", f"common --override_repository=dep={dep}\n")
    project.job("job", f"echo edited >{dep}/value.txt")
    during, after = inputs_of(project), inputs_of(project)
    repository(project, "dep")
    project.write("tfci.toml", project.read("tfci.toml").replace("edited", "good"))
    assert len({inputs_of(project), during, after}) == 3


@pytest.mark.docker
@pytest.mark.parametrize(
    ("mount", "path"), [("/dep:/dep", "/dep"), (":/deps", "/deps/dep"), ("/dep:/root/dep", "~/dep")]
)
def test_a_folder_that_docker_args_mounts_is_an_input_too(boxed, mount, path):
    deps = boxed.root.with_name("deps")
    dep = shutil.copytree(repository(boxed, "dep"), deps / "dep")
    boxed.write(".bazelrc", f"common --override_repository=dep={path}\n")
    boxed.job("job", f"grep good {path}/value.txt")
    args = f"--set=docker.args+=-v {deps}{mount}"
    before = inputs_of(boxed, args)
    assert inputs_of(boxed, args) == before
    boxed.write(dep / "value.txt", "still good")
    assert inputs_of(boxed, args) != before


@pytest.mark.docker
@on(DOCKER, PODMAN)
def test_a_mount_is_read_only_and_shows_no_more_than_the_job_names(boxed):
    dep = repository(boxed, "a dep")
    boxed.write("../neighbour.txt", "")
    (boxed.root / "link").symlink_to(dep)
    boxed.job("look", "ls ..; cat link/value.txt || true; touch link/written || true")
    boxed.write(".bazelrc", "common --override_repository=dep=%workspace%/link\n")
    out = boxed.tfci("run", "look").out
    assert "\ngood\n" in out
    assert "Read-only file system" in out
    assert "neighbour.txt" not in out

    dep.rename(dep.with_name("old"))
    repository(boxed, "a dep", "cloned again")
    assert "\ncloned again\n" in boxed.tfci("run", "look").out
    boxed.write(".bazelrc", "")
    assert "Replacing" not in boxed.tfci("exec", "--", "true").text
    assert "cloned again" not in boxed.tfci("run", "look").out


@pytest.mark.docker
def test_a_path_that_the_container_has_already_is_not_hidden(boxed):
    dep, other = repository(boxed, "dep"), repository(boxed, "other", "the user's mount")
    boxed.write(".bazelrc", f"common --override_repository=dep={dep}\n")
    boxed.job("look", f"cat {dep}/value.txt")
    assert "\nthe user's mount\n" in boxed.tfci("run", "look", f"--set=docker.args+=-v {other}:{dep}").out


@pytest.fixture
def dependent(suite):
    """The suite, with a test of a sibling's file, and a change that has nothing to do with it."""
    dep = repository(suite, "dep")
    suite.write(".bazelrc", f"common --override_repository=dep={dep}\n")
    suite.write("WORKSPACE", 'local_repository(name = "dep", path = "/absent")\n')
    add_test(suite, "uses", READS_DEP, data=["@dep//:value.txt"])
    suite.commit()
    suite.git("checkout", "-qB", "change")
    suite.write("notes.txt", "")
    suite.commit()
    return suite


@pytest.mark.docker
def test_an_edit_in_the_folder_is_seen_by_the_selection_and_the_caches(dependent):
    run = ("run", "test", "-p", "disk_cache", "--affected", "--base=main")
    assert "no pass of the job with that folder" in dependent.tfci(*run).text
    assert dependent.statuses == {"//:fine": "passed", "//:uses": "passed"}
    assert dependent.git("status", "--porcelain") == ""
    assert "Nothing is affected" in dependent.tfci(*run).text
    repository(dependent, "dep", "evil")
    assert "the folder of --override_repository=dep, has changed" in dependent.tfci(*run, code=3).text
    assert dependent.statuses["//:uses"] == "failed"


@pytest.mark.docker
def test_a_pass_with_another_folder_is_no_flake_and_closes_nothing(dependent):
    repository(dependent, "dep", "evil")
    dependent.tfci("run", "test", code=3)
    assert triage(dependent, "--base=main", code=0).verdicts == {"//:uses": "already-failing"}
    repository(dependent, "dep", "good")
    done = triage(dependent, "--base=main", code=1)
    assert done.verdicts == {"//:uses": "unknown"}
    assert CHANGED in done.text
    assert CHANGED in dependent.tfci("run", "--failed", code=1).err

"""cache.dir, as a pipeline uses it."""

import functools
import hashlib
import http.server
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager

import pytest

from tfci.runs.record_file import read_record

from support.bazel9 import add_stub_modules
from support.oracle import LOAD, RULES
from support.project import Project, need, wait_for
from support.suites import HOST_RC

KEPT = ".tfci-cache"
TREE = """
def _tree(ctx):
    out = ctx.actions.declare_directory(ctx.label.name)
    command = "echo said; echo warned >&2; mkdir -p $0/in; echo one >$0/a; echo two >$0/in/b; touch $0/empty"
    ctx.actions.run(executable = "/bin/sh", arguments = ["-c", command, out.path], outputs = [out])
    return [DefaultInfo(files = depset([out]))]

tree = rule(_tree)
"""
BUILD = """
load("//:rules.bzl", "tree")
tree(name = "tree")
joined(name = "first", text = "first")
joined(name = "second", deps = [":first"], srcs = ["second.txt"])
check_test(name = "a", data = [":tree", ":second"], script = "grep two tree/in/b && grep first second.out")
check_test(name = "b", data = glob(["**"], exclude = ["bazel-*/**", "build_output/**", ".git/**", "*.txt"]))
"""


def workspace(project, image="tfci-example:latest"):
    project.append("tfci.toml", f'default_profiles = "disk_cache"\ncache.dir = "{KEPT}"')
    project.use_container(image)
    project.job("test", '{ bazel = ["test", "//:a", "//:b"] }')
    project.write(".gitignore", "/bazel-*\n")
    project.write(".bazelrc", "common --noenable_bzlmod\ncommon --repository_disable_download\n")
    project.write("WORKSPACE", "")
    project.write("second.txt", "1")
    project.write("rules.bzl", RULES + TREE)
    project.write("BUILD", LOAD + BUILD)
    if image.endswith("bazel9"):
        add_stub_modules(project.root, "")
    project.commit()


@contextmanager
def new_runner(project, folder):
    """A clone at another path with a new home, into which the cache is copied without its times."""
    with Project.new(folder, "clone") as runner:
        runner.git("fetch", "-q", project.root)
        runner.git("reset", "-q", "--hard", "FETCH_HEAD")
        shutil.copytree(project.root / KEPT, runner.root / KEPT, copy_function=shutil.copy)
        yield runner


def on_github(project, *args, **options):
    """Run a command, and return its last word on saving the cache."""
    file = project.write(project.home / "outputs", "")
    env = {"GITHUB_ACTIONS": "true", "GITHUB_OUTPUT": str(file), "GITHUB_REF": "refs/pull/1/merge"}
    project.tfci(*args, env=env, **options)
    return dict(line.split("=", 1) for line in file.read_text().splitlines())["save-cache"]


def entries(project):
    return list((project.root / KEPT).glob("**/ac/*/*"))


def flags_of(project, *args, env=None):
    argv = project.plan("test", *args, env=env)[-1]["argv"]
    return [word for word in argv if word.startswith(("--disk_cache", "--repository_cache"))]


@pytest.mark.docker
@pytest.mark.parametrize("image", ["tfci-example:latest", "tfci-example:bazel9"])
def test_another_runner_gets_every_result_from_a_trimmed_cache(project, tmp_path, image):
    workspace(project, image)
    assert on_github(project, "run", "test") == "true"
    assert project.git("status", "--porcelain") == ""
    assert not (project.root / "build_output/cache").exists()
    assert "in cache.dir, worth saving" in project.read("build_output/script.log")
    count = len(entries(project))
    with new_runner(project, tmp_path / "other") as runner:
        assert on_github(runner, "run", "test") == "false"
        assert (runner.result["cache"]["executed"], runner.result["dirty"]) == (0, False)
        assert runner.result["cache_dir"] == project.result["cache_dir"] | {"worth_saving": False}

        # The warm server had `first` from the cache, which now loses it.
        runner.tfci("run", "test")
        assert len(entries(runner)) == count
        assert "would take 0 B" in runner.tfci("clean", "--set", "cache.max_size=1", "--dry-run").out
        assert len(entries(runner)) == count
        runner.tfci("run", "test", "--set", "cache.max_size=1")
        assert entries(runner) == []
        runner.write("second.txt", "2")
        runner.tfci("run", "test", "--set", "bazel.retries=0")


@pytest.mark.docker
def test_a_file_that_is_damaged_at_its_right_size_is_built_again(project, tmp_path):
    workspace(project)
    project.tfci("run", "test")
    first = (project.root / "bazel-bin/first.out").read_bytes()
    [blob] = (project.root / KEPT).glob(f"**/cas/*/{hashlib.sha256(first).hexdigest()}")
    blob.write_bytes(b"x" * len(first))
    with new_runner(project, tmp_path / "other") as runner:
        runner.write("second.txt", "2")
        runner.tfci("run", "test", "--set", "bazel.retries=0")
        assert (runner.root / "bazel-bin/first.out").read_bytes() == first


@pytest.mark.docker
def test_a_damaged_cache_changes_no_verdict_and_a_triage_shares_it(project, tmp_path):
    workspace(project)
    project.tfci("run", "test")
    for number, path in enumerate(sorted((project.root / KEPT).glob("**/cas/*/*"))):
        path.write_bytes(path.read_bytes()[: number % 3])
    entries(project)[0].write_bytes(b"\xff")
    for marker in (project.root / KEPT).glob("**/.gitignore"):
        marker.unlink()
    with new_runner(project, tmp_path / "other") as runner:
        runner.tfci("run", "test")
        assert (runner.result["warnings"], runner.result["dirty"]) == ([], False)

        runner.replace("BUILD", "grep first", "grep third")
        runner.tfci("run", "test", code=3)
        assert runner.result["cache_dir"]["worth_saving"]
        runner.tfci("triage", "--base=HEAD", code=1)
        logs = "".join(path.read_text() for path in runner.root.glob("build_output/triage/*base*/script.log"))
        assert "disk cache hit" in logs
        assert not list(runner.home.glob(f"cache/tfci/checkouts/*/bisect/*/{KEPT}"))


@pytest.mark.docker
def test_the_host_keeps_downloads_and_only_the_results_of_its_own_kind(project, tmp_path):
    bazel, served = need("bazel"), project.write(tmp_path / "served/file", "fetched").parent
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    project.append("tfci.toml", f'cache.dir = "{KEPT}"')
    project.job("test", '{ bazel = ["test", "//..."] }')
    rc = HOST_RC.format(home=project.home)
    allowed = project.write(project.home / "downloader", "allow 127.0.0.1\nblock *\n")
    downloading = rc.replace("--repository_disable_download", f"--experimental_downloader_config={allowed}")
    project.write(".bazelrc", downloading)
    project.write("rules.bzl", RULES)
    project.write("BUILD", LOAD + 'check_test(name = "t", data = ["@fetched//file"])')

    def run_afresh(version):
        try:
            project.tfci("run", "test", env={"ImageVersion": version})
        finally:
            subprocess.run([bazel, "clean", "--expunge"], cwd=project.root, capture_output=True)
        return project.result["tests"][0]["cached"]

    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, digest = f"http://127.0.0.1:{server.server_port}/file", hashlib.sha256(b"fetched").hexdigest()
        project.write(
            "WORKSPACE",
            'load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_file")\n'
            f'http_file(name = "fetched", urls = ["{url}"], sha256 = "{digest}")',
        )
        assert not run_afresh("1")
        server.shutdown()
    project.write(".bazelrc", rc)
    shutil.rmtree(project.home / "cache/tfci")
    assert run_afresh("1")
    assert not run_afresh("2")


@pytest.fixture
def cached(project):
    """A project with cache.dir, whose Bazel is never called."""
    project.append("tfci.toml", f'cache.dir = "{KEPT}"')
    project.job("test", '{ bazel = ["test", "//..."] }')
    project.job("quick", "true")
    project.commit()
    return project


def add_stray_blob(project, folder=KEPT):
    return project.write(f"{folder}/tfci-cache-v1/disk/tfci-image-a/cas/00/{'0' * 64}", "stray")


def test_it_wins_over_profiles_and_rc_files_but_not_over_a_steps_own_flag(cached):
    cached.write(".bazelrc", "build --disk_cache=/elsewhere")
    disk, downloads = flags_of(cached, "-p", "disk_cache")
    assert disk.startswith(f"--disk_cache={cached.root / KEPT}/")
    assert downloads.startswith("--repository_cache=")
    assert flags_of(cached, "--", "--disk_cache=mine")[-1] == "--disk_cache=mine"
    assert "not in cache.dir" in cached.tfci("run", "test", "--dry-run", "--", "--disk_cache=mine").err
    cached.write(".bazelrc", "common --repository_cache=vendored")
    assert flags_of(cached) == [disk]


@pytest.mark.parametrize("name", ["ImageVersion", "CI_JOB_IMAGE", "CC"])
def test_another_kind_of_host_has_another_folder(cached, name):
    assert flags_of(cached, env={name: "a"}) == flags_of(cached, env={name: "a", "HOME": str(cached.home)})
    assert flags_of(cached, env={name: "a"}) != flags_of(cached, env={name: "b"})


def test_another_compiler_has_another_folder(cached):
    cached.fake("gcc", "echo 12")
    before = flags_of(cached)
    cached.fake("gcc", "echo 13.1")
    assert flags_of(cached) != before


def test_another_version_of_a_python_package_has_another_folder(cached):
    cached.fake("python3", "true")
    package = cached.home / "lib/python3.12/site-packages/numpy-2.0.0.dist-info"
    package.mkdir(parents=True)
    before = flags_of(cached)
    package.rename(package.with_name("numpy-2.1.0.dist-info"))
    assert flags_of(cached) != before


def test_it_is_no_part_of_the_fingerprint(cached):
    cached.fake("bazel", "true")
    found = set()
    for folder in ("", KEPT, cached.home / "far"):
        cached.tfci("run", "test", "--set", f"cache.dir={folder}")
        found.add(read_record(cached.root / "build_output").inputs.fingerprint)
    assert len(found) == 1


def test_cells_and_programs_get_the_same_folder(cached):
    cached.fake("bazel", f'echo "$@" >>{cached.home}/calls')
    cached.tfci("bazel", "build", "//...")
    cached.tfci("matrix", "test", "--axis", "disk_cache,no_upload")
    calls = (cached.home / "calls").read_text().splitlines()
    assert [[word for word in call.split() if "_cache=" in word] for call in calls] == [flags_of(cached)] * 3


@pytest.mark.parametrize("command", [("run", "quick"), ("matrix", "quick", "--axis", "no_upload")])
def test_it_may_not_be_in_the_output_folder(cached, command):
    done = cached.tfci(*command, "--set", "cache.dir=build_output/kept", code=2)
    assert "cache.dir is in the output folder" in done.err
    assert not (cached.root / "build_output/kept").exists()


def test_a_folder_that_cannot_be_used_is_a_warning(cached):
    cached.write(KEPT, "a file")
    assert flags_of(cached) == []
    assert "is no writable folder" in cached.tfci("run", "quick").text
    assert cached.read(KEPT) == "a file"


@pytest.mark.parametrize("damage", ["NaN", "-1e300", "file", "loop"])
def test_a_damaged_folder_changes_no_verdict(cached, damage):
    cached.fake("bazel", "true")
    if damage == "loop":
        (cached.root / KEPT).symlink_to(KEPT)
    elif damage == "file":
        cached.write(flags_of(cached)[0].partition("=")[2], "a file")
    else:
        cached.write(f"{KEPT}/tfci-cache-v1/ledger.json", f'{{"trimmed": {damage}}}')
    cached.tfci("run", "test")
    assert cached.result["verdict"] == "passed"


def test_another_images_part_does_not_expire_by_itself(cached):
    cached.fake("bazel", "true")
    other = add_stray_blob(cached).parents[2]
    os.utime(other, (0, 0))
    cached.tfci("run", "test")
    assert other.is_dir()


def test_every_hit_is_copied_out_unless_a_remote_service_or_the_project_has_a_say(cached):
    def copies(*args):
        return "--remote_download_outputs=all" in cached.plan("test", *args)[-1]["argv"]

    assert copies()
    assert not copies("--set=cache.dir=")
    assert not copies("--", "--remote_download_minimal")
    assert not copies("--set=remote.cache=grpc://127.0.0.1:1")


def test_the_checkout_itself_loses_nothing_and_its_changes_still_show(cached):
    mine = [cached.write(name, "mine") for name in (f"cas/00/{'0' * 64}", "ledger.json", "disk/tmp/a")]
    cached.commit()
    settings = ("--set", "cache.dir=.", "--set", "cache.max_size=1")
    stray = add_stray_blob(cached, ".")
    cached.tfci("run", "quick", *settings)
    assert (stray.exists(), cached.result["dirty"], cached.git("status", "-s")) == (False, False, "")
    cached.write("new.py", "1")
    cached.tfci("run", "quick", *settings)
    assert cached.result["dirty"]
    assert [path.read_text() for path in mine] == ["mine"] * 3


@pytest.mark.parametrize(("script", "code"), [("exit 7", 7), ("sleep 600", 124)])
def test_a_run_that_fails_or_times_out_trims_too(cached, script, code):
    cached.tfci("run", "quick")
    stray = add_stray_blob(cached)
    cached.job("bad", script)
    cached.use_subprocess = True
    cached.tfci("run", "bad", *(["--timeout=3s"] if code == 124 else []), code=code)
    assert (stray.exists(), cached.result["cache_dir"]["size"]) == (False, 0)


def test_nothing_is_trimmed_while_another_run_uses_the_folder_and_a_killed_one_does_not_count(cached):
    other = cached.beside("other")
    other.job("wait", "touch began; while [ ! -e done ]; do sleep 0.1; done")
    waiting = other.start("run", "wait", "--set", f"cache.dir={cached.root / KEPT}")
    wait_for((other.root / "began").exists)
    stray = add_stray_blob(cached)
    assert "Another run is using" in cached.tfci("run", "quick").text
    assert "Another run is using" in cached.tfci("clean").err
    assert stray.exists()
    waiting.kill()
    other.write("done", "")
    other.finish(waiting, code=-9)
    assert "takes 0 B, after a trim of 5 B" in cached.tfci("clean").out
    assert not stray.exists()

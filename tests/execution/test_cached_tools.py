"""A result in cache.dir must not outlive a tool that Bazel does not know of."""

import shutil
import subprocess

import pytest

from tfci.runs.record_file import read_record

from support.oracle import LOAD, RULES
from support.project import need
from support.suites import HOST_RC

BUILD = """
genrule(name = "made", outs = ["made.out"], cmd = "{tool} >$@")
check_test(name = "calls", script = "{tool} | grep good")
check_test(name = "reads", data = [":made"], script = "grep good made.out")
"""
TEST = '{ bazel = ["test", "--keep_going", "//..."] }'
INSTALL = "mkdir -p {0} && cp tool.txt {0}/tool && chmod +x {0}/tool"
FAILED = [("failed", False)] * 2


def workspace(project, tool, rc):
    project.append("tfci.toml", 'cache.dir = ".tfci-cache"')
    project.write(".gitignore", "/bazel-*\n")
    project.write(".bazelrc", rc)
    project.write("WORKSPACE", "")
    project.write("rules.bzl", RULES)
    project.write("BUILD", LOAD + BUILD.format(tool=tool))


def outcomes(project):
    return [(test["status"], test["cached"]) for test in project.result["tests"]]


@pytest.mark.docker
def test_on_the_host(project):
    bazel, folder, aside = need("bazel"), project.home / ".local/bin", project.home / "opt"
    rc = f"{HOST_RC.format(home=project.home)}\nbuild --action_env=PATH={folder}:/usr/bin:/bin"
    workspace(project, "tool", rc)
    project.job("test", TEST)
    project.job("installing", INSTALL.format(aside), TEST)

    def run(job, tool, text, code):
        project.write(tool, f"#!/bin/sh\n{text}\n").chmod(0o755)
        subprocess.run([bazel, "clean"], cwd=project.root, capture_output=True, check=True)
        project.tfci("run", job, code=code)
        return outcomes(project)

    try:
        run("test", folder / "tool", "echo good", 0)
        shutil.rmtree(project.home / "cache/tfci")
        assert run("test", folder / "tool", "echo good", 0) == [("passed", True)] * 2
        assert run("test", folder / "tool", "echo evil", 3) == FAILED

        project.write(folder / "tool", f"#!/bin/sh\n{aside}/tool\n")
        run("installing", "tool.txt", "echo good", 0)
        assert run("installing", "tool.txt", "echo evil", 3) == FAILED
    finally:
        subprocess.run([bazel, "shutdown"], cwd=project.root, capture_output=True)


@pytest.mark.docker
def test_in_a_container_that_another_job_has_changed(project):
    workspace(project, "/opt/own/tool", "common --noenable_bzlmod --repository_disable_download")
    project.use_container("tfci-example:latest")
    install = f'{{ run = "{INSTALL.format("/opt/own")}", root = true }}'
    project.job("install", install)
    project.job("test", TEST)
    for word, code in (("good", 0), ("evil", 3)):
        project.write("tool.txt", f"#!/bin/sh\necho {word}\n")
        project.tfci("bazel", "clean")
        project.tfci("run", "install")
        project.tfci("run", "test", code=code)
    assert outcomes(project) == FAILED


@pytest.mark.docker
@pytest.mark.parametrize(
    ("script", "changed"),
    [
        ("ls /; touch own-file", ""),
        ("rm /bin/yes", "/bin/yes"),
        ("touch /tmp/tool", "/tmp/tool"),
        ("mkdir -p ~/.local/bin; ln -s /bin/ls ~/.local/bin/tool", "~/.local/bin/tool"),
    ],
)
def test_a_container_keeps_the_results_until_a_command_changes_it(project, script, changed):
    project.append("tfci.toml", 'cache.dir = ".tfci-cache"\nexport.PATH = "${host.checkout}/bin:$PATH"')
    project.use_container()
    project.write("bin/bazel", '#!/bin/sh\necho "$@" >words\n', executable=True)
    project.job("test", TEST)
    project.tfci("exec", "--", "sh", "-ec", script)
    for command in (("run", "test"), ("bazel", "build")):
        done = project.tfci(*command)
        assert ("--disk_cache=" in project.read("words").split()) == bool(changed)
        assert (f"has changed {changed}" in done.text) == bool(changed)


def disk_caches(project, *args):
    """Return the disk cache of each of a job's builds."""
    words = (word for step in project.plan(*args) for word in step.get("argv", ()))
    return [word.partition("=")[2] for word in words if word.startswith("--disk_cache=")]


@pytest.fixture
def cached(project):
    project.append("tfci.toml", 'cache.dir = ".tfci-cache"')
    return project


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("true", [True, False]),
        ('{ bazel = ["run", "//:install"] }', [True, True, False]),
        ('{ job = "other" }', [True, False]),
        ('{ bazel = ["info"] }', [True, True]),
        ('{ action = "collect-wheels" }', [True, True]),
    ],
)
def test_only_the_builds_before_the_projects_own_programs_get_results(cached, between, expected):
    cached.job("other", "true")
    cached.job("test", TEST, between, TEST)
    assert list(map(bool, disk_caches(cached, "test"))) == expected
    assert ("only the downloads" in cached.tfci("run", "test", "--dry-run").err) == (not all(expected))


def test_a_set_up_step_counts_too_and_changes_no_fingerprint(cached):
    cached.append("tfci.toml", """host.setup = [{ run = 'echo "$TFCI_BAZEL_COMMON_ARGS" >words' }]""")
    cached.job("test", TEST)
    cached.fake("bazel", "true")
    assert disk_caches(cached, "test") == [""]
    found = set()
    for folder in ("", ".tfci-cache"):
        cached.tfci("run", "test", f"--set=cache.dir={folder}")
        found.add(read_record(cached.root / "build_output").inputs.fingerprint)
    assert len(found) == 1
    assert cached.read("words").startswith("--disk_cache= --repository_cache=/")


@pytest.mark.parametrize(
    ("rc", "step"),
    [
        ("test:ci --test_env PATH=FOLDER", '{ bazel = ["test", "--config=ci", "//..."] }'),
        ("", '{ bazel = ["test", "--action_env=PATH=FOLDER", "//..."] }'),
        ("", '{ bazel = ["test", "//..."], env = { PATH = "FOLDER:$PATH" } }'),
    ],
)
def test_a_path_that_only_bazel_gets_counts_too(cached, rc, step):
    folder = cached.write(cached.home / "own/tool", "one").parent
    cached.write(".bazelrc", rc.replace("FOLDER", str(folder)))
    cached.job("test", step.replace("FOLDER", str(folder)))
    before = disk_caches(cached, "test")
    cached.write(folder / "tool", "two")
    assert disk_caches(cached, "test") != before
    assert disk_caches(cached, "test", "--", "--test_env=PATH=/other") == [""]


def test_a_cell_has_another_folder_once_an_earlier_one_has_installed_a_tool(cached):
    cached.fake("bazel", 'echo "$2" >>words')
    cached.job("test", TEST, f"touch {cached.home}/bin/tool")
    cached.tfci("matrix", "test", "--axis", "disk_cache,no_upload")
    first, second = cached.read("words").split()
    assert first != second


def test_a_shell_gets_only_the_downloads(cached):
    cached.fake("bazel", 'echo "$@" >words')
    cached.tfci("shell", stdin=b"bazel build", env={"SHELL": "sh"})
    assert cached.read("words").startswith("build --disk_cache= --repository_cache=/")

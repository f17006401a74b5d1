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
CACHED = [("passed", True)] * 2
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
    bazel, folder = need("bazel"), project.home / ".local/bin"
    rc = f"{HOST_RC.format(home=project.home)}\nbuild --action_env=PATH={folder}:/usr/bin:/bin"
    workspace(project, "tool", rc)
    project.job("test", TEST)
    project.job("harmless", "mkdir -p made", TEST)
    project.job("installing", INSTALL.format(folder), TEST)

    sdk = project.home / "sdk"
    project.job("two", f"mkdir -p {folder}; touch {folder}/other", INSTALL.format(sdk), TEST)

    def run(job, tool, text, code, *args):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.rmtree(project.home / "cache/tfci", ignore_errors=True)
        project.write(tool, f"#!/bin/sh\n{text}\n").chmod(0o755)
        subprocess.run([bazel, "clean"], cwd=project.root, capture_output=True, check=True)
        assert "only the downloads" not in project.tfci("run", job, *args, code=code).text
        return outcomes(project)

    try:
        run("test", folder / "tool", "echo good", 0)
        assert run("harmless", folder / "tool", "echo good", 0) == CACHED
        assert run("installing", "tool.txt", "echo good", 0) == CACHED
        assert run("installing", "tool.txt", "echo evil", 3) == FAILED
        # A shard plans its step again after the installation, and only its own words name this folder.
        words = ("--shard=1/1", "--", f"--action_env=PATH={sdk}:/usr/bin:/bin")
        run("two", "tool.txt", "echo good", 0, *words)
        assert run("two", "tool.txt", "echo evil", 3, *words) == FAILED
    finally:
        subprocess.run([bazel, "shutdown"], cwd=project.root, capture_output=True)


@pytest.mark.docker
def test_in_a_container(project):
    rc = "common --noenable_bzlmod --repository_disable_download"
    workspace(project, "(cat /opt/own/tool || echo good)", rc)
    project.write("tool.txt", "evil")
    project.use_container("tfci-example:latest")
    project.job("test", TEST)
    project.job("harmless", '{ bazel = ["build", ":made"] }', "mkdir -p made", TEST)
    project.job("installing", f'{{ run = "{INSTALL.format("/opt/own")}", root = true }}', TEST)
    project.tfci("run", "test")
    for job, code, expected in (("harmless", 0, CACHED), ("installing", 3, FAILED)):
        project.tfci("bazel", "clean")
        done = project.tfci("run", job, code=code)
        assert outcomes(project) == expected
        assert ("only the downloads" in done.text) == bool(code)


@pytest.mark.docker
def test_a_container_has_another_folder_once_a_step_installs_into_the_checkout(project):
    project.append("tfci.toml", 'cache.dir = ".tfci-cache"\nexport.PATH = "${host.checkout}/bin:$PATH"')
    project.use_container()
    project.write("bin/bazel", '#!/bin/sh\necho "$2" >>words\n', executable=True)
    project.job("test", TEST, "true", TEST, "touch bin/tool", TEST)
    project.tfci("run", "test")
    first, second, third = project.read("words").split()
    assert first == second != third != "--disk_cache="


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


@pytest.fixture
def cached(project):
    project.append("tfci.toml", 'cache.dir = ".tfci-cache"')
    project.fake("bazel", 'for word; do case $word in --disk_cache=*) echo "$word" >>caches;; esac; done')
    return project


def disk_caches(project, *args):
    """Run tfci, and return the disk cache that each call of Bazel got."""
    project.write("caches", "")
    project.tfci(*args)
    found = [line.partition("=")[2] for line in project.read("caches").splitlines()]
    assert all(found)
    return found


@pytest.mark.parametrize(
    ("between", "is_same"),
    [
        ("mkdir made", True),
        ("touch {home}/bin/tool", False),
        ("echo build --copt=-O2 >.bazelrc", True),
        ("mkdir own; touch own/tool; echo build --action_env=PATH=$PWD/own >.bazelrc", False),
    ],
)
def test_a_build_has_another_folder_only_if_a_step_has_changed_the_tools(cached, between, is_same):
    cached.job("test", TEST, between.format(home=cached.home), TEST)
    first, second = disk_caches(cached, "run", "test")
    assert (first == second) == is_same


def test_a_set_up_step_counts_too_and_changes_no_fingerprint(cached):
    setup = f'touch {cached.home}/bin/tool; echo "$TFCI_BAZEL_COMMON_ARGS" >words'
    cached.append("tfci.toml", f"host.setup = [{{ run = '{setup}' }}]")
    cached.job("test", TEST)
    assert disk_caches(cached, "bazel", "build") != disk_caches(cached, "run", "test")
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
    before = disk_caches(cached, "run", "test")
    cached.write(folder / "tool", "two")
    assert disk_caches(cached, "run", "test") != before


@pytest.mark.parametrize("command", [("run", "test", "--"), ("bazel", "test")])
def test_a_path_on_the_command_line_counts_too(cached, command):
    folder = cached.write(cached.home / "own/tool", "one").parent
    cached.job("test", TEST)
    assert disk_caches(cached, *command) != disk_caches(cached, *command, f"--test_env=PATH={folder}")


def test_a_cell_has_another_folder_once_an_earlier_one_has_installed_a_tool(cached):
    cached.job("test", TEST, f"touch {cached.home}/bin/tool")
    first, second = disk_caches(cached, "matrix", "test", "--axis", "disk_cache,no_upload")
    assert first != second


def test_a_shell_gets_only_the_downloads(cached):
    cached.fake("bazel", 'echo "$@" >words')
    cached.tfci("shell", stdin=b"bazel build", env={"SHELL": "sh"})
    assert cached.read("words").startswith("build --disk_cache= --repository_cache=/")

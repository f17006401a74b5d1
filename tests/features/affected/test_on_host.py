"""Selecting with the host's Bazel, where nothing keeps the base from the working tree's files."""

import subprocess

import pytest

from support.oracle import LOAD, RULES, affected, labels
from support.project import Project, need

pytestmark = pytest.mark.docker
BUILD = """\
check_test(name = "licence", data = glob(["*.txt"]))
check_test(name = "vendored", data = ["@vendored//:made"])
"""
VENDORED = (
    'genrule(name = "made", outs = ["out"], cmd = "echo one > $@", visibility = ["//visibility:public"])'
)


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    bazel = need("bazel")
    with Project.new(tmp_path_factory.mktemp("host")) as project:
        project.job("test", '{ bazel = ["test", "//..."] }')
        # Both sides would share this output base.
        project.write(".bazelrc", f"startup --output_user_root={project.home}/cache/bazel\n")
        project.append(".bazelrc", f"startup --output_base={project.home}/cache/output")
        project.append(".bazelrc", "common --noenable_bzlmod --repository_disable_download")
        project.write(".gitignore", "/bazel-*\n")
        project.write(".bazelignore", "vendor\n")
        project.write("WORKSPACE", 'local_repository(name = "vendored", path = "vendor")')
        project.write("rules.bzl", RULES)
        project.write("BUILD", LOAD + BUILD)
        project.write("vendor/WORKSPACE", "")
        project.write("vendor/BUILD", VENDORED)
        project.write("flags.txt", "TFCI_BAZEL_COMMON_ARGS=--test_env=MODE=usual\n")
        project.write("ci/official/envs/ours", "source flags.txt\n")
        project.git("tag", "base", project.commit())
        try:
            yield project
        finally:
            subprocess.run([bazel, "shutdown"], cwd=project.root, capture_output=True)


def test_ci_needs_no_record_and_a_vendored_build_file_is_compared(workspace):
    workspace.replace("vendor/BUILD", "one", "two")
    workspace.commit()
    answer = workspace.tfci("affected", "test", "--base=base", "--format=json", env={"CI": "true"}).json
    assert labels(answer) == {"//:vendored"}, answer


def test_an_absolute_path_that_gives_the_base_the_change_too(workspace):
    workspace.replace("WORKSPACE", '"vendor"', f'"{workspace.root}/vendor"')
    workspace.commit()
    workspace.replace("vendor/BUILD", "one", "two")
    assert "by its absolute path" in affected(workspace, "--base=HEAD")["reason"]


def test_a_source_that_a_shell_profile_reads(workspace):
    workspace.replace("flags.txt", "usual", "strict")
    assert "flags or settings differ" in affected(workspace, "-p", "ours")["reason"]


def test_a_wrapper_that_takes_the_build_events_selects_everything(project):
    project.job("test", '{ bazel = ["test", "//..."] }')
    project.write("source", "one")
    project.git("tag", "base", project.commit())
    project.write("source", "two")
    project.commit()
    project.fake("bazel", "exit 0")
    answer = project.tfci("affected", "test", "--base=base", "--format=json", env={"CI": "true"}).json
    assert answer["everything"]
    assert "wrote no build events" in answer["reason"]

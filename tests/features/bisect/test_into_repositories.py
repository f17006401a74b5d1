"""Going into each kind of pin, with real Bazel."""

import psutil
import pytest

from support.bumping import DEPENDENCY_BUILD, PATCH, TF_RULE, Upstream, make_workspace

pytestmark = pytest.mark.docker

HTTP_ARCHIVE = """\
load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
http_archive(
    name = "dep", url = "{url}", sha256 = "{sha256}", strip_prefix = "{prefix}/sub",
    build_file = "//:dep.BUILD",
    patches = ["//:value.patch"], patch_args = ["-p1"], patch_cmds = ["cp status code"],
)
"""
GIT_REPOSITORY = """\
load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")
git_repository(
    name = "dep", remote = "{remote}", commit = "{commit}",
    patches = ["//:value.patch"], patch_args = ["-p1"],
    build_file_content = 'exports_files(["code", "value"])',
)
"""
ARCHIVE_OVERRIDE = """\
bazel_dep(name = "dep", repo_name = "my_dep")
archive_override(
    module_name = "dep", urls = ["{url}"], integrity = "{integrity}", strip_prefix = "{prefix}",
    patches = ["//:value.patch"], patch_strip = 1,
)
"""
GIT_OVERRIDE = """\
bazel_dep(name = "dep", repo_name = "my_dep")
git_override(
    module_name = "dep", remote = "file://{remote}", commit = "{commit}", patches = ["//:value.patch"],
    patch_strip = 1,
)
"""
REVISION = 'URL, SHA256, PREFIX = "{url}", "{sha256}", "{prefix}"'
TF_WORKSPACE = """\
load("//third_party:repo.bzl", "tf_http_archive")
load("//third_party:revision.bzl", "PREFIX", "SHA256", "URL")

def repo():
    tf_http_archive(name = "{name}", urls = [URL], sha256 = SHA256, strip_prefix = PREFIX, {more})
"""


def bump(project, upstream, file, template):
    """Pin the dependency's first commit and then its last, and return the project's two commits."""
    old, new = (template.format(**upstream.archive(project, upstream.commits[at])) for at in (0, -1))
    project.append(file, old)
    good = project.commit("pin")
    project.replace(file, old, new)
    return good, project.commit("bump")


def bisect(project, good, *args, code=0):
    words = ("--good", good, "--no-flaky", "--format=json", *args)
    return project.tfci("bisect", *words, *(() if "--command" in args else ("--", "//:test")), code=code)


def resume(project, *args, code=0):
    return project.tfci("bisect", "--resume", "--format=json", *args, code=code)


def servers_in(folder):
    processes = psutil.process_iter(["cmdline"])
    flag = f"--workspace_directory={folder}"
    return [one for one in processes if any(word.startswith(flag) for word in one.info["cmdline"] or ())]


def test_an_http_archive_in_a_container_with_a_clone_of_tfcis_own(project):
    upstream = Upstream(project, files={"sub/status": 0, "sub/value": "unpatched"})
    upstream.add(count=2)
    planted = upstream.add({"sub/status": 1}, count=2)
    make_workspace(project)
    project.use_container("tfci-example:latest")
    good, culprit = bump(project, upstream, "WORKSPACE", HTTP_ARCHIVE)
    [found] = bisect(project, good).json["culprits"]
    pins = {"name": "dep", "old": upstream.commits[0], "new": upstream.commits[-1]}
    assert found["bumps"] == [{**pins, "command": "tfci bisect --resume --into dep"}]
    assert not list(project.home.glob("cache/tfci/checkouts/*/clones/*"))

    [found] = resume(project, "--into", "dep").json["culprits"]
    assert (found["commit"], found["tests"]) == (culprit, ["//:test"])
    assert found["inner"] == {"name": "dep", "commit": planted}
    [clone] = project.home.glob("cache/tfci/checkouts/*/clones/*")
    assert "blob:none" in (clone / ".git/config").read_text()
    assert project.tfci("history", "--flaky", "--format=json").json["tests"] == []
    assert not project.containers()


def test_a_git_repository_under_a_command_whose_bazel_ends_with_it(project):
    upstream = Upstream(project)
    planted = upstream.with_culprit(1, 1)
    make_workspace(project, version=7)
    good, _ = bump(project, upstream, "WORKSPACE", GIT_REPOSITORY)
    before = upstream.state()
    [found] = bisect(project, good, "--into", "dep", "--command", "bazel test //:test").json["culprits"]
    assert found["inner"] == {"name": "dep", "commit": planted}
    assert upstream.state() == before
    assert not servers_in(project.home)


@pytest.mark.parametrize(
    ("version", "template"),
    [(7, ARCHIVE_OVERRIDE), (8, GIT_OVERRIDE), (9, ARCHIVE_OVERRIDE)],
    ids=["7", "8", "9"],
)
def test_an_override_of_a_module(project, version, template):
    upstream = Upstream(project, files={"MODULE.bazel": 'module(name = "dep")', "BUILD": DEPENDENCY_BUILD})
    planted = upstream.with_culprit(1, 1)
    make_workspace(project, "my_dep", version, module="")
    good, _ = bump(project, upstream, "MODULE.bazel", template)
    [found] = bisect(project, good, "--into", f"dep={upstream.path}").json["culprits"]
    assert [one["name"] for one in found["bumps"]] == ["dep"]
    assert found["inner"] == {"name": "dep", "commit": planted}


def test_tensorflows_rule_in_a_dependency_of_a_dependency(project):
    deepest = Upstream(project, "llvm")
    planted = deepest.with_culprit(1, 1)
    make_workspace(project, "llvm", 7)
    more = 'patch_file = ["//third_party:empty.patch", "//third_party:value.patch"], '
    more += 'link_files = {"//third_party:llvm.BUILD": "BUILD.bazel"}'
    shared = {"third_party/repo.bzl": TF_RULE, "third_party/BUILD": ""}
    revisions = [REVISION.format(**deepest.archive(project, deepest.commits[at])) for at in (0, -1)]
    files = {
        "third_party/workspace.bzl": TF_WORKSPACE.format(name="llvm", more=more),
        "third_party/revision.bzl": revisions[0],
        "third_party/empty.patch": "Only a comment.",
        "third_party/value.patch": PATCH.rstrip(),
        "third_party/llvm.BUILD": DEPENDENCY_BUILD,
    }
    upstream = Upstream(project, "xla", shared | files)
    upstream.add()
    middle = upstream.add({"third_party/revision.bzl": revisions[1]}, count=2)
    for name, text in shared.items():
        project.write(name, text)
    project.write("third_party/workspace.bzl", TF_WORKSPACE.format(name="xla", more=""))
    project.write(
        "WORKSPACE",
        """
        load("//third_party:workspace.bzl", "repo")
        repo()
        load("@xla//third_party:workspace.bzl", llvm = "repo")
        llvm()
        """,
    )
    good, _ = bump(project, upstream, "third_party/revision.bzl", REVISION)

    [found] = bisect(project, good, "--into", "xla").json["culprits"]
    offered = [(one["name"], one["command"]) for one in found["bumps"]]
    assert offered == [("xla", None), ("llvm", "tfci bisect --resume --into llvm")]
    [found] = resume(project, "--into", "llvm").json["culprits"]
    assert found["inner"] == {"name": "xla", "commit": middle, "inner": {"name": "llvm", "commit": planted}}


def test_an_override_that_bazel_would_ignore_stops_the_search(project):
    upstream = Upstream(project)
    upstream.with_culprit(1, 1)
    make_workspace(project, version=7)
    startup = f'["--noworkspace_rc", "--bazelrc={project.root}/.bazelrc"]'
    project.write("tfci.toml", f"[bazel]\nstartup_args = {startup}\n")
    good, _ = bump(project, upstream, "WORKSPACE", GIT_REPOSITORY)
    done = bisect(project, good, "--into", "dep", code=2)
    assert "Bazel does not use tfci's copy of dep" in done.err
    assert "inner" not in done.json["culprits"][0]
    assert not servers_in(project.home)

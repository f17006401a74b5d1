"""Each kind of change that other selectors have missed, on Bazel 7 and 9, against what Bazel reruns."""

import os

import pytest

from support.oracle import LOAD, affected, back_to_base, labels, make_base, new_workspace, rerun_by_bazel
from support.project import Project

pytestmark = pytest.mark.docker

TOOLS = """\
load("//:rules.bzl", "check_test")

def wrapped_test(name):
    check_test(name = name, script = "true from the macro")

def _copied(ctx):
    ctx.file("copy.txt", ctx.read(ctx.attr.src) + "from the rule")
    ctx.file("BUILD", 'exports_files(["copy.txt"])')

copied = repository_rule(_copied, attrs = {"src": attr.label()})

def _linked(ctx):
    ctx.symlink(ctx.path(Label("//:BUILD")).dirname.get_child("vendor"), ".")

linked = repository_rule(_linked)

def _setting(ctx):
    return []

setting = rule(_setting, build_setting = config.string(flag = True))

def _to_other(settings, attr):
    return {"//cases:mode": "other"}

to_other = transition(implementation = _to_other, inputs = [], outputs = ["//cases:mode"])

def _switched(ctx):
    return [DefaultInfo(files = depset(ctx.files.src))]

switched = rule(_switched, attrs = {"src": attr.label(cfg = to_other)})

def _first(ctx):
    return [DefaultInfo(files = depset([ctx.files.srcs[0]]))]

first = rule(_first, attrs = {"srcs": attr.label_list(allow_files = True)})

Stamped = provider(fields = ["file"])

def _stamp(target, ctx):
    out = ctx.actions.declare_file(ctx.label.name + ".stamp")
    command = "(echo stamped; cat {}) > {}".format(ctx.file._text.path, out.path)
    ctx.actions.run_shell(inputs = [ctx.file._text], outputs = [out], command = command)
    return [Stamped(file = out)]

_TEXT = attr.label(default = "//cases:aspect.txt", allow_single_file = True)
stamp = aspect(_stamp, attrs = {"_text": _TEXT})

def _stamped(ctx):
    return [DefaultInfo(files = depset([ctx.attr.dep[Stamped].file]))]

stamped = rule(_stamped, attrs = {"dep": attr.label(aspects = [stamp])})
"""
LOAD_TOOLS = 'load("//:tools.bzl", "first", "setting", "stamped", "switched", "wrapped_test")\n'
BUILD = """\
exports_files(["aspect.txt"])
joined(name = "lib", srcs = ["lib.txt"], text = "one")
joined(name = "spare", srcs = ["spare.txt"])
joined(name = "user", deps = [":lib"])
check_test(name = "deep", data = [":user"])
check_test(name = "untouched", data = [":spare"])
check_test(name = "options", args = ["one"], timeout = "short")
wrapped_test(name = "macro")
alias(name = "alias", actual = "a.txt")
check_test(name = "aliased", data = [":alias"])
check_test(name = "globbed", data = glob(["glob/*.txt"]))
genrule(name = "generator", srcs = ["template.txt"], outs = ["made.txt"], cmd = "cp $< $@", tags = ["manual"])
check_test(name = "generated", data = ["made.txt"])
check_test(name = "mode_bit", data = ["tool.sh"])
check_test(name = "folder", data = ["tree"])
check_test(name = "link", data = ["link.txt"])
check_test(name = "runfiles", data = ["b.txt"], link = "one")
check_test(name = "copied", data = ["@copied//:copy.txt"])
check_test(name = "reads_input", data = ["//:input.txt"])
check_test(name = "local", data = ["@local//:local.txt"])
check_test(name = "linked", data = ["@linked//:vendored.txt"])
check_test(name = "submodule", data = ["sub/file.txt"])
check_test(name = "spaced", data = ["a b.txt"])
setting(name = "mode", build_setting_default = "usual")
config_setting(name = "is_other", flag_values = {":mode": "other"})
filegroup(name = "chosen", srcs = select({":is_other": ["other.txt"], "//conditions:default": ["usual.txt"]}))
check_test(name = "select", data = [":chosen"])
switched(name = "switched", src = ":chosen")
check_test(name = "transition", data = [":switched"])
first(name = "first", srcs = ["c.txt", "d.txt"])
check_test(name = "provider", data = [":first"])
joined(name = "plain")
stamped(name = "stamped", dep = ":plain")
check_test(name = "aspect", data = [":stamped"])
check_test(name = "manual", data = ["manual.txt"], tags = ["manual"])
check_test(name = "in_suite", script = "true in a suite", tags = ["manual"])
constraint_setting(name = "planet")
constraint_value(name = "mars", constraint_setting = ":planet")
check_test(name = "incompatible", data = [":lib"], target_compatible_with = [":mars"])
package_group(name = "friends", packages = ["//cases"])
"""
FILES = "lib spare a b c d template target other usual aspect manual glob/one tree/one"
REPOSITORIES = 'copied(name = "copied", src = "//:input.txt")\nlinked(name = "linked")\n'
MODULE = f"""\
copied = use_repo_rule("//:tools.bzl", "copied")
linked = use_repo_rule("//:tools.bzl", "linked")
{REPOSITORIES}bazel_dep(name = "local")
local_path_override(module_name = "local", path = "local")
"""


@pytest.fixture(scope="module", params=["latest", "bazel9"])
def warm(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("misses")
    with new_workspace(folder, request.param, MODULE) as project, Project.new(folder / "sub") as sub:
        project.write("tools.bzl", TOOLS)
        project.write("BUILD", 'exports_files(["input.txt"])')
        project.write("cases/BUILD", LOAD_TOOLS + LOAD + BUILD)
        project.write("guarded/BUILD", 'filegroup(name = "files", visibility = ["//cases:friends"])')
        project.append("cases/BUILD", 'filegroup(name = "guest", srcs = ["//guarded:files"])')
        for name in (
            *(f"cases/{name}" for name in FILES.split()),
            "cases/a b",
            "input",
            "local/local",
            "vendor/vendored",
        ):
            project.write(f"{name}.txt", name)
        project.write("cases/tool.sh", "")
        (project.root / "cases/link.txt").symlink_to("target.txt")
        for name, file in (("local", "local.txt"), ("vendor", "vendored.txt")):
            project.write(f"{name}/BUILD", f'exports_files(["{file}"])')
            project.write(f"{name}/WORKSPACE", "")
            project.append(".bazelignore", name)
        project.write("local/MODULE.bazel", 'module(name = "local")')
        project.write("README.md", "")
        if request.param == "latest":
            local = 'local_repository(name = "local", path = "local")'
            project.write("WORKSPACE", f'load("//:tools.bzl", "copied", "linked")\n{REPOSITORIES}{local}')
        sub.write("file.txt", "one")
        sub.commit()
        project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(sub.root), "cases/sub")
        make_base(project)
        yield project


@pytest.fixture
def workspace(warm):
    yield warm
    back_to_base(warm)
    warm.git("submodule", "update", "-q", "--force")


def add_to(name):
    return lambda project: project.append(name, "# more")


def change(name, old, new):
    return lambda project: project.replace(name, old, new)


def in_build(old, new):
    return change("cases/BUILD", old, new)


def commit_in_submodule(project):
    project.write("cases/sub/file.txt", "committed")
    project.git("-C", "cases/sub", "commit", "-qam", "change")
    project.commit()


def retarget_link(project):
    (project.root / "cases/link.txt").unlink()
    (project.root / "cases/link.txt").symlink_to("b.txt")


# Each edit, and exactly the tests that it selects.
EDITS = {
    "a source": (add_to("cases/lib.txt"), "deep"),
    "a source with a space": (add_to("cases/a b.txt"), "spaced"),
    "a file of no target": (add_to("README.md"), ""),
    "a manual test's source": (add_to("cases/manual.txt"), ""),
    "a comment in a .bzl": (add_to("rules.bzl"), ""),
    "an attribute": (in_build('text = "one"', 'text = "two"'), "deep"),
    "a test's args": (in_build('args = ["one"]', 'args = ["two"]'), "options"),
    "a test's timeout": (in_build('"short"', '"long"'), "options"),
    "a macro": (change("tools.bzl", "from the macro", "changed"), "macro"),
    "a rule's providers": (change("tools.bzl", "srcs[0]", "srcs[1]"), "provider"),
    "a link in runfiles": (in_build('link = "one"', 'link = "two"'), "runfiles"),
    "an alias": (in_build('actual = "a.txt"', 'actual = "b.txt"'), "aliased"),
    "an untracked file in a glob": (lambda project: project.write("cases/glob/two.txt", ""), "globbed"),
    "a generated file": (add_to("cases/template.txt"), "generated"),
    "a file's mode": (lambda project: os.chmod(project.root / "cases/tool.sh", 0o755), "mode_bit"),
    "a folder as a source": (lambda project: project.write("cases/tree/two.txt", ""), "folder"),
    "a link's target": (add_to("cases/target.txt"), "link"),
    "a link": (retarget_link, "link"),
    "a repository rule": (change("tools.bzl", "from the rule", "changed"), "copied"),
    "a source that a repository rule reads": (add_to("input.txt"), "copied reads_input"),
    "a local repository": (add_to("local/local.txt"), "local"),
    "a repository of links": (add_to("vendor/vendored.txt"), "linked"),
    "an edit in a submodule": (add_to("cases/sub/file.txt"), "submodule"),
    "a submodule's commit": (commit_in_submodule, "submodule"),
    "a select": (in_build('default = "usual"', 'default = "other"'), "select"),
    "a source behind a transition": (add_to("cases/other.txt"), "transition"),
    "a transition": (change("tools.bzl", '"//cases:mode": "other"', '"//cases:mode": "third"'), "transition"),
    "an aspect": (change("tools.bzl", "echo stamped", "echo changed"), "aspect"),
    "an aspect's source": (add_to("cases/aspect.txt"), "aspect"),
    "a suite": (
        lambda project: project.append("cases/BUILD", 'test_suite(name = "s", tests = ["in_suite"])'),
        "in_suite",
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_selects_what_bazel_reruns_and_no_more(workspace, name):
    edit, tests = EDITS[name]
    edit(workspace)
    answer = affected(workspace)
    assert not answer["everything"], answer["reason"]
    assert labels(answer) == {f"//cases:{test}" for test in tests.split()}, answer
    rerun = rerun_by_bazel(workspace)
    assert rerun <= labels(answer)
    # Bazel may not notice these, and a disk cache has a result for any file's mode.
    assert rerun or not tests or name in ("a file's mode", "a folder as a source")


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda project: project.append(".bazelrc", "test --test_env=A=b"), "rc file"),
        (lambda project: project.append(".bazelrc", "test --test_arg=b"), "rc file"),
        (lambda project: project.write(".bazeliskrc", ""), "Bazel's version"),
        (in_build('packages = ["//cases"]', "packages = []"), "failed"),
        (lambda project: project.write("broken/BUILD", "oops("), "failed"),
    ],
)
def test_an_edit_that_no_graph_shows_selects_everything(workspace, edit, reason):
    edit(workspace)
    answer = affected(workspace)
    assert (answer["everything"], reason in answer["reason"]) == (True, True), answer


@pytest.mark.parametrize("mark", ["assume-unchanged", "skip-worktree"])
def test_an_edit_that_git_is_told_not_to_notice(workspace, mark):
    workspace.git("update-index", f"--{mark}", "cases/lib.txt")
    try:
        workspace.append("cases/lib.txt", mark)
        assert labels(affected(workspace)) == rerun_by_bazel(workspace) == {"//cases:deep"}
    finally:
        workspace.git("update-index", f"--no-{mark}", "cases/lib.txt")


def test_a_deleted_file_of_a_glob_and_an_rc_line_for_another_config(workspace):
    (workspace.root / "cases/glob/one.txt").rename(workspace.root / "cases/moved.txt")
    workspace.replace("cases/BUILD", '*.txt"])', '*.txt"], allow_empty = True)')
    workspace.append(".bazelrc", "test:other --test_env=A=b")
    assert labels(affected(workspace)) == rerun_by_bazel(workspace) == {"//cases:globbed"}

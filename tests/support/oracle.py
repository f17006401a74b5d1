"""A workspace for `tfci affected`, with Bazel itself as the judge of what an edit affects."""

import json
import subprocess
from contextlib import contextmanager

from support.bazel9 import add_stub_modules
from support.project import Project

RULES = """\
def _joined(ctx):
    out = ctx.actions.declare_file(ctx.label.name + ".out")
    inputs = ctx.files.srcs + ctx.files.deps
    paths = " ".join([file.path for file in inputs])
    command = "(echo {}; cat /dev/null {}) > {}".format(ctx.attr.text, paths, out.path)
    ctx.actions.run_shell(inputs = inputs, outputs = [out], command = command)
    return [DefaultInfo(files = depset([out]))]

joined = rule(
    _joined,
    attrs = {"srcs": attr.label_list(allow_files = True), "deps": attr.label_list(), "text": attr.string()},
)

def _check(ctx):
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, "#!/bin/sh\\n" + ctx.attr.script, is_executable = True)
    links = {ctx.attr.link: ctx.files.data[0]} if ctx.attr.link else {}
    return [DefaultInfo(executable = script, runfiles = ctx.runfiles(ctx.files.data, symlinks = links))]

check_test = rule(
    _check,
    test = True,
    attrs = {"data": attr.label_list(allow_files = True), "script": attr.string(), "link": attr.string()},
)
"""
LOAD = 'load("//:rules.bzl", "check_test", "joined")\npackage(default_visibility = ["//visibility:public"])\n'


@contextmanager
def new_workspace(folder, image="latest", module=""):
    """A project with those rules and a job `test`. Its disk cache always has the base's results."""
    with Project.new(folder) as project:
        project.use_container(f"tfci-example:{image}")
        project.job("test", '{ bazel = ["test", "--keep_going", "//..."] }')
        project.write(".gitignore", "/bazel-*\n")
        project.write(".bazelrc", "common --noenable_bzlmod\nbuild --disk_cache=~/disk\n")
        project.write("WORKSPACE", "")
        project.write("BUILD", "")
        project.write("rules.bzl", RULES)
        if image == "bazel9":
            add_stub_modules(project.root, module)
        yield project


def make_base(project):
    """Commit everything as the base, and run its tests."""
    project.git("tag", "-f", "base", project.commit("the base"))
    project.tfci("run", "test")


def back_to_base(project):
    project.git("checkout", "-qf", "-B", "main", "base")
    project.git("clean", "-fdq")


def affected(project, *args, job="test"):
    return project.tfci("affected", job, "--base=base", "--format=json", *args).json


def labels(answer):
    return {test["label"] for test in answer["tests"]}


def rerun_by_bazel(project, targets="//..."):
    """The tests that a bare `bazel test` runs again, and the targets that it cannot build."""
    container = project.engine("ps", "-q", "--filter", f"label=tfci.checkout={project.root}")
    events = project.root / "build_output/oracle.json"
    argv = ["docker", "exec", container, "bazel", "test", "-k", f"--build_event_json_file={events}", targets]
    done = subprocess.run(argv, capture_output=True)
    assert done.returncode in (0, 1, 3), done.stderr
    rerun = set()
    for event in map(json.loads, events.read_text().splitlines()):
        result = event.get("testResult")
        if result and not (result.get("cachedLocally") or result["executionInfo"].get("cachedRemotely")):
            rerun.add(event["id"]["testResult"]["label"])
        if "completed" in event and not event["completed"].get("success"):
            rerun.add(event["id"]["targetCompleted"]["label"])
    return rerun

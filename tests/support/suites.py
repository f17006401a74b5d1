"""A Bazel workspace of shell tests, which take next to no time."""

import os
import re
from contextlib import contextmanager

from support.project import Project, need

IMAGE = "tfci-example:latest"
PASSES, FAILS = "exit 0", "echo it broke; exit 1"
# The stock rule needs rule sets that only the image has.
SH_TEST = """
def _sh_test(ctx):
    ctx.actions.symlink(output = ctx.outputs.executable, target_file = ctx.files.srcs[0])
    return DefaultInfo(runfiles = ctx.runfiles(ctx.files.data))

_FILES = attr.label_list(allow_files = True)
sh_test = rule(_sh_test, test = True, attrs = {"srcs": _FILES, "data": _FILES})
"""
HOST_RC = """
startup --output_user_root={home}/cache/bazel
startup --host_jvm_args=-XX:TieredStopAtLevel=1 --host_jvm_args=-XX:+UseSerialGC
common --noenable_bzlmod --repository_disable_download
build --spawn_strategy=local
"""


def counting():
    """Shell that sets $run to the number of this run. Each container counts by itself."""
    file = f"/tmp/runs-{os.urandom(4).hex()}"
    return f"echo >>{file}; run=$(wc -l <{file})"


def flaky(every):
    """It fails on its first run, as in a whole job, and then on each `every`-th."""
    return f"{counting()}; [ $(( run % {every} )) != 1 ] || {{ {FAILS}; }}"


def add_test(project, name, script, **attributes):
    project.write(f"{name}.sh", f"#!/bin/sh\n{script}\n", executable=True)
    if f'name = "{name}"' not in project.read("BUILD"):
        more = "".join(f", {key} = {value!r}" for key, value in attributes.items())
        project.append("BUILD", f'sh_test(name = "{name}", srcs = ["{name}.sh"]{more})')


@contextmanager
def new_suite(folder, *, on_host=False):
    """The project, with one passing test and a job `test`."""
    with Project.new(folder) as project:
        project.write(".gitignore", "bazel-*\n")
        project.write("WORKSPACE", "")
        project.write("BUILD", "")
        if on_host:
            _use_hosts_bazel(project)
        else:
            project.use_container(IMAGE)
        project.job("test", '{ bazel = ["test", "--test_output=errors", "//..."] }')
        add_test(project, "fine", PASSES)
        project.git("tag", "clean", project.commit("the suite"))
        yield project


def _use_hosts_bazel(project):
    """Its servers end when the project's cache is removed."""
    need("bazel")
    project.write("rules.bzl", SH_TEST)
    project.write("BUILD", 'load(":rules.bzl", "sh_test")\n')
    project.write(".bazelrc", HOST_RC.format(home=project.home))


def start_afresh(project):
    """Put back the first commit and forget all runs, but keep Bazel's servers."""
    project.git("checkout", "-qf", "-B", "main", "clean")
    project.git("clean", "-fdxq", "--exclude=bazel-*", "--exclude=build_output")
    project.forget_runs()


def triage(project, *args, code, env=None):
    done = project.tfci("--verbose", "triage", "--format=json", *args, code=code, env=env)
    done.verdicts = {test["label"]: test["verdict"] for test in done.json["tests"]}
    done.evidence = {test["label"]: test["evidence"] for test in done.json["tests"]}
    return done


def trials(done):
    """Where each trial of a triage ran."""
    return re.findall(r"==> Running \d+ targets? (here again|here|at the base)", done.err)


def bazel_calls(done):
    """The calls of Bazel that a command under --verbose made."""
    return re.findall(r"(?m)^tfci: +\S+  exit \d+ .*\bbazel (test|build) ", done.err)

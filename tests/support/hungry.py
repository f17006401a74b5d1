"""Builds whose actions need more memory together than their container has."""

import sys
from contextlib import contextmanager

from support.project import REPOSITORY, TFCI, Project, docker
from support.suites import HOST_RC, IMAGE, SH_TEST

# Bazel's server takes about 200 MiB of it. One large action fits beside that, and two do not.
LIMIT = ["--memory=700m", "--memory-swap=700m"]
LARGE, TOO_LARGE = 300, 750
# The kernel takes it before the server, as it would a compiler that is many times the server's size.
EAT = """
import sys, time
open("/proc/self/oom_score_adj", "w").write("500")
held = b"x" * (int(sys.argv[1]) << 20)
time.sleep(float(sys.argv[2]))
"""


def eat(size, seconds=1):
    return f"python3 eat.py {size} {seconds}"


def killed_once(name, after=""):
    """A script that the kernel kills the first time. It can wait until a test has passed."""
    wait = f"until grep -qx {after} /tmp/starts; do sleep 0.1; done; sleep 1; " if after else ""
    return f"[ -e /tmp/{name} ] || {{ touch /tmp/{name}; {wait}{eat(TOO_LARGE)}; }}"


def pair(package):
    """Two large scripts. The first time, each waits for the other, so that they are sure to meet."""
    meet = "touch {0}; timeout 20 sh -c 'until [ -e {1} ]; do sleep 0.1; done'; " + eat(LARGE, 3)
    one, two = f"/tmp/{package}-one", f"/tmp/{package}-two"
    script = f"if [ -e {{0}} ]; then {eat(LARGE, 2)}; else {meet}; fi"
    return [("one", script.format(one, two)), ("two", script.format(two, one))]


def action(name, script):
    """Each time that it starts, it adds its name to the file `starts` in the container's /tmp."""
    command = f"echo {name} >>/tmp/starts; {script}; touch $@"
    return f'genrule(name = "{name}", srcs = ["//:eat.py"], outs = ["{name}.out"], cmd = {command!r})\n'


def add_package(project, package, actions=(), tests=()):
    """Both are pairs of a name and a script."""
    rules = ['load("//:rules.bzl", "sh_test")\n', *(action(*one) for one in actions)]
    for name, script in tests:
        project.write(f"{package}/{name}.sh", f"#!/bin/sh\necho {name} >>/tmp/starts\n{script}\n", True)
        rules.append(f'sh_test(name = "{name}", srcs = ["{name}.sh"], data = ["//:eat.py"])\n')
    project.write(f"{package}/BUILD", "".join(rules))


def _write_workspace(project, jobs):
    project.write(".gitignore", "bazel-*\nbuild_output\n")
    project.write("WORKSPACE", "")
    project.write("BUILD", 'exports_files(["eat.py"])\n')
    project.write("eat.py", EAT)
    project.write("rules.bzl", SH_TEST)
    # The actions sleep, so they stand for those of a machine with that many cores.
    project.write(".bazelrc", f"build --jobs={jobs} --local_resources=cpu={jobs} --spawn_strategy=local\n")
    # Bazel expects 250 MB of each, which would hold them back only on a machine as small as this.
    project.append(".bazelrc", "build --local_resources=memory=100000")
    for verb in ("build", "test"):
        project.job(verb, f'{{ bazel = ["{verb}"], args = true }}')


@contextmanager
def in_tfcis_container(folder, jobs=4):
    with Project.new(folder) as project:
        _write_workspace(project, jobs)
        project.use_container(IMAGE)
        project.replace("tfci.toml", '"--network=none"', ", ".join(map(repr, ["--network=none", *LIMIT])))
        project.commit("the workspace")
        yield project


@contextmanager
def on_small_host(folder, jobs=4):
    """tfci itself runs in a container with the limit, as in a CI job."""
    with Project.new(folder) as project:
        _write_workspace(project, jobs)
        project.append(".bazelrc", HOST_RC.format(home=project.home))
        project.commit("the workspace")
        project.home.mkdir(exist_ok=True)
        shared = {str(REPOSITORY), sys.prefix, sys.base_prefix} - {"/usr"}
        mounts = [f"--volume={path}:{path}:ro" for path in shared] + [f"--volume={folder}:{folder}"]
        variables = project.env | {"PYTHONPATH": REPOSITORY, "HOME": project.home, "USER": "tester"}
        options = [f"--env={name}={value}" for name, value in variables.items()]
        options += [f"--user={folder.stat().st_uid}", f"--workdir={project.root}", "--network=none", "--init"]
        container = docker("run", "--detach", *LIMIT, *mounts, *options, IMAGE, "sleep", "1800")
        try:
            project.launcher = ["docker", "exec", container, TFCI]
            yield project
        finally:
            docker("rm", "--force", container)

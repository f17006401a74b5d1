"""After a real kill, a step's calls together have just the targets that its one call would have had."""

import pytest

from support import hungry
from support.hungry import TOO_LARGE, add_package, eat, killed_once

pytestmark = pytest.mark.docker
RULES = """
def _run(ctx, output, command):
    inputs = getattr(ctx.files, "data", [])
    ctx.actions.run_shell(inputs = inputs, outputs = [output], command = command + " >" + output.path)

def _lint(target, ctx):
    out = ctx.actions.declare_file(target.label.name + ".lint")
    if ctx.rule.kind == "sh_test":
        _run(ctx, out, "[ -e /tmp/linted ] || { touch /tmp/linted; sleep 60; }; false")
        return [OutputGroupInfo(lint = [out])]
    ctx.actions.write(out, "")
    return []

def _compiled_test(ctx):
    _run(ctx, ctx.outputs.executable, ctx.attr.cmd + " && echo 'exit 1'")

def _halves(ctx):
    good, bad = ctx.actions.declare_file("good"), ctx.actions.declare_file("bad")
    _run(ctx, good, ctx.attr.cmd + " && true")
    _run(ctx, bad, "false")
    return [DefaultInfo(files = depset([bad])), OutputGroupInfo(good = [good])]

def _chain(ctx):
    first, second = ctx.actions.declare_file("first"), ctx.actions.declare_file("second")
    _run(ctx, first, ctx.attr.cmd + " && true")
    flaky = "[ -e /tmp/chain-seen ] || { touch /tmp/chain-seen; echo a race was lost; exit 1; }; touch "
    ctx.actions.run_shell(inputs = [first], outputs = [second], command = flaky + second.path)
    return [DefaultInfo(files = depset([second]))]

_ATTRS = {"cmd": attr.string(), "data": attr.label_list(allow_files = True, default = ["//:eat.py"])}
lint = aspect(_lint)
compiled_test = rule(_compiled_test, test = True, attrs = _ATTRS)
halves = rule(_halves, attrs = _ATTRS)
chain = rule(_chain, attrs = _ATTRS)
"""


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    with hungry.in_tfcis_container(tmp_path_factory.mktemp("boxed")) as project:
        project.write("odd.bzl", RULES)
        yield project


def add_rules(project, package, *rules):
    load = 'load("//:odd.bzl", "chain", "compiled_test", "halves")\n'
    project.write(f"{package}/BUILD", load + project.read(f"{package}/BUILD") + "\n".join(rules))


def run(project, job, package, *words, code=0):
    """The variable gives each package its own lessons. Each run here lacks memory, or remembers that."""
    done = project.tfci("run", job, f"--set=export.PACKAGE={package}", *words, code=code)
    assert project.result["memory"]
    return done


def add_late_failure(project, package):
    """One test passes before the kill, and the one that fails can only start after it."""
    tests = [(f"{package}-fine", "true"), ("bad", "exit 1")]
    add_package(project, package, [("gen", killed_once(package, after=f"{package}-fine"))], tests)
    project.replace(f"{package}/BUILD", '["bad.sh"], data = ["//:eat.py"]', '["bad.sh"], data = [":gen"]')


def test_patterns_in_a_file_that_only_the_container_has(boxed, tmp_path):
    add_late_failure(boxed, "file")
    file = f"/tmp/{tmp_path.name}-patterns"
    boxed.tfci("exec", "--", "sh", "-c", f"echo //file/... >{file}")
    run(boxed, "test", "file", "--", f"--target_pattern_file={file}", code=3)
    assert boxed.statuses == {"//file:file-fine": "passed", "//file:bad": "failed"}


def test_patterns_that_an_earlier_step_has_written(boxed):
    add_late_failure(boxed, "late")
    boxed.write("late.rc", "test:late -- //late:late-fine //late:gen\n")
    boxed.append(".bazelrc", "import %workspace%/late.rc")
    configure = '{ run = ["sh", "-c", "echo test:late //late:bad >>late.rc"] }'
    boxed.job("late", f'{configure}, {{ bazel = ["test", "--config=late"] }}')
    run(boxed, "late", "late", code=3)
    assert boxed.statuses == {"//late:late-fine": "passed", "//late:bad": "failed"}


def test_the_aspect_of_a_test_that_has_passed(boxed):
    add_package(boxed, "lint", [("gen", killed_once("lint", after="linted"))], [("linted", "true")])
    run(
        boxed,
        "test",
        "lint",
        "--",
        "//lint/...",
        "--aspects=//:odd.bzl%lint",
        "--output_groups=+lint",
        code=1,
    )
    assert [target["label"] for target in boxed.result["build_failures"]] == ["//lint:linted"]


def test_a_test_that_is_only_built_is_not_run(boxed):
    add_package(boxed, "built", tests=[("fine", "true")])
    script = killed_once("built")
    add_rules(boxed, "built", f'compiled_test(name = "manual", tags = ["manual"], cmd = {script!r})')
    boxed.replace("built/BUILD", 'data = ["//:eat.py"]', 'data = [":manual"]')
    boxed.append(
        "built/BUILD", '\ncompiled_test(name = "out", tags = ["out"], cmd = "true", data = [":manual"])'
    )
    run(boxed, "test", "built", "--", "//built/...", "--test_tag_filters=-out")
    assert boxed.statuses == {"//built:fine": "passed"}


def test_an_output_of_a_dependency_that_the_step_does_not_need(boxed):
    add_package(boxed, "half", [(f"half{n}", "true") for n in range(2)])
    halves = f'halves(name = "lib", tags = ["manual"], cmd = {killed_once("half", after="half1")!r})'
    add_rules(boxed, "half", halves, 'filegroup(name = "top", srcs = [":lib"], output_group = "good")')
    run(boxed, "build", "half", "--", "//half/...")
    [warning] = boxed.result["warnings"]
    assert (boxed.result["build_failures"], "//half:lib failed while" in warning) == ([], True)


def test_the_failure_of_a_dependency_stands_if_the_step_needs_that_output(boxed):
    add_package(boxed, "chain", [(f"chain{n}", "true") for n in range(2)])
    chain = f'chain(name = "lib", tags = ["manual"], cmd = {killed_once("chain", after="chain1")!r})'
    add_rules(boxed, "chain", chain, 'filegroup(name = "top", srcs = [":lib"])')
    assert "Running //chain:lib with" in run(boxed, "build", "chain", "--", "//chain/...", code=1).text
    [failure] = boxed.result["build_failures"]
    assert (failure["label"], failure["killed"]) == ("//chain:lib", False)
    assert "a race was lost" in boxed.read(f"build_output/{failure['log']}")
    assert boxed.result["warnings"] == []


def test_a_part_of_a_job_stays_that_part(boxed):
    tests = [("part-fine", "true"), ("big", killed_once("part", after="part-fine")), ("other", "exit 1")]
    add_package(boxed, "part", tests=tests)
    add_package(boxed, "part/apart", tests=[("fine", "true")])
    rc = boxed.read(".bazelrc")
    boxed.append(".bazelrc", "test //part/...")
    try:
        run(boxed, "test", "part", "--only=//part:part-fine", "--only=//part:big")
        assert boxed.statuses == {"//part:part-fine": "passed", "//part:big": "passed"}

        assert "with 1 job" not in run(boxed, "test", "part", "--only=//part:big").out

        boxed.write("part/BUILD", 'load(":gone.bzl", "gone")')  # The large target no longer loads.
        run(boxed, "test", "part", "--only=//part/apart:fine")
        assert (boxed.statuses, boxed.result["build_failures"]) == ({"//part/apart:fine": "passed"}, [])
    finally:
        boxed.write(".bazelrc", rc)


def test_a_remembered_step_goes_on_without_build_events(boxed):
    add_package(boxed, "mute", [("mute-small", "true"), ("big", killed_once("mute", after="mute-small"))])
    run(boxed, "build", "mute", "--", "//mute/...")
    events = boxed.home / "cache/tfci/checkouts/*/run/events.json"
    add_package(boxed, "mute", [("mute-small", f"rm {events}"), ("big", "exit 1")])
    run(boxed, "build", "mute", "--", "//mute/...", code=1)
    assert [target["label"] for target in boxed.result["build_failures"]] == ["//mute:big"]


def test_the_build_of_a_program_is_retried_and_the_program_is_not(boxed):
    boxed.job("start", '{ bazel = ["run", "//start:program"] }')
    boxed.write(
        "start/in.sh", f"#!/bin/sh\necho began; cd $BUILD_WORKSPACE_DIRECTORY; {eat(TOO_LARGE)}", True
    )
    command = f"{killed_once('start')}; cp start/in.sh $@"
    files = 'srcs = ["//:eat.py", "in.sh"], outs = ["out.sh"], executable = True'
    boxed.write("start/BUILD", f'genrule(name = "program", {files}, cmd = {command!r})')
    done = run(boxed, "start", "start", code=125)
    assert (done.text.splitlines().count("began"), boxed.result["memory"]["retries"]) == (1, 1)


def test_coverage_has_the_tests_of_every_call(boxed):
    rules = []
    for name, script in (("early", "echo early >>/tmp/starts"), ("big", killed_once("cover", after="early"))):
        boxed.write(f"cover/{name}.c", "int covered() { return 0; }\n")
        main = f'return covered() || system("{script}") ? 137 : 0;'
        boxed.write(f"cover/{name}_test.c", f"#include <stdlib.h>\nint covered();\nint main() {{ {main} }}\n")
        rules.append(f'cc_library(name = "{name}", srcs = ["{name}.c"], data = ["//:eat.py"])')
        rules.append(f'cc_test(name = "{name}_test", srcs = ["{name}_test.c"], deps = [":{name}"])')
    boxed.write("cover/BUILD", "\n".join(rules))
    run(boxed, "test", "cover", "--mode=coverage", "--", "//cover/...")
    report = boxed.read("build_output/coverage.lcov")
    assert [report.count(f"SF:cover/{name}.c\nDA:1,1\n") for name in ("early", "big")] == [1, 1]

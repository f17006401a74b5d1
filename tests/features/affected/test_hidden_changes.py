"""Changes that break a job although no target's graph, or no action's key, shows how."""

import pytest

from support.engines import derive, own_image
from support.odd_rules import ACTIONS
from support.oracle import LOAD, affected, labels, make_base, new_workspace

pytestmark = pytest.mark.docker

CHOICES = 'VALIDATED = "spare"\nEXTRA = "spare"\nCARRIED = "spare"\nALIASED = "spare"\nACTUAL = ":fine"\n'
BUILD = """\
load("//:choices.bzl", "ACTUAL", "ALIASED", "CARRIED", "EXTRA", "VALIDATED")
load("//:tools.bzl", "grouped", "pruned", "stamped")
check_test(name = "licence", data = ["//:shared"])
check_test(name = "mode", script = 'test "$MODE$OTHER$API_TOKEN" = usualusualthe-usual-token')
check_test(name = "unlisted", script = "false", tags = ["manual"])
grouped(name = "validated", group = VALIDATED, tags = ["manual"])
check_test(name = "validates", data = [":validated"])
grouped(name = "extra", group = EXTRA)
grouped(name = "carrier", group = CARRIED)
grouped(name = "fine", group = ALIASED, tags = ["manual"])
grouped(name = "broken", group = "lint", tags = ["manual"])
filegroup(name = "holder", srcs = [":broken"])
alias(name = "alias", actual = ACTUAL)
pruned(name = "pruned", srcs = glob(["parts/*"]))
check_test(name = "uses_pruned", data = [":pruned"], script = "grep two app/pruned.out")
stamped(name = "stamped")
check_test(name = "version", data = [":stamped"], script = "! grep broken app/stamped.out")
check_test(name = "retried", flaky = True, script = "rm /tmp/tried || ! touch /tmp/tried")
"""
# A licence test lists them all, so each is a source too.
SHARED = {
    "bazel.rc": "test --test_env=MODE=usual --test_env=API_TOKEN=the-usual-token\n",
    "flags.txt": "test --test_env=OTHER=usual\n",
    "targets.txt": "//...\n",
    "package.txt": f'{LOAD}check_test(name = "test", script = "true")\n',
    "constants.txt": 'SCRIPT = "true"\n',
    "version.txt": "STABLE_VERSION 1\n",
    "image.txt": "",
}


@pytest.fixture(scope="module", params=["latest", "bazel9"])
def warm(request, tmp_path_factory):
    with new_workspace(tmp_path_factory.mktemp("hidden"), request.param) as project:
        for name, text in SHARED.items():
            project.write(f"shared/{name}", text)
        project.write("BUILD", LOAD + 'filegroup(name = "shared", srcs = glob(["shared/*"]))')
        project.write("tools.bzl", ACTIONS)
        project.write("choices.bzl", CHOICES)
        project.write("app/BUILD", LOAD + BUILD)
        for name in ("one", "two"):
            project.write(f"app/parts/{name}", name)
        constants = 'load(":constants.bzl", "SCRIPT")\n'
        project.write("loads/BUILD", constants + LOAD + 'check_test(name = "test", script = SCRIPT)')
        (project.root / "linked").mkdir()
        (project.root / "linked/BUILD").symlink_to("../shared/package.txt")
        (project.root / "loads/constants.bzl").symlink_to("../shared/constants.txt")
        (project.root / "linked.rc").symlink_to("shared/flags.txt")
        project.append(".bazelrc", "import %workspace%/shared/bazel.rc\nimport %workspace%/linked.rc")
        project.append(".bazelrc", "build --output_groups=+lint")
        project.write("tools/status.sh", "#!/bin/sh\ncat shared/version.txt", executable=True)
        project.job("listed", '{ bazel = ["test", "--target_pattern_file=shared/targets.txt"] }')
        project.job("stamp", '{ bazel = ["test", "--workspace_status_command=tools/status.sh", "//..."] }')
        make_base(project)
        yield project


def run_fails(project, job="test", *args):
    """Return what a run with --affected says of its selection, and the targets that failed."""
    assert project.tfci("run", job, "--affected", "--base=base", *args, code=None).code in (1, 3)
    return project.result["affected"], project.result["rerun_targets"]


@pytest.mark.parametrize(
    ("file", "old", "new", "broken"),
    [
        ("shared/bazel.rc", "MODE=usual", "MODE=strict", "//app:mode"),
        ("shared/bazel.rc", "the-usual-token", "another-long-token", "//app:mode"),
        ("shared/flags.txt", "usual", "strict", "//app:mode"),
        ("shared/package.txt", "true", "false", "//linked:test"),
        ("shared/constants.txt", "true", "false", "//loads:test"),
        ("choices.bzl", 'VALIDATED = "spare"', 'VALIDATED = "_validation"', "//app:validates"),
        ("choices.bzl", 'EXTRA = "spare"', 'EXTRA = "lint"', "//app:extra"),
        ("choices.bzl", 'ALIASED = "spare"', 'ALIASED = "lint"', "//app:alias"),
        ("choices.bzl", ":fine", ":broken", "//app:alias"),
        ("app/BUILD", "flaky = True,", "", "//app:retried"),
    ],
)
def test_an_edit_selects_the_target_that_it_breaks(workspace, file, old, new, broken):
    # This leaves a stored analysis, which must not outlast the edit.
    workspace.append("shared/version.txt", "")
    assert labels(affected(workspace)) == {"//app:licence"}
    workspace.replace(file, old, new)
    answer = affected(workspace)
    assert answer["everything"] or broken in {
        one["label"] for one in (*answer["tests"], *answer["other_targets"])
    }
    assert not answer["everything"] or "rc file" in answer["reason"], answer


def test_a_failing_validation_fails_the_run(workspace):
    workspace.replace("choices.bzl", 'VALIDATED = "spare"', 'VALIDATED = "_validation"')
    assert not run_fails(workspace)[0]["everything"]


def test_a_failing_action_that_moves_into_runfiles(workspace):
    workspace.replace("choices.bzl", 'CARRIED = "spare"', 'CARRIED = "runfiles"')
    assert run_fails(workspace)[1] == ["//app:carrier"]


def test_a_deleted_input_of_an_action_that_lists_its_unused_ones(workspace):
    (workspace.root / "app/parts/two").unlink()
    because = "app/parts/two -> //app:pruned -> //app:uses_pruned"
    assert affected(workspace)["tests"] == [{"label": "//app:uses_pruned", "because": because}]


def test_a_file_of_patterns_that_is_a_source_too(workspace):
    workspace.append("shared/targets.txt", "//app:unlisted")
    selection, failed = run_fails(workspace, "listed")
    assert (selection["everything"], failed) == (False, ["//app:unlisted"])


def test_what_reads_the_workspace_status_always_runs(workspace):
    workspace.write("shared/version.txt", "STABLE_VERSION broken\n")
    assert labels(affected(workspace, job="stamp")) == {"//app:licence", "//app:version"}
    (workspace.root / "shared/version.txt").unlink()
    assert "workspace status" in affected(workspace, job="stamp")["reason"]


@pytest.mark.parametrize(
    "attribute", ['tags = ["no-sandbox"]', 'tags = ["local"]', 'tags = ["no-cache"]', "local = True"]
)
def test_a_test_that_may_read_any_file_always_runs(workspace, attribute):
    workspace.write("lint/BUILD", LOAD + f'check_test(name = "test", {attribute})')
    workspace.commit()
    workspace.append("shared/version.txt", "")
    assert labels(affected(workspace, "--base=HEAD")) == {"//app:licence", "//lint:test"}


def test_an_rc_file_that_only_the_image_imports(tmp_path):
    with own_image() as image, new_workspace(tmp_path) as project:
        derive(image, "tfci-example:latest", "echo try-import %workspace%/ci.txt >>/etc/bazel.bazelrc")
        project.replace("tfci.toml", "tfci-example:latest", image)
        project.write(
            "BUILD", LOAD + 'check_test(name = "licence", data = glob(["*.txt"], allow_empty = True))'
        )
        project.write("ci.txt", "test --test_env=MODE=usual")
        project.git("tag", "base", project.commit())
        project.write("ci.txt", "test --test_env=MODE=strict")
        assert "Bazel reads the rc file ci.txt" in affected(project)["reason"]
        (project.root / "ci.txt").unlink()
        assert "Bazel reads the rc file ci.txt" in affected(project)["reason"]
        project.tfci("container", "remove")


def test_cpp_with_a_generated_folder_of_sources_and_a_link_stamp(tmp_path):
    build = """\
load("//:tools.bzl", "sources")
sources(name = "sources")
cc_library(name = "made", srcs = [":sources"], copts = ["-DVALUE=0"])
cc_test(name = "uses_made", srcs = ["main.cc"], deps = [":made"])
cc_library(name = "stamp", linkstamp = "stamp.cc")
cc_test(name = "stamped", srcs = ["main.cc"], deps = [":stamp"], stamp = 1)
cc_test(name = "plain", srcs = ["main.cc"])
sh_test(name = "inherits", srcs = ["test.sh"], env_inherit = ["MODE"])
"""
    with new_workspace(tmp_path) as project:
        for name, text in {
            "tools.bzl": ACTIONS,
            "BUILD": build,
            "main.cc": "",
            "stamp.cc": "",
            "test.sh": "",
        }.items():
            project.write(name, text)
        project.append(".bazelrc", "build --workspace_status_command=/bin/true")
        project.git("tag", "base", project.commit())
        assert labels(affected(project)) == {"//:stamped", "//:inherits"}
        project.replace("BUILD", "VALUE=0", "VALUE=1")
        assert labels(affected(project)) == {"//:stamped", "//:inherits", "//:uses_made"}


def test_a_function_that_maps_the_files_of_a_generated_folder(tmp_path):
    rule = """\
def _pick(file):
    return file.path if file.extension == "cc" else None

def _picked(ctx):
    out = ctx.actions.declare_file("picked.txt")
    arguments = ctx.actions.args().add_all(ctx.files.src, map_each = _pick)
    command = 'cat "$@" >' + out.path
    ctx.actions.run_shell(inputs = ctx.files.src, outputs = [out], arguments = [arguments], command = command)
    return [DefaultInfo(files = depset([out]))]

picked = rule(_picked, attrs = {"src": attr.label()})
"""
    build = """\
load("//:tools.bzl", "sources")
load("//:picked.bzl", "picked")
sources(name = "sources")
picked(name = "picked", src = ":sources")
check_test(name = "uses", data = [":picked"])
check_test(name = "other")
"""
    with new_workspace(tmp_path) as project:
        for name, text in {"tools.bzl": ACTIONS, "picked.bzl": rule, "BUILD": LOAD + build}.items():
            project.write(name, text)
        project.git("tag", "base", project.commit())
        project.replace("picked.bzl", '"cc"', '"h"')
        assert labels(affected(project)) == {"//:uses"}


@pytest.mark.parametrize("cache", [[], ["--set=cache.dir=.kept"]], ids=["warm", "cache.dir"])
def test_a_file_that_is_no_longer_executable(tmp_path, cache):
    with new_workspace(tmp_path) as project:
        tool = project.write("tool.sh", "#!/bin/sh\n", executable=True)
        project.write("BUILD", LOAD + 'check_test(name = "runs", data = ["tool.sh"], script = "./tool.sh")')
        project.append(
            "BUILD", '\ngenrule(name = "made", srcs = ["tool.sh"], outs = ["o"], cmd = "./$< >$@")'
        )
        project.git("tag", "base", project.commit())
        project.tfci("run", "test", *cache)
        if cache:
            project.tfci("bazel", *cache, "clean")  # As on a new runner.
        tool.chmod(0o644)
        project.commit()
        assert sorted(run_fails(project, "test", *cache)[1]) == ["//:made", "//:runs"]
        project.tfci("run", "--failed", code=1)
        assert sorted(project.result["rerun_targets"]) == ["//:made", "//:runs"]

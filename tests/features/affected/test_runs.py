"""`tfci run --affected`, and the commands that take up such a run."""

import pytest

from support.engines import derive, own_image
from support.oracle import LOAD, affected, labels, make_base, new_workspace

BUILD = """\
joined(name = "lib", srcs = ["lib.txt"])
joined(name = "tool", srcs = ["tool.txt"])
check_test(name = "uses_lib", data = [":lib"], script = "! grep broken app/lib.out")
check_test(name = "gpu", data = [":lib"], tags = ["gpu"])
check_test(name = "other", data = ["other.txt"], script = "! grep broken app/other.txt")
check_test(name = "network", tags = ["network"])
cc_library(name = "header", hdrs = ["value.h"])
cc_test(name = "compiled", srcs = ["main.cc"], deps = [":header"])
"""
RUN = ("run", "test", "--affected", "--base=base")


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    with new_workspace(tmp_path_factory.mktemp("runs")) as project:
        project.write("app/BUILD", LOAD + BUILD)
        for name in ("lib", "tool", "other"):
            project.write(f"app/{name}.txt", name)
        project.write("app/value.h", "#define VALUE 0")
        project.write("app/main.cc", '#include "app/value.h"\nint main() { return VALUE; }')
        steps = (
            '{ bazel = ["test", "//app:uses_lib", "//app:tool"] }',
            '{ bazel = ["test", "//app:other"] }',
        )
        project.job("two", *steps, '{ run = "touch published", publishes = true }')
        project.write(".tfci/cpu.toml", 'append.bazel.args = ["--test_tag_filters=-gpu"]')
        project.write(".tfci/all.toml", "")
        make_base(project)
        yield project


@pytest.mark.docker
class TestWithBazel:
    def test_source_edits_need_no_base_and_each_test_has_its_path(self, workspace):
        workspace.append("app/lib.txt", "more")
        workspace.append("app/value.h", "\n")
        done = workspace.tfci("affected", "test", "--base=base", "--format=json")
        assert done.json["tests"] == [
            {"label": "//app:compiled", "because": "app/value.h -> //app:header -> //app:compiled"},
            {"label": "//app:gpu", "because": "app/lib.txt -> //app:lib -> //app:gpu"},
            {"label": "//app:uses_lib", "because": "app/lib.txt -> //app:lib -> //app:uses_lib"},
        ]
        assert "Analysing the base" not in done.err
        filters = ("--", "--test_tag_filters=-gpu", "--build_tests_only", "-//app:compiled")
        assert labels(affected(workspace, *filters)) == {"//app:uses_lib"}

    def test_the_base_is_analysed_once_and_a_compilers_last_run_makes_no_difference(self, workspace):
        for text, is_analysed in (("one", True), ("two", False)):
            workspace.append("app/BUILD", f"# {text}")
            done = workspace.tfci("affected", "test", "--base=base")
            assert ("Analysing the base" in done.err, "Nothing is affected" in done.out) == (
                is_analysed,
                True,
            )
        assert len(workspace.containers()) == 1

    def test_a_kept_graph_is_not_used_after_a_new_dependency(self, workspace):
        workspace.append("app/tool.txt", "more")
        assert labels(affected(workspace)) == set()
        workspace.replace("app/BUILD", 'tags = ["network"]', 'data = ["tool.txt"]')
        assert labels(affected(workspace)) == {"//app:network"}

    def test_the_reason_names_a_dependencys_build_file_and_none_that_bazel_never_reads(self, workspace):
        workspace.write("user/BUILD", LOAD + 'cc_test(name = "t", srcs = ["t.cc"], deps = ["//app:header"])')
        workspace.write("user/t.cc", "")
        workspace.write("CMakeLists.txt", "")
        workspace.commit()
        workspace.append("CMakeLists.txt", "more")
        workspace.replace("app/BUILD", 'hdrs = ["value.h"]', 'hdrs = ["value.h"], defines = ["NEW"]')
        reasons = {test["label"]: test["because"] for test in affected(workspace, "--base=HEAD")["tests"]}
        assert reasons == {
            "//app:compiled": "app/BUILD -> //app:compiled",
            "//user:t": "app/BUILD -> //user:t",
        }

    def test_a_change_that_leaves_no_test_fails_as_the_whole_job_does(self, workspace):
        workspace.write("app/BUILD", LOAD + 'joined(name = "lib", srcs = ["lib.txt"])')
        workspace.tfci(*RUN, code=4)

    def test_a_manual_target_that_cannot_be_analysed_does_not_select_everything(self, workspace):
        workspace.write("gpu/BUILD", 'filegroup(name = "cuda", srcs = ["@absent//:all"], tags = ["manual"])')
        workspace.append("app/other.txt", "more")
        assert labels(affected(workspace)) == {"//app:other"}

    def test_with_nothing_affected_it_passes_and_runs_no_test(self, workspace):
        out = workspace.tfci(*RUN).out
        assert "5 tests left out" in out
        assert (workspace.result["tests"], workspace.result["affected"]["left_out"]) == ([], 5)
        assert "test, affected" in workspace.tfci("history").out
        assert not affected(workspace)["everything"]
        workspace.tfci(*RUN, "--set=affected.always_tags=network")
        assert workspace.statuses == {"//app:network": "passed"}

    def test_a_target_that_is_no_test_is_built(self, workspace):
        (workspace.root / "app/tool.txt").unlink()
        workspace.tfci(*RUN, code=1)
        assert (workspace.result["rerun_targets"], workspace.result["tests"]) == (["//app:tool"], [])
        workspace.write("app/tool.txt", "new")
        workspace.tfci("run", "--failed")

    def test_failed_and_triage_take_up_a_red_run(self, workspace):
        workspace.write("app/lib.txt", "broken")
        workspace.tfci(*RUN, code=3)
        assert workspace.statuses == {"//app:gpu": "passed", "//app:uses_lib": "failed"}
        assert "--affected --base " in workspace.result["repeat"]
        answer = workspace.tfci("triage", "--format=json", code=1).json
        assert ([test["verdict"] for test in answer["tests"]], answer["obstacles"]) == (["new"], [])
        workspace.write("app/lib.txt", "fixed")
        workspace.tfci("run", "--failed")
        assert workspace.statuses == {"//app:uses_lib": "passed"}
        assert "No failure is open" in workspace.tfci("run", "--failed").err

    def test_each_step_has_its_own_targets_and_nothing_is_published(self, workspace):
        workspace.write("app/other.txt", "broken")
        workspace.append("app/tool.txt", "more")
        workspace.tfci("run", "two", "--affected", "--base=base", "--yes", code=3)
        assert (workspace.statuses, workspace.result["rerun_step"]) == ({"//app:other": "failed"}, 1)
        workspace.write("app/other.txt", "fixed")
        workspace.tfci("run", "two", "--affected", "--base=base", "--yes")
        assert not (workspace.root / "published").exists()

    def test_each_cell_of_a_matrix_has_its_own_selection(self, workspace):
        workspace.append("app/lib.txt", "more")
        workspace.tfci("matrix", "test", "--axis=cpu,all", "--affected", "--base=base")
        for cell, has_gpu in (("cpu", False), ("all", True)):
            result = workspace.read(f"build_output/{cell}/result.json")
            assert ('"label": "//app:gpu"' in result, '"label": "//app:other"' in result) == (has_gpu, False)

    def test_a_base_that_does_not_load_and_a_new_image_run_everything(self, workspace):
        workspace.append("app/BUILD", "oops(")
        broken = workspace.commit()
        workspace.git("checkout", "base", "app/BUILD")
        assert "The base does not load" in affected(workspace, f"--base={broken}")["reason"]
        with own_image() as image:
            derive(image, "tfci-example:latest", "true")
            args = ("any", f"--set=docker.image={image}", "//app:other")
            workspace.tfci("run", *args)
            derive(image, "tfci-example:latest", "touch /new")
            workspace.tfci("run", *args, "--base=base", "--affected")
            assert "The image has changed" in workspace.result["affected"]["reason"]
            assert workspace.statuses == {"//app:other": "passed"}
            workspace.tfci("container", "remove")


@pytest.mark.parametrize(
    ("file", "args", "reason"),
    [
        ("tfci.toml", ["test"], "tfci.toml changed, which decides the profiles"),
        (".tfci/new.toml", ["test"], "decides the profiles"),
        (".bazelversion", ["test"], "decides Bazel's version"),
        (
            "ci/run.sh",
            ["test", "--set=affected.everything_files=*.md ci"],
            "affected.everything_files names it",
        ),
        ("wrap.sh", ["test", "--", "--run_under=%workspace%/wrap.sh -x"], "--run_under names it"),
        ("data/a", ["test", "--", "--test_env=DATA=%workspace%/data"], "--test_env names it"),
        ("bcr/a", ["test", "--", "--registry=file:///%workspace%/bcr"], "--registry names it"),
        ("app/.gitattributes", ["test"], "decides what git checks out"),
        (
            "ci.env",
            [
                "test",
                "--set=docker.enable=1",
                "--set=docker.image=none",
                "--set=docker.args=--env-file=ci.env",
            ],
            "decides the container",
        ),
        (
            "given/a",
            ["test", "--set=docker.enable=1", "--set=docker.image=none", "--set=docker.args=-v ./given:/opt"],
            "decides the container",
        ),
        ("a", ["test", "--", "--aspects=//:a.bzl%a"], "--aspects"),
        ("a", ["test", "--mode=coverage"], "coverage"),
        ("a", ["generate"], "what the job's step './generate.sh' reads and writes"),
        ("a", ["lint"], "no step that builds or tests"),
    ],
)
def test_when_it_cannot_be_sure_it_says_why(project, file, args, reason):
    test = '{ bazel = ["test", "//..."] }'
    project.job("test", test)
    project.job("generate", "./generate.sh", test)
    project.job("lint", "true")
    base = project.commit()
    project.write(file, (project.read(file) if file == "tfci.toml" else "") + "\n")
    answer = project.tfci("affected", "--base", base, "--format=json", *args).json
    assert (answer["everything"], answer["tests"], reason in answer["reason"]) == (True, [], True), answer


def test_a_shallow_clone_runs_everything_with_advice(project):
    project.job("lint", "touch ran")
    project.commit()
    project.git("clone", "-q", "--depth=1", project.root.as_uri(), "../shallow")
    shallow = project.beside("shallow")
    assert "git fetch --unshallow" in shallow.tfci("run", "lint", "--affected", "--base=HEAD~").err
    assert (shallow.result["affected"]["everything"], (shallow.root / "ran").exists()) == (True, True)


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--affected", "--base=nowhere"], "is no commit"),
        (["--affected"], "Pass --base REV"),
        (["--base=HEAD"], "--base goes with --affected"),
        (["--affected", "--only=//:a"], "--affected goes with none of"),
    ],
)
def test_refusals(project, args, said):
    project.job("test", '{ bazel = ["test", "//..."] }')
    assert said in project.tfci("run", "test", *args, code=2).err

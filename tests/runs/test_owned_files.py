"""tfci overwrites or deletes only the files that it wrote."""

import json
import shutil

import pytest

from support.wheels import build_wheel

SHELL_PAGE = "<html><body><h1>TensorFlow Job Logs and Links</h1></body></html>"


def contents(project):
    return [path.read_bytes() for path in (project.root / "build_output").rglob("*") if path.is_file()]


@pytest.mark.parametrize("command", [["run"], ["matrix", "--axis=py311"]])
@pytest.mark.parametrize("name", ["index.html", "junit.xml", "result.json"])
def test_a_folder_with_someone_elses_report_is_refused(project, command, name):
    project.job("job", "touch ran")
    mine = project.write(f"build_output/{name}", "mine")
    assert f"holds {name}, which tfci did not write" in project.tfci(*command, "job", code=2).err
    assert (mine.read_text(), (project.root / "ran").exists()) == ("mine", False)


def test_what_the_shell_scripts_left_is_set_aside(project):
    project.job("job", "true")
    project.write("build_output/index.html", SHELL_PAGE)
    project.write("build_output/script.log", "+ set -x")
    assert project.tfci("run", "job").err.count("tfci did not write") == 2
    assert project.read("build_output/set-aside/script.log") == "+ set -x"
    assert "Warning" not in project.tfci("run", "job").err


def test_a_report_that_a_step_or_the_user_wrote_is_set_aside_each_time(project):
    project.job("job", 'echo "$NAME" >"$TFCI_OUTPUT_DIR/junit.xml"')
    for name in ("first", "second"):
        project.tfci("run", "job", env={"NAME": name})
    project.write("build_output/script.log", "my notes")
    project.tfci("run", "job", env={"NAME": "third"})
    assert {b"first\n", b"second\n", b"third\n", b"my notes"} <= set(contents(project))
    assert "<testsuites" in project.read("build_output/junit.xml")


def test_a_copy_of_the_folder_without_its_hidden_files_is_still_tfcis(project):
    project.job("job", "true")
    project.tfci("run", "job")
    shutil.copytree(project.root / "build_output", project.root / "copy", ignore=shutil.ignore_patterns(".*"))
    assert "Warning" not in project.tfci("run", "job", "--set=output.dir=copy").err


def test_a_wheel_of_the_built_ones_name_is_kept_and_tfcis_own_do_not_pile_up(project):
    wheel = build_wheel(project.root / "built")
    completed = {"success": True, "outputGroup": [{"name": "default", "fileSets": [{"id": "0"}]}]}
    events = [
        {
            "id": {"namedSet": {"id": "0"}},
            "namedSetOfFiles": {"files": [{"name": wheel.name, "uri": wheel.as_uri()}]},
        },
        {"id": {"targetCompleted": {"label": "//:w"}}, "completed": completed},
        {"id": {"buildFinished": {}}, "finished": {"exitCode": {}}},
    ]
    project.write("events", "\n".join(map(json.dumps, events)))
    project.fake("bazel", 'for w; do case $w in --build_event_json_file=*) cp events "${w#*=}" ;; esac; done')
    project.job("job", '{ bazel = ["build", "//:w"] }', '{ action = "collect-wheels" }')
    project.write(f"build_output/{wheel.name}", "mine")
    project.write(f"build_output/extra_wheels/{wheel.name}", "mine too")
    for _ in range(4):
        project.tfci("run", "job")
    assert {b"mine", b"mine too"} <= set(contents(project))
    assert contents(project).count(wheel.read_bytes()) == 2
